"""Show the many alike branches of a zip or of `sample_from_datasets` as one, with their number."""

from dataclasses import replace

from tfdata_doctor import result
from tfdata_doctor.pipeline.branches import alike_branches
from tfdata_doctor.pipeline.pipeline import Pipeline


def fold(pipeline: Pipeline, stages: tuple[result.Stage, ...], blamed: int) -> tuple[result.Stage, ...]:
    folded = list(stages)
    for fork in pipeline.stages:
        for tops in alike_branches(fork) if folded[fork.id].same_as is None else ():
            branches = [list(top.walk()) for top in tops]
            shown = next((one for one in branches if any(s.id == blamed for s in one)), branches[0])
            for branch in (one for one in branches if one is not shown):
                for stage, twin in zip(branch, shown, strict=True):
                    folded[stage.id] = replace(stages[stage.id], same_as=twin.id, folded=True)
            for top in [folded[stage.id] for stage in shown if not folded[stage.id].folded][:1]:
                folded[top.id] = replace(top, label=f"{top.label} × {len(branches):,}")
    return tuple(folded)
