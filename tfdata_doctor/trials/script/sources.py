"""The user's files with some patches applied, held in memory until they are to be written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.files import write_atomically
from tfdata_doctor.fixes.patching import unified
from tfdata_doctor.fixes.patching.source import encoding_of


@dataclass(frozen=True)
class Sources:
    original: Mapping[str, bytes] = field(default_factory=dict)  # by path, from the current folder
    patched: Mapping[str, bytes] = field(default_factory=dict)

    def with_patch(self, patch: str) -> "Sources":
        original, patched = dict(self.original), dict(self.patched)
        for path, hunks in unified.hunks_by_file(patch):
            if path not in original:
                original[path] = patched[path] = _read_own(path)
            encoding = encoding_of(patched[path])
            if (text := unified.applied(patched[path].decode(encoding), hunks)) is None:
                raise Refused(f"{path} has changed since it ran")
            patched[path] = text.encode(encoding)
        return Sources(original, patched)

    def diff(self) -> bytes:
        """In each file's own encoding and line ends, as `git apply` and `patch -p1` need."""
        # Latin-1 gives each byte a character of its own.
        versions = (
            (os.fsencode(path), self.original[path], self.patched[path]) for path in sorted(self.patched)
        )
        diffs = (unified.diff(*(part.decode("latin-1") for part in version)) for version in versions)
        return "".join(diffs).encode("latin-1")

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
