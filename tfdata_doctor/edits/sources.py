"""The user's files with some patches applied, held in memory until they are to be written."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfdata_doctor.edits import cells
from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.files import write_atomically


@dataclass(frozen=True)
class Sources:
    original: Mapping[str, bytes] = field(default_factory=dict)  # by path from the current folder, or by cell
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

    def files(self) -> dict[str, bytes]:
        """A notebook is read anew, since Jupyter may have saved other outputs meanwhile."""
        files = {path: data for path, data in self.patched.items() if not cells.notebook_of(path)}
        changed = {name: data.decode() for name, data in self.patched.items() if name not in files}
        for path in filter(None, map(cells.notebook_of, changed)):
            files[path] = cells.with_cells(path, _read_own(path), changed)
        return files

    def diff(self) -> Diff:
        paths = sorted(
            self.patched, key=lambda path: (cells.notebook_of(path) or path, cells.number_of(path))
        )
        return Diff({path: Rewritten(self.original[path], self.patched[path]) for path in paths})

    def write(self) -> None:
        for path, data in self.original.items():
            with contextlib.suppress(Refused):
                if _read_own(path) == data:
                    continue
            raise TfdataDoctorError(
                f"{path} has changed since fix read it, so no file was written. "
                "Apply the diff by hand, or run fix again."
            )
        for path, data in self.files().items():
            write_atomically(path, data)


def _read_own(path: str) -> bytes:
    if notebook := cells.notebook_of(path):
        return cells.read(notebook, _read_own(notebook)).get(path, "").encode()
    real = Path(path).resolve()
    if not {"site-packages", "dist-packages"}.isdisjoint(real.parts):
        raise Refused(f"{path} belongs to an installed package")
    try:
        return real.read_bytes()
    except OSError as error:
        raise Refused(f"{path} cannot be read ({error.strerror})") from error
