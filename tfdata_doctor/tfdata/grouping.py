"""Merge the families that are one pipeline (its epochs, its orphans), and keep the others apart."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.tfdata import names
from tfdata_doctor.tfdata.event_index import EventIndex
from tfdata_doctor.tfdata.instances import Family
from tfdata_doctor.tfdata.kinds import kind_of
from tfdata_doctor.trace import limits, problems
from tfdata_doctor.trace.table import Array

INJECTED = "inject/"
# More pipelines than this means that the job builds its dataset anew, under new names, each epoch.
MOST_NAMED_PIPELINES = 8


@dataclass
class Group:
    """The events of one pipeline."""

    root: str
    parts: dict[str, list[Array]] = field(default_factory=dict)  # rows by stage name, lost stages included
    datasets: dict[str, set[str]] = field(default_factory=dict)
    lives: list[tuple[int, int]] = field(default_factory=list)  # of its root iterators
    marks: dict[str, set[str]] = field(default_factory=dict)  # what would differ in another pipeline
    extent: tuple[int, int] = (0, 0)

    def rows(self, stage: str) -> Array:
        parts = self.parts[stage]
        return parts[0] if len(parts) == 1 else np.sort(np.concatenate([np.empty(0, np.int64), *parts]))

    @property
    def device_link(self) -> str | None:
        """`from_generator` always has a FlatMap above its Generator. A bare one copies to a device."""
        bare = (
            name
            for name in self.parts
            if names.last_segment(name) == "Generator" and not names.is_inner(name)
        )
        return next(bare, None)

    def absorb(self, other: Group) -> None:
        for name, parts in other.parts.items():
            self.parts.setdefault(name, []).extend(parts)
        for mine, theirs in ((self.datasets, other.datasets), (self.marks, other.marks)):
            for key, values in theirs.items():
                mine.setdefault(key, set()).update(values)
        self.lives += other.lives
        self.extent = min(self.extent[0], other.extent[0]), max(self.extent[1], other.extent[1])

    def likeness(self, other: Group) -> tuple[int, int]:
        return len(self.marks.keys() & other.marks.keys()), -self.distance(other)

    def distance(self, other: Group) -> int:
        return max(self.extent[0] - other.extent[1], other.extent[0] - self.extent[1], 0)


def group_families(index: EventIndex, families: list[Family]) -> list[Group]:
    """Each device's iterator stays a group of its own: its host pipeline decides which belong together."""
    for use_datasets, most in ((True, MOST_NAMED_PIPELINES), (False, limits.PIPELINES)):
        singles = [_as_group(index, family, use_datasets) for family in families]
        singles.sort(key=lambda group: (not group.lives, group.extent))
        hosts = _merged([single for single in singles if not single.device_link], use_datasets, most)
        if hosts is not None:
            return hosts + _by_generator(index, [single for single in singles if single.device_link])
    raise problems.over_limit(f"more than {limits.PIPELINES} different pipelines")


def _merged(singles: list[Group], use_datasets: bool, most: int) -> list[Group] | None:
    groups: list[Group] = []
    for single in singles:
        fitting = [group for group in groups if _same_pipeline(group, single, use_datasets)]
        if fitting:
            max(fitting, key=single.likeness).absorb(single)
        elif len(groups) == most:
            return None
        else:
            groups.append(single)
    return groups


def _by_generator(index: EventIndex, singles: list[Group]) -> list[Group]:
    """One device's iterator is several families if another iterator was made during its life."""
    groups: dict[object, Group] = {}
    for number, single in enumerate(singles):
        rows = single.rows(single.root)
        key = (
            (index.events.id[rows[0]], min(single.datasets.get(single.root, ()), default=number))
            if len(rows)
            else number
        )
        if (first := groups.setdefault(key, single)) is not single:
            first.absorb(single)
    return list(groups.values())


def _as_group(index: EventIndex, family: Family, use_datasets: bool) -> Group:
    root = names.with_ancestors(family.top)[-1]
    group = Group(root, datasets={name: set(found) for name, found in family.datasets.items()})
    for name, rows in family.rows.items():
        for stage in names.with_ancestors(name):
            group.parts.setdefault(stage, [])
        group.parts[name].append(rows)
    group.extent = _extent(index.spans(np.concatenate(list(family.rows.values()))))
    group.lives = [_extent(index.spans(family.rows[root]))] if root in family.rows else []
    for name in group.parts:
        parent, kind = names.parent_name(name), kind_of(names.last_segment(name))
        if parent and (names.parent_index(name) is None or names.is_inner(name)):
            group.marks[f"{'inner' if names.is_inner(name) else 'input'} of {parent}"] = {name}
        made_per_file = any(map(names.is_inner, names.with_ancestors(name)))
        named = {dataset for dataset in family.datasets.get(name, ()) if not dataset.startswith(INJECTED)}
        if use_datasets and named and not made_per_file and kind.role is not Role.WRAPPER:
            group.marks[f"dataset of {name}"] = named
        elif "batch" in kind.calls and name in family.rows and not made_per_file:
            sizes = index.stats_of(family.rows[name]).get("batch_size", ())
            group.marks |= {f"batch size of {name}": set(map(str, sizes))} if sizes else {}
    return group


def _extent(spans: Spans) -> tuple[int, int]:
    return int(spans.start.min()), int(spans.end.max())


def _same_pipeline(group: Group, single: Group, use_datasets: bool) -> bool:
    shared = group.marks.keys() & single.marks.keys()
    if group.root != single.root or any(group.marks[key].isdisjoint(single.marks[key]) for key in shared):
        return False
    if not use_datasets or any(key.startswith("dataset") for key in shared):
        return True
    # With no dataset names, one epoch follows another, while two pipelines are alive together.
    return not any(
        start < other_end and other_start < end
        for start, end in single.lives
        for other_start, other_end in group.lives[-16:]
    )
