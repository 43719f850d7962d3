"""`fix` on real scripts. Their faults sleep, so that a busy machine cannot hide them."""

import contextlib
import importlib.util
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.trials.scripts import BRIEF, files_in, finding, patch_for, tried
from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import strongest
from tfdata_doctor.trials.script import trial
from tfdata_doctor.trials.script.choices import Choices
from tfdata_doctor.trials.script.whole_script import WholeScript

pytestmark = pytest.mark.tensorflow

TRAIN = """
import argparse, atexit, time
import tensorflow as tf
from project import data

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, required=True)
atexit.register(lambda: tf.io.write_file("out/at_exit", ""))
model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
callbacks = [
    tf.keras.callbacks.ModelCheckpoint("out/best.weights.h5", save_weights_only=True, save_freq=2),
    tf.keras.callbacks.TensorBoard("out", update_freq=1),
    tf.keras.callbacks.CSVLogger("out/log.csv"),
    tf.keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: time.sleep(0.05)),
]
try:
    model.fit(data.build(parser.parse_args().batch), callbacks=callbacks)
finally:
    tf.io.write_file("out/finally", "")
"""

DATA = """
import time
import numpy as np
import tensorflow as tf

def look_up(index):
    time.sleep(0.04)
    return np.float32([index])

def example(index):
    row = tf.ensure_shape(tf.numpy_function(look_up, [index], tf.float32), [1])
    return row, row

def build(batch):
    ds = tf.data.Dataset.range(10**6).shuffle(8)
    ds = ds.map(example)
    return ds.batch(batch).prefetch(2)
"""

LOOP = """
import os, pickle, shutil, time
import tensorflow as tf

def scale(x):
    return x * 2 if x > 3 else x

ds = tf.data.Dataset.range(40).map(scale).cache("out/cache").batch(1)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=tf.Variable(0)), "out", 1)
step = tf.function(lambda iterator: next(iterator))
log = open("out/log.csv", "w")
iterator = iter(ds)
for number in range(40):
    step(iterator)
    time.sleep(0.01)
    if number == 4:
        manager.save()
        with open("out/draft", "wb") as file:
            pickle.dump(number, file)
        os.replace("out/draft", "out/best.weights.h5")
        assert pickle.load(open("out/best.weights.h5", "rb")) == 4
        with tf.io.gfile.GFile("out/log.csv", "w") as file:
            file.write(os.environ["TFDATA_DOCTOR_TRIAL"])
        shutil.rmtree("out")
"""

WAITS = """
import subprocess, sys, time
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
time.sleep(600)
"""

LOOPS = """
import time
import numpy as np, tensorflow as tf
import {keras} as keras

def look_up(index):
    time.sleep(0.05)
    return np.float32([index % 7])

def example(index):
    row = tf.ensure_shape(tf.numpy_function(look_up, [index], tf.float32), [1])
    return row, row

model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
quick = tf.data.Dataset.from_tensors((tf.ones((1, 1)), tf.ones((1, 1))))
model.fit(quick.repeat(12), verbose=0)
for fold in range(3):
    rows = tf.data.Dataset.range(10**4).map(example).batch(1)
    history = model.fit(rows, validation_data=quick.repeat(10**4), epochs=50)
    assert len(history.history["val_loss"]) == history.epoch[-1] + 1 == 50
model.evaluate(quick.repeat(10**6), verbose=0)
"""
FIX = [sys.executable, "-m", "tfdata_doctor", "fix"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in {
        "project/train.py": BRIEF + TRAIN,
        "project/data.py": DATA,
        "train.py": LOOP,
        "out/best.weights.h5": "a week of training",
        "out/log.csv": "its log",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.timeout(900)
def test_a_project_gets_a_diff_that_applies_and_its_files_stay_as_they_are(folder):
    before = files_in(folder)
    options = ["--allow", "python-threads", "--time-budget", "800"]
    done = subprocess.run([*FIX, *options, "-m", "project.train", "--batch", "3"], capture_output=True)
    told = " ".join(done.stderr.decode().split())
    assert done.returncode == 0, told
    assert "1. parallelize-map at project/data.py:16 · measured" in told
    assert "the same elements in the same order" in told
    assert files_in(folder) == before
    subprocess.run(["git", "apply"], input=done.stdout, check=True)
    assert "ds.map(example, num_parallel_calls=" in Path("project/data.py").read_text()


@pytest.mark.timeout(900)
def test_a_cache_for_hours_of_folds_is_measured_without_permission_and_left_out_of_the_diff(folder):
    Path("train.py").write_text(BRIEF + LOOPS.format(keras="keras"))
    done = subprocess.run(
        [*FIX, "--time-budget", "2000", "--format", "json", "train.py"], capture_output=True
    )
    report = json.loads(done.stdout)
    assert ".cache()" not in report["diff"]
    assert any(".cache()" in offer["diff"] and offer["job_speedup"] for offer in report["offers"]), report
    assert [loop["steps"] for loop in report["loops"]] == [12, 3 * 50 * 10**4, 10**6]
    assert "worked out from the first" in " ".join(done.stderr.decode().split())


@pytest.mark.skipif(importlib.util.find_spec("tf_keras") is None, reason="tf-keras is not installed")
def test_keras_2_goes_on_after_a_pass_was_cut_short(folder):
    _, folds, *_ = tried(folder, LOOPS.format(keras="tf_keras")).paces.values()
    assert (folds.was_cut, folds.timed_epochs > 1, folds.runs) == (True, True, 3)


def test_a_patch_that_changes_the_data_is_dropped_and_a_loops_own_writes_are_kept_away(folder, monkeypatch):
    # AutoGraph reads this function's source again, so it must be shown the patched one.
    wrong = finding(patch_for("train.py", LOOP, LOOP.replace("> 3", "> 30")), needs=("vectorize",))
    before, run = files_in(folder), trial.run
    monkeypatch.setattr(trial, "run", lambda *given: replace(run(*given), choices=Choices({}, (wrong,))))
    search = WholeScript(Script("train.py", (), False), 2000, strongest(), lambda *_: None)
    result, _ = search.fixed(frozenset({"vectorize"}))
    assert result.notes == (
        "Could not apply parallelize-map at train.py:1: the data has other values with it.",
    )
    assert (result.diff, files_in(folder)) == ("", before)


def test_ctrl_c_leaves_no_process_behind(folder):
    Path("train.py").write_text(WAITS)
    with subprocess.Popen([*FIX, "train.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while not any(map(_sleeps, started := psutil.Process(process.pid).children(recursive=True))):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout, b"interrupted" in stderr) == (130, b"", True)
    while any(map(_runs, started)):
        time.sleep(0.05)


def _sleeps(process):
    with contextlib.suppress(psutil.Error):
        return "time.sleep(600)" in " ".join(process.cmdline())


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
