import subprocess
import sys

import pytest

from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.trials import target

SCRIPT = """
import time
import tensorflow as tf

def wait(x):
    time.sleep(0.02)
    return x

def look_up(x):
    return tf.numpy_function(wait, [x], tf.int64)

def make():
    print("building")
    return tf.data.Dataset.range(10**6).map(look_up).prefetch(2)

def needs(size):
    pass

def fails():
    return {}["train"]

def pair():
    return make(), make()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "lookups.py").write_text(SCRIPT)
    (tmp_path / "broken_import.py").write_text("import no_such_package")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def run(*arguments, prelude=""):
    code = f"import sys; {prelude}\nfrom tfdata_doctor.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=250
    )


@pytest.mark.tensorflow
def test_the_report_alone_goes_to_standard_output(folder):
    done = run(
        "tune", "lookups:make", "--step-time", "0.01", "--allow", "python-threads", "--time-budget", "150"
    )
    assert done.returncode == 0, done.stderr
    assert "× faster" in done.stdout.splitlines()[0]
    assert "map(look_up) [lookups.py:9]" in done.stdout
    assert "ds = ds.map(look_up, num_parallel_calls=" in done.stdout
    assert "building" in done.stderr
    assert "Trying parallelize-map" in done.stderr


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lookups.py", "names no function"),
        ("missing.py:make", "no file missing.py"),
        ("missing.data:make", "no module missing.data"),
        ("broken_import:make", "ModuleNotFoundError at broken_import.py:1"),
        ("lookups.py:nope", "Its functions are: wait, look_up, make"),
        ("lookups.py:needs", "needs arguments"),
        ("lookups.py:fails", "KeyError at lookups.py:20"),
        ("lookups.py:pair", "gave a tuple"),
    ],
)
def test_a_bad_target_gets_its_cause(folder, name, message):
    with pytest.raises(TfdataDoctorError, match=message):
        target.load(name)


@pytest.mark.parametrize("arguments", [("tune", "lookups:make"), ("demo",)])
def test_without_tensorflow_help_works_and_the_command_says_what_to_install(folder, arguments):
    hidden = "sys.modules['tensorflow'] = None"
    assert run(arguments[0], "--help", prelude=hidden).returncode == 0
    done = run(*arguments, prelude=hidden)
    assert done.returncode == 2
    assert "tfdata-doctor[collect]" in done.stderr
