"""A script under `run` sees and does what it would under `python`. None of these imports TensorFlow."""

import signal
import subprocess
import sys

import pytest

from tests.collect.support import TIMEOUT_S, doctor

pytestmark = pytest.mark.tensorflow

INTROSPECT = """
import atexit, os, pickle, sys
import sibling
class Model: pass
print(__name__, os.path.abspath(__file__), sys.argv[1:], os.path.basename(sys.argv[0]), input())
print([name for name in ("numpy", "tensorflow") if name in sys.modules])
atexit.register(lambda: print(len(pickle.dumps(Model()))))
print("to stderr", file=sys.stderr)
sys.exit(7)
"""


def plain_python(*arguments, cwd, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


@pytest.mark.parametrize(
    "target", [["job/train.py"], ["-m", "job.train"], ["job"], ["-m", "job"]], ids=" ".join
)
def test_arguments_streams_and_exit_status(tmp_path, target):
    (tmp_path / "job").mkdir()
    for name in ("train.py", "__main__.py"):
        (tmp_path / "job" / name).write_text(INTROSPECT)
    (tmp_path / ("" if "-m" in target else "job") / "sibling.py").touch()
    arguments = [*target, "--stop", "--help", "-m", "--", "two words"]
    expected = plain_python(*arguments, cwd=tmp_path, input="typed\n")
    done = doctor("run", *arguments, cwd=tmp_path, input="typed\n")
    assert (done.returncode, done.stdout) == (7, expected.stdout)
    assert done.stderr.startswith("to stderr\ntfdata-doctor: warning: Nothing was profiled")
    assert "no loop that tfdata-doctor knows" in done.stderr
    assert "tfdata-doctor run" not in done.stderr


@pytest.mark.parametrize(
    "source", ["def f(): 1 / 0\nf()", "def (", "raise SystemExit('no data')", "raise EOFError"]
)
def test_errors_look_as_they_do_under_python(tmp_path, source):
    (tmp_path / "train.py").write_text(source)
    expected = plain_python("train.py", cwd=tmp_path)
    done = doctor("run", "train.py", cwd=tmp_path)
    assert done.returncode == expected.returncode == 1
    assert [
        line for line in done.stderr.splitlines() if "tfdata-doctor:" not in line
    ] == expected.stderr.splitlines()


def test_after_ctrl_c_it_cleans_up_and_dies_of_the_signal(tmp_path):
    (tmp_path / "train.py").write_text("log = open('log', 'w')\nlog.write('kept')\nraise KeyboardInterrupt")
    done = doctor("run", "train.py", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("Traceback")) == (-signal.SIGINT, 1)
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "There is no script missing.py"),
        (["-m", "missing.train"], "There is no module missing.train"),
        (["--logdir", "train.py/logs", "train.py"], "Cannot write to train.py/logs"),
        (["--logdir", "nowhere://logs", "train.py"], "Cannot write to nowhere://logs"),
        (["--steps", "5", "--duration", "1", "train.py"], "Give only one"),
        (["--duration", "nan", "train.py"], "seconds above 0"),
    ],
)
def test_bad_input_is_refused_before_the_script_starts(tmp_path, arguments, message):
    (tmp_path / "train.py").write_text("print('started')")
    done = doctor("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (
            "os.kill(os.getpid(), signal.SIGTERM); ctypes.CDLL(None).sleep(600); time.sleep(600)",
            -signal.SIGTERM,
        ),
        ("signal.signal(15, lambda *_: sys.exit(3)); os.kill(os.getpid(), 15); time.sleep(600)", 3),
        ("if not os.fork(): os.kill(os.getpid(), 15); time.sleep(600)\nsys.exit(os.wait()[1])", 15),
    ],
)
def test_sigterm_ends_whom_it_would_have_ended_after_the_last_word(tmp_path, source, status):
    (tmp_path / "train.py").write_text(f"import ctypes, os, signal, sys, time\n{source}")
    done = doctor("run", "train.py", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("Nothing was profiled")) == (status, 1)
