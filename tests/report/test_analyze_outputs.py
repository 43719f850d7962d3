"""`-o`, `--attach` and the gates of `analyze`; `save` and the notebook display."""

import dataclasses
import errno
import json
import os
import pathlib

import fsspec
import pytest

from tests.report.command import doctor
from tests.report.support import copy_run, result_of, sample
from tests.support import SAMPLES
from tfdata_doctor import TfdataDoctorError, diagnose
from tfdata_doctor.report import formats

SLOW, HEALTHY = SAMPLES / "sequential_map", SAMPLES / "healthy"
STARTS = {
    "html": "<!doctype html>",
    "md": "## Input-bound",
    "json": '{\n  "schema_version": 1',
    "txt": "Input-bound",
}
ATTACHED = {"tfdata-doctor-report.html", "tfdata-doctor-report.json"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("suffix", STARTS)
def test_the_files_name_chooses_the_format(tmp_path, suffix):
    done = doctor("analyze", SLOW, "-o", path := tmp_path / f"report.{suffix}")
    assert (done.status, done.out) == (0, "")
    assert str(path) in done.err
    assert path.read_text("utf-8").startswith(STARTS[suffix])
    sample("sequential_map").save(saved := tmp_path / f"saved.{suffix.upper()}")
    assert saved.read_bytes() == path.read_bytes()
    assert doctor("analyze", SLOW, "--format", formats.BY_SUFFIX[f".{suffix}"]).out == path.read_text("utf-8")


def test_several_outputs_at_once(tmp_path):
    done = doctor("analyze", SLOW, "-o", tmp_path / "a.json", "-o", tmp_path / "a.md", "-o", "-")
    assert done.out.startswith("Input-bound")
    assert set(contents(tmp_path)) == {"a.json", "a.md"}


@pytest.mark.parametrize("name", ["summary", "summary.txt"])
def test_format_overrides_the_name(tmp_path, name):
    doctor("analyze", SLOW, "--format", "markdown", "-o", tmp_path / name)
    assert (tmp_path / name).read_text("utf-8").startswith(STARTS["md"])


def test_json_can_be_printed_while_a_page_is_written(tmp_path):
    done = doctor("analyze", SLOW, "--format", "json", "-o", "-", "-o", tmp_path / "a.html")
    assert done.out.startswith(STARTS["json"])
    assert (tmp_path / "a.html").read_text("utf-8").startswith(STARTS["html"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("report.pdf", "End it in .html"),
        ("missing/report.html", "Choose a folder that exists"),
        ("host.tfdata-context.json", "files of a profile"),
        ("my.trace.json", "files of a profile"),
        ("link.json", "files of a profile"),
    ],
)
def test_a_bad_output_is_refused_and_the_profile_is_untouched(tmp_path, name, message):
    run = copy_run("healthy", tmp_path / "run")
    (run / "link.json").symlink_to("host.xplane.pb")
    before = contents(run)
    done = doctor("analyze", run, "-o", run / name)
    assert done.status == 2
    assert message in done.err
    with pytest.raises(TfdataDoctorError, match=message):
        sample("healthy").save(run / name)
    assert contents(run) == before


def test_a_saved_report_is_shown_again_but_not_analysed_again(tmp_path):
    sample("sequential_map").save(path := tmp_path / "report.json")
    assert doctor("analyze", path).out == doctor("analyze", SLOW).out
    assert "--cores needs a profile" in doctor("analyze", path, "--cores", 8).err
    assert "being read" in doctor("analyze", path, "-o", path).err


def test_a_diagnosis_displays_in_a_notebook():
    cell = sample("sequential_map")._repr_html_()
    assert "parallelize-map" in cell
    assert "<svg" in cell
    assert "<html" not in cell


def test_attaching_gives_each_run_its_own_report_and_changes_no_diagnosis(tmp_path):
    runs = {
        name: copy_run(name, tmp_path / name / "plugins/profile/1") for name in ("healthy", "slow_source")
    }
    before = {name: contents(run) for name, run in runs.items()}
    plain = doctor("analyze", tmp_path, "--all-runs")
    assert doctor("analyze", tmp_path, "--all-runs", "--attach").out == plain.out
    assert doctor("analyze", tmp_path, "--all-runs") == plain
    for name, run in runs.items():
        assert {key: value for key, value in contents(run).items() if key not in ATTACHED} == before[name]
        (pipeline,) = diagnose(run / "tfdata-doctor-report.json").pipelines
        assert pipeline.summary == sample(name).pipelines[0].summary
        assert f"{name}/1" in (run / "tfdata-doctor-report.html").read_text("utf-8")


def test_attaching_to_a_url(tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe_file(f"{url}/host.xplane.pb", (HEALTHY / "host.xplane.pb").read_bytes())
    assert doctor("analyze", url, "--attach").status == 0
    assert diagnose(f"{url}/tfdata-doctor-report.json").pipelines[0].verdict == "not_input_bound"


def test_a_read_only_logdir_gets_a_message_and_the_report(tmp_path, monkeypatch):
    run = copy_run("sequential_map", tmp_path / "run")
    run.chmod(0o555)
    if os.access(run, os.W_OK):  # Root may write anywhere.

        def refuse(path, data):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

        monkeypatch.setattr(pathlib.Path, "write_bytes", refuse)
    done = doctor("analyze", run, "--attach", "--format", "json")
    run.chmod(0o755)
    assert done.status == 0
    assert f"Cannot attach the report to {run}: Permission denied" in done.err
    assert json.loads(done.out)["pipelines"][0]["verdict"] == "input_bound"
    assert contents(run) == contents(SLOW)


@pytest.mark.parametrize(
    ("path", "gate", "status"),
    [
        (SLOW, "--fail-on-input-bound", 1),
        (HEALTHY, "--fail-on-input-bound", 0),
        (SLOW, "--max-wait=40", 1),
        (SLOW, "--max-wait=95%", 0),
        (HEALTHY, "--max-wait=0", 1),
    ],
)
def test_a_gate_sets_the_status_and_keeps_the_report(path, gate, status):
    done = doctor("analyze", path, gate)
    assert done.status == status
    assert "waits for data" in done.out
    assert (gate.split("=")[0] in done.err) == bool(status)


@pytest.mark.parametrize("limit", ["nan", "inf", "-1", "101", "much"])
def test_a_limit_that_is_no_percentage_is_refused(limit):
    done = doctor("analyze", SLOW, f"--max-wait={limit}")
    assert done.status == 2
    assert "not a percentage" in done.err


def test_gates_judge_every_host_but_no_background_reader(tmp_path):
    healthy, slow = sample("healthy").pipelines[0], sample("sequential_map").pipelines[0]

    def gate(*pipelines):
        formats.save(result_of(*pipelines), path := tmp_path / "report.json")
        return doctor("analyze", path, "--fail-on-input-bound")

    assert "on second in" in gate(healthy, dataclasses.replace(slow, host="second")).err
    assert gate(healthy, dataclasses.replace(slow, background=True)).status == 0
    assert "too little to judge" in gate(dataclasses.replace(healthy, verdict="inconclusive")).err
