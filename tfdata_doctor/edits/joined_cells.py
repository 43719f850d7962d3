"""The cells of a notebook as one source, since a name from one cell is known in the next."""

from collections.abc import Iterator, Mapping

from tfdata_doctor.edits import cells
from tfdata_doctor.edits.source import Source
from tfdata_doctor.edits.unified import Rewritten

_BORDER = '"next cell"\n'  # An edit would take a comment for part of the statement below it.


class JoinedCells:
    def __init__(self, path: str, written: Mapping[str, str]) -> None:
        self._written = written
        self.python = {name: cells.python_of(text) for name, text in written.items()}
        self.python = {name: text for name, text in self.python.items() if cells.is_python(text)}
        lines_before, text = dict[str, int](), ""
        for name, python in self.python.items():
            lines_before[name] = text.count("\n") + 1
            text += _BORDER + python.removesuffix("\n") + "\n"
        self.source = Source(path, text.encode(errors="replace"), next(iter(self.python), ""))
        self.source.lines_before = lines_before

    def changed(self, new: bytes) -> Iterator[tuple[str, Rewritten]]:
        """The cells as the user would have them."""
        for (name, old), python in zip(self.python.items(), new.decode().split(_BORDER)[1:], strict=True):
            if python.removesuffix("\n") != old.removesuffix("\n"):
                cell = self._written[name]
                yield name, Rewritten(cell.encode(), cells.restored(cell, old, python).encode())
