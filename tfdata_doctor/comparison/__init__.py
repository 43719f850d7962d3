"""`compare`, and the result that it returns."""

import os

from tfdata_doctor.analysis.survey import Survey
from tfdata_doctor.comparison import sheets  # noqa: F401 (it registers the formats)
from tfdata_doctor.comparison.changes import Changes, Outcome
from tfdata_doctor.comparison.differences import changes_between
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report import formats
from tfdata_doctor.result import Result


class Comparison(formats.Reportable, Changes):
    """What a change did: `.verdict` and `.speedup` for the whole, and `.pipelines` in detail."""

    @property
    def verdict(self) -> Outcome:
        """`faster`, `slower`, `within_noise` or `too_few_steps`."""
        return (self.job or self.pipelines[0]).verdict

    @property
    def speedup(self) -> float:
        """The time before over the time after: of an epoch if both sides are jobs, else of a steady step."""
        return (self.job or self.pipelines[0]).speedup


def compare(before: Result | str | os.PathLike[str], after: Result | str | os.PathLike[str]) -> Comparison:
    """Each side is a Diagnosis, a saved JSON report, or a path that `diagnose` takes."""
    return Comparison(**vars(changes_between(_opened(before), _opened(after))))


def _opened(side: Result | str | os.PathLike[str]) -> Result:
    if isinstance(side, Result):
        return side
    if not isinstance(side, str | os.PathLike):
        raise TfdataDoctorError(
            f"Cannot compare a {type(side).__name__}. Give a Diagnosis, a logdir or a JSON report."
        )
    return Survey().of(os.path.expanduser(side))[0]
