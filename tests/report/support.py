"""Results to report on: real ones, and real ones made huge or given hostile names."""

import dataclasses
import functools
import json
import shutil
from importlib import resources

import jsonschema

from tests.support import SAMPLES
from tfdata_doctor import diagnose
from tfdata_doctor.analysis.gather import host_groups
from tfdata_doctor.records import from_json
from tfdata_doctor.result import Lane, Result

SAMPLE_NAMES = sorted(path.parent.name for path in SAMPLES.glob("*/*.xplane.pb"))
HOSTILE = (
    "</text></svg></pre></title>\"'><img id=injected src=x onerror=alert(1)><script>alert(2)</script>"
    " $\\frac{$ **bold** [a](b) ![a](b) `` | @user #12 :smile: www.example.com\n# heading\n```\n"
    "\x1b[2J\x1b]0;title\x07\x00\u202e\ud800 [red]{{ 7*7 }}"
)
_TEXT_KEYS = {
    *(
        "path",
        "warnings",
        "run",
        "host",
        "hosts",
        "straggler",
        "name",
        "summary",
        "notes",
        "long_name",
        "label",
    ),
    *("type", "top_op", "source", "function", "rule", "evidence", "advice", "code", "catch", "condition"),
    *("next_limit", "reason", "remedy"),
}


@functools.cache
def sample(name):
    return diagnose(SAMPLES / name)


def copy_run(name, folder):
    return shutil.copytree(SAMPLES / name, folder)


def schema(name):
    return json.loads(
        resources.files("tfdata_doctor.report").joinpath(f"schemas/{name}.schema.json").read_text()
    )


def validate(report, name="report"):
    jsonschema.Draft202012Validator(schema(name)).validate(report)


def result_of(*pipelines):
    return Result("logs", pipelines, host_groups(pipelines), ())


def with_text(result, text):
    """`text` in every field that a trace or a script can put text in, and every such field filled."""

    def replaced(value, key=None):
        if isinstance(value, dict):
            return {name: replaced(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [replaced(item, key) for item in value]
        return text + (value or "") if key in _TEXT_KEYS else value

    report = result.to_dict() | {"warnings": ["a warning"]}
    for pipeline in report["pipelines"]:
        pipeline |= {"notes": ["a note"], "unknowns": [{"rule": "cache", "reason": "", "remedy": ""}]}
    return from_json(Result, replaced(report))


def on_hosts(count):
    """The first host straggles, and the others have two diagnoses between them."""
    names = ["slow_source", *(["healthy", "sequential_map"] * count)][:count]
    return [
        dataclasses.replace(sample(name).pipelines[0], host=f"host-{number}", run="run")
        for number, name in enumerate(names)
    ]


def with_stages(count, parent_of):
    """Every stage is busy in as many separate spans as a timeline can hold."""
    pipeline = sample("sequential_map").pipelines[0]
    stages = tuple(
        dataclasses.replace(
            pipeline.bottleneck, id=n, parent=parent_of(n) if n else None, wait_share=1 / count
        )
        for n in range(count)
    )
    spans = tuple((n / 40, 0.001) for n in range(400))
    lanes = tuple(Lane(n, spans) for n in range(min(count, 60)))
    timelines = tuple(dataclasses.replace(t, lanes=lanes, duration_ms=10) for t in pipeline.timelines)
    return dataclasses.replace(pipeline, stages=stages, bottleneck=stages[3], timelines=timelines)
