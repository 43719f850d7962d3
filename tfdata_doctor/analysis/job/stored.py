"""Find and read a job's ledgers."""

import os

from tfdata_doctor import ledger
from tfdata_doctor.analysis.job.profiling import without_profiling
from tfdata_doctor.analysis.saved import LARGEST
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url
from tfdata_doctor.records import numbers
from tfdata_doctor.trace import limits, storage
from tfdata_doctor.trace.runs import Run


def logdir_and_job(path: str) -> tuple[str, str | None]:
    """A job's windows are not in its own folder, so the logdir is searched when that folder is given."""
    folder = path.rstrip("/") if is_url(path) else os.path.abspath(path)
    if folder.lower().endswith(ledger.SUFFIX):
        folder = storage.split(folder)[0]
    above, job = storage.split(folder)
    for expected in reversed(ledger.FOLDER.split("/")):
        above, name = storage.split(above)
        if name != expected:
            return (folder if path.lower().endswith(ledger.SUFFIX) else path), None
    return above, job


def ledgers_of(run: Run, warnings: list[str]) -> dict[str, ledger.Ledger]:
    """By host. Without its ledger, a host is diagnosed from its first window alone."""
    found = {}
    for path in run.ledgers:
        try:
            found[storage.split(path)[1][: -len(ledger.SUFFIX)]] = without_profiling(_read(path))
        except TfdataDoctorError as error:
            warnings.append(f"The job as a whole is left out, because {path} is unusable: {error}")
    return found


def _read(path: str) -> ledger.Ledger:
    with storage.open_binary(path) as file:
        found = ledger.loads(file.read(limits.CONTEXT_BYTES))
    for name, value in numbers((found.wall_s, found.setup_s, found.periods, found.windows), "the wall clock"):
        if not -1e-3 <= value <= LARGEST:
            raise TfdataDoctorError(f"it is damaged ({name} is out of range). Capture again.")
    if not found.periods:
        raise TfdataDoctorError("it holds no step of training. The job had not reached its loop.")
    return found
