"""Hand what the first run downloaded or generated on to the later ones, which would all make it again."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfdata_doctor.confinement import mirror
from tfdata_doctor.confinement.terms import Terms

_WORTH_KEEPING_BYTES = 2**20


class PreparedFiles:
    def __init__(self) -> None:
        self._store = tempfile.TemporaryDirectory(prefix="tfdata-doctor-")
        self._times: dict[Path, int] | None = (
            None  # of each file's last change, by its place in a scratch folder
        )

    @property
    def is_in_use(self) -> bool:
        return bool(self._times)

    def lend(self, terms: Terms) -> None:
        for number, name in enumerate(self._times or ()):
            (place := terms.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self._stored(number), place)

    def take_back(self, terms: Terms, made_before: float | None) -> None:
        """`made_before` is when the first loop began: checkpoints and logs must not reach the next run."""
        scratch = Path(terms.scratch)
        if self._times is None and made_before:
            layers = [
                (folder / "upper", (folder / "lower").readlink()) for folder in scratch.glob("overlay-*")
            ]
            files = (_new_files(*layer) for layer in layers or [(Path(mirror.root_of(terms)), Path("/"))])
            made = {
                file: file.lstat() for some in files for file in some if file.lstat().st_ctime < made_before
            }
            if sum(one.st_size for one in made.values()) >= _WORTH_KEEPING_BYTES:
                self._times = {file.relative_to(scratch): one.st_mtime_ns for file, one in made.items()}
        self._times = self._times or {}
        for number, (name, time) in enumerate(self._times.items()):
            if not os.path.lexists(scratch / name) or (scratch / name).lstat().st_mtime_ns != time:
                return self.give_up()  # The script makes them anew in any case.
            os.rename(scratch / name, self._stored(number))
        return None

    def give_up(self) -> None:
        self._times = {}
        shutil.rmtree(self._store.name, ignore_errors=True)

    def _stored(self, number: int) -> str:
        return os.path.join(self._store.name, str(number))


def _new_files(own: Path, real: Path) -> Iterator[Path]:
    for entry in own.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            yield from _new_files(entry, real / entry.name)
        elif entry.is_char_device() or os.path.lexists(real / entry.name):  # An overlay marks a removal so.
            continue
        elif entry.suffix != ".lockfile":  # That of a file cache would keep the next run out.
            yield entry
