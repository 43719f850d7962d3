"""Results to report on: real ones, and real ones made huge or given hostile names."""

import dataclasses
import difflib
import functools
import json
import shutil
import tempfile
from importlib import resources
from pathlib import Path

import jsonschema

from tests.jobs import epoch, ledger_of, store, window
from tests.support import SAMPLES
from tfdata_doctor import diagnose
from tfdata_doctor.analysis.gather import host_groups
from tfdata_doctor.ledger import Phase
from tfdata_doctor.records import from_json
from tfdata_doctor.result import Lane, Pause, Plan, Result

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
    *("next_limit", "reason", "remedy", "called_from", "callback"),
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
        if key == "patch" and value:
            return value.replace("augment", text.replace("\n", ""))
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


def _patch(old, new):
    lines = ([f"{line}\n" for line in ("ds = read()", text, "\tfit(ds)")] for text in (old, new))
    return "".join(difflib.unified_diff(*lines, "a/train.py", "b/train.py"))


_VERSIONS = ["ds = ds.map(augment)", "ds = ds.map(augment, 2)", "ds = ds.map(augment, 2).cache()"]
PATCHES = [_patch(_VERSIONS[old], _VERSIONS[new]) for old, new in ((0, 1), (1, 2), (0, 2))]


@functools.cache
def planned_job():
    """Four epochs of 20 s with every kind of time in them, and a plan of two patches."""
    pause = Pause(3, 1, "train.py:7", "save()", "train.py:19")
    job = ledger_of(*[epoch(6, Phase(10, 2.0, wait_s=3.0), [pause], wait_s=4, start_s=2)] * 4)
    with tempfile.TemporaryDirectory() as logdir:
        windows = window("sequential_map"), window("slow_source", "validation", start_s=40)
        found = diagnose(store(Path(logdir), job, *windows))
    training, validation = found.pipelines
    steps = tuple(
        dataclasses.replace(training.findings[0], rule=rule, patch=patch, source="train.py:2", needs=needs)
        for rule, patch, needs in (("parallelize-map", PATCHES[0], ()), ("cache", PATCHES[1], ("cache",)))
    )
    training = dataclasses.replace(training, findings=steps, plan=Plan(steps, 1.4, (1.3, 1.5), PATCHES[2]))
    return dataclasses.replace(found, path="logs", pipelines=(training, validation))
