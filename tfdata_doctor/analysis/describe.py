"""Freeze a measured pipeline and its findings into the small result that reports are drawn from."""

from dataclasses import replace

import numpy as np

from tfdata_doctor import result
from tfdata_doctor.analysis import folding, verdict
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline import timeline
from tfdata_doctor.pipeline.loop import FEWEST_STEPS
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.plan import make_plan
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.trace.runs import HostFiles

NO_STEP = 10  # times the job's usual one
MOST_OPS = 8
MOST_CPU_SAMPLES = 300
NEVER_FOLDED_SHARE = 0.2


def describe(
    pipeline: Pipeline, files: HostFiles, options: Options, job: JobLoop | None = None
) -> result.Pipeline:
    pipeline = _with_ledger(pipeline, job) if job and not pipeline.in_python else pipeline
    loop, forecast = pipeline.loop, Forecast(pipeline, options.cores)
    case = Case(pipeline, forecast, job)
    candidates, unknowns = engine.ranked(case, options.ignore)
    judged = verdict.verdict_of(loop)
    stages = [_stage(pipeline, stage, judged == "input_bound") for stage in pipeline.stages]
    blamed = folding.fold(pipeline, stages)
    samples = pipeline.context.cpu
    return result.Pipeline(
        run=files.run,
        host=files.host,
        name=_name(pipeline),
        verdict=judged,
        summary=verdict.summary(pipeline),
        weak_evidence=verdict.is_weak(loop),
        background=pipeline.in_background,
        in_python=pipeline.in_python,
        calls=loop.calls,
        fast_calls=loop.fast_calls,
        steps=loop.steps,
        step_ms=_ms(loop.step_ns),
        wait_ms=_ms(loop.per_step(loop.wait.sum())),
        input_wait_fraction=round(loop.wait_fraction, 6),
        startup_ms=_ms(loop.startup_ns),
        steady_step_ms=_ms(loop.steady_step_ns),
        steady_wait_fraction=round(loop.steady_wait_fraction, 6),
        cores=_rounded(forecast.cores),
        cores_needed=_rounded(forecast.cores_needed),
        ceiling_speedup=_rounded(forecast.ceiling),
        bottleneck=blamed if judged == "input_bound" else None,
        stages=tuple(stages),
        findings=tuple(engine.finding(case, candidate) for candidate in candidates),
        plan=make_plan(case, candidates, options.ignore),
        unknowns=tuple(dict.fromkeys(unknowns)),
        notes=tuple(verdict.notes(pipeline, forecast, job is not None)),
        cautions=tuple(verdict.cautions(pipeline, forecast, job is not None)),
        series=timeline.series(loop),
        timelines=timeline.timelines(pipeline, options.timeline_reach),
        role=job.role if job else None,
        cpu=samples[:: len(samples) // MOST_CPU_SAMPLES + 1],
        host_wait_fraction=round(loop.host_wait_fraction, 6),
        input_wait_range=(0.0, round(loop.wait_fraction, 6)) if verdict.is_upper_bound(pipeline) else None,
        device_busy_fraction=_rounded(pipeline.device_busy_share, 4),
        device_copy_fraction=_rounded(pipeline.device_copy_share, 4),
        contention_ms=_ms(forecast.fit.contention.most_ns),
        holds_gil=loop.holds_gil,
    )


def _with_ledger(pipeline: Pipeline, job: JobLoop) -> Pipeline:
    """A short window may hold a compilation or a pause, which the ledger counts apart."""
    loop, context, time = pipeline.loop, pipeline.context, job.time
    if job.reader.waits_known and time.steps and not job.recompiling_s:
        usual_ns, gaps = time.model_s / time.steps * 1e9, loop.time - loop.wait
        # A window that a slow start has used up does not show where its few steps end, nor does a short pass.
        are_few = min(loop.steps, job.steps_per_epoch or loop.steps) < FEWEST_STEPS
        remaking = np.zeros(loop.steps)
        remaking[loop.restarts - 1] = loop.remaking_ns / max(len(loop.restarts), 1)
        gaps = np.where((gaps - remaking > NO_STEP * usual_ns) | are_few, usual_ns + remaking, gaps)
        loop = loop._replace(time=loop.wait + gaps)
    # A job that ends with its window has no pace after it, but has one before it.
    if job.role == "training" and job.reader.waits_known and not context.unprofiled_step_s and time.steps:
        context = replace(context, unprofiled_step_s=(time.model_s + time.wait_s) / time.steps)
    return replace(pipeline, loop=loop, context=context, quick_step_s=job.reader.quick_step_s)


def _ms(ns: float) -> float:
    return round(float(ns) / 1e6, 6)


def _rounded(value: float | None, digits: int = 2) -> float | None:
    return None if value is None else round(float(value), digits)


def _name(pipeline: Pipeline) -> str:
    """Its last stage that the user wrote, and where or under what name."""
    written = [stage for stage in pipeline.stages if not stage.added]
    last = next((stage for stage in written if stage.role is not Role.PREFETCH), pipeline.entry)
    where = f"{last.sites[-1].file}:{last.sites[-1].line}" if last.sites else last.dataset
    label = last.library or last.label
    return f"{label} ({where})" if where else last.label


def _stage(pipeline: Pipeline, stage: Stage, input_bound: bool) -> result.Stage:
    cost = stage.cost
    site = None if stage.role is Role.WRAPPER else stage.site()
    shares = [] if stage.role is Role.DEVICE_LINK else [(op, stage.op_share(op)) for op in stage.function.ops]
    ops = tuple(result.Op(op, _ms(part * cost.function_ns), round(part, 4)) for op, part in shares[:MOST_OPS])
    stands_out = input_bound and (stage.wait_share >= NEVER_FOLDED_SHARE or stage is pipeline.most_waited)
    return result.Stage(
        id=stage.id,
        parent=stage.parent.id if stage.parent else None,
        long_name=stage.long_name,
        kind=stage.kind,
        calls_in_code=() if stage.added else stage.apis,
        label=stage.label,
        name=stage.dataset,
        added_by_tensorflow=stage.added,
        fused=stage.fused,
        folded=stage.folded and not stands_out,
        asynchronous=stage.asynchronous,
        parameters=stage.parameters,
        parallelism=stage.parallelism,
        autotuned=stage.autotuned,
        calls=stage.calls,
        calls_per_step=round(float(cost.calls), 3),
        own_ms_per_step=_ms(cost.own_ns),
        wait_ms=_ms(stage.wait_ns),
        wait_share=round(stage.wait_share, 6),
        ops=ops,
        top_op=ops[0].type if ops else None,
        element_bytes=stage.element_bytes,
        source=folding.source_of(site) if site else None,
        function=site.function if site else None,
    )
