"""Run a script, a module or a notebook in this process, as `python` would."""

import builtins
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NamedTuple

from tfdata_doctor.calls.recording.callers import owner_of
from tfdata_doctor.errors import TfdataDoctorError

_EXIT_FAILED = 1


class Script(NamedTuple):
    target: str
    arguments: Sequence[str]
    is_module: bool

    @property
    def is_notebook(self) -> bool:
        return not self.is_module and self.target.endswith(".ipynb") and os.path.isfile(self.target)

    def check(self) -> None:
        if not self.is_module and not os.path.exists(self.target):
            raise TfdataDoctorError(
                f"There is no script {self.target}. Give a Python file or a notebook, or -m and a module."
            )
        if not self.is_module and not os.access(self.target, os.R_OK):
            raise TfdataDoctorError(f"Cannot read {self.target}. Check its permissions.")
        if self.is_notebook:
            from tfdata_doctor.edits import cells

            cells.read(self.target, Path(self.target).read_bytes())
        if self.is_module and not _can_import(self.target.partition(".")[0]):
            raise TfdataDoctorError(
                f"There is no module {self.target}. Run from the folder that holds it, or install it."
            )

    def run(self) -> object:
        """Return the exit status, or the KeyboardInterrupt. An uncaught exception is printed as by Python."""
        try:
            self._execute()
        except SystemExit as stop:
            return stop.code
        except BaseException as error:
            error.__traceback__ = _without_our_frames(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            return error if isinstance(error, KeyboardInterrupt) else _EXIT_FAILED
        return 0

    def _execute(self) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        sys.argv = [self.target, *self.arguments]
        path = os.path.abspath(self.target)
        # The public functions of runpy take `__main__` away again, which exit handlers and pickle need.
        if self.is_module:
            _search_first(os.getcwd())
            runpy._run_module_as_main(self.target)  # type: ignore[attr-defined]
        elif self.is_notebook:
            from tfdata_doctor.collect.notebook_run import run_cells

            _search_first(os.path.dirname(path))
            run_cells(path, main)
        elif pkgutil.get_importer(path) is not None:  # A folder or zip file with a __main__.py.
            _search_first(path)
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            _search_first(os.path.dirname(os.path.realpath(path)))
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            with io.open_code(path) as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _can_import(name: str) -> bool:
    here = importlib.machinery.PathFinder.find_spec(name, [os.getcwd()])
    return name.isidentifier() and (here or importlib.util.find_spec(name)) is not None


def _search_first(folder: str) -> None:
    if getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)
    else:
        sys.path[0] = folder  # In place of the folder that holds our own command.


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if owner_of(traceback.tb_frame.f_code.co_filename) != "doctor":
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
