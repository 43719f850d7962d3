"""List and open files, on a local disk or behind an fsspec URL."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url

PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "s3a": "s3fs", "az": "adlfs", "abfs": "adlfs"}


class Entry(NamedTuple):
    folder: str
    name: str
    modified: float

    @property
    def path(self) -> str:
        return join(self.folder, self.name)


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)


def split(path: str) -> tuple[str, str]:
    folder, name = path.rsplit("/", 1) if is_url(path) else os.path.split(path)
    return folder or ".", name


def folder_name(folder: str) -> str:
    return split(folder.rstrip("/") if is_url(folder) else os.path.abspath(folder))[1]


def is_file(path: str) -> bool:
    """Whether `path` is a file rather than a folder. It is an error if it is neither."""
    if is_url(path):
        with _remote(path) as (filesystem, inner):
            return bool(filesystem.info(inner)["type"] == "file")
    try:
        os.stat(path)
    except FileNotFoundError:
        raise _no_such_path(path) from None
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error
    if not os.path.isfile(path) and not os.path.isdir(path):
        raise TfdataDoctorError(f"{path} is a pipe or a device. Save the trace to a file, and give that.")
    return os.path.isfile(path)


def exists(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    with _remote(path) as (filesystem, inner):
        return bool(filesystem.isfile(inner))


def walk(folder: str, warnings: list[str]) -> Iterator[Entry]:
    """Every file below `folder`. Links are followed, and each folder is visited once."""
    if is_url(folder):
        yield from _walk_remote(folder)
        return

    def report(error: OSError) -> None:
        warnings.append(str(_unreadable(error.filename, error)))

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=report, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort(key=lambda name: (os.path.islink(os.path.join(parent, name)), name))
        for name in sorted(names):
            yield Entry(parent, name, 0.0)


def _walk_remote(url: str) -> Iterator[Entry]:
    with _remote(url) as (filesystem, inner):
        found = filesystem.find(inner, detail=True)
    for path, details in sorted(found.items()):
        stamp = details.get("mtime") or details.get("LastModified") or 0.0
        seconds = stamp.timestamp() if hasattr(stamp, "timestamp") else stamp
        below = path.removeprefix(inner).lstrip("/")
        yield Entry(*split(join(url, below)), seconds if isinstance(seconds, float | int) else 0.0)


def modified(entry: Entry) -> float:
    """Asked of local files only when needed: a logdir may hold a great many that are no traces."""
    with contextlib.suppress(OSError):
        return entry.modified if is_url(entry.folder) else os.path.getmtime(entry.path)
    return 0.0


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[BinaryIO]:
    if is_url(path):
        with _remote(path) as (filesystem, inner), filesystem.open(inner, "rb") as file:
            yield file
        return
    if not is_file(path):
        raise TfdataDoctorError(f"{path} is a folder. Give a file.")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise _unreadable(path, error) from error


@contextlib.contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str]]:
    import fsspec

    scheme = url.split("://", 1)[0]
    try:
        yield fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        remedy = f"Run `pip install {PACKAGES[scheme]}`." if scheme in PACKAGES else str(error)
        raise TfdataDoctorError(
            f"Reading {scheme}:// needs a package that is not installed. {remedy}"
        ) from error
    except FileNotFoundError:
        raise _no_such_path(url) from None
    except TfdataDoctorError:
        raise
    except Exception as error:  # Each storage library has exceptions of its own.
        raise TfdataDoctorError(
            f"Cannot read {url}: {error}. Check the address and your credentials."
        ) from error


def _no_such_path(path: str) -> TfdataDoctorError:
    return TfdataDoctorError(f"No such file or folder: {path}. Give the logdir that the profiler wrote to.")


def _unreadable(path: str, error: Exception) -> TfdataDoctorError:
    cause = getattr(error, "strerror", None) or error
    return TfdataDoctorError(f"Cannot read {path}: {cause}. Check the path and its permissions.")
