"""`run`, then `analyze`, on every kind of training loop."""

import importlib.util
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.collect import support
from tests.collect.support import TRAIN, analyze, doctor, line_marked, points_at, profiles, stored_context
from tfdata_doctor.thresholds import SLOW_START_S

pytestmark = pytest.mark.tensorflow

ENDLESS = 10**6
RUNS = {
    "python": ("--warmup", 3, "--steps", 20, TRAIN, "python", "sleep", 30),
    "numpy": ("--stop", "--no-attach", TRAIN, "numpy", "spin", ENDLESS),
    "autograph": ("--stop", "--no-attach", TRAIN, "autograph", "sleep", ENDLESS),
    "next_in_function": (
        "--stop",
        "--no-attach",
        "--duration",
        1,
        TRAIN,
        "next_in_function",
        "sleep",
        ENDLESS,
    ),
    "distribute": (
        "--stop",
        "--no-attach",
        "--warmup",
        3,
        "--steps",
        15,
        TRAIN,
        "distribute",
        "sleep",
        ENDLESS,
    ),
    "keras": ("--stop", "--no-attach", TRAIN, "keras", "sleep", ENDLESS),
    "tf_keras": ("--no-attach", "--warmup", 3, "--steps", 15, TRAIN, "tf_keras", "sleep", 20),
    "crash": ("--no-attach", TRAIN, "crash", "sleep", 6),
}
# Importing TensorFlow is most of a run's cost, so the others share one import.
IMPORT_BY_THEMSELVES = ("python", "tf_keras")
if importlib.util.find_spec("tf_keras") is None:
    del RUNS["tf_keras"]  # Under TensorFlow 2.15, `keras` is that same code.


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Each run's process and logdir. They mostly sleep, so they run side by side."""

    folders = {name: tmp_path_factory.mktemp(name) for name in RUNS}
    commands = {name: ["run", "--logdir", "logs", *map(str, RUNS[name])] for name in RUNS}
    forked = {str(folders[name]): commands[name] for name in RUNS if name not in IMPORT_BY_THEMSELVES}

    def outcome(name):
        if name in fresh:
            return fresh[name].result(), folders[name] / "logs"
        together.result()
        status, *streams = ((folders[name] / file).read_text() for file in ("status", "stdout", "stderr"))
        return subprocess.CompletedProcess(commands[name], int(status), *streams), folders[name] / "logs"

    with ThreadPoolExecutor(3) as pool:
        command = [sys.executable, support.SCRIPTS / "forked.py", json.dumps(forked)]
        options = {"env": support.ENVIRONMENT, "timeout": support.TIMEOUT_S, "check": True}
        together = pool.submit(subprocess.run, command, **options)
        fresh = {
            name: pool.submit(doctor, *commands[name], cwd=folders[name])
            for name in RUNS
            if name in IMPORT_BY_THEMSELVES
        }
        yield outcome


def slow_starts(logdir):
    """On a busy machine, making a distributed iterator takes long enough for its window to be kept too."""
    ledger = support.stored_ledger(logdir)
    return int(ledger.periods[0].training.start_s > SLOW_START_S and len(profiles(logdir)) > 1)


@pytest.mark.parametrize("name", RUNS)
def test_the_planted_line_is_the_bottleneck(ran, name):
    done, logdir = ran(name)
    assert done.returncode == (1 if name == "crash" else 0), done.stderr
    assert "tfdata-doctor: warning" not in done.stderr
    assert f"train.py:{line_marked(TRAIN, 'planted')}" in done.stdout
    assert len(profiles(logdir)) == 1 + slow_starts(logdir)
    pipeline = analyze(logdir)
    assert pipeline["verdict"] == "input_bound"
    assert points_at(pipeline["bottleneck"]["source"], TRAIN, "planted")
    assert pipeline["bottleneck"]["function"] == "load"


