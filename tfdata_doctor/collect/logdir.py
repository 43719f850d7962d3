"""Put one job's files where TensorBoard and `analyze` look for them."""

import contextlib
import os
import socket
import time

import psutil

from tfdata_doctor import context, ledger
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import absolute, is_url, write_atomically

_TIME = "%Y_%m_%d_%H_%M_%S"
_WORKER = ".worker"
_JOINING_S = 120  # A process that starts this soon after one that still runs is a worker of the same job.


class Logdir:
    """A local folder or an fsspec URL. Workers of one job share its run folders, each under a host name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import fsspec

        path = os.fspath(path)
        self.path = absolute(path)  # The script may change directory.
        self.host = socket.gethostname().replace(":", "_")
        try:
            self._files = fsspec.core.url_to_fs(self.path)[0] if is_url(path) else fsspec.filesystem("file")
            self.job = self._choose_job()
            self._mark = f"{self.job_folder}/.{self.host}@{os.getpid()}{_WORKER}"
            self._files.makedirs(self.job_folder, exist_ok=True)
            self._files.pipe_file(self._mark, b"")
            if any(host == self.host for host, _ in self._other_workers(self.job)):
                self.host += f"-{os.getpid()}"
        except (OSError, ImportError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TfdataDoctorError(
                f"Cannot write to {path}: {cause}. Choose a logdir that you may write to."
            ) from error

    @property
    def job_folder(self) -> str:
        return f"{self.path}/{ledger.FOLDER}/{self.job}"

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
        """No process that starts later belongs to this job."""
        with contextlib.suppress(OSError):
            self._files.rm_file(self._mark)
            for folder in () if is_url(self.path) else (self.job_folder, f"{self.path}/{ledger.FOLDER}"):
                os.rmdir(folder)

    def _choose_job(self) -> str:
        moment = time.time()
        earliest = time.strftime(_TIME, time.localtime(moment - _JOINING_S))
        for job in sorted(job for job in self._names(f"{self.path}/{ledger.FOLDER}") if job >= earliest):
            if any(host != self.host or psutil.pid_exists(pid) for host, pid in self._other_workers(job)):
                return job
        while True:
            job = time.strftime(_TIME, time.localtime(moment))
            files = self._names(f"{self.path}/{ledger.FOLDER}/{job}") + self._names(self.run_folder(job))
            if len(files) == len(self._other_workers(job)):  # New, or just begun by another worker.
                return job
            moment += 1

    def _other_workers(self, job: str) -> list[tuple[str, int]]:
        marks = [name for name in self._names(f"{self.path}/{ledger.FOLDER}/{job}") if name.endswith(_WORKER)]
        workers = [mark[1:].removesuffix(_WORKER).rpartition("@") for mark in marks]
        return [(host, int(pid)) for host, _, pid in workers if (host, pid) != (self.host, str(os.getpid()))]

    def _names(self, folder: str) -> list[str]:
        self._files.invalidate_cache(folder)
        with contextlib.suppress(FileNotFoundError):
            return [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(folder, detail=False)]
        return []
