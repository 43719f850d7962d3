"""Run the command as a user would, and read what it left behind."""

import os
import subprocess
import sys
from pathlib import Path

from tfdata_doctor import context, diagnose, ledger

SCRIPTS = Path(__file__).parent / "scripts"
TRAIN = SCRIPTS / "train.py"
DOCTOR = (sys.executable, "-m", "tfdata_doctor")
ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2", "NO_COLOR": "1"}
TIMEOUT_S = 200
PRELUDE = """\
import tensorflow as tf
def double(x): return 2 * x
def halve(x): return x // 2
def rows(): yield 1
"""
FIRST_LINE = PRELUDE.count("\n") + 1


def doctor(*arguments, cwd, **options):
    command = [*DOCTOR, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=TIMEOUT_S, **options
    )


def analyze(logdir):
    """The JSON report of the pipeline that costs the most waiting."""
    return diagnose(logdir).to_dict()["pipelines"][0]


def line_marked(file, mark):
    (number,) = [
        n for n, line in enumerate(Path(file).read_text().splitlines(), 1) if line.endswith(f"# {mark}")
    ]
    return number


def points_at(source, file, mark):
    return source is not None and source.endswith(f"{Path(file).name}:{line_marked(file, mark)}")


def profiles(logdir):
    """A busy machine can slow any loop down, and the window that this earns is left out."""
    found = Path(logdir).glob("plugins/profile/*/*.xplane.pb")
    return sorted(file for file in found if "_slowdown" not in file.parent.name)


def stored_context(logdir, window=0):
    (file,) = profiles(logdir)[window].parent.glob(f"*{context.SUFFIX}")
    return context.loads(file.read_bytes())


def stored_ledger(logdir):
    (file,) = Path(logdir).glob(f"{ledger.FOLDER}/*/*{ledger.SUFFIX}")
    return ledger.loads(file.read_bytes())


def quoted_call(site):
    return site.code[slice(*site.call_span)] if site.call_span else None
