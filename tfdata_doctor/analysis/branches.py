"""Show the many alike branches of a zip or of `sample_from_datasets` as one, with their number."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from tfdata_doctor import result
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import MANY_BRANCHES, Stage

STANDS_OUT = 5  # times the usual branch's work, and
NOTABLE_SHARE = 0.05  # of all the branches' work


def fold(pipeline: Pipeline, stages: tuple[result.Stage, ...], blamed: int) -> tuple[result.Stage, ...]:
    folded = list(stages)
    for fork in pipeline.stages:
        if len(fork.inputs) < MANY_BRANCHES or folded[fork.id].same_as is not None:
            continue
        for branches in _alike(fork, stages):
            shown = next((one for one in branches if any(s.id == blamed for s in one)), branches[0])
            for branch in (one for one in branches if one is not shown):
                for stage, twin in zip(branch, shown, strict=True):
                    folded[stage.id] = replace(stages[stage.id], same_as=twin.id, folded=True)
            for top in [folded[stage.id] for stage in shown if not folded[stage.id].folded][:1]:
                folded[top.id] = replace(top, label=f"{top.label} × {len(branches):,}")
    return tuple(folded)


def _alike(fork: Stage, stages: tuple[result.Stage, ...]) -> list[list[list[Stage]]]:
    """Groups of branches that the same code made. One that is far slower than its like keeps its own rows."""
    groups: dict[object, list[list[Stage]]] = defaultdict(list)
    for branch in (list(top.walk()) for top in fork.inputs):
        groups[tuple((stages[s.id].label, stages[s.id].source, len(s.inputs)) for s in branch)].append(branch)
    found = []
    for branches in groups.values():
        costs = [sum(stage.cost.own_ns for stage in branch) for branch in branches]
        most = max(STANDS_OUT * median(costs), NOTABLE_SHARE * sum(costs))
        found.append([branch for branch, cost in zip(branches, costs, strict=True) if cost <= most])
    return [branches for branches in found if len(branches) >= MANY_BRANCHES]
