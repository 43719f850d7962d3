"""The magics, in a real Jupyter kernel."""

import json
from pathlib import Path

import pytest

from tests.collect.support import ENVIRONMENT, TIMEOUT_S
from tfdata_doctor import context, diagnose

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")
pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")

BUILD = """\
import random, time
import tensorflow as tf

def wait(number):
    time.sleep(random.uniform(0.02, 0.021))  # so that no cache is advised
    return number

ds = tf.data.Dataset.range(25)
ds = ds.map(lambda x: tf.numpy_function(wait, [x], tf.int64))
"""
TRAIN = """\
%%tfdata_doctor --logdir "my logs" --warmup 2 --steps 20

batches = ds.take(24)
for epoch in range(2):
    for batch in batches:
        time.sleep(0.002)
epoch + 41
"""
CELLS = {
    "load": "%load_ext tfdata_doctor",
    "stale": BUILD,
    "build": BUILD,
    "collect": "import gc; gc.collect();",
    "train": TRAIN,
    "fail": "%%tfdata_doctor\nkept = 1\nraise KeyError('mine')",
    "misuse": "%%tfdata_doctor --steps 1 --duration 1\nkept = 2",
    "unload": "%unload_ext tfdata_doctor\nkept, hasattr(tf.data.Dataset.__init__, '__wrapped__')",
}


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """The folder, and by cell its reply and its outputs."""
    folder = tmp_path_factory.mktemp("notebook")
    environment = {**ENVIRONMENT, "IPYTHONDIR": str(folder), "PYTHONPATH": str(Path(__file__).parents[2])}
    kernel, client = manager.start_new_kernel(TIMEOUT_S, cwd=folder, env=environment)
    ran = {}
    try:
        for name, cell in CELLS.items():
            outputs = []
            reply = client.execute_interactive(
                cell, output_hook=outputs.append, timeout=TIMEOUT_S, stop_on_error=False
            )
            ran[name] = reply["content"], outputs
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    return folder, ran


def shown(outputs, *kinds):
    return [output["content"]["data"] for output in outputs if output["msg_type"] in kinds]


def test_every_stage_has_its_cell_and_line(notebook):
    folder, _ = notebook
    stages = diagnose(folder / "my logs").pipelines[0].stages
    sources = {stage.calls_in_code: stage.source for stage in stages if stage.calls_in_code}
    assert sources == {("take",): "Cell In[5]:3", ("map",): "Cell In[3]:9", ("range",): "Cell In[3]:8"}


def test_a_cell_that_was_run_again_leaves_nothing_behind(notebook):
    folder, _ = notebook
    stored = context.loads(next(folder.rglob(f"*{context.SUFFIX}")).read_bytes())
    assert {site.file for site in stored.sites} == {"Cell In[3]", "Cell In[5]"}
    assert {file.path: file.text for file in stored.files}["Cell In[3]"] == BUILD


def test_the_report_is_shown_inline_and_the_cell_keeps_its_value(notebook):
    reply, outputs = notebook[1]["train"]
    assert reply["status"] == "ok"
    report = [data for data in shown(outputs, "display_data") if "text/html" in data][-1]
    assert "Cell In[3]:9" in report["text/html"]
    assert "Input-bound" in report["text/plain"]
    assert shown(outputs, "execute_result") == [{"text/plain": "42"}]


def test_the_cell_has_a_ledger_and_patches_against_the_cells(notebook):
    result = diagnose(notebook[0] / "my logs")
    assert result.job.verdict == "input_bound"
    (patch,) = [found.patch for found in result.pipelines[0].findings if found.rule == "parallelize-map"]
    assert patch.startswith("--- a/Cell In[3]")
    assert f"-{BUILD.splitlines()[-1]}\n+" in patch


def test_each_changed_cell_is_shown_whole_to_paste(notebook):
    texts = [data["text/plain"] for data in shown(notebook[1]["train"][1], "display_data")]
    title, cell = next(text for text in texts if text.startswith("Cell In[3] with")).split("\n\n", 1)
    assert title.endswith("to paste in its place:")
    assert cell.startswith(BUILD.rpartition("ds = ds.map")[0])
    assert cell != BUILD.rstrip()
    compile(cell, "cell", "exec")


def test_an_error_is_the_cells_own(notebook):
    reply, _ = notebook[1]["fail"]
    assert (reply["ename"], reply["evalue"]) == ("KeyError", "'mine'")
    assert "notebook.py" not in json.dumps(reply["traceback"])


def test_a_wrong_option_is_explained_and_runs_nothing(notebook):
    reply, _ = notebook[1]["misuse"]
    assert (reply["ename"], "Give only one" in reply["evalue"]) == ("UsageError", True)
    assert shown(notebook[1]["unload"][1], "execute_result") == [{"text/plain": "(1, False)"}]
