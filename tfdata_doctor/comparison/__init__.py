"""`compare`, and the result that it returns."""

import os

from tfdata_doctor.analysis import saved
from tfdata_doctor.analysis.survey import Survey
from tfdata_doctor.comparison import formats
from tfdata_doctor.comparison.changes import Changes, Outcome
from tfdata_doctor.comparison.measure import changes_between
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import write_atomically
from tfdata_doctor.report.formats import format_for
from tfdata_doctor.result import Result


class Comparison(Changes):
    """What a change did: `.verdict` and `.speedup` for the main pipeline, and `.pipelines` in detail."""

    @property
    def verdict(self) -> Outcome:
        """`faster`, `slower`, `within_noise` or `too_few_steps`."""
        return self.pipelines[0].verdict

    @property
    def speedup(self) -> float:
        """A steady step's time before, over its time after."""
        return self.pipelines[0].speedup

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the comparison in the format that the name ends in: .html, .md, .json or .txt."""
        path = os.path.expanduser(path)
        write_atomically(path, formats.render(self, format_for(path)))

    def _repr_html_(self) -> str:
        from tfdata_doctor.comparison import html

        return html.for_notebook(self)

    def __repr__(self) -> str:
        return formats.render(self, "text")


def compare(before: Result | str | os.PathLike[str], after: Result | str | os.PathLike[str]) -> Comparison:
    """Each side is a Diagnosis, a saved JSON report, or a path that `diagnose` takes."""
    changes = changes_between(open_side(before, Survey()), open_side(after, Survey()))
    return Comparison(changes.before, changes.after, changes.pipelines, changes.warnings)


def open_side(side: Result | str | os.PathLike[str], survey: Survey) -> Result:
    if isinstance(side, Result):
        return side
    if not isinstance(side, str | os.PathLike):
        raise TfdataDoctorError(
            f"Cannot compare a {type(side).__name__}. Give a Diagnosis, a logdir or a JSON report."
        )
    if saved.is_report(path := os.path.expanduser(side)):
        return saved.load(path)
    return survey.of(path)[0]
