"""The JSON format: its schema, opening it again, and refusing what is not a whole report."""

import contextlib
import copy
import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from release import reference
from tests.report.command import doctor
from tests.report.support import SAMPLE_NAMES, on_hosts, planned_job, result_of, sample, schema, validate
from tests.support import RECORDED, SAMPLES
from tfdata_doctor import TfdataDoctorError, compare, context, diagnose, ledger
from tfdata_doctor.records import from_json
from tfdata_doctor.report import formats
from tfdata_doctor.trials.script.fix_result import FixResult

FORMATS = ("text", "markdown", "html", "json")
STORED = sorted(Path(__file__).with_name("stored").glob("*.json"))


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_a_report_fits_the_schema_and_opens_as_it_was(name, tmp_path):
    sample(name).save(path := tmp_path / "report.json")
    validate(json.loads(path.read_text()))
    assert diagnose(path) == sample(name)


def test_so_do_those_of_many_hosts_and_of_a_profile_without_the_collector():
    validate(result_of(*on_hosts(3)).to_dict())
    validate(diagnose(RECORDED / "paired_sequential_map").to_dict())


def test_the_schemas_name_every_key():
    def closed(name):
        whole = schema(name)
        jsonschema.Draft202012Validator.check_schema(whole)
        for record in (whole, *whole["$defs"].values()):
            record["additionalProperties"] = False
        return whole

    jsonschema.validate(planned_job().to_dict(), closed("report"))
    jsonschema.validate(
        compare(sample("missing_prefetch"), sample("parallel_map")).to_dict(), closed("comparison")
    )


@pytest.mark.parametrize("name", reference.FORMATS)
def test_the_schemas_are_those_that_make_docs_writes(name):
    pytest.importorskip("msgspec", "0.23")  # Older releases word the same schema differently.
    assert schema(name) == json.loads(reference.schema(name)), "run `make docs`"


def test_the_schema_refuses_a_wrong_report():
    report = sample("healthy").to_dict()
    report["pipelines"][0]["input_wait_fraction"] = 75
    with pytest.raises(jsonschema.ValidationError):
        validate(report)


def test_a_report_of_the_first_release_is_kept():
    assert "0.1.0.json" in [path.name for path in STORED]


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_report_stored_by_any_release_still_opens(path):
    """Never rewrite these files. If this fails, give the new field a default, or convert the old format."""
    stored = json.loads(path.read_text())
    validate(stored)
    opened = diagnose(path)
    assert opened.pipelines[0].input_wait_fraction == stored["pipelines"][0]["input_wait_fraction"]
    assert opened.pipelines[0].bottleneck.long_name == stored["pipelines"][0]["bottleneck"]["long_name"]
    for format_ in FORMATS:
        assert stored["pipelines"][0]["findings"][0]["rule"] in formats.render(opened, format_)
    assert compare(path, sample("parallel_map")).verdict == "faster"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_survives_a_shell_jq_and_keys_from_a_later_release(tmp_path, encoding):
    report = sample("healthy").to_dict()
    report["later"] = report["pipelines"][0]["later"] = 1
    (path := tmp_path / "baseline").write_text(json.dumps(report, sort_keys=True), encoding)
    assert diagnose(path) == sample("healthy")


def changed(report, where, value):
    report = place = copy.deepcopy(report)
    for key in where[:-1]:
        place = place[key]
    place[where[-1]] = value
    return report


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ("schema_version", 2, "Upgrade tfdata-doctor"),
        ("schema_version", "1", "not a tfdata-doctor report"),
        ("pipelines", [], "no pipelines"),
        ("host_groups 0 pipelines", [5], "a pipeline that is not there"),
        ("pipelines 0 verdict", "fine", "$.pipelines[0].verdict"),
        ("pipelines 0 step_ms", float("nan"), "NaN is no measurement"),
        ("pipelines 0 step_ms", -1, "step_ms is out of range"),
        ("pipelines 0 input_wait_fraction", 75, "input_wait_fraction is out of range"),
        ("pipelines 0 stages 1 parent", 2, "do not form a tree"),
        ("pipelines 0 findings 0 stage", 99, "a stage that is not there"),
        ("pipelines 0 bottleneck id", 0, "none of its pipeline's stages"),
        ("pipelines 0 series wait_ms", [1], "does not match"),
    ],
)
def test_an_inconsistent_report_is_refused(tmp_path, where, value, message):
    keys = [int(key) if key.isdigit() else key for key in where.split()]
    (path := tmp_path / "report.json").write_text(
        json.dumps(changed(sample("sequential_map").to_dict(), keys, value))
    )
    done = doctor("compare", path, path)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert str(path) in done.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.json", lambda: formats.render(sample("healthy"), "json")[:900], "cut short"),
        ("report.json", lambda: "", "cut short"),
        ("report.json", lambda: '{"pipelines": ' + "[" * 200_000, "damaged"),
        ("report.json", lambda: '{"schema_version": 1}', "missing required field `path`"),
        ("package.json", lambda: '{"name": "other"}', "not a trace"),
        ("report.html", lambda: "<!doctype html>", "Give the JSON report"),
        (
            "change.json",
            lambda: json.dumps(compare(sample("healthy"), sample("healthy")).to_dict()),
            "a comparison",
        ),
    ],
)
def test_what_is_not_a_whole_report_is_refused(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content())
    with pytest.raises(TfdataDoctorError, match=message):
        compare(path, sample("healthy"))


