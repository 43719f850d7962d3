"""What each stage costs per step: its time per call, times its calls per step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata.events import NONE, EventIndex
from tfdata_doctor.tfdata.functions import Function
from tfdata_doctor.tfdata.kinds import Pulls, Role
from tfdata_doctor.tfdata.settings import count
from tfdata_doctor.tfdata.tree import Node
from tfdata_doctor.trace.table import Array

FILL_PULLS = 4  # A full shuffle buffer pulls one element a call.
SLOW_FIRST_CALL = 10  # times the median: a skip that is reading past elements
ENOUGH_CALLS = 8
HAND_OFF_NS = 50_000  # to a free thread of the pool and back


class Cost(NamedTuple):
    """Per step, in ns, summed over threads."""

    calls: float
    own_ns: float
    function_calls: float
    function_ns: float  # on the thread pool; part of `own_ns`
    dispatch_ns: float  # starting calls on the thread that also fetches the input; part of `own_ns`
    queued_ns: float  # waiting for a thread of the pool; part of `own_ns`
    function_events: float


def own_times(index: EventIndex, node: Node) -> tuple[Array, Array]:
    """For each of a stage's events: its time outside its inputs' events, and how many of those it holds."""
    own, pulls = node.spans.durations.astype(float), np.zeros(len(node.rows), np.int64)
    for child in () if node.asynchronous else node.inputs:
        holder = index.enclosing(child.rows, node.rows)
        inside = holder != NONE
        own -= np.bincount(holder[inside], child.spans.durations[inside], len(own))
        pulls += np.bincount(holder[inside], minlength=len(own))
    return np.maximum(own, 0), pulls


def bursts(index: EventIndex, node: Node) -> Spans:
    """The calls in which a shuffle filled its buffer, or a skip read past its elements."""
    if node.role is Role.SHUFFLE:
        return node.spans[own_times(index, node)[1] >= FILL_PULLS]
    if node.role is Role.SKIP and len(node.spans):
        # Its first call has two input events: the skipping, then the element.
        first = own_times(index, node)[1] > 1
        usual = np.median(node.spans.durations[~first]) if not first.all() else 0
        return node.spans[first & (node.spans.durations > SLOW_FIRST_CALL * usual)]
    return Spans.none()


@dataclass(frozen=True)
class CostMeter:
    index: EventIndex
    functions: Mapping[Node, Function]
    parameters: Mapping[Node, dict[str, Setting]]
    bursts: Mapping[Node, Spans]

    def measure(self, entry: Node, entry_calls: float) -> dict[Node, Cost]:
        counted = {node: self._outside_skips(node) for node in entry.walk()}
        counts = {node: int(mask.sum()) for node, mask in counted.items()}
        calls = {entry: entry_calls}
        for node in entry.walk():
            # A stage may be asked again and again after its end. Each real element took an inner call.
            inner_calls = [counts[child] for child in node.inputs if child.is_inner and counts[child]]
            elements = min([counts[node], *inner_calls]) if node.role is Role.INTERLEAVE else counts[node]
            for child in node.inputs:
                calls[child] = calls[node] * self._pulls(node, elements, counts[child])
        return {node: self._cost(node, counted[node], calls) for node in entry.walk()}

    def _outside_skips(self, node: Node) -> Array:
        """Skipping is paid once an epoch, so it is a stall and no part of the cost per step."""
        skips = sum(
            (self.bursts[up] for up in (node, *node.above()) if up.role is Role.SKIP and up in self.bursts),
            Spans.none(),
        )
        return np.asarray(skips.running().at(node.spans.start) == 0)

    def _pulls(self, node: Node, own_calls: int, input_calls: int) -> float:
        """Input calls per call. Buffers and the capture's edges bend a count, so prefer a known ratio."""
        measured = input_calls / max(own_calls, 1)
        # Below a shard, one event can stand for many elements, so only counts add up.
        if any(up.role is Role.SHARD for up in node.above()) and own_calls:
            return measured
        size = count(self.parameters[node], "batch_size")
        if node.kind.pulls is Pulls.BATCH and size:
            mostly_partial = own_calls >= ENOUGH_CALLS and input_calls and measured < 0.75 * size
            return measured if mostly_partial else size
        return 1.0 if node.kind.pulls is Pulls.ONE else measured

    def _cost(self, node: Node, counted: Array, calls: dict[Node, float]) -> Cost:
        function = self.functions.get(node, Function())
        made = len(function.calls)
        if node.role is Role.MAP and node.inputs:
            function_calls = calls[node.inputs[0]]
        else:
            function_calls = calls[node] * made / max(len(node.rows), 1)
        # A call that the capture cut off shows no work.
        worked = function.busy[function.busy > 0]
        function_ns = function_calls * float(worked.mean()) if len(worked) else 0.0
        dispatch_ns = function_calls * function.dispatch_ns / max(made, 1) if node.asynchronous else 0.0
        if node.role is Role.DEVICE_LINK:
            own_ns = function_ns = dispatch_ns = 0.0  # Its function only waits for the host.
        elif node.role is Role.INTERLEAVE and node.asynchronous:
            own_ns, dispatch_ns = max(dispatch_ns, function_ns), 0.0
        elif node.asynchronous and node.role is not Role.SERVICE:
            own_ns = function_ns + dispatch_ns
        else:
            own = own_times(self.index, node)[0][counted]
            own_ns = calls[node] * float(own.mean()) if len(own) else function_ns
        per_call = function_calls / max(made, 1)
        queued_ns = 0.0
        if not node.asynchronous:
            queued_ns = per_call * float(
                (function.calls.durations - function.busy - HAND_OFF_NS).clip(0).sum()
            )
        function_ns = min(function_ns, own_ns)
        queued_ns = min(queued_ns, own_ns - function_ns)
        return Cost(
            calls[node],
            own_ns,
            function_calls,
            function_ns,
            dispatch_ns,
            queued_ns,
            per_call * function.events,
        )
