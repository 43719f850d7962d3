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

    A file that is replaced keeps its owner, group and permissions, and every link still leads to it.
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
        if not target.exists() or _can_stand_in(draft, target):
            draft.replace(target)
        else:  # Not atomic, but the draft has shown that there is room.
            with draft.open("rb") as new, target.open("r+b") as old:
                shutil.copyfileobj(new, old)
                old.truncate()
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _can_stand_in(draft: Path, target: Path) -> bool:
    """Gives the draft the target's owner and permissions. Only root can give a file away."""
    old, new = target.stat(), draft.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.chown(draft, old.st_uid, old.st_gid)
        except OSError:
            return False
    shutil.copystat(target, draft)  # with access lists
    os.utime(draft)
    return old.st_nlink == 1


def _write(path: Path, content: bytes | Path) -> object:
    return path.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, path)
