"""The diagnosis of a whole job on one host: its ledger says what is lost, and its windows say why."""

from collections.abc import Sequence
from dataclasses import replace

from tfdata_doctor.analysis.job import gains, roles, totals, unprofiled, windows
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.ledger import Ledger
from tfdata_doctor.result import Job, Pipeline
from tfdata_doctor.trace.runs import HostFiles


def diagnose_job(
    ledger: Ledger, run: str, seen: Sequence[Pipeline], options: Options
) -> tuple[Job, tuple[Pipeline, ...]]:
    """`seen` are the pipelines of all its windows. Of them, each loop keeps those of one window."""
    ledger = windows.with_hidden_waits(ledger, seen)
    by_run = {window.run: window for window in ledger.windows}
    filling = any(one.role == "training" and windows.fills_cache(one, by_run) for one in seen)
    job = totals.job_of(ledger, run, filling)
    pipelines: list[Pipeline] = []
    removable = 0.0
    for loop in roles.loops_of(ledger).values():
        chosen = windows.best_window(loop, seen, by_run)
        if not chosen and loop.role == "validation" and not loop.time.seconds:
            continue
        chosen = chosen or [unprofiled.pipeline_of(loop, HostFiles(run, ledger.host, (), None), options)]
        removable += sum(gains.in_job(loop, chosen[0]))
        pipelines += windows.for_the_job(chosen, loop, job.verdict, by_run)
    pipelines = [gains.with_shared_lines(one, pipelines) for one in pipelines]
    pipelines += [one for one in seen if one.background and one.run == seen[0].run]
    if job.ceiling_speedup:
        job = replace(job, ceiling_speedup=totals.ceiling(removable))
    return job, tuple(replace(pipeline, run=run) for pipeline in pipelines)
