"""Put one job's files where TensorBoard and `analyze` look for them."""

import contextlib
import functools
import os
import random
import socket
import time
import uuid
from typing import NamedTuple

from tfdata_doctor import context, ledger
from tfdata_doctor.collect.cluster import Membership, membership
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import absolute, is_url, write_atomically

_JOINING_S = 120  # The workers of one attempt begin to train within this time of each other.
_CROSSING_S = 0.5  # for the mark of a worker that came at the same moment to appear


class _Mark(NamedTuple):
    """A worker's entry among those of its cluster."""

    moment: str
    task: str
    job: str
    host: str


class Logdir:
    """A local folder or an fsspec URL. Workers of one job share its run folders, each under a host name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import fsspec

        path = os.fspath(path)
        self.path = absolute(path)  # The script may change directory.
        self._jobs = f"{self.path}/{ledger.FOLDER}"
        self._claim = f".{uuid.uuid4().hex}.claim"
        try:
            self._files = fsspec.core.url_to_fs(self.path)[0] if is_url(path) else fsspec.filesystem("file")
            self._own_job = self._claim_a_name()
        except (OSError, ImportError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TfdataDoctorError(
                f"Cannot write to {path}: {cause}. Choose a logdir that you may write to."
            ) from error

    @property
    def job(self) -> str:
        return self._job_and_host[0]

    @property
    def host(self) -> str:
        return self._job_and_host[1]

    @property
    def job_folder(self) -> str:
        return f"{self._jobs}/{self.job}"

    def run_folder(self, run: str) -> str:
        return f"{self.path}/plugins/profile/{run}"

    def add(self, run: str, xplane: bytes, facts: context.Context) -> None:
        self._files.makedirs(self.run_folder(run), exist_ok=True)
        self.add_context(run, facts)
        write_atomically(f"{self.run_folder(run)}/{self.host}.xplane.pb", xplane)

    def add_context(self, run: str, facts: context.Context) -> None:
        write_atomically(f"{self.run_folder(run)}/{self.host}{context.SUFFIX}", context.dumps(facts))

    def add_ledger(self, whole: ledger.Ledger) -> None:
        self._files.makedirs(self.job_folder, exist_ok=True)
        write_atomically(f"{self.job_folder}/{self.host}{ledger.SUFFIX}", ledger.dumps(whole))

    def close(self) -> None:
        """Leave no empty folder behind."""
        with contextlib.suppress(OSError):
            self._files.rm_file(f"{self._jobs}/{self._own_job}/{self._claim}")
            for folder in () if is_url(self.path) else (f"{self._jobs}/{self._own_job}", self._jobs):
                os.rmdir(folder)

    def _claim_a_name(self) -> str:
        """Of two processes that write a claim and then look, at least one sees the other's."""
        moment = time.time()
        while True:
            job = time.strftime("%Y_%m_%d_%H_%M_%S", time.localtime(moment))
            self._touch(f"{self._jobs}/{job}", self._claim)
            if self._names(f"{self._jobs}/{job}") + self._names(self.run_folder(job)) == [self._claim]:
                return job
            self._files.rm_file(f"{self._jobs}/{job}/{self._claim}")
            moment += random.SystemRandom().randint(1, 2)  # Both may have given way.

    @functools.cached_property
    def _job_and_host(self) -> tuple[str, str]:
        """The first worker names the job."""
        host = socket.gethostname().replace(":", "_")
        if (member := membership()) is None:
            return self._own_job, host
        *earlier, own = self._attempt_up_to(member, host)
        shares_host = any(mark.host == host for mark in earlier)
        return (*earlier, own)[0].job, f"{host}-{os.getpid()}" if shares_host else host

    def _attempt_up_to(self, member: Membership, host: str) -> list[_Mark]:
        """This attempt's workers so far. A task that comes again begins a new attempt."""
        folder = f"{self._jobs}/.cluster-{member.cluster}"
        own = _Mark(f"{time.time():.6f}", member.task, self._own_job, host)
        self._touch(folder, "@".join(own))
        time.sleep(_CROSSING_S)
        marks = (_Mark(*parts) for name in self._names(folder) if len(parts := name.split("@", 3)) == 4)
        attempt: list[_Mark] = []
        for mark in [*sorted(mark for mark in marks if mark < own), own]:
            again = any(mark.task == other.task for other in attempt)
            late = attempt and float(mark.moment) - float(attempt[0].moment) > _JOINING_S
            attempt = [mark] if again or late else [*attempt, mark]
        return attempt

    def _touch(self, folder: str, name: str) -> None:
        self._files.makedirs(folder, exist_ok=True)
        self._files.pipe_file(f"{folder}/{name}", b"")

    def _names(self, folder: str) -> list[str]:
        self._files.invalidate_cache(folder)
        with contextlib.suppress(FileNotFoundError):
            return [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(folder, detail=False)]
        return []
