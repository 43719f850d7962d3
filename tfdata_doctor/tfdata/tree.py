"""The tree of one pipeline's stages, with tf.distribute's device side joined on top."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.tfdata import grouping, kinds, names
from tfdata_doctor.tfdata.events import NONE, EventIndex, Is
from tfdata_doctor.tfdata.grouping import Group
from tfdata_doctor.tfdata.instances import find_families
from tfdata_doctor.tfdata.kinds import Kind, Role
from tfdata_doctor.trace.table import Array


@dataclass(eq=False)
class Node:
    long_name: str
    kind: Kind
    rows: Array  # its events, in row order; none if they all fell outside the capture
    spans: Spans
    dataset: str | None
    asynchronous: bool = False
    parent: Node | None = field(default=None, repr=False)
    inputs: list[Node] = field(default_factory=list, repr=False)

    @property
    def role(self) -> Role:
        return self.kind.role

    @property
    def trace_kind(self) -> str:
        return names.last_segment(self.long_name)

    @property
    def is_inner(self) -> bool:
        return names.is_inner(self.long_name)

    @property
    def is_reader_loop(self) -> bool:
        """The loop over files inside `TFRecordDataset` and its like, or over one generator."""
        readers = (child for child in self.inputs if child.role in (Role.FILE, Role.GENERATOR))
        # `CsvDataset` goes through its files by itself, so an interleave over it is the user's.
        return self.role is Role.INTERLEAVE and any(
            r.is_inner and r.trace_kind not in ("CSV", "Sql") for r in readers
        )

    def walk(self) -> Iterator[Node]:
        """This stage and all below it, depth first."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.inputs)

    def above(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent


class Tree(NamedTuple):
    root: Node
    devices: int  # root iterators that one step reads from


def build_trees(index: EventIndex) -> list[Tree]:
    groups = grouping.group_families(index, find_families(index))
    hosts = [group for group in groups if not group.device_link]
    devices: dict[tuple[int, str], list[Group]] = defaultdict(list)
    consumed = [_consumer_calls(index, host) for host in hosts]
    for group in groups:
        if link := group.device_link:
            devices[_host_of(index, group, hosts, consumed), link].append(group)
    trees: list[Tree] = []
    joined: set[int] = set()
    for (host, link), members in devices.items():
        lost = [n for n, group in enumerate(hosts) if n not in joined and _is_lost_epoch(group, members)]
        joined.update(lost)
        members += [hosts[n] for n in lost]
        count = _alive_together(members)
        for other in members[1:]:
            members[0].absorb(other)
        nodes = _nodes(index, members[0])
        nodes[link].kind, nodes[link].asynchronous = kinds.DEVICE_LINK, True
        if host != NONE and host not in joined:
            joined.add(host)
            _attach(_nodes(index, hosts[host])[hosts[host].root], nodes[link])
        trees.append(Tree(nodes[members[0].root], count))
    return trees + [
        Tree(_nodes(index, host)[host.root], 1) for n, host in enumerate(hosts) if n not in joined
    ]


def _is_lost_epoch(group: Group, devices: list[Group]) -> bool:
    """Up to TensorFlow 2.15, an earlier epoch can leave only the device's prefetch, under another name."""
    injected = any(name.startswith(grouping.INJECTED) for found in group.datasets.values() for name in found)
    return (
        len(group.parts) > 1
        and not injected
        and all(group.parts.keys() < device.parts.keys() and group.distance(device) for device in devices)
    )


def _attach(node: Node, parent: Node) -> None:
    node.parent = parent
    parent.inputs.append(node)


def _nodes(index: EventIndex, group: Group) -> dict[str, Node]:
    nodes = {}
    for name in sorted(group.parts, key=_source_order):
        rows, kind = group.rows(name), kinds.kind_of(names.last_segment(name))
        dataset = min(group.datasets.get(name, ()), default=None)
        nodes[name] = Node(name, kind, rows, index.spans(rows), dataset)
    for name, node in nodes.items():
        if parent := names.parent_name(name):
            _attach(node, nodes[parent])
    for node in nodes.values():
        node.asynchronous = _is_asynchronous(index, node)
    return nodes


def _source_order(name: str) -> tuple[bool, int, str]:
    """Among siblings: the inner dataset before the list that feeds it, and branches by position."""
    position = names.parent_index(name)
    return position is None, len(position or ""), name


def _is_asynchronous(index: EventIndex, node: Node) -> bool:
    """Events decide for `prefetch(0)`, and for kinds that the table lacks."""
    known = kinds.unversioned(node.trace_kind) in kinds.KINDS
    if (known and node.role is not Role.PREFETCH) or not len(node.rows):
        return node.kind.asynchronous
    inputs = np.concatenate([node.rows[:0], *(child.rows[:1000] for child in node.inputs)])
    if not len(inputs):
        return node.kind.asynchronous
    return not (index.enclosing(inputs, node.rows) != NONE).any()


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