def places(value, where=()):
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    )
    for key, item in items:
        yield (*where, key)
        yield from places(item, (*where, key))


@settings(max_examples=150)
@given(st.data(), st.sampled_from([0, 0, 0, 1, 1e-12, 1e15, 10**15, 10**400, -1, None, "", [], {}]))
def test_any_one_changed_value_is_reported_on_or_refused(tmp_path_factory, data, value):
    report = data.draw(st.sampled_from([sample("sequential_map"), planned_job()])).to_dict()
    where = data.draw(st.sampled_from(list(places(report))))
    (path := tmp_path_factory.getbasetemp() / "changed.json").write_text(
        json.dumps(changed(report, where, value))
    )
    with contextlib.suppress(TfdataDoctorError):
        opened = diagnose(path)
        assert all(formats.render(opened, format_) for format_ in FORMATS)
        assert repr(compare(opened, sample("healthy")))
        json.dumps(compare(planned_job(), opened).to_dict(), allow_nan=False)


def holds(read, stored):
    """Whether nothing that was stored is lost or changed. What was read may have newer keys."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_report_opens_whole(path):
    assert holds(diagnose(path).to_dict(), json.loads(path.read_text()))


@pytest.mark.parametrize("commit", ["94e9dc9", "bc39539"])
def test_what_the_code_of_a_release_wrote_opens_whole(commit):
    """One job with validation and a checkpoint, under `run`. Never rewrite these files."""
    folder = STORED[0].with_name(commit)
    opened = diagnose(folder / "report.json")
    assert holds(opened.to_dict(), json.loads((folder / "report.json").read_text()))
    assert all(formats.render(opened, format_) for format_ in FORMATS)
    data = (folder / f"vm{context.SUFFIX}").read_bytes()
    assert holds(json.loads(context.dumps(context.loads(data))), json.loads(data))


def test_so_does_its_ledger():
    data = (STORED[0].with_name("bc39539") / f"vm{ledger.SUFFIX}").read_bytes()
    stored = json.loads(data)
    assert [period.pop("autotuner_s") for period in stored["periods"]] == [0, 0, 0]  # Any is now a pause.
    assert holds(json.loads(ledger.dumps(ledger.loads(data))), stored)


def test_so_does_what_its_fix_wrote():
    stored = json.loads((STORED[0].with_name("bc39539") / "fix.json").read_text())
    assert stored["changes"]
    assert holds(from_json(FixResult, stored).to_dict(), stored)


def test_a_wait_for_the_autotuner_in_its_ledger_becomes_a_pause():
    stored = json.loads((STORED[0].with_name("bc39539") / f"vm{ledger.SUFFIX}").read_text())
    stored["periods"][1]["autotuner_s"] = 2.5
    *pauses, last = ledger.loads(json.dumps(stored).encode()).periods[1].pauses
    assert (len(pauses), last.seconds, last.count) == (len(stored["periods"][1]["pauses"]), 2.5, 1)


def test_the_collectors_stored_files_open_whole():
    """Those of the samples are the first release's. Never rewrite any of them."""
    logs = STORED[0].with_name("job") / "logs"
    for folder, module in ((SAMPLES, context), (logs, context), (logs, ledger)):
        paths = list(folder.rglob(f"*{module.SUFFIX}"))
        assert paths
        for path in paths:
            assert holds(
                json.loads(module.dumps(module.loads(path.read_bytes()))), json.loads(path.read_text())
            )
    found = diagnose(logs)
    assert (found.job.verdict, found.job.epochs, found.warnings) == ("input_bound", 5, ())
    assert (found.pipelines[0].bottleneck.source, found.job.pauses[0].source) == (
        "train.py:16",
        "train.py:23",
    )
