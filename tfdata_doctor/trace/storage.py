"""List and open files: on a local disk, behind an fsspec URL, or inside an archive."""

import contextlib
import functools
import os
import posixpath
import re
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url
from tfdata_doctor.trace import problems, unpacking

PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "s3a": "s3fs", "az": "adlfs", "abfs": "adlfs"}
# The path is in the first link of a chain that has one: `simplecache::s3://PATH`, `zip://PATH::logs.zip`.
_URL = re.compile(r"(.*?://)(.*?)(::.*|)", re.DOTALL)
_IN_ARCHIVE = re.compile(r"(zip|tar)://(.*?)::(.+)", re.DOTALL)
_archive_lock = threading.RLock()  # An archive's members share one file position.


class Entry(NamedTuple):
    folder: str
    name: str
    modified: float

    @property
    def path(self) -> str:
        return join(self.folder, self.name)


def join(folder: str, name: str) -> str:
    url = _URL.fullmatch(folder)
    return url[1] + posixpath.join(url[2], name) + url[3] if url else os.path.join(folder, name)


def split(path: str) -> tuple[str, str]:
    url = _URL.fullmatch(path)
    folder, name = posixpath.split(url[2]) if url else os.path.split(path)
    return url[1] + folder + url[3] if url else folder or ".", name


def folder_name(folder: str) -> str:
    if not (url := _URL.fullmatch(folder)):
        return os.path.basename(os.path.abspath(folder))
    return posixpath.basename(url[2].rstrip("/")).strip(".") or posixpath.basename(url[3].lstrip(":"))


def below(root: str, folder: str) -> str:
    """The way from `root` down to `folder`, with forward slashes."""
    top, inner = (url[2] if (url := _URL.fullmatch(path)) else path for path in (root, folder))
    parts = inner.removeprefix(top.rstrip("/\\")).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def as_folder(path: str) -> str | None:
    """The URL of an archive's top folder, or None for any other file."""
    with open_binary(path) as file:
        head = unpacking.head(file)
    scheme = "zip" if head.startswith(b"PK") else "tar" if head[257:262] == b"ustar" else None
    return scheme and f"{scheme}://::{path}"


def is_file(path: str) -> bool:
    """Whether `path` is a file rather than a folder. It is an error if it is neither."""
    if is_url(path):
        with _remote(path) as (filesystem, inner):
            return bool(inner and filesystem.info(inner)["type"] == "file")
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
        folder, name = split(join(url, path.removeprefix(inner).lstrip("/")))
        yield Entry(folder, name, seconds if isinstance(seconds, float | int) else 0.0)


def modified(entry: Entry) -> float:
    """Asked of local files only when needed: a logdir may hold a great many that are no traces."""
    with contextlib.suppress(OSError):
        return entry.modified if is_url(entry.folder) else os.path.getmtime(entry.path)
    return 0.0


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[BinaryIO]:
    if _IN_ARCHIVE.fullmatch(path):
        with _remote(path) as (archive, inner), archive.open(inner, "rb") as member:
            details = archive.info(inner)
            packed = details.get("compress_size", details["size"])
            copy = unpacking.on_disk(unpacking.within_limits(member.read, packed))
        with copy:
            yield copy
    elif is_url(path):
        with _remote(path) as (filesystem, inner), filesystem.open(inner, "rb") as file:
            yield file
    elif not is_file(path):
        raise TfdataDoctorError(f"{path} is a folder. Give a file.")
    else:
        try:
            with open(path, "rb") as file:
                yield file
        except OSError as error:
            raise _unreadable(path, error) from error


@contextlib.contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str]]:
    import fsspec

    inside = _IN_ARCHIVE.fullmatch(url)
    scheme = url.rsplit("://", 1)[0].rpartition("::")[2]
    try:
        filesystem, inner = fsspec.core.url_to_fs(inside[3] if inside else url)
        filesystem.invalidate_cache()  # A job may have added runs since the last listing.
        if inside:
            with _archive_lock:
                yield (
                    _archive(inside[1], inside[3], filesystem, inner, filesystem.ukey(inner)),
                    inside[2].strip("/"),
                )
        else:
            yield filesystem, inner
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
        whole = "Check that the archive was copied whole, and that the temporary folder has room for it."
        remedy = whole if inside else "Check the address and your credentials."
        raise TfdataDoctorError(f"Cannot read {url}: {error}. {remedy}") from error


@functools.lru_cache(maxsize=1)
def _archive(scheme: str, path: str, filesystem: Any, inner: str, version: str) -> Any:
    """Kept open until another is, or until its `version` changes: each host would unpack a .tar.gz again."""
    import fsspec

    file = filesystem.open(inner, "rb")
    if unpacking.is_gzip(file):
        try:
            with file as packed:
                file = unpacking.on_disk(unpacking.pieces(packed))
        except problems.UnusableTraceError as error:
            raise TfdataDoctorError(f"{path}: {error}") from error
    file.seek(0)
    return fsspec.filesystem(scheme, fo=file)


def _no_such_path(path: str) -> TfdataDoctorError:
    return TfdataDoctorError(f"No such file or folder: {path}. Give the logdir that the profiler wrote to.")


def _unreadable(path: str, error: Exception) -> TfdataDoctorError:
    cause = getattr(error, "strerror", None) or error
    return TfdataDoctorError(f"Cannot read {path}: {cause}. Check the path and its permissions.")
