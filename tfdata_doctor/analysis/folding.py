"""Show as one stage what the user can change only as a whole: a library's call, or many alike branches."""

from collections import defaultdict
from dataclasses import replace

from tfdata_doctor import result
from tfdata_doctor.context import CallSite
from tfdata_doctor.pipeline.branches import alike_branches
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Stage


def fold(pipeline: Pipeline, stages: list[result.Stage]) -> result.Stage:
    """Change `stages` in place, and return the one to blame."""
    blamed = _fold_libraries(pipeline, stages)
    for fork in pipeline.stages:
        for tops in alike_branches(fork) if stages[fork.id].same_as is None else ():
            branches = [list(top.walk()) for top in tops]
            shown = next((branch for branch in branches if blamed in branch), branches[0])
            for branch in (one for one in branches if one is not shown):
                for stage, twin in zip(branch, shown, strict=True):
                    stages[stage.id] = replace(stages[stage.id], same_as=twin.id, folded=True)
            if top := next((stages[stage.id] for stage in shown if not stages[stage.id].folded), None):
                stages[top.id] = replace(top, label=f"{top.label} × {len(branches):,}")
    return stages[blamed.id]


def source_of(site: CallSite) -> str:
    """A PyDataset's work is in its `__getitem__`, which may be far from where it is constructed."""
    return ("PyDataset" in (site.api, site.library) and site.function_line) or f"{site.file}:{site.line}"


def _fold_libraries(pipeline: Pipeline, stages: list[result.Stage]) -> Stage:
    """A call's costliest stage stands for it, with its ops and threads."""
    calls: dict[Stage, list[Stage]] = defaultdict(list)
    for stage in pipeline.stages:
        if stage.library_top:
            calls[stage.library_top].append(stage)
    blamed = pipeline.most_waited
    most_ns = sum(stage.wait_ns for stage in calls.get(blamed.library_top or blamed, [blamed]))
    for top, inside in calls.items():
        shown = max(inside, key=lambda stage: (stage is pipeline.most_waited, stage.cost.own_ns))
        for stage in inside:
            stages[stage.id] = replace(stages[stage.id], part_of=shown.id, folded=stage is not shown)
        own_function = shown.sites and shown.sites[0].function_line  # The library's own mean nothing to them.
        stages[shown.id] = replace(
            stages[shown.id],
            label=str(top.library),
            source=source_of(top.sites[0]),
            function=stages[shown.id].function if own_function else None,
        )
        if (waited_ns := sum(stage.wait_ns for stage in inside)) > most_ns:
            blamed, most_ns = shown, waited_ns
    return blamed
