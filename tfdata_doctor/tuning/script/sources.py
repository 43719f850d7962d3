"""The user's files with some patches applied, held in memory until they are to be written."""

import difflib
import io
import os
import re
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.files import write_atomically

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_FILE = re.compile(r"^--- [^\n]*\n\+\+\+ b/([^\t\n]*)[^\n]*\n", re.MULTILINE)
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? [^\n]*\n", re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    original: Mapping[str, bytes] = field(default_factory=dict)  # by path, from the current folder
    patched: Mapping[str, bytes] = field(default_factory=dict)

    def with_patch(self, patch: str) -> "Sources":
        original, patched = dict(self.original), dict(self.patched)
        _, *parts = _FILE.split(patch)
        for path, hunks in zip(parts[::2], parts[1::2], strict=True):
            if path not in original:
                original[path] = patched[path] = _read_own(path)
            # A byte order mark stays in the text, as it does in the patch.
            encoding = tokenize.detect_encoding(io.BytesIO(patched[path]).readline)[0].removesuffix("-sig")
            patched[path] = _applied(path, patched[path].decode(encoding), hunks).encode(encoding)
        return Sources(original, patched)

    def diff(self) -> bytes:
        """In each file's own encoding and line ends, as `git apply` and `patch -p1` need."""
        lines: list[bytes] = []
        for path in sorted(self.patched):
            old, new = (io.BytesIO(files[path]).readlines() for files in (self.original, self.patched))
            before, after = (os.fsencode(f"{side}/{path}" + "\t" * (" " in path)) for side in "ab")
            lines += difflib.diff_bytes(difflib.unified_diff, old, new, before, after)
        return b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE.encode() for line in lines)

    def write(self) -> None:
        for path, data in self.original.items():
            if not os.path.isfile(path) or Path(path).read_bytes() != data:
                raise TfdataDoctorError(
                    f"{path} has changed since fix read it, so no file was written. "
                    "Apply the diff by hand, or run fix again."
                )
        for path, data in self.patched.items():
            write_atomically(path, data)


def _read_own(path: str) -> bytes:
    real = Path(path).resolve()
    if not {"site-packages", "dist-packages"}.isdisjoint(real.parts):
        raise Refused(f"{path} belongs to an installed package")
    try:
        return real.read_bytes()
    except OSError as error:
        raise Refused(f"{path} cannot be read ({error.strerror})") from error


def _applied(path: str, text: str, hunks: str) -> str:
    lines, shift = _lines(text), 0
    _, *parts = _HUNK.split(hunks)
    for first, count, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        marked = [line.removesuffix("\0\n") for line in _lines(body.replace(_NO_NEWLINE, "\0\n"))]
        old, new = ([line[1:] for line in marked if line[0] in signs] for signs in (" -", " +"))
        start = int(first) - (count != "0") + shift
        if lines[start : start + len(old)] != old:
            raise Refused(f"{path} has changed since it ran")
        lines[start : start + len(old)] = new
        shift += len(new) - len(old)
    return "".join(lines)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
