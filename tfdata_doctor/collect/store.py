"""Hold a job's profiles in its logdir. A better take replaces the last one, until that is settled."""

from collections.abc import Sequence

from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.recording import Take
from tfdata_doctor.collect.source import naming
from tfdata_doctor.collect.source.sites import Site
from tfdata_doctor.collect.window.policy import Kept


class Store:
    def __init__(self, logdir: Logdir, recovered: Sequence[Site] = ()) -> None:
        self.logdir = logdir
        self.folder: str | None = None  # of the last profile
        self._recovered = recovered
        self._settled = 0

    def keep(self, take: Take, kept: Kept) -> None:
        run = self.logdir.job + (f"_{self._settled + 1}" if self._settled else "")
        self.logdir.add(run, take.xplane, take.context([*self._recovered, *naming.named_sites()]))
        self.folder = self.logdir.run_folder(run)

    def settle(self) -> None:
        self._settled += 1
