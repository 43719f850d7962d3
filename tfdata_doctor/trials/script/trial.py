"""Run one version of the script in a process of its own, for one purpose."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tfdata_doctor.collect.script import Script
from tfdata_doctor.confinement.enclosure import enclosure, strongest
from tfdata_doctor.confinement.prepared_files import PreparedFiles
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.result import DataFault, Pipeline
from tfdata_doctor.trials.script.fingerprint import Sample
from tfdata_doctor.trials.script.pace import TrialPace, Wanted

VARIABLE = "TFDATA_DOCTOR_TRIAL"
ASSIGNMENT, OBSERVATION = "assignment.pickle", "observation.pickle"
_OUTPUT_BYTES = 20_000
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_REMEDY = (
    f"Skip that step when {VARIABLE} is set; if it prepares the data, first run the script once by itself. "
    "Or give --unconfined, if the script can safely run several times."
)

Purpose = Literal["diagnose", "time", "ceiling", "check"]


@dataclass(frozen=True)
class Assignment:
    script: Script
    purpose: Purpose
    sources: Mapping[str, bytes]  # to run in place of these files
    wanted: Wanted
    loops: Mapping[int, int | None] = field(default_factory=dict)  # to check or to feed, as in `TrialPace`
    mechanism: Mechanism | None = None  # by default, the strongest that works here
    prepared: PreparedFiles | None = None


@dataclass
class Observation:
    pace: TrialPace | None = None
    samples: list[Sample] = field(default_factory=list)
    pipelines: tuple[Pipeline, ...] = ()
    data_faults: tuple[DataFault, ...] | None = None
    summary: str = ""  # of the diagnosis, or why there is none
    failure: str | None = None  # what the script died of
    output: str = ""  # its last lines, if it failed
    obstacle: str = ""  # where the confinement stopped it, and the remedy
    training_began: float | None = None  # as `time.time` has it


def run(assignment: Assignment, seconds: float) -> Observation | None:
    """None if it did not end in time. However this ends, no process of the trial is left."""
    script, prepared = assignment.script, assignment.prepared or PreparedFiles()
    start = time.monotonic()
    folders = [] if script.is_module else [os.path.dirname(os.path.realpath(script.target))]
    with enclosure(assignment.mechanism or strongest(), folders, assignment.sources) as place:
        folder, script = place.scratch, replace(script, target=place.inside(script.target))
        (folder / ASSIGNMENT).write_bytes(pickle.dumps(replace(assignment, script=script, prepared=None)))
        has_files = prepared.lend(place.terms)
        environment = os.environ | {VARIABLE: "1"}
        if assignment.purpose == "check":
            environment.setdefault("PYTHONHASHSEED", "0")
        with (folder / "output").open("w+b") as output:
            command = [sys.executable, "-m", f"{__package__}.trial_process", str(folder)]
            # In a session of its own it gets no Ctrl-C, which would run the script's `finally` blocks.
            process = place.start(command, environment, stdout=output, stderr=output, start_new_session=True)
            try:
                status = process.wait(max(seconds, 0))
            except subprocess.TimeoutExpired:
                prepared.give_up()
                return None
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
            printed = place.outside(output.read().decode(errors="replace").strip())
        has_observation = (folder / OBSERVATION).exists()
        observation: Observation = (
            pickle.loads((folder / OBSERVATION).read_bytes()) if has_observation else Observation()
        )
        if status or not has_observation:
            observation.failure = [f"exit status {status}", *_EXCEPTION.findall(printed)][-1][:300].rstrip(
                ". "
            )
            observation.output = "\n".join(printed.splitlines()[-12:])
            observation.obstacle = (obstacle := place.obstacle(printed)) and f"{obstacle} {_REMEDY}"
        prepared.take_back(place.terms, observation.training_began)
    if has_files and observation.failure and not (observation.pace or observation.samples):
        prepared.give_up()  # The script may refuse to find them there.
        return run(assignment, seconds - (time.monotonic() - start))
    return observation
