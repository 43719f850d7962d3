"""Notebook files: their magics, and writing a cell without touching the rest."""

import json

import pytest

from tests.trials.scripts import patch_for
from tfdata_doctor.edits import cells
from tfdata_doctor.edits.sources import Sources
from tfdata_doctor.errors import Refused, TfdataDoctorError


def notebook(*sources, as_lines=True, **options):
    def code(source):
        outputs = [{"output_type": "display_data", "metadata": {"source": "x", "scale": 1e-5}, "data": {}}]
        source = source.splitlines(keepends=True) if as_lines else source
        return {
            "cell_type": "code",
            "execution_count": 7,
            "metadata": {},
            "outputs": outputs,
            "source": source,
        }

    every = [{"cell_type": "markdown", "metadata": {}, "source": "# Café"}, *map(code, sources)]
    return json.dumps(
        {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": every}, **options
    ).encode()


@pytest.mark.parametrize(
    "layout", [{}, {"indent": 1, "ensure_ascii": False}, {"indent": 2}, {"as_lines": False}], ids=str
)
def test_only_the_source_of_the_changed_cell_is_written(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "a.ipynb").write_bytes(notebook("x = 1", "x = 1", "y = 1\n", **layout))
    sources = Sources().with_patch(patch_for("a.ipynb cell 3", "x = 1\n", "x = 'é'\nz = 2\n"))
    file.write_bytes(notebook("x = 1", "x = 1", "y = 5\n", **layout))
    sources.write()
    assert file.read_bytes() == notebook("x = 1", "x = 'é'\nz = 2", "y = 5\n", **layout)
    with pytest.raises(TfdataDoctorError, match=r"a\.ipynb cell 3 has changed"):
        sources.write()


def test_magics_keep_their_lines_and_come_back_after_an_edit():
    cell = "\n%%time\n!ls {folder}\nif True:\n    %time x = 1\ny = 2\n"
    python = cells.python_of(cell)
    assert python.splitlines()[4:] == ["    x = 1", "y = 2"]
    assert (
        cells.restored(cell, python, python.replace("y = 2", "z = 3\ny = z")) == cell[:-6] + "z = 3\ny = z\n"
    )
    with pytest.raises(Refused, match="magic"):
        cells.restored(cell, python, python.replace("x = 1", "x = 2"))


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"{}", b"\xff", b'{"nbformat": 9}', b'{"nbformat": 4, "metadata": {}, "cells": [1]}']
)
def test_a_damaged_notebook_gets_a_remedy(data):
    with pytest.raises(TfdataDoctorError, match="Save it again"):
        cells.read("a.ipynb", data)
