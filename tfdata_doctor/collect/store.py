"""Hold a job's profiles in its logdir. A better trace replaces the last one, until that is settled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfdata_doctor.calls.recording import naming
from tfdata_doctor.calls.recording.sites import Site
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.profiler_session import RecordedTrace
from tfdata_doctor.context import Context
from tfdata_doctor.result import Window


class Store:
    def __init__(self, logdir: Logdir, recovered: Sequence[Site] = ()) -> None:
        self.logdir = logdir
        self.folder: str | None = None  # of the last profile
        self.windows: dict[str, Window] = {}
        self._recovered = recovered
        self.settled: set[str] = set()
        self._last: tuple[str, Context] | None = None

    def keep(self, trace: RecordedTrace) -> None:
        if trace.keeps_last:
            self.settle()
        run = self._free_run(trace.window.label if trace.window else "")
        facts = trace.context([*self._recovered, *naming.named_sites()])
        self.logdir.add(run, trace.xplane, facts)
        self.folder, self._last = self.logdir.run_folder(run), (run, facts)
        if trace.window:
            self.windows = {**self.windows, run: replace(trace.window, run=run)}

    def settle(self) -> None:
        if self._last:
            self.settled.add(self._last[0])

    def amend(self, facts: dict[str, Any]) -> None:
        if self._last:
            self.logdir.add_context(self._last[0], replace(self._last[1], **facts))

    def _free_run(self, label: str) -> str:
        """TensorBoard shows this name, and a job's workers must come to the same one."""
        if self._last and self._last[0] not in self.settled:
            return self._last[0]
        named = f"{self.logdir.job}_{'training' if label == 'warm-up' else label.replace(' ', '_')}"
        runs = [self.logdir.job, named, *(f"{named}_{number + 2}" for number in range(len(self.settled)))]
        return next(run for run in runs if run not in self.settled)
