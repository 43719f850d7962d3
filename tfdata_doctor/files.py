"""Write files so that a reader sees the old contents or the new, never a part."""

import contextlib
import os
import shutil
from pathlib import Path

from tfdata_doctor.errors import TfdataDoctorError

DEFAULT_LOGDIR = "tfdata-profile"


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    """A path or URL that means the same from any working directory."""
    return path.rstrip("/") if is_url(path) else os.path.abspath(os.path.expanduser(path))


def write_atomically(path: str | os.PathLike[str], content: str | bytes | Path) -> None:
    """Write text as UTF-8, bytes, or a copy of a local file, to a local path or an fsspec URL.

    A file that is replaced keeps its permissions, and a link to it stays a link.
    """
    path = os.fspath(path)
    content = content.encode("utf-8", "replace") if isinstance(content, str) else content
    try:
        (_upload if is_url(path) else _replace)(path, content)
    except OSError as error:
        raise TfdataDoctorError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a folder that exists, has room and that you may write to."
        ) from error


def _upload(url: str, content: bytes | Path) -> None:
    import fsspec

    # An object store shows an object only once it is whole.
    filesystem, path = fsspec.core.url_to_fs(url)
    if isinstance(content, bytes):
        filesystem.pipe_file(path, content)
    else:
        filesystem.put_file(str(content), path)


def _replace(path: str, content: bytes | Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        _write(Path(path), content)  # A device or pipe, such as /dev/stdout, must not be replaced.
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(16).hex()}.tmp")
    try:
        _write(draft, content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _write(path: Path, content: bytes | Path) -> object:
    return path.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, path)
