"""Write files so that a reader sees the old contents or the new, never a part."""

import contextlib
import os
from pathlib import Path

from tfdata_doctor.errors import TfdataDoctorError


def is_url(path: str) -> bool:
    return "://" in path


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` as UTF-8 to a local path or an fsspec URL."""
    data = text.encode("utf-8", "replace")
    try:
        if is_url(os.fspath(path)):
            _upload(os.fspath(path), data)
        else:
            _replace(Path(path), data)
    except OSError as error:
        cause = error.strerror or str(error)
        raise TfdataDoctorError(
            f"Cannot write {os.fspath(path)}: {cause}. Choose a folder that exists and that you may write to."
        ) from error


def _upload(url: str, data: bytes) -> None:
    import fsspec

    # An object store shows an object only once it is whole.
    filesystem, path = fsspec.core.url_to_fs(url)
    filesystem.pipe_file(path, data)


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A device or pipe, such as /dev/stdout, must not be replaced.
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{os.urandom(16).hex()}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
