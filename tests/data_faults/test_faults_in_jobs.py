"""The faults reach the user by every way in, and in every report."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.collect.support import DOCTOR, ENVIRONMENT, TIMEOUT_S, points_at
from tests.report import command
from tests.support import SAMPLES
from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.trials.script.whole_script import WholeScript

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")

DATA = """\
import time
import tensorflow as tf

rows = tf.data.Dataset.range(120).map(lambda n: (tf.cast([n], tf.float32), n % 2))
rows = rows.shuffle(120)  # leak
train, val = rows.take(96).batch(8), rows.skip(96).batch(8)
"""
FIT = """
model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(train, validation_data=val, epochs=2, verbose=0, callbacks=[callback])  # fit
"""
WAITS_TO_BE_TOLD = """
def wait(*_, **__):
    while "split-leak" not in open("told").read():
        time.sleep(0.05)
callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=wait)
"""
LOOP = """
for batch in train.take(1):
    pass
for epoch in range(3):
    for batch in train:
        time.sleep(0.005)
    for batch in val:
        time.sleep(0.005)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "train.py").write_text(DATA + WAITS_TO_BE_TOLD + FIT)
    with open(folder / "told", "w") as told:
        run = [*DOCTOR, "run", "--logdir", "logs", "train.py"]
        subprocess.run(
            run, cwd=folder, env=ENVIRONMENT, stdout=told, stderr=told, timeout=TIMEOUT_S, check=True
        )
    return folder


def report_of(path, *options):
    return json.loads(command.doctor("analyze", path, "--format", "json", *options).out)


def test_run_warns_in_the_first_epoch(job):
    told = (job / "told").read_text()
    assert told.count("warning: split-leak at train.py:5.") == 1
    assert "Wrong data: 1 fault" in told


def test_the_json_has_the_line_and_the_patch(job):
    (fault,) = report_of(job / "logs")["data_faults"]
    assert (fault["rule"], fault["source"]) == ("split-leak", "train.py:5")
    assert "+rows = rows.shuffle(120, reshuffle_each_iteration=False)" in fault["patch"]


def test_the_json_tells_sound_data_from_unchecked(job):
    assert report_of(job / "logs", "--ignore", "split-leak")["data_faults"] == []
    assert report_of(SAMPLES / "healthy")["data_faults"] is None


@pytest.mark.parametrize("format_", ["text", "markdown", "html"])
def test_a_saved_report_opens_with_the_fault_in_every_format(job, tmp_path, format_):
    saved = tmp_path / "report.json"
    command.doctor("analyze", job / "logs", "-o", saved)
    shown = command.doctor("analyze", saved, "--format", format_).out.rpartition("<main>")[2]
    assert shown.index("Wrong data") < 500
    assert "reshuffle_each_iteration" in shown


def test_the_gate(job):
    def gate(path, *options):
        return command.doctor("analyze", path, "--fail-on-data-fault", *options)

    assert gate(job / "logs").status == 1
    assert gate(job / "logs", "--ignore", "split-leak").status == 0
    assert "The data was not checked" in gate(SAMPLES / "healthy").err


def test_explain_has_a_page():
    assert "reshuffle_each_iteration=False" in command.doctor("explain", "split-leak").out


LOADED = """\
import time
import tensorflow as tf

for number in range(120):
    tf.io.write_file(f"photos/{number % 2}/{number}.png", tf.io.encode_png(tf.zeros((4, 4, 3), tf.uint8)))
photos = tf.keras.utils.image_dataset_from_directory("photos", image_size=(1, 1), batch_size=8)
train, val = photos.take(12), photos.skip(12).take(2)
callback = tf.keras.callbacks.Callback()
"""


@pytest.mark.parametrize(
    ("source", "added"),
    [
        pytest.param(
            DATA + LOOP, "+rows = rows.shuffle(120, reshuffle_each_iteration=False)", id="an argument"
        ),
        pytest.param(LOADED + FIT, "+    for _ in dataset:", id="a loop of the patch's own"),
    ],
)
def test_fix_mends_a_leak(tmp_path, monkeypatch, source, added):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(WholeScript, "_next", lambda *_: None)  # Speed is not tried here.
    (tmp_path / "train.py").write_text(source)
    script = WholeScript(Script("train.py", (), False), 280, Mechanism.NONE, lambda *_: None)
    result, _ = script.fixed(frozenset({"data-faults"}))
    assert ([fault.rule for fault in result.mended], result.data_faults) == (["split-leak"], ())
    assert added in result.diff


def test_the_callback_finds_it_in_datasets_that_were_made_before(tmp_path):
    from tfdata_doctor import KerasCallback

    script, callback = tmp_path / "train.py", KerasCallback(tmp_path / "logs")
    script.write_text(DATA + FIT)
    exec(compile(script.read_text(), str(script), "exec"), {"callback": callback})
    (fault,) = callback.diagnosis.data_faults
    assert fault.rule == "split-leak"
    assert points_at(fault.source, script, "fit")


def test_diagnose_dataset_takes_its_dataset_for_the_training_data():
    from tfdata_doctor import diagnose_dataset

    rows = tf.data.Dataset.range(40)
    assert [fault.rule for fault in diagnose_dataset(rows.shuffle(40).cache(), steps=10).data_faults] == [
        "frozen-order"
    ]
    assert diagnose_dataset(rows.cache().shuffle(40), steps=10).data_faults == ()


def test_the_magic_names_the_cell(tmp_path):
    pytest.importorskip("IPython")
    (tmp_path / "cells.py").write_text(
        textwrap.dedent(f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in ["%load_ext tfdata_doctor", {DATA!r}, {"%%tfdata_doctor" + LOOP!r}]:
            InteractiveShell.instance().run_cell(cell, store_history=True)
        """)
    )
    done = subprocess.run(
        [sys.executable, "cells.py"],
        cwd=tmp_path,
        env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "split-leak at Cell In[2]:5." in done.stderr
    assert "rows.shuffle(120, reshuffle_each_iteration=False)" in done.stdout
