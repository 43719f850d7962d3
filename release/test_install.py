"""Install the committed project as a newcomer would, in clean environments outside the checkout.

`make test-release` runs these. They need Python 3.10 to 3.13, on PATH or in pyenv.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1200)
TOP = Path(__file__).parent.parent
NEED_TENSORFLOW = ("--ignore=tests/trials", "--ignore=tests/demo")  # even to be imported


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments)


def environment(folder, version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    python = max(pyenv.glob(f"versions/{version}.*/bin/python"), default=shutil.which(f"python{version}"))
    assert python, f"Python {version} is not installed"
    run(python, "-m", "venv", folder / "env")
    return folder / "env" / "bin" / "python"


def main_job(python, folder):
    """Through the installed command, from a folder that holds nothing but a trace."""
    shutil.copytree(TOP / "sample_traces" / "sequential_map", folder / "logs")
    command = python.with_name("tfdata-doctor")
    run(command, "analyze", "logs", "-o", "report.json", "-o", "report.html", cwd=folder)
    report = json.loads((folder / "report.json").read_bytes())
    assert report["pipelines"][0]["findings"][0]["rule"] == "parallelize-map"
    assert "<svg" in (folder / "report.html").read_text(encoding="utf-8")
    assert run(python, "-m", "tfdata_doctor", "--version", cwd=folder) == run(command, "--version")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", TOP, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, clone)  # by way of the source archive
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_licence_and_the_type_marker(wheel):
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"LICENSE", "py.typed"} <= names


def test_make_sample_in_a_fresh_clone(clone):
    assert "1. parallelize-map" in run("make", "sample", cwd=clone)


def test_pip_installs_from_a_git_url(tmp_path):
    python = environment(tmp_path, "3.11")
    run(python, "-m", "pip", "install", f"git+{TOP.as_uri()}")
    main_job(python, tmp_path)


@pytest.mark.parametrize(
    ("version", "resolution"), [("3.10", "lowest-direct"), ("3.10", "highest"), ("3.13", "highest")]
)
def test_the_suite_passes_on_the_installed_wheel(tmp_path, clone, wheel, version, resolution):
    python = environment(tmp_path, version)
    uv(
        "pip",
        "install",
        "--python",
        python,
        "--compile-bytecode",
        "--resolution",
        resolution,
        "-r",
        clone / "pyproject.toml",
    )
    uv(
        "pip",
        "install",
        "--python",
        python,
        "--compile-bytecode",
        wheel,
        "-r",
        clone / "requirements/test.txt",
    )
    assert ("numpy==1.23.5" in uv("pip", "freeze", "--python", python)) == (resolution == "lowest-direct")
    main_job(python, tmp_path)
    tests = shutil.copytree(clone, tmp_path / "tests", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(tests / "tfdata_doctor")  # Only the package: a stored logdir has a folder of this name too.
    print(run(python, "-m", "pytest", "-q", "-m", "not tensorflow", *NEED_TENSORFLOW, cwd=tests)[-200:])


@pytest.mark.parametrize(("tensorflow", "version"), [("2.15", "3.11"), ("2.17", "3.12"), ("2.22", "3.13")])
def test_pip_installs_it_beside_tensorflow_and_changes_no_version(tmp_path, wheel, tensorflow, version):
    python = environment(tmp_path, version)
    uv("pip", "install", "--python", python, f"tensorflow=={tensorflow}.*")
    before = set(uv("pip", "freeze", "--python", python).splitlines())
    run(python, "-m", "pip", "install", f"{wheel}[collect]")
    assert before <= set(uv("pip", "freeze", "--python", python).splitlines())
    run(python, "-m", "pip", "check")
    main_job(python, tmp_path)
    script = (
        "import tensorflow as tf, tfdata_doctor; "
        "print(tfdata_doctor.diagnose_dataset(tf.data.Dataset.range(99)))"
    )
    assert "range" in run(python, "-c", script, cwd=tmp_path)
