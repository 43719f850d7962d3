"""Data that a script makes for itself is made once, and its checkpoints never reach a later run."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.confinement.support import state_of
from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import strongest
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.trials.script import trial
from tfdata_doctor.trials.script.pace import Wanted

pytestmark = pytest.mark.tensorflow

TRAIN = """
import glob, os, sys, time
found = sorted(glob.glob("data/*"))
if found and sys.argv[1] == "later":
    print("found", found, file=sys.stderr)
    sys.exit(1)
if not found:
    os.makedirs("data")
    open("data/labels", "w").write("small")
    open("data/images", "wb").write(bytes(2**21))
    print("made them", file=sys.stderr)
if sys.argv[1] == "later":
    sys.exit(1)
import tensorflow as tf
for step, _ in enumerate(tf.data.Dataset.range(30)):
    time.sleep(0.01)
    if step == 20:
        open("data/checkpoint", "w").write("")
"""


@pytest.mark.parametrize("mechanism", [Mechanism.OVERLAY, Mechanism.NONE])
def test_later_runs_find_the_data_and_start_afresh_if_they_fail_on_it(world, monkeypatch, mechanism):
    if mechanism is Mechanism.OVERLAY and strongest() is not mechanism:
        pytest.skip("this machine allows no overlay")
    Path("train.py").write_text(TRAIN)
    before, prepared, outputs = state_of(world), PreparedFiles(), []
    monkeypatch.setattr(trial, "_EXCEPTION", SimpleNamespace(findall=lambda text: outputs.append(text) or []))
    for turn in ("first", "later"):
        script = Script("train.py", (turn,), False)
        trial.run(trial.Assignment(script, "time", {}, Wanted(99, 99, 0), {}, mechanism, prepared), 250)
    assert outputs == ["found ['data/images', 'data/labels']", "made them"]
    assert state_of(world) == before
