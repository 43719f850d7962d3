"""A loop of which there is no window, such as one over a PyDataset, as a pipeline of one stage."""

from dataclasses import replace

import numpy as np

from tfdata_doctor import result
from tfdata_doctor.analysis.describe import describe
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import Context
from tfdata_doctor.ledger import Ledger
from tfdata_doctor.pipeline.loop import Loop
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Cost, Role, Stage
from tfdata_doctor.rules.job import JobLoop
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.thresholds import FIRM_STEPS
from tfdata_doctor.trace.runs import HostFiles


def pipeline_of(loop: JobLoop, ledger: Ledger, files: HostFiles, options: Options) -> result.Pipeline:
    """The rules get a loop of mean steps. What a trace would add, such as a timeline, is left out."""
    time, sites = loop.time, loop.reader.sites
    steps = max(time.steps, 1)
    step_ns, wait_ns = max((time.seconds + loop.recompiling_s) / steps * 1e9, 1), time.lost_s / steps * 1e9
    label = sites[0].api if sites else "the loop's data"
    stage = Stage(Role.GENERATOR, label=label, sites=sites, cost=Cost(own_ns=wait_ns), wait_share=1.0)
    stage.library = "fit"  # It is no dataset of the user's, to which a stage could be added.
    starts, ones = np.arange(FIRM_STEPS) * step_ns, np.ones(FIRM_STEPS)
    spans = Spans(starts, starts + step_ns)
    means = Loop(FIRM_STEPS, 0, spans, ones * step_ns, ones * wait_ns, ones * 0, ones < 0, 0.0)
    others = frozenset(rule.id for rule in all_rules() if rule.needs_trace)
    context = Context(
        folder=ledger.folder, files=ledger.files, memory_available_bytes=ledger.memory_available_bytes
    )
    found = describe(
        Pipeline(stage, means, context=context), files, options._replace(ignore=options.ignore | others), loop
    )
    only = replace(
        found.stages[0],
        calls=time.steps,
        own_ms_per_step=0.0,
        wait_ms=round(time.lost_s * 1000, 6),
        source=found.stages[0].source or loop.reader.source,
    )
    points = ((found.step_ms,), (found.wait_ms,)) if time.steps else ((), ())
    return replace(
        found,
        calls=time.steps,
        steps=time.steps,
        weak_evidence=time.steps < FIRM_STEPS,
        cores_needed=None,
        stages=(only,),
        bottleneck=only,
        notes=(),
        cautions=(),
        series=result.Series(steps, *points),
        timelines=(),
        profiled=False,
    )
