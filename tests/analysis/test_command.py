import json
import os
import pty
import subprocess
import sys

import pytest

import tfdata_doctor
from tests.support import EVERY_RUN, SAMPLES, TOP, doctor


def on_a_terminal(*arguments, **environment):
    screen, terminal = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "FORCE_COLOR")}
    environment = plain | {"TERM": "xterm", "COLUMNS": "80"} | environment
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=terminal, stderr=terminal, env=environment
    ):
        os.close(terminal)
        output = b""
        try:
            while piece := os.read(screen, 4096):
                output += piece
        except OSError:  # Linux's way to say that the other side has closed.
            pass
    os.close(screen)
    return output.decode()


def test_the_first_screen_answers_the_question_in_order():
    printed = doctor("analyze", SAMPLES / "sequential_map").stdout
    answers = [
        "Input-bound",
        "map + batch(8)",
        "bottleneck",
        "train.py:",
        "DecodeJpeg",
        "1. parallelize-map at train.py:26 · about",
    ]
    answers.append("ds = ds.map(augment, num_parallel_calls=tf.data.AUTOTUNE)")
    places = [printed.index(answer) for answer in answers]
    assert places == sorted(places)
    assert "\x1b" not in printed


@pytest.mark.parametrize("run", EVERY_RUN, ids=lambda run: run.name)
def test_it_fits_on_a_screen_and_all_but_code_in_80_columns(run):
    diagnosis = tfdata_doctor.diagnose(run)
    code = {line.strip() for finding in diagnosis.pipelines[0].findings for line in finding.code.splitlines()}
    lines = repr(diagnosis).splitlines()
    assert [line for line in lines if len(line) > 80 and line.strip() not in code] == []
    assert [line for line in lines if "…" in line] == []
    assert len(lines) <= 40


def test_colour_on_a_terminal_unless_no_color():
    arguments = ("-m", "tfdata_doctor", "analyze", SAMPLES / "sequential_map")
    assert "31m" in on_a_terminal(*arguments)
    assert "31m" not in on_a_terminal(*arguments, NO_COLOR="1")


def test_a_progress_bar_only_for_long_work_on_a_terminal():
    script = (
        "import sys, tfdata_doctor.cli as c, tfdata_doctor.cli.progress as p; p.QUIET_S = "
        "float(sys.argv.pop()); c.main()"
    )
    arguments = ("-c", script, "analyze", SAMPLES / "healthy")
    assert "Reading traces" in on_a_terminal(*arguments, 0)
    assert "Reading traces" not in on_a_terminal(*arguments, 60)
    assert subprocess.run([sys.executable, *arguments, "0"], capture_output=True, timeout=60).stderr == b""


def test_a_stream_that_carries_only_ascii():
    printed = doctor("analyze", SAMPLES / "sequential_map", PYTHONIOENCODING="ascii").stdout
    assert "`- map + batch(8)" in printed
    assert "?" not in printed


def test_the_api_and_the_json_agree():
    diagnosis = tfdata_doctor.diagnose(SAMPLES / "slow_zip_branch")
    report = json.loads(doctor("analyze", SAMPLES / "slow_zip_branch", "--format", "json").stdout)
    assert report == diagnosis.to_dict()
    assert report["schema_version"] == 1
    assert "Zip[1]::Map" in report["pipelines"][0]["bottleneck"]["long_name"]


def test_the_table_and_the_graph():
    diagnosis = tfdata_doctor.diagnose(SAMPLES / "slow_zip_branch")
    pipeline, table = diagnosis.pipelines[0], diagnosis.to_dataframe()
    assert table.wait_share.sum() == pytest.approx(1, abs=1e-4)
    assert table[table.bottleneck].top_op.tolist() == ["DecodeJpeg"]
    graph = pipeline.graph
    (zipped,) = (stage for stage, kind in graph.nodes(data="kind") if kind == "Zip")
    assert (len(graph), graph.in_degree(zipped), graph.out_degree(0)) == (len(table), 2, 0)


def test_analysis_imports_nothing_heavy():
    script = "import sys, tfdata_doctor; repr(tfdata_doctor.diagnose(sys.argv[1])); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, SAMPLES / "healthy"], capture_output=True, text=True, timeout=60
    )
    imported = set(done.stdout.split())
    assert "numpy" in imported
    assert not imported & {"tensorflow", "pandas", "matplotlib", "networkx", "jinja2", "fsspec"}


@pytest.mark.parametrize("cores", ["0", "-1", "nan"])
def test_a_core_count_that_cannot_be(cores):
    done = doctor("analyze", SAMPLES / "healthy", f"--cores={cores}")
    assert done.returncode == 2
    assert "positive number" in done.stderr


def test_version():
    assert doctor("--version").stdout == f"tfdata-doctor, version {tfdata_doctor.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("an", "analyze"), ("explain shuf", "shuffle-fill"), ("analyze x --ignore ca", "cache")],
)
def test_shell_completion(typed, offered):
    words = {"COMP_WORDS": f"tfdata-doctor {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert doctor(_TFDATA_DOCTOR_COMPLETE="bash_complete", **words).stdout == f"plain,{offered}\n"


def test_the_readme_shows_what_the_command_prints():
    printed = doctor("analyze", SAMPLES / "sequential_map").stdout
    assert printed[: printed.index("\n2. ")].strip() in (TOP / "README.md").read_text()
