import json
import os

import pytest

from tests.support import PAIRED_JSON, doctor, put, sample
from tfdata_doctor import TfdataDoctorError, diagnose


@pytest.fixture
def logdir(tmp_path):
    # The newer run is written first, so that only its name says that it is newer.
    put(tmp_path, "train/plugins/profile/2026_01_02_00_00_00/a.xplane.pb", sample("healthy"))
    put(tmp_path, "train/plugins/profile/2026_01_01_00_00_00/a.xplane.pb", sample("sequential_map"))
    return tmp_path


def runs(*arguments):
    return sorted(
        {p["run"] for p in json.loads(doctor("analyze", *arguments, "--format", "json").stdout)["pipelines"]}
    )


def test_the_newest_run_is_analysed_and_named(logdir):
    diagnosis = diagnose(logdir)
    assert [(p.run, p.host, p.verdict) for p in diagnosis.pipelines] == [
        ("train/2026_01_02_00_00_00", "a", "not_input_bound")
    ]
    assert "2 runs" in diagnosis.warnings[0]


def test_a_newer_run_that_is_unusable_is_passed_over(logdir):
    put(logdir, "train/plugins/profile/2026_01_03_00_00_00/a.xplane.pb", b"")
    diagnosis = diagnose(logdir)
    assert diagnosis.pipelines[0].run == "train/2026_01_02_00_00_00"
    assert "2026_01_03" in diagnosis.warnings[0]


def test_a_newer_run_of_continuous_profiling_is_named(logdir):
    put(logdir, "train/plugins/profile/2026_01_03_00_00_00/a.xplane.riegeli", b"\x83\xaf")
    assert "2026_01_03_00_00_00/a.xplane.riegeli: this is the Riegeli" in diagnose(logdir).warnings[0]


@pytest.mark.parametrize(("name", "what"), [("timeline_01.json", "TensorFlow 1"), ("logs.zip", "an archive")])
def test_a_folder_without_a_profile_is_told_what_it_holds(tmp_path, name, what):
    put(tmp_path, name, b"{}")
    with pytest.raises(TfdataDoctorError, match=f"No profile.*{name} .*{what}"):
        diagnose(tmp_path)


def test_suffixes_in_upper_case(tmp_path):
    put(tmp_path, "HOST.XPLANE.PB", sample("sequential_map"))
    put(tmp_path, "HOST.TFDATA-CONTEXT.JSON", sample("sequential_map").with_name("host.tfdata-context.json"))
    assert diagnose(tmp_path).pipelines[0].bottleneck.source.startswith("train.py:")


def test_runs_can_be_chosen(logdir):
    assert runs(logdir, "--run", "01_01") == ["train/2026_01_01_00_00_00"]
    assert len(runs(logdir, "--all-runs")) == 2
    for wanted, cause in (("train", "Several runs match"), ("nope", "No run matches")):
        done = doctor("analyze", logdir, "--run", wanted)
        assert done.returncode == 2
        assert cause in done.stderr
        assert "train/2026_01_01_00_00_00" in done.stderr


@pytest.mark.parametrize(
    "damage", [b"", sample("healthy").read_bytes()[:5000], b"\x07garbage"], ids=["empty", "cut", "garbage"]
)
@pytest.mark.parametrize("given", ["", "host.xplane.pb"])
def test_a_bad_xplane_falls_back_to_the_json(tmp_path, damage, given):
    put(tmp_path, "host.xplane.pb", damage)
    put(tmp_path, "host.trace.json.gz", PAIRED_JSON)
    diagnosis = diagnose(tmp_path / given)
    assert diagnosis.pipelines[0].verdict == "input_bound"
    assert "host.trace.json.gz instead" in diagnosis.warnings[0]


def test_the_xplane_is_preferred(tmp_path):
    put(tmp_path, "host.xplane.pb", sample("healthy"))
    put(tmp_path, "host.trace.json.gz", PAIRED_JSON)
    assert [pipeline.verdict for pipeline in diagnose(tmp_path).pipelines] == ["not_input_bound"]


def test_one_bad_file_does_not_stop_the_others(tmp_path):
    put(tmp_path, "a.xplane.pb", b"\xff" * 100)
    put(tmp_path, "b.xplane.pb", sample("healthy"))
    (tmp_path / "c.xplane.pb").symlink_to("c.xplane.pb")
    os.mkfifo(tmp_path / "d.xplane.pb")
    diagnosis = diagnose(tmp_path)
    assert [pipeline.host for pipeline in diagnosis.pipelines] == ["b"]
    assert [
        f"{host}.xplane.pb" in warning for host, warning in zip("acd", diagnosis.warnings, strict=True)
    ] == [True] * 3


def test_an_unreadable_file_is_named(tmp_path, monkeypatch):
    path = put(tmp_path, "a.xplane.pb", sample("healthy"))
    path.chmod(0)
    if os.geteuid() == 0:  # Permissions do not bind root, so be someone else for a moment.
        tmp_path.chmod(0o755)
        monkeypatch.chdir(tmp_path)
        diagnose(".")  # while every module can still be imported
        os.seteuid(65534)
    try:
        with pytest.raises(TfdataDoctorError, match=r"Permission denied.*permissions"):
            diagnose("a.xplane.pb" if os.getuid() == 0 else path)
    finally:
        os.seteuid(os.getuid())


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    put(tmp_path, "elsewhere/run/a.xplane.pb", sample("healthy"))
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "logs/loop").symlink_to(tmp_path / "logs")
    (tmp_path / "elsewhere/run/up").symlink_to(tmp_path / "logs")
    diagnosis = diagnose(tmp_path / "logs")
    assert ([pipeline.run for pipeline in diagnosis.pipelines], diagnosis.warnings) == (["link/run"], ())


@pytest.mark.parametrize(
    "name", ["with space", "[brackets]*?", "実験 тест", "dots.in.name", "not utf-8 \udcff"]
)
def test_odd_names(tmp_path, name):
    put(tmp_path, f"{name}/{name}.xplane.pb", sample("healthy"))
    put(tmp_path, f"{name}/{name}-2.xplane.pb", sample("healthy"))
    assert (diagnose(tmp_path).pipelines[0].run, diagnose(tmp_path).pipelines[0].host) == (name, name)
    assert doctor("analyze", tmp_path / name).returncode == 0


def test_a_damaged_context_file_costs_only_the_source_lines(tmp_path):
    put(tmp_path, "host.xplane.pb", sample("sequential_map"))
    put(tmp_path, "host.tfdata-context.json", b'{"format_version": 1, "sites": 3}')
    diagnosis = diagnose(tmp_path)
    assert diagnosis.pipelines[0].bottleneck.source is None
    assert "Source lines and CPU use are left out" in diagnosis.warnings[0]
