"""Where the hosts of a run are read: here, in worker processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url
from tfdata_doctor.trace.runs import HostFiles

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST_DEFAULT_JOBS = 8
WORTH_PROCESSES_BYTES = 10e6  # Less is read sooner than workers start.
WORTH_PROCESSES_HOSTS = 16
MEMORY_PER_FILE_BYTE = 2
CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Executors:
    jobs: int | None
    scheduler: str | None

    @contextlib.contextmanager
    def __call__(self, hosts: Sequence[HostFiles]) -> Iterator[Executor | None]:
        if self.scheduler:
            with _dask(self.scheduler) as executor:
                yield executor
        elif (jobs := min(self.jobs or _default_jobs(hosts), len(hosts))) > 1:
            import multiprocessing
            from concurrent.futures import ProcessPoolExecutor

            # A forked child would inherit the threads' locks of fsspec and of the progress bar.
            with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as executor:
                yield executor
        else:
            yield None


def _default_jobs(hosts: Sequence[HostFiles]) -> int:
    if len(hosts) < 2:
        return 1
    from tfdata_doctor import machine

    jobs = min(math.ceil(machine.usable_cores()), MOST_DEFAULT_JOBS)
    if is_url(hosts[0].traces[0]):
        return jobs
    sizes = [os.path.getsize(host.traces[0]) for host in hosts if os.path.exists(host.traces[0])]
    if sum(sizes) < WORTH_PROCESSES_BYTES and len(hosts) < WORTH_PROCESSES_HOSTS:
        return 1
    return max(min(jobs, machine.memory().available_bytes // (MEMORY_PER_FILE_BYTE * max([1, *sizes]))), 1)


@contextlib.contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError as error:
        raise TfdataDoctorError(
            "--scheduler needs Dask. Run `pip install distributed` (the `dask` extra)."
        ) from error
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TfdataDoctorError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, such as tcp://HOST:8786."
        ) from error
    with client:
        if not client.nthreads():
            raise TfdataDoctorError(
                f"The Dask cluster at {address} has no workers. Start one with `dask worker {address}`."
            )
        yield client.get_executor(pure=False)
