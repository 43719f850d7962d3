"""Follow `parent_id`s to gather iterator events into families: all that hangs from one top iterator."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfdata_doctor.tfdata import names
from tfdata_doctor.tfdata.event_index import EventIndex, Is, grouped
from tfdata_doctor.trace import limits, problems
from tfdata_doctor.trace.table import NO_TEXT, Array, Texts

# Odd multipliers that fold several columns into one key.
_MIX = (0x2545F4914F6CDD1D, 0x1B03738712FAD5C9, 0x369DEA0F31A53F85)


@dataclass
class Family:
    top: str
    rows: dict[str, Array] = field(default_factory=dict)  # by stage name
    datasets: dict[str, set[str]] = field(default_factory=dict)  # dataset names by stage name


class _Instance(NamedTuple):
    stage: str
    id: int
    parent_id: int
    era: int
    start: int
    dataset: int


def find_families(index: EventIndex) -> list[Family]:
    """A family's top is a root iterator, or a stage whose parent left no event."""
    rows = index.rows(Is.ITERATOR)
    stages = Texts()
    codes = [
        stages.code(names.stage_name(name)) if names.is_iterator(name) else 0 for name in index.trace.names
    ]
    if (
        len({name for stage in stages.values[: limits.STAGES + 1] for name in names.with_ancestors(stage)})
        > limits.STAGES
    ):
        raise problems.over_limit(f"more than {limits.STAGES:,} stages")
    if not len(rows):
        return []
    stage = np.array(codes, np.int32)[index.events.name[rows]]
    instances, instance_of_row = _instances(index, rows, stage, stages.values)
    tops, family_of_instance = _follow_parents(instances)
    families = [Family(top) for top in tops]
    for instance, number in zip(instances, family_of_instance, strict=True):
        if instance.dataset != NO_TEXT:
            families[number].datasets.setdefault(instance.stage, set()).add(
                index.trace.texts[instance.dataset]
            )
    count = len(stages.values)
    for key, members in grouped(np.array(family_of_instance)[instance_of_row] * count + stage, rows).items():
        families[key // count].rows[stages.values[key % count]] = members
    return families


def _instances(
    index: EventIndex, rows: Array, stage: Array, stage_names: list[str]
) -> tuple[list[_Instance], Array]:
    """An id is a name's hash plus an address, so a later iterator may reuse it. The dataset's name
    and the era, which changes whenever a root iterator is made, tell the two apart."""
    events = index.events
    start = events.start[rows]
    era = np.searchsorted(np.sort(events.start[index.rows(Is.NEW_ROOT)]), start)
    key = events.id[rows]
    for column, mix in zip((stage, events.dataset[rows], era), _MIX, strict=True):
        key = key * mix + column
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    chosen = rows[first]
    columns = (events.id[chosen], events.parent_id[chosen], era[first], start[first], events.dataset[chosen])
    instances = [
        _Instance(stage_names[code], *values)
        for code, *values in zip(stage[first].tolist(), *(column.tolist() for column in columns), strict=True)
    ]
    return instances, inverse


def _follow_parents(instances: list[_Instance]) -> tuple[list[str], list[int]]:
    """Return each family's top stage, and each instance's family.

    A parent is sought only in the stage that the long name gives, so ids that form a cycle do no harm.
    """
    parent_of = {name: names.parent_name(name) for name in {instance.stage for instance in instances}}
    by_id: dict[tuple[str, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, instance in enumerate(instances):
        by_id[instance.stage, instance.id][instance.era].append(number)
    tops: list[str] = []
    lost_parents: dict[tuple[str, int, int], int] = {}
    family = [0] * len(instances)
    for number in sorted(range(len(instances)), key=lambda n: len(instances[n].stage)):
        instance = instances[number]
        parent = parent_of[instance.stage]
        if parent is None:
            family[number] = len(tops)
            tops.append(instance.stage)
        elif eras := by_id.get((parent, instance.parent_id)):
            candidates = eras.get(instance.era) or eras[min(eras, key=lambda era: abs(era - instance.era))]
            family[number] = family[_latest_before(instance, candidates, instances)]
        else:
            family[number] = lost_parents.setdefault((parent, instance.parent_id, instance.era), len(tops))
            if family[number] == len(tops):
                tops.append(parent)
    return tops, family


def _latest_before(child: _Instance, candidates: list[int], instances: list[_Instance]) -> int:
    # Many candidates are per-file datasets at one address, which all belong to one family.
    return min(
        candidates[:16],
        key=lambda n: (instances[n].start > child.start, abs(child.start - instances[n].start)),
    )
