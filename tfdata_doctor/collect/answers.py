"""Have another process diagnose what is stored, so that training keeps its own, and pass on what it says."""

import os
import pickle
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import only_warn
from tfdata_doctor.notices import say, write

_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from tfdata_doctor import answer; answer.main()"
_ERROR_LINES = 3


class Answer(NamedTuple):
    points: frozenset[object]  # what it says, apart from its figures
    text: str  # without what the last one said
    notices: list[tuple[str, str]]  # for standard error, each with its kind
    pickled: bytes  # the Diagnosis, whose modules the script's process need not load


class Answers:
    def __init__(self, verbose: bool = False) -> None:
        self.last: Answer | None = None
        self.show: Callable[[Answer], None] = self._print  # A notebook has a better way.
        self._verbose, self._said = verbose, frozenset[object]()
        self._child: subprocess.Popen[bytes] | None = None
        self._cancelled = False
        # Taken now, because the script may change each of them.
        self._output = sys.stdout
        self._search_path = [os.path.abspath(folder) for folder in sys.path]
        self._environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        self._on_terminal = False
        with only_warn(None):
            self._environment["PYTHONIOENCODING"] = self._output.encoding or "utf-8"
            if self._output.isatty():
                columns = os.get_terminal_size(self._output.fileno()).columns or 80
                self._environment = {"COLUMNS": str(columns), "FORCE_COLOR": "1", **self._environment}
                self._on_terminal = True

    def say(self, kind: str, message: str) -> None:
        if self._on_terminal:
            write(self._output, "\n")  # Leave a progress bar's line.
        say(kind, message)

    def give(self, path: str, attach_to: str | None, *, final: bool) -> None:
        """Speak when there is something new to say, and at the end."""
        if (answer := self._ask(path, attach_to, final)) is None:
            return
        self.last = answer
        if final or answer.points - self._said:
            self._said = answer.points
            self.show(answer)
            for notice in answer.notices:
                say(*notice)

    def _print(self, answer: Answer) -> None:
        write(self._output, "\n" + answer.text)  # In a log, too, a progress bar leaves its line open.

    def cancel(self) -> None:
        """The job is over, so only the final answer is wanted."""
        self._cancelled = True
        if child := self._child:
            child.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)

    def _ask(self, path: str, attach_to: str | None, final: bool) -> Answer | None:
        command = [sys.executable, "-c", _CHILD, *self._search_path]
        question = pickle.dumps((path, attach_to, {"verbose": self._verbose, "said": self._said}))
        pipe = subprocess.PIPE
        # In a session of its own, since Ctrl-C is meant for the script.
        with subprocess.Popen(
            command, env=self._environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        ) as child:
            self._child = None if final else child
            output, errors = child.communicate(question)
        self._child = None
        if self._cancelled and not final:
            return None
        if child.returncode or not output:
            lines = errors.decode(errors="replace").splitlines()
            raise TfdataDoctorError(
                "\n".join(lines[-_ERROR_LINES:]) or f"its process ended with status {child.returncode}."
            )
        return Answer(*pickle.loads(output))


def analyze_command(folder: str) -> str:
    return f"tfdata-doctor analyze {shlex.quote(folder)}"
