import subprocess
import sys

import pytest

from tests.collect.support import TIMEOUT_S

HIDE_TENSORFLOW = (
    "import sys; sys.modules.update(tensorflow=None, keras=None); import tfdata_doctor, tfdata_doctor.cli; "
)
REMEDY = "pip install 'tfdata-doctor[collect]'"


def without_tensorflow(code, *arguments, cwd):
    command = [sys.executable, "-c", HIDE_TENSORFLOW + code, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_S)


@pytest.mark.parametrize("command", ["run", "capture"])
def test_help_works(tmp_path, command):
    done = without_tensorflow("tfdata_doctor.cli.main()", command, "--help", cwd=tmp_path)
    assert done.returncode == 0
    assert "--logdir" in done.stdout


@pytest.mark.parametrize("arguments", [("run", "train.py"), ("capture", "localhost:6009")])
def test_commands_say_how_to_install_it(tmp_path, arguments):
    (tmp_path / "train.py").touch()
    done = without_tensorflow("tfdata_doctor.cli.main()", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert REMEDY in done.stderr


@pytest.mark.parametrize(
    "call", ["profile('logs').__enter__()", "KerasCallback('logs')", "diagnose_dataset([])"]
)
def test_the_library_says_how_to_install_it(tmp_path, call):
    last_line = without_tensorflow(f"tfdata_doctor.{call}", cwd=tmp_path).stderr.splitlines()[-1]
    assert "TfdataDoctorError" in last_line
    assert REMEDY in last_line
