"""`run` and `fix` on a notebook whose pipeline lies in several cells."""

import json
import signal
import subprocess

import pytest

from tests.collect.support import DOCTOR, ENVIRONMENT, doctor
from tests.edits.test_cells import notebook
from tests.trials.scripts import BRIEF

pytestmark = pytest.mark.tensorflow

CELLS = [
    f"%matplotlib inline\n!echo $((6 * 7))\n{BRIEF}import time, tensorflow as tf",
    "pwd",
    "def wait(number):\n    time.sleep(0.05)\n    return number",
    "\n%%time\nds = tf.data.Dataset.range(10**6)\n"
    "ds = ds.map(lambda x: tf.numpy_function(wait, [x], tf.int64))",
    "for batch in ds.prefetch(1):\n    time.sleep(0.002)",
]


def test_run_answers_early_with_patches_against_cells_and_again_after_sigterm(tmp_path):
    (tmp_path / "a.ipynb").write_bytes(notebook(*CELLS))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DOCTOR, "run", "a.ipynb"], cwd=tmp_path, env=ENVIRONMENT, **pipes) as process:
        first = ""
        while "num_parallel_calls" not in first and (line := process.stdout.readline()):
            first += line
        process.send_signal(signal.SIGTERM)
        rest, errors = process.stdout.read(), process.stderr.read()
    assert process.returncode == -signal.SIGTERM, errors
    assert (first.startswith("42\n"), "a.ipynb cell 5:4" in first) == (True, True), first
    assert "Input-bound:" in rest
    (report,) = tmp_path.rglob("tfdata-doctor-report.json")
    assert json.loads(report.read_text())["job"]["finished"]


@pytest.mark.timeout(900)
def test_fix_writes_the_one_cell_with_the_names_of_the_others(tmp_path):
    (file := tmp_path / "a.ipynb").write_bytes(notebook(*CELLS, indent=1))
    done = doctor(
        "fix", "--allow", "python-threads", "--write", "--time-budget", "800", "a.ipynb", cwd=tmp_path
    )
    assert done.stdout.startswith("--- a/a.ipynb cell 5\t\n"), done.stderr
    assert ("\n %%time\n" in done.stdout, "import" in done.stdout) == (True, False)
    changed = "".join(json.loads(file.read_text())["cells"][4]["source"])
    assert "num_parallel_calls=" in changed
    assert file.read_bytes() == notebook(*CELLS[:3], changed, CELLS[4], indent=1)
