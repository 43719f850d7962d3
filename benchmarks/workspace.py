"""Run a recipe in a process and a folder of its own, where `remote/` behaves like object storage."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOP = Path(__file__).parent.parent


@contextlib.contextmanager
def workspace():
    """Yields the folder, and a function that runs Python in it. Needs Linux and a C compiler."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shim = folder / "slow_storage.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", shim, TOP / "benchmarks/slow_storage.c", "-ldl"], check=True
        )
        environment = os.environ | {
            "PYTHONPATH": str(TOP),
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "CUDA_VISIBLE_DEVICES": "",
        }

        def python(*arguments, slow_storage=True):
            preload = {"LD_PRELOAD": str(shim)} if slow_storage else {}
            command = [sys.executable, *map(str, arguments)]
            done = subprocess.run(
                command, cwd=folder, env=environment | preload, capture_output=True, text=True, timeout=1800
            )
            if done.returncode:
                raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
            return done.stdout

        python("-c", "from benchmarks.kit import write_data; write_data()", slow_storage=False)
        yield folder, python


def keep_profile(logdir, target):
    """Copy a recorded run's trace, and the collector's file if there is one, under a neutral host name."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for suffix in ("xplane.pb", "tfdata-context.json"):
        for path in Path(logdir).rglob(f"*.{suffix}"):
            shutil.copy(path, target / f"host.{suffix}")
