"""One diff for a job's pipelines applies to the file as it was saved, from every report."""

import html
import re
import subprocess
import sys

import pytest

from tests.support import doctor

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tensorflow")

SCRIPT = """\
# coding: latin-1
import time, tensorflow as tf
def wait(x): time.sleep(0.01); return x
def slow(x): return tf.numpy_function(wait, [x], tf.int64)
training = tf.data.Dataset.range(60).map(slow)  # données
validation = tf.data.Dataset.range(50).map(slow)
for epoch in range(3):
    for x in training: time.sleep(0.002)
    seen = []
    for x in validation: time.sleep(0.001); seen.append(int(x))
print(seen == [*range(50)])
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "train.py").write_bytes(SCRIPT.replace("\n", "\r\n").encode("latin-1"))
    subprocess.run([sys.executable, "-m", "tfdata_doctor", "run", "train.py"], cwd=folder, check=True)
    return folder


def report(job, format_):
    doctor("analyze", job / "tfdata-profile", "--format", format_, "-o", job / "out")
    return (job / "out").read_bytes()


def test_it_changes_both_pipelines_and_keeps_the_data(job, tmp_path):
    (tmp_path / "train.py").write_bytes((job / "train.py").read_bytes())
    subprocess.run(["git", "apply"], input=report(job, "diff"), cwd=tmp_path, check=True)
    text = (tmp_path / "train.py").read_bytes().decode("latin-1")
    for name in ("training", "validation"):
        assert re.search(f"{name} = .*(num_parallel_calls|cache)", text)
    assert (text.count("\n") == text.count("\r\n"), "données" in text) == (True, True)
    assert subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True) == "True\n"


def test_the_pages_have_the_same_diff_and_say_that_the_file_is_not_in_utf8(job):
    diff, markdown = report(job, "diff").decode("latin-1"), report(job, "markdown").decode()
    assert re.findall("(?s)```diff\n(.*?)```", markdown)[-1] == diff
    shown = re.findall('(?s)class="code diff"><pre>(.*?)</pre>', report(job, "html").decode())[-1]
    assert html.unescape(re.sub("<[^>]*>", "", shown)) == diff
    assert "not in UTF-8" in markdown
