"""Open a JSON report that this release or an earlier one wrote."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.records import from_json, numbers, parse
from tfdata_doctor.result import SCHEMA_VERSION, Pipeline, Result
from tfdata_doctor.trace import storage

HEAD_BYTES = 4096
SMALLEST, LARGEST = 1e-12, 1e15  # No measurement is outside these, and arithmetic within them is safe.
SHARES, MOST_SHARE = ("share", "fraction"), 1.001
SAVE_AGAIN = "Save it again with `tfdata-doctor analyze LOGDIR -o report.json`."
# A tool such as jq may have sorted the keys.
_REPORT_KEY = re.compile(r'"(schema_version|host_groups|pipelines)"\s*:')


def is_report(path: str) -> bool:
    """Whether `path` is meant as a report rather than a profile, be it whole or damaged."""
    if not storage.is_file(path):
        return False
    if path.lower().endswith((".html", ".htm", ".md")):
        return True
    with storage.open_binary(path) as file:
        head = file.read(HEAD_BYTES)
    text = head.decode(json.detect_encoding(head), "ignore").lstrip()
    if not text:
        return path.endswith(".json") and not path.endswith("trace.json")
    return text.startswith("{") and bool(_REPORT_KEY.search(text)) and '"traceEvents"' not in text


def load(path: str) -> Result:
    with storage.open_binary(path) as file:
        data = file.read()
    try:
        stored = parse(data)
    except (ValueError, RecursionError) as error:
        if path.lower().endswith((".html", ".htm", ".md")):
            raise TfdataDoctorError(f"{path} is not JSON. Give the JSON report, or the logdir.") from error
        raise TfdataDoctorError(f"{path} is damaged or cut short ({error}). {SAVE_AGAIN}") from error
    _check_kind(path, stored)
    try:
        result = from_json(Result, stored)
        problem = next(_problems(result), None)
    except ValueError as error:
        problem = str(error)
    if problem:
        raise TfdataDoctorError(f"{path} is damaged: {problem}. {SAVE_AGAIN}")
    return result


def _check_kind(path: str, stored: Any) -> None:
    version = stored.get("schema_version") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise TfdataDoctorError(
            f"{path} is not a tfdata-doctor report: it has no schema_version. {SAVE_AGAIN}"
        )
    if version > SCHEMA_VERSION:
        raise TfdataDoctorError(
            f"{path} has format version {version}, and this tfdata-doctor reads up to {SCHEMA_VERSION}. "
            "Upgrade tfdata-doctor to open it."
        )
    if "before" in stored and "host_groups" not in stored:
        raise TfdataDoctorError(
            f"{path} is a comparison, not a report. Give a logdir, or a report from `analyze`."
        )


def _problems(result: Result) -> Iterator[str]:
    if not result.pipelines or not result.host_groups:
        yield "it has no pipelines or no hosts"
    for name, value in numbers(result):
        if value and not SMALLEST <= value <= (MOST_SHARE if name.endswith(SHARES) else LARGEST):
            yield f"{name} is out of range"
    for group in result.host_groups:
        if not group.hosts or not group.pipelines or max(group.pipelines) >= len(result.pipelines):
            yield "a group of hosts names a pipeline that is not there"
    for pipeline in result.pipelines:
        yield from _contradictions(pipeline)


def _contradictions(pipeline: Pipeline) -> Iterator[str]:
    stages, series = pipeline.stages, pipeline.series
    if not stages or any(
        stage.id != number or (stage.parent is not None and stage.parent >= number)
        for number, stage in enumerate(stages)
    ):
        yield "a pipeline's stages do not form a tree"
    named = [
        finding.stage or 0
        for finding in (*pipeline.findings, *(pipeline.plan.steps if pipeline.plan else ()))
    ]
    named += [lane.stage for timeline in pipeline.timelines for lane in timeline.lanes]
    if max(named, default=0) >= len(stages):
        yield "a finding or a timeline names a stage that is not there"
    if pipeline.bottleneck and pipeline.bottleneck not in stages:
        yield "a bottleneck is none of its pipeline's stages"
    points = -(-pipeline.steps // series.steps_per_point) if series.steps_per_point else None
    if not len(series.step_ms) == len(series.wait_ms) == points:
        yield "a pipeline's series does not match its number of steps"
