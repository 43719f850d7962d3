"""The tree of one pipeline's stages, with tf.distribute's device side joined on top."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.tfdata import grouping, kinds, names
from tfdata_doctor.tfdata.event_index import NONE, EventIndex, Is
from tfdata_doctor.tfdata.grouping import Group
from tfdata_doctor.tfdata.instances import find_families


class StageTree(NamedTuple):
    root: Stage
    devices: int  # root iterators that one step reads from


def build_trees(index: EventIndex) -> list[StageTree]:
    groups = grouping.group_families(index, find_families(index))
    hosts = [group for group in groups if not group.device_link]
    devices: dict[tuple[int, str], list[Group]] = defaultdict(list)
    consumed = [_consumer_calls(index, host) for host in hosts]
    for group in groups:
        if link := group.device_link:
            devices[_host_of(index, group, hosts, consumed), link].append(group)
    trees: list[StageTree] = []
    joined: set[int] = set()
    for (host, link), members in devices.items():
        lost = [n for n, group in enumerate(hosts) if n not in joined and _is_lost_epoch(group, members)]
        joined.update(lost)
        members += [hosts[n] for n in lost]
        count = _alive_together(members)
        for other in members[1:]:
            members[0].absorb(other)
        stages = _stages(index, members[0])
        stages[link].role, stages[link].apis, stages[link].asynchronous = Role.DEVICE_LINK, (), True
        if host != NONE and host not in joined:
            joined.add(host)
            _attach(_stages(index, hosts[host])[hosts[host].root], stages[link])
        trees.append(StageTree(stages[members[0].root], count))
    return trees + [
        StageTree(_stages(index, host)[host.root], 1) for n, host in enumerate(hosts) if n not in joined
    ]


def _is_lost_epoch(group: Group, devices: list[Group]) -> bool:
    """Up to TensorFlow 2.15, an earlier epoch can leave only the device's prefetch, under another name."""
    injected = any(name.startswith(grouping.INJECTED) for found in group.datasets.values() for name in found)
    return (
        len(group.parts) > 1
        and not injected
        and all(group.parts.keys() < device.parts.keys() and group.distance(device) for device in devices)
    )


def _attach(stage: Stage, parent: Stage) -> None:
    stage.parent = parent
    parent.inputs.append(stage)


def _stages(index: EventIndex, group: Group) -> dict[str, Stage]:
    stages = {}
    for name in sorted(group.parts, key=_source_order):
        rows, kind = group.rows(name), names.last_segment(name)
        stages[name] = Stage(
            kinds.kind_of(kind).role,
            kinds.kind_of(kind).calls,
            long_name=name,
            kind=kind,
            dataset=min(group.datasets.get(name, ()), default=None),
            rows=rows,
            spans=index.spans(rows),
            inner=names.is_inner(name),
        )
    for name, stage in stages.items():
        if parent := names.parent_name(name):
            _attach(stage, stages[parent])
    for stage in stages.values():
        stage.asynchronous = _is_asynchronous(index, stage)
    return stages


def _source_order(name: str) -> tuple[bool, int, str]:
    """Among siblings: the inner dataset before the list that feeds it, and branches by position."""
    position = names.parent_index(name)
    return position is None, len(position or ""), name


def _is_asynchronous(index: EventIndex, stage: Stage) -> bool:
    """Events decide for `prefetch(0)`, and for kinds that the table lacks."""
    known, usually = kinds.unversioned(stage.kind) in kinds.KINDS, kinds.kind_of(stage.kind).asynchronous
    if (known and stage.role is not Role.PREFETCH) or not len(stage.rows):
        return usually
    inputs = np.concatenate([stage.rows[:0], *(child.rows[:1000] for child in stage.inputs)])
    if not len(inputs):
        return usually
    return not (index.enclosing(inputs, stage.rows) != NONE).any()


def _consumer_calls(index: EventIndex, group: Group) -> Spans:
    calls = index.rows(Is.CONSUMER_CALL)
    found = index.enclosing(group.rows(group.root), calls)
    return index.spans(calls[found[found != NONE]])


def _host_of(index: EventIndex, device: Group, hosts: list[Group], consumed: list[Spans]) -> int:
    """No id joins the two. The host pipeline has no consumer, and runs while the device fetches."""
    fetching = index.spans(device.rows(device.device_link or "")).merged().running()
    scores = {}
    for number, (host, calls) in enumerate(zip(hosts, consumed, strict=True)):
        # `prefetch_to_device` calls the host's iterator as a consumer would, but only inside a fetch.
        if len(calls) and (fetching.at(calls.start) > 0).mean() < 0.5:
            continue
        if host.root.startswith("Iterator::"):
            tops = index.spans(host.rows(host.root)).touching(*device.extent)
            scores[number] = (len(tops), -host.distance(device))
    return max(scores, key=lambda number: scores[number], default=NONE)


def _alive_together(members: list[Group]) -> int:
    """Each device has its own iterator, and each epoch makes them all anew."""
    lives = np.array([life for member in members for life in member.lives], np.int64).reshape(-1, 2)
    calls = [len(member.rows(member.root)) for member in members if member.lives]
    if calls and max(calls) == 1:  # Within a single step, their calls need not overlap.
        return len(calls)
    return int(Spans(lives[:, 0], lives[:, 1] + 1).running().values.max(initial=1))
