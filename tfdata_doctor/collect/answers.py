"""Have another process diagnose what is stored, so that training keeps its own, and pass on what it says."""

import os
import pickle
import shlex
import subprocess
import sys
from typing import NamedTuple

from tfdata_doctor.collect.failures import only_warn
from tfdata_doctor.collect.output import say, write
from tfdata_doctor.errors import TfdataDoctorError

_CHILD = (
    "import sys; sys.path[:] = sys.argv[3:]; from tfdata_doctor import answer; answer.main(*sys.argv[1:3])"
)


class Answer(NamedTuple):
    text: str
    warnings: tuple[str, ...]
    attached: tuple[str, str] | None
    pickled: bytes  # the Diagnosis, whose modules the script's process need not load


class Answers:
    def __init__(self) -> None:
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

    def ask(self, path: str, attach_to: str | None) -> Answer:
        command = [sys.executable, "-c", _CHILD, path, attach_to or "", *self._search_path]
        # In a session of its own, since Ctrl-C is meant for the script.
        done = subprocess.run(
            command, env=self._environment, input=b"", capture_output=True, start_new_session=True
        )
        if done.returncode or not done.stdout:
            lines = done.stderr.decode(errors="replace").splitlines()
            raise TfdataDoctorError(
                lines[-1] if lines else f"its process ended with status {done.returncode}."
            )
        return Answer(**pickle.loads(done.stdout))

    def announce(self, message: str) -> None:
        if self._on_terminal:
            write(self._output, "\n")  # Leave a progress bar's line.
        say("note", message)

    def show(self, answer: Answer) -> None:
        for warning in answer.warnings:
            say("warning", warning)
        write(self._output, "\n" * self._on_terminal + answer.text)
        if answer.attached:
            say(*answer.attached)


def analyze_command(folder: str) -> str:
    return f"tfdata-doctor analyze {shlex.quote(folder)}"
