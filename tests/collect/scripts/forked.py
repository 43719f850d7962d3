"""Run several commands from one import of TensorFlow. Usage: forked.py '{"FOLDER": ["ARGUMENT", ...]}'

Each runs in its folder to the interpreter's exit, and leaves its streams and its status in files there.
"""

import json
import os
import sys
from pathlib import Path

import tensorflow  # noqa: F401

from tfdata_doctor.cli import main

AT_ONCE = 3
waiting, running = list(json.loads(sys.argv[1]).items()), {}
while waiting or running:
    if len(running) == AT_ONCE or not waiting:
        child, status = os.wait()
        Path(running.pop(child), "status").write_text(str(os.waitstatus_to_exitcode(status)))
        continue
    folder, arguments = waiting.pop(0)
    if not (child := os.fork()):
        os.chdir(folder)
        for number, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), number)
        sys.argv = ["tfdata-doctor", *arguments]
        main()
    running[child] = folder
