"""Run one version of the script in a process of its own."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import enclosure
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.trials.script.observation import Observation
from tfdata_doctor.trials.script.pace import Paces

VARIABLE = "TFDATA_DOCTOR_TRIAL"
ASSIGNMENT, BEGAN, OBSERVATION = "assignment.pickle", "began", "observation.pickle"
_LOOK_EVERY_S = 0.25
_OUTPUT_BYTES = 20_000
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_REMEDY = (
    f"Skip that step when {VARIABLE} is set; if it prepares the data, first run the script once by itself. "
    "Or give --unconfined, if the script can safely run several times."
)


class Assignment(NamedTuple):
    script: Script
    mechanism: Mechanism
    sources: Mapping[str, bytes]  # to run in place of these files
    longest_s: float  # for one loop
    seconds: float  # after which no further loop is timed
    known: Paces  # The first start finds the loops, and the later ones time just those.


def run(
    assignment: Assignment, prepared: PreparedFiles, goes_on: Callable[[float, float], bool]
) -> Observation | None:
    """`goes_on` is told the seconds of set-up and of trial so far. None if it says no.

    However this ends, no process of the trial is left.
    """
    script, start, began = assignment.script, time.time(), None
    folders = [] if script.is_module else [os.path.dirname(os.path.realpath(script.target))]
    with enclosure(assignment.mechanism, folders, assignment.sources) as place:
        folder, script = place.scratch, script._replace(target=place.inside(script.target))
        (folder / ASSIGNMENT).write_bytes(pickle.dumps(assignment._replace(script=script)))
        prepared.lend(place.terms)
        # A window of plots would wait for someone to close it.
        environment = {"PYTHONHASHSEED": "0", **os.environ, VARIABLE: "1", "MPLBACKEND": "agg"}
        with (folder / "output").open("w+b") as output:
            command = [sys.executable, "-m", f"{__package__}.trial_process", str(folder)]
            # In a session of its own it gets no Ctrl-C, which would run the script's `finally` blocks.
            process = place.start(command, environment, stdout=output, stderr=output, start_new_session=True)
            try:
                while process.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_LOOK_EVERY_S)
                    now = time.time()
                    began = (folder / BEGAN).stat().st_ctime if (folder / BEGAN).exists() else None
                    setup_s, trial_s = (began or now) - start, now - (began or now)
                    if not goes_on(setup_s, trial_s) and process.returncode is None:
                        prepared.give_up()
                        return None
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
            printed = place.outside(output.read().decode(errors="replace").strip())
        has_observation = (folder / OBSERVATION).exists()
        seen: Observation = (
            pickle.loads((folder / OBSERVATION).read_bytes()) if has_observation else Observation()
        )
        seen.setup_s, seen.trial_s = setup_s, trial_s
        if process.returncode or not has_observation:
            errors = [f"exit status {process.returncode}", *_EXCEPTION.findall(printed)]
            lines = [line for line in printed.splitlines() if "Nothing was profiled" not in line]
            seen.failure, seen.output = errors[-1][:300].rstrip(". "), "\n".join(lines[-12:])
            seen.obstacle = (obstacle := place.obstacle(printed)) and f"{obstacle} {_REMEDY}"
        prepared.take_back(place.terms, began)
    return seen
