"""Keep a run's reports beside its profile."""

from dataclasses import replace

from tfdata_doctor.analysis import gather
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report import formats
from tfdata_doctor.result import Result
from tfdata_doctor.trace import storage

# TensorBoard and trace/runs.py know a trace by how its name ends, and these end like none.
HTML_NAME = "tfdata-doctor-report.html"
JSON_NAME = "tfdata-doctor-report.json"


def attach(result: Result, run_folder: str, opening: str = "The full report:") -> tuple[str, str]:
    """Return what to tell the user: the kind of message, and its text. A read-only folder is no error."""
    try:
        for name in (HTML_NAME, JSON_NAME):
            formats.save(result, storage.join(run_folder, name))
    except TfdataDoctorError as error:
        cause = getattr(error.__cause__, "strerror", None) or error.__cause__
        remedy = "To keep it elsewhere, use `tfdata-doctor analyze` with `-o report.html`."
        return "warning", f"Cannot attach the report to {run_folder}: {cause}. {remedy}"
    return "note", f"{opening} {storage.join(run_folder, HTML_NAME)}"


def part_for_run(result: Result, run: str) -> Result:
    pipelines = tuple(pipeline for pipeline in result.pipelines if pipeline.run == run)
    job = result.job if result.job and result.job.run == run else None
    part = gather.result(result.path, pipelines, result.warnings, job)
    return replace(part, data_faults=result.data_faults if job else None)