def test_a_sleeping_function_gets_threads_in_the_users_own_line(ran):
    first = analyze(ran("python")[1])["findings"][0]
    assert first["rule"] == "parallelize-map"
    assert ".map(load, num_parallel_calls=" in first["code"]


def test_a_spinning_function_is_python_bound(ran):
    assert analyze(ran("numpy")[1])["findings"][0]["rule"] == "python-bound"


@pytest.mark.parametrize(("name", "steps"), [("python", 20), ("distribute", 15)])
def test_the_window_has_the_steps_that_were_asked_for(ran, name, steps):
    done, logdir = ran(name)
    assert f"Profiled {steps} steps" in done.stderr
    (use,) = [site.python for site in stored_context(logdir, slow_starts(logdir)).sites if site.python]
    assert 2 * steps <= use.calls <= 4 * steps + 16  # A buffer may have been full when it opened.


def test_the_script_carries_on_after_the_diagnosis(ran):
    output = ran("python")[0].stdout
    assert output.index("trained to the end") < output.rindex("Input-bound")  # The last answer follows.


@pytest.mark.parametrize("name", ["numpy", "next_in_function", "keras"])
def test_stop_ends_the_script_and_lets_it_clean_up(ran, name):
    output = ran(name)[0].stdout
    assert "trained to the end" not in output
    assert output.endswith("cleaned up\n")
    assert not support.stored_ledger(ran(name)[1]).finished


@pytest.mark.skipif("tf_keras" not in RUNS, reason="tf-keras is not installed")
def test_the_script_still_chooses_its_keras(ran):
    assert "model from tf_keras" in ran("tf_keras")[0].stdout
    assert "model from keras" in ran("keras")[0].stdout


def test_a_crash_during_warm_up_keeps_its_traceback_and_its_steps(ran):
    done, logdir = ran("crash")
    assert "ValueError: the loss is NaN" in done.stderr
    assert "tfdata_doctor/" not in done.stderr
    assert analyze(logdir)["calls"] >= 3


def test_the_context_describes_the_machine_and_the_data(ran):
    facts = stored_context(ran("python")[1])
    assert facts.tensorflow.startswith("2.")
    assert 0 < facts.cores <= facts.host_cpus
    assert 0 < facts.memory_available_bytes <= facts.memory_total_bytes
    assert len(facts.cpu) >= 3
    assert all(0 <= sample.process_cores <= sample.host_cores <= facts.host_cpus for sample in facts.cpu)
    (site,) = [site for site in facts.sites if site.function == "load"]
    assert (site.cardinality, site.element_bytes) == (120, 24)


def test_reports_are_attached_unless_turned_off(ran):
    assert list(ran("python")[1].rglob("*.html"))
    assert not list(ran("keras")[1].rglob("*.html"))


@pytest.mark.skipif(importlib.util.find_spec("xprof") is None, reason="the profile plugin is not installed")
def test_tensorboards_profile_plugin_reads_the_logdir(ran, tmp_path):
    logdir = shutil.copytree(ran("python")[1], tmp_path / "logs")
    command = [sys.executable, support.SCRIPTS / "read_with_tensorboard.py", logdir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=support.TIMEOUT_S)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    (profile,) = profiles(logdir)
    assert (seen["run"], seen["hosts"]) == (profile.parent.name, [profile.name.removesuffix(".xplane.pb")])
    assert any(f"map_L{line_marked(TRAIN, 'planted')}_" in name for name in seen["datasets"])


def test_ctrl_c_leaves_a_usable_profile(tmp_path):
    command = [
        *support.DOCTOR,
        "run",
        "--no-attach",
        "--warmup",
        "1000",
        TRAIN,
        "interruptible",
        "sleep",
        "2000",
    ]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=support.ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as process:
        try:
            assert process.stdout.readline() == "training\n"
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=support.TIMEOUT_S)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT, errors
    assert points_at(analyze(tmp_path / "tfdata-profile")["bottleneck"]["source"], TRAIN, "planted")
