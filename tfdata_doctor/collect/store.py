"""Store a take in the logdir, diagnose it, and tell the user."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from tfdata_doctor import units
from tfdata_doctor.collect.failures import only_warn
from tfdata_doctor.collect.logdir import Logdir, run_folder
from tfdata_doctor.collect.recording import Take
from tfdata_doctor.collect.source import naming
from tfdata_doctor.collect.source.sites import Site
from tfdata_doctor.report.terminal import tell

if TYPE_CHECKING:
    from tfdata_doctor.diagnosis import Diagnosis


class Store:
    """Holds one profile in a logdir. A better take replaces it, until it has been reported."""

    def __init__(self, logdir: Logdir, recovered: Sequence[Site] = ()) -> None:
        self._logdir = logdir
        self._recovered = recovered
        self._replaceable: str | None = None
        self.folder: str | None = None

    def save(self, take: Take) -> None:
        xplane = self._logdir.add(take.xplane, take.context([*self._recovered, *naming.named_sites()]))
        if self._replaceable:
            self._logdir.remove(self._replaceable)
        self._replaceable, self.folder = xplane, run_folder(xplane)

    def keep(self, take: Take, steps: int, *, complete: bool) -> None:
        self.save(take)

    def report(self) -> None:
        self._replaceable = None


class Reporter(Store):
    """A store that prints the diagnosis."""

    def __init__(self, logdir: Logdir, recovered: Sequence[Site] = (), *, attach: bool = True) -> None:
        super().__init__(logdir, recovered)
        self._attach = attach
        self._output = sys.stdout  # The script may redirect its own output for a while.
        self._extent = ""
        self.diagnosis: Diagnosis | None = None

    def keep(self, take: Take, steps: int, *, complete: bool) -> None:
        self.save(take)
        self._extent = f"{units.plural(steps, 'step')} ({units.milliseconds(1000 * take.seconds)})"
        if not complete:
            self._extent += ", perhaps of warm-up: the loop ended before the window did"

    def report(self) -> None:
        super().report()
        assert self.folder is not None
        with only_warn(f"The profile in {self.folder} has no diagnosis"):
            if self._output.isatty():
                print(file=self._output, flush=True)  # Leave a progress bar's line.
            tell("note", f"Profiled {self._extent}. To see this again: {analyze_command(self.folder)}")
            self.diagnosis = diagnose_run(self.folder)
            print_report(self.diagnosis, self._output)
            if self._attach:
                attach_report(self.diagnosis, self.folder)


def analyze_command(folder: str) -> str:
    return f"tfdata-doctor analyze {shlex.quote(folder)}"


def diagnose_run(folder: str) -> Diagnosis:
    from tfdata_doctor.diagnosis import diagnose

    return diagnose(folder)


def attach_report(diagnosis: Diagnosis, folder: str) -> None:
    with only_warn("The profile has no report beside it"):
        from tfdata_doctor.report.attach import attach

        tell("note", f"The full report: {attach(diagnosis, folder)}")


def print_report(diagnosis: Diagnosis, output: TextIO) -> None:
    from tfdata_doctor.report.text import show

    for warning in diagnosis.warnings:
        tell("warning", warning)
    show(diagnosis, output)
    output.flush()
