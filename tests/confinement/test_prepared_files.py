"""Data that a script makes for itself is made once, and its checkpoints never reach a later run."""

from pathlib import Path

import pytest

from tests.confinement.support import state_of
from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import strongest
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.trials.script import trial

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
def test_later_runs_find_the_data_until_it_is_given_up(world, mechanism):
    if mechanism is Mechanism.OVERLAY and strongest() is not mechanism:
        pytest.skip("this machine allows no overlay")
    Path("train.py").write_text(TRAIN)
    before, prepared = state_of(world), PreparedFiles()

    def output_of(turn):
        order = trial.Assignment(Script("train.py", (turn,), False), mechanism, {}, 99, 99, {})
        return trial.run(order, prepared, lambda *_: True).output

    output_of("first")
    assert output_of("later").startswith("found ['data/images', 'data/labels']")
    prepared.give_up()
    assert output_of("later").startswith("made them")
    assert state_of(world) == before
