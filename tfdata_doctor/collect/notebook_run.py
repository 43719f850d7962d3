"""Run a notebook's cells in this process, one after another, as its kernel would."""

import ast
import asyncio
import inspect
import linecache
import os
import sys
from pathlib import Path
from types import ModuleType

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tfdata_doctor.calls.recording.user_files import shown_path
from tfdata_doctor.edits import cells


class _CellCompiler(CachingCompiler):
    def format_code_name(self, name: str) -> tuple[str] | None:
        return (name,) if cells.notebook_of(name) else None


class _Shell(InteractiveShell):
    system = InteractiveShell.system_raw

    def enable_gui(self, gui: object = None) -> None:
        """`%matplotlib` asks for an event loop, which only a person would need."""


def run_cells(path: str, main: ModuleType) -> None:
    found = cells.read(shown_path(path), Path(path).read_bytes())
    os.chdir(os.path.dirname(path))
    os.environ.setdefault("MPLBACKEND", "agg")  # A kernel opens no window for a plot.
    config = Config({"HistoryManager": {"enabled": False}})
    shell = _Shell.instance(user_module=main, compiler_class=_CellCompiler, config=config)
    for name, cell in found.items():
        if (text := cells.python_of(cell)) == cell and cell.count("\n") == 1:
            text = shell.transform_cell(cell)  # A magic that is alone in its cell needs no `%`.
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        code = compile(text, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if inspect.iscoroutine(result := eval(code, vars(main))):
            asyncio.run(result)
        sys.stdout.flush()  # A shell line writes past Python's buffer.
