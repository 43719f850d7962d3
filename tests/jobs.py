"""Jobs with a ledger that is written here, for exact arithmetic, and windows that were recorded."""

import dataclasses
import shutil

from tests.support import RECORDED, SAMPLES, put
from tfdata_doctor import ledger
from tfdata_doctor.ledger import Ledger, Period, Phase, Reader
from tfdata_doctor.result import Window

JOB = "2026_01_02_03_04_05"
SETUP_S, CLOSING_S = 4.0, 1.0


def epoch(model_s=6.0, validation=None, pauses=(), steps=100, **lost):
    return Period(0, 0, 0, 1, Phase(steps, model_s, **lost), validation, tuple(pauses))


def ledger_of(*periods, stretches=False, **fields):
    """The periods are set one after another."""
    placed, now = [], SETUP_S
    for number, period in enumerate(periods, 1):
        seconds = period.training.seconds + (period.validation or Phase()).seconds + period.collector_s
        end = now + seconds + sum(pause.seconds for pause in period.pauses)
        place = {"epoch": 1, "epochs": int(number == 1)} if stretches else {"epoch": number}
        placed.append(dataclasses.replace(period, start_s=now, end_s=end, **place))
        now = end
    usual = {"finished": True, "last_epoch_ended": not stretches, "training": Reader("train.py:9")}
    usual["validation"] = Reader("train.py:12") if any(period.validation for period in periods) else None
    return Ledger(
        "host", now + CLOSING_S, setup_s=SETUP_S, closing_s=CLOSING_S, periods=tuple(placed), **usual | fields
    )


def window(trace, label="training", start_s=5.0, **fields):
    steps = {"validation_steps": 30} if label == "validation" else {"training_steps": 30}
    run = JOB if label == "training" else f"{JOB}_{label.replace(' ', '_')}"
    return trace, Window(run, label, start_s, start_s + 1, **steps | fields)


def store(logdir, job, *windows, host="host"):
    for trace, taken in windows:
        source = SAMPLES / trace if (SAMPLES / trace).exists() else RECORDED / trace
        (folder := logdir / "plugins/profile" / taken.run).mkdir(parents=True, exist_ok=True)
        for path in source.glob("host.*"):
            shutil.copy(path, folder / path.name.replace("host", host, 1))
    job = dataclasses.replace(job, windows=tuple(taken for _, taken in windows))
    put(logdir, f"{ledger.FOLDER}/{JOB}/{host}{ledger.SUFFIX}", ledger.dumps(job).encode())
    return logdir
