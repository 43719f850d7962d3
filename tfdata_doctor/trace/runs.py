"""Find the profiling runs under a path, and each host's files."""

import contextlib
import re
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from tfdata_doctor import context, ledger
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.trace import storage

# In order of preference: the JSON lacks events that the xplane has.
READABLE = ("xplane.pb", "xplane.pb.gz", "trace.json.gz", "trace.json")
SUFFIXES = (
    *READABLE,
    "xplane.riegeli",
    "trace",
)  # The last two are found in order to say why they are no use.
_TRACE_FILE = re.compile(rf"(?:(.*)\.)?({'|'.join(map(re.escape, SUFFIXES))})", re.DOTALL | re.I | re.A)
_MISTAKEN_FOR_PROFILES = {
    r"timeline.*\.json": "looks like a TensorFlow 1 timeline, which has no tf.data iterators in it.",
    r".*\.(zip|tar|tar\.gz|tgz)": "is an archive. If the profile is in it, give that file.",
}
_TIMESTAMP = re.compile(r"(\d{4})[-_](\d\d)[-_](\d\d)_(\d\d)[-_](\d\d)[-_](\d\d)")
HOW_TO_CAPTURE = "Capture one with `tfdata-doctor run train.py`."


class HostFiles(NamedTuple):
    run: str
    host: str
    traces: tuple[str, ...]  # the same capture in several formats, best first
    context: str | None


class Run(NamedTuple):
    name: str
    folder: str
    hosts: tuple[HostFiles, ...]  # in a job, one for each window of each host
    ledgers: tuple[str, ...] = ()  # a job has one for each host


def find_runs(path: str, warnings: list[str]) -> list[Run]:
    """Newest first."""
    if storage.is_file(path):
        if not (archive := storage.as_folder(path)):
            return [_run_of_file(path)]
        path = archive
    folders, others = defaultdict(list), {}
    for entry in storage.walk(path, warnings):
        if _host_and_rank(entry.name) or entry.name.lower().endswith((context.SUFFIX, ledger.SUFFIX)):
            folders[entry.folder].append(entry)
        for pattern, what in _MISTAKEN_FOR_PROFILES.items():
            if re.fullmatch(pattern, entry.name, re.I):
                others[pattern] = f"{entry.path} {what}"
    newest_first = sorted(folders, key=lambda folder: (_recorded_at(folders[folder]), folder), reverse=True)
    runs = [
        _run_of_folder(path, folder, [entry.name for entry in folders[folder]]) for folder in newest_first
    ]
    runs = [run for run in _with_windows_in_jobs(runs) if run.hosts or run.ledgers]
    if not runs:
        missing = f"No profile under {path}: it has no *.xplane.pb or *.trace.json.gz."
        raise TfdataDoctorError(" ".join([missing, *others.values(), *warnings, HOW_TO_CAPTURE]))
    return runs


def _with_windows_in_jobs(runs: list[Run]) -> list[Run]:
    """A job's windows are the runs whose names begin with the job's."""
    windows: dict[str, list[Run]] = {run.name: [] for run in runs if run.ledgers}
    alone = []
    for run in runs:
        jobs = [name for name in windows if run.hosts and f"{run.name}_".startswith(f"{name}_")]
        if jobs:
            windows[max(jobs, key=len)].append(run)
        if run.ledgers or not jobs:
            alone.append(run)
    return [
        run._replace(hosts=tuple(sorted(host for window in windows[run.name] for host in window.hosts)))
        if run.ledgers
        else run
        for run in alone
    ]


def choose_run(runs: list[Run], wanted: str) -> Run:
    """The run with this name, or the only one whose name contains it."""
    wanted = wanted.rstrip("/")
    matches = [run for run in runs if wanted in (run.name, run.folder)] or [
        run for run in runs if wanted in run.name
    ]
    if len(matches) == 1:
        return matches[0]
    names = [run.name for run in matches or runs]
    listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    raise TfdataDoctorError(
        f"{'Several runs match' if matches else 'No run matches'} {wanted!r}. Choose from: {listed}."
    )


def _host_and_rank(name: str) -> tuple[str, int] | None:
    match = _TRACE_FILE.fullmatch(name)
    if not match or name.startswith("._") or (match[2].lower() == "trace" and name.lower() != "local.trace"):
        return None  # macOS archives add a `._NAME` beside each file.
    return match[1] or "host", SUFFIXES.index(match[2].lower())


def _recorded_at(entries: list[storage.Entry]) -> float:
    """The time in the folder's name survives copying, which a file's own time does not."""
    if match := _TIMESTAMP.fullmatch(storage.split(entries[0].folder)[1]):
        year, month, day, hour, minute, second = map(int, match.groups())
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return datetime(year, month, day, hour, minute, second).timestamp()
    return max(map(storage.modified, entries))


def _run_name(root: str, folder: str) -> str:
    below = storage.below(root, folder)
    return re.sub(f"/(plugins/profile|{ledger.FOLDER})/", "/", f"/{below}").strip("/") or storage.folder_name(
        folder
    )


def _run_of_folder(root: str, folder: str, names: list[str]) -> Run:
    run, ranked = _run_name(root, folder), defaultdict(list)
    for name in names:
        if found := _host_and_rank(name):
            ranked[found[0]].append((found[1], storage.join(folder, name)))
    beside = {name.lower(): storage.join(folder, name) for name in names}
    hosts = (
        HostFiles(
            run, host, tuple(path for _, path in sorted(files)), beside.get(host.lower() + context.SUFFIX)
        )
        for host, files in sorted(ranked.items())
    )
    ledgers = sorted(
        path for name, path in beside.items() if name.endswith(ledger.SUFFIX) and name[:2] != "._"
    )
    return Run(run, folder, tuple(hosts), tuple(ledgers))


def _run_of_file(path: str) -> Run:
    folder, name = storage.split(path)
    host, rank = _host_and_rank(name) or (name, len(SUFFIXES))
    fallbacks = [storage.join(folder, f"{host}.{suffix}") for suffix in READABLE[rank + 1 :]]
    beside = storage.join(folder, host + context.SUFFIX)
    run = storage.folder_name(folder)
    files = HostFiles(
        run, host, (path, *filter(storage.exists, fallbacks)), beside if storage.exists(beside) else None
    )
    return Run(run, folder, (files,))
