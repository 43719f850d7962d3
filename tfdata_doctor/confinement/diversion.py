"""Send to the scratch folder what is meant for a bucket, or for a local path that the system would refuse.

For local files this protects nothing: it only lets a script that saves checkpoints and logs carry on.
"""

import contextlib
import errno
import functools
import os
import re
import shutil
import traceback
from collections.abc import Callable
from typing import Any

from tfdata_doctor.confinement.terms import Mechanism, Terms, is_within

LOG = "diverted.log"
_BUCKET = r"^(gs|gcs|s3[an]?|az|abfss?|hdfs|viewfs|oss)://"
_stat = os.stat

Place = Callable[[Any], Any]  # from the path that a function is given to the one that it is to use


class Diversion:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._root = terms, terms.place("diverted")
        self._in_use = os.path.exists(self._root)
        self.is_local = terms.mechanism is not Mechanism.OVERLAY or os.geteuid() != 0

    def to_read(self, file: Any) -> Any:
        if self._in_use and (path := _named(file)):
            with contextlib.suppress(OSError):
                _stat(self._copy_of(path))
                return _like(file, self._copy_of(path))
        return file

    def to_list(self, file: Any) -> Any:
        """A real folder comes before its copy, which holds only what was written."""
        copy = self.to_read(file)
        return file if copy is file or os.access(file, os.F_OK) else copy

    def to_write(self, file: Any) -> Any:
        if not (path := _named(file)) or not (re.match(_BUCKET, path) or self._is_refused(path)):
            return file
        self._in_use, copy = True, self._copy_of(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with open(self._terms.place(LOG), "a", errors="replace") as log:
            frames = traceback.walk_stack(None)
            log.writelines(f'File "{frame.f_code.co_filename}", line {line}\n' for frame, line in frames)
            log.write(f"{path}\0")
        return _like(file, copy)

    def to_update(self, file: Any) -> Any:
        place = self.to_write(file)
        if place is not file and not os.path.exists(place) and os.path.isfile(file):
            with open(file, "rb") as old, open(place, "wb") as new:
                shutil.copyfileobj(old, new)
        return place

    def to_make(self, folder: Any) -> Any:
        return folder if os.path.isdir(folder) else self.to_write(folder)

    def to_rename(self, file: Any) -> Any:
        """A link is replaced, not written through."""
        path = _named(file)
        return self.to_write(file) if path and self._is_refused(os.path.dirname(path)) else file

    def for_mode(self, mode: str) -> Place:
        if "w" in mode or "x" in mode:
            return self.to_write
        return self.to_update if "a" in mode or "+" in mode else self.to_read

    def to_write_in_graph(self, name: Any) -> Any:
        import tensorflow as tf

        known = tf.get_static_value(name) if tf.is_tensor(name) else name
        if known is None:
            everywhere = self._terms.mechanism is Mechanism.BAN  # A local path is not known yet, either.
            pattern = rf"{_BUCKET}|^(?:{re.escape(self._root)})?/" if everywhere else _BUCKET
            return tf.strings.regex_replace(name, pattern, rf"{self._root}/\1/")
        if getattr(known, "ndim", 0) or isinstance(known, list):
            return [self.to_write_in_graph(one) for one in known]
        known = known.item() if hasattr(known, "item") else known
        return name if (place := self.to_write(known)) is known else place

    def _copy_of(self, path: str) -> str:
        return os.path.normpath(f"{self._root}/{path}")

    def _is_refused(self, path: str) -> bool:
        if not self.is_local or "://" in path or is_within(path, self._root):
            return False
        real = os.path.realpath(path)
        if is_within(real, self._terms.scratch, "/dev", "/proc") and not is_within(real, "/dev/shm"):
            return False
        if self._terms.mechanism is not Mechanism.OVERLAY:
            return True
        # For an ordinary user, an overlay copies only what is of their own user and group.
        while real != "/":
            with contextlib.suppress(OSError):
                owner = _stat(real).st_uid, _stat(real).st_gid
                if owner != (os.geteuid(), os.getegid()) or os.statvfs(real).f_flag & os.ST_RDONLY:
                    return True
            real = os.path.dirname(real)
        return False


def _named(file: Any) -> str | None:
    name = os.fsdecode(file) if isinstance(file, str | bytes | os.PathLike) else None
    return name if not name or "://" in name else os.path.abspath(name)


def _like(file: Any, path: str) -> str | bytes:
    return os.fsencode(path) if isinstance(file, bytes) else path


class Diverted:
    """A function whose paths are passed through `places`, which are by parameter, from the first on."""

    autograph_info__ = None  # AutoGraph leaves it alone.

    def __init__(self, function: Any, **places: Place | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._places = function, list(places.items())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = list(args)
        for index, (name, place) in enumerate(self._places):
            if place and index < len(given):
                given[index] = given[index] if kwargs.get("dir_fd") else place(given[index])
            elif place and name in kwargs:
                kwargs[name] = place(kwargs[name])
        return self._function(*given, **kwargs)


def across_mounts(rename: Any) -> Any:
    """An ordinary user's overlay renames no folder, and nothing from one top folder to another."""

    def renamed(src: Any, dst: Any, **kwargs: Any) -> None:
        try:
            rename(src, dst, **kwargs)
        except OSError as error:
            if error.errno != errno.EXDEV or kwargs:
                raise
            source, draft = os.fsdecode(src), f"{os.path.abspath(os.fsdecode(dst))}.{os.getpid()}.moving"
            if os.path.isdir(source):
                rename(shutil.copytree(source, draft, symlinks=True), dst)
                shutil.rmtree(source)
            else:
                rename(shutil.copy2(source, draft), dst)
                os.remove(source)

    return renamed
