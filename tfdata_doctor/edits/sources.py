"""The user's files with some patches applied, held in memory until they are to be written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.files import write_atomically


@dataclass(frozen=True)
class Sources:
    original: Mapping[str, bytes] = field(default_factory=dict)  # by path, from the current folder
    patched: Mapping[str, bytes] = field(default_factory=dict)

    def with_patch(self, patch: str) -> "Sources":
        assert isinstance(patch, Diff)  # It comes from a trial's diagnosis, and was never stored.
        original, patched = dict(self.original), dict(self.patched)
        for path, file in patch.files.items():
            if path not in original:
                original[path] = patched[path] = _read_own(path)
            if patched[path] != file.old:
                raise Refused(f"{path} has changed since it ran")
            patched[path] = file.new
        return Sources(original, patched)

    def files(self) -> Mapping[str, bytes]:
        return self.patched

    def diff(self) -> Diff:
        return Diff(
            {path: Rewritten(self.original[path], self.patched[path]) for path in sorted(self.patched)}
        )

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
