"""`%load_ext tfdata_doctor` gives every dataset its cell and line. `%%tfdata_doctor` is `run` for a cell."""

import ast
import contextlib
import pickle
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from tfdata_doctor.calls.recording import calls, naming
from tfdata_doctor.calls.recording.recovery import live_datasets, recover_sites
from tfdata_doctor.collect.answers import Answer
from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.edits import cells
from tfdata_doctor.edits.unified import Rewritten
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.files import DEFAULT_LOGDIR
from tfdata_doctor.report.markdown_text import fenced, prose


def load(shell: Any) -> None:
    naming.start()
    shell.events.register("pre_run_cell", _begin_cell)
    shell.register_magics(DoctorMagics)


def unload(shell: Any) -> None:
    shell.events.unregister("pre_run_cell", _begin_cell)
    naming.stop()


def _begin_cell(info: Any) -> None:
    calls.begin_cell()


@magics_class
class DoctorMagics(Magics):
    @magic_arguments()
    @argument("--logdir", default=DEFAULT_LOGDIR, help="Where to save the profile.")
    @argument("--warmup", type=int, help="Steps to skip first.")
    @argument("--steps", type=int, help="Length of the window in steps.")
    @argument("--duration", type=float, help="Length of the window in seconds.")
    @cell_magic
    def tfdata_doctor(self, line: str, cell: str) -> Any:
        """Run this cell, and diagnose the input pipeline of the training in it."""
        __tracebackhide__ = True
        given = parse_argstring(self.tfdata_doctor, line)
        statements = _compiled(self.shell, line, cell)
        try:
            earlier = recover_sites(live_datasets()) if "tensorflow" in sys.modules else []
            plan = Schedule(given.warmup, given.steps, given.duration)
            collector = Collector(given.logdir.strip("\"'"), plan, recovered=earlier)
        except TfdataDoctorError as error:
            raise UsageError(str(error)) from None
        collector.answers.show = _Report(self.shell).show
        collector.start()
        try:
            value = None
            for statement in statements:
                value = eval(statement, self.shell.user_global_ns, self.shell.user_ns)
            return value
        finally:  # An interrupted training is diagnosed too.
            collector.stop()


class _Report:
    """Each answer takes the place of the one before, below whatever the cell has printed since."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._shown = shell, list[Any]()

    def show(self, answer: Answer) -> None:
        while self._shown:
            self._shown.pop().update({"text/plain": ""}, raw=True)
        diagnosis = pickle.loads(answer.pickled)
        self._shown.append(display(diagnosis, display_id=True))
        for name, file in getattr(diagnosis.patch, "files", {}).items():
            if name.startswith("Cell "):
                self._shown.append(display(self._to_paste(name, file), raw=True, display_id=True))

    def _to_paste(self, name: str, file: Rewritten) -> dict[str, str]:
        text = file.new.decode()
        with contextlib.suppress(Refused, IndexError):  # Its magics then stay as calls, which run too.
            typed = self._shell.history_manager.input_hist_raw[cells.number_of(name)]
            text = cells.restored(typed.rstrip("\n") + "\n", file.old.decode(), text)
        title, text = f"{name} with the changes, to paste in its place:", text.rstrip("\n")
        return {
            "text/plain": f"{title}\n\n{text}",
            "text/markdown": f"{prose(title)}\n\n{fenced(text, 'python')}",
        }


def _compiled(shell: Any, line: str, cell: str) -> list[Any]:
    """As IPython would: each statement by itself, in this cell's name, and the last one giving its value."""
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    text = f"# %%tfdata_doctor {line}".rstrip() + "\n" * (1 + blank_lines) + shell.transform_cell(cell)
    file = shell.compile.cache(text, len(shell.history_manager.input_hist_raw) - 1)
    body = shell.transform_ast(shell.compile.ast_parse(text, file)).body
    last = (
        [shell.compile(ast.Expression(body.pop().value), file, "eval")]
        if body and isinstance(body[-1], ast.Expr)
        else []
    )
    return [shell.compile(ast.Module([statement], []), file, "exec") for statement in body] + last
