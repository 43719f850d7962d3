"""`diagnose`, and the result that it returns."""

from __future__ import annotations

import contextlib
import math
import os
from typing import TYPE_CHECKING

from tfdata_doctor.analysis.options import Options
from tfdata_doctor.analysis.survey import Survey
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report import formats
from tfdata_doctor.result import Result

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Diagnosis(formats.Reportable, Result):
    """Each of `.pipelines` has a `.verdict`, a `.bottleneck`, `.stages`, `.findings` and a `.graph`."""


def diagnose(
    path: str | os.PathLike[str], *, cores: float | None = None, executor: Executor | None = None
) -> Diagnosis:
    """Diagnose the newest usable run under `path`: a logdir, a run folder, a file, or an fsspec URL of one.

    `cores` supplies the core count if the trace lacks it, or asks what would happen with that many.
    With an `executor`, hosts are read through it. Raises TfdataDoctorError if nothing is usable.
    A JSON report that was saved earlier is opened as it is.
    """
    survey = Survey(
        Options(checked_cores(cores)),
        executor_for=lambda hosts: contextlib.nullcontext(executor),
        profile_options=["cores"] if cores else [],
    )
    return Diagnosis(**vars(survey.of(os.path.expanduser(path))[0]))


def checked_cores(cores: float | None) -> float | None:
    if cores is not None and not (
        isinstance(cores, int | float) and math.isfinite(cores) and 0.01 <= cores <= 1e5
    ):
        raise TfdataDoctorError(f"The number of cores must be a positive number, such as 8, not {cores!r}.")
    return cores
