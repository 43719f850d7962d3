"""The many branches of a zip or of `sample_from_datasets` that one loop built."""

from collections import defaultdict
from statistics import median

from tfdata_doctor.pipeline.stage import Stage

MANY_BRANCHES = 6
STANDS_OUT = 5  # times the usual branch's work, and
NOTABLE_SHARE = 0.05  # of all the branches' work


def alike_branches(fork: Stage) -> list[list[Stage]]:
    """Groups of its inputs. One that is far slower than its like is in none."""
    if len(fork.inputs) < MANY_BRANCHES:
        return []
    groups: dict[object, dict[Stage, float]] = defaultdict(dict)
    for top in fork.inputs:
        branch = list(top.walk())
        shape = tuple((stage.twin_of or stage, stage.label, len(stage.inputs)) for stage in branch)
        groups[shape][top] = sum(stage.cost.own_ns for stage in branch)
    found = []
    for costs in groups.values():
        most = max(STANDS_OUT * median(costs.values()), NOTABLE_SHARE * sum(costs.values()))
        found.append([top for top, cost in costs.items() if cost <= most])
    return [tops for tops in found if len(tops) >= MANY_BRANCHES]
