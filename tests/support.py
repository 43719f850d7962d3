"""Where the recorded traces are, and how to run the command."""

import os
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).parent.parent
SAMPLES = TOP / "sample_traces"
RECORDED = TOP / "tests" / "traces"
EVERY_RUN = sorted(path.parent for top in (SAMPLES, RECORDED) for path in top.glob("*/host.xplane.pb"))
PAIRED_JSON = RECORDED / "paired_sequential_map" / "host.trace.json.gz"


def sample(name):
    return SAMPLES / name / "host.xplane.pb"


def put(folder, name, source):
    """Copy a file, or write bytes, to `folder/name`."""
    target = folder / name
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
    return target


def doctor(*arguments, **environment):
    command = [sys.executable, "-m", "tfdata_doctor", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, env=os.environ | environment
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
