"""Helpers for the tests of `fix`, which import no TensorFlow."""

import textwrap

import pytest

from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import strongest
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.result import Finding
from tfdata_doctor.trials.script import trial

# A script that begins with this gets shorter trials.
BRIEF = (
    "from tfdata_doctor.collect.window import schedule; schedule._WARM = schedule._FULL = ((10, 0.2),); "
    "from tfdata_doctor.trials.script import buffers, leg, trial_process; "
    "leg.PASS_S = buffers._FILL_S = trial_process._SAMPLE_S = 0.1; leg._ENOUGH = ((2, 0),); "
    "trial_process._IDLE_S = 200\n"
)


def patch_for(path, old, new, encoding="utf-8"):
    return Diff({path: Rewritten(old.encode(encoding), new.encode(encoding))})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finding(patch, rule="parallelize-map", **more):
    return Finding(
        rule, 0, "", "Do it.", "", "Mind it.", None, 2.0, None, None, source="train.py:1", patch=patch, **more
    )


def tried(folder, source):
    """What the first start of a script shows."""
    (folder / "train.py").write_text(BRIEF + "import time, tensorflow as tf\n" + textwrap.dedent(source))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        order = trial.Assignment(Script("train.py", (), False), strongest(), {}, 200, 999, {})
        return trial.run(order, PreparedFiles(), lambda *_: True)
