"""Show each call of a library as one stage, since the user can change it only as a whole."""

from collections import defaultdict
from dataclasses import replace

from tfdata_doctor import result
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Stage


def fold(
    pipeline: Pipeline, stages: tuple[result.Stage, ...]
) -> tuple[tuple[result.Stage, ...], result.Stage]:
    """The stages, and the one to blame. A call's costliest stage stands for it, with its ops and threads."""
    calls: dict[Stage, list[Stage]] = defaultdict(list)
    for stage in pipeline.stages:
        if stage.library_top:
            calls[stage.library_top].append(stage)
    folded, blamed = list(stages), pipeline.most_waited
    most_ns = sum(stage.wait_ns for stage in calls.get(blamed.library_top or blamed, [blamed]))
    for top, inside in calls.items():
        shown = max(inside, key=lambda stage: (stage is pipeline.most_waited, stage.cost.own_ns))
        for stage in inside:
            folded[stage.id] = replace(stages[stage.id], part_of=shown.id, folded=stage is not shown)
        site = top.sites[0]
        own_function = shown.sites and shown.sites[0].function_line  # The library's own mean nothing to them.
        folded[shown.id] = replace(
            folded[shown.id],
            label=str(top.library),
            source=f"{site.file}:{site.line}",
            function=stages[shown.id].function if own_function else None,
        )
        if (waited_ns := sum(stage.wait_ns for stage in inside)) > most_ns:
            blamed, most_ns = shown, waited_ns
    return tuple(folded), folded[blamed.id]
