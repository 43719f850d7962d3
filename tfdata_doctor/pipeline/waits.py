"""Give every waited nanosecond to exactly one stage.

The consumer's wait is a signal: 1 while it waits. Each stage passes on the part that its inputs
explain, and keeps the rest.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfdata_doctor.pipeline.signals import Signal, Spans, combine, total
from tfdata_doctor.tfdata.costs import Cost
from tfdata_doctor.tfdata.functions import Function
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.tree import Node
from tfdata_doctor.trace.table import Array

# These only hand elements on, so time that no event explains is their input's.
_RELAYS = (Role.WRAPPER, Role.PREFETCH, Role.REPEAT, Role.DEVICE_LINK)


class Wait(NamedTuple):
    own_ns: float
    during_bursts: Signal  # the wait that reached this stage while it filled its buffer
    burst_ns: float
    inputs_running: float  # the mean number of its inputs' calls under way, while it was waited for


class Evidence(NamedTuple):
    functions: Mapping[Node, Function]
    parallelism: Mapping[Node, int | None]
    bursts: Mapping[Node, Spans]
    epochs: Spans  # the life of each iterator


def attribute(entry: Node, waiting: Signal, evidence: Evidence) -> dict[Node, Wait]:
    running = _running(entry)
    waits, unseen, pending = {}, {}, [(entry, waiting)]
    while pending:
        node, arriving = pending.pop()
        if len(lost := _lost_epochs(node, evidence.epochs)):
            unseen[node] = float(arriving.integrals(lost).sum())
            arriving = combine(lambda wait, blind: wait * (blind == 0), arriving, lost.running())
        inputs = total([running[child] for child in node.inputs])
        onward = _onward(node, arriving, running.pop(node), inputs, evidence)
        passed = [
            onward if len(node.inputs) == 1 else combine(_portion, onward, running[child], inputs)
            for child in node.inputs
        ]
        pending += zip(node.inputs, passed, strict=True)
        arrived = arriving.integral()
        in_bursts = evidence.bursts.get(node, Spans.none()).merged().running()
        if len(in_bursts.times):
            in_bursts = combine(np.multiply, arriving, in_bursts)
        fans_out = node.role is Role.INTERLEAVE and node.asynchronous and arrived > 0
        waits[node] = Wait(
            max(arrived - sum(signal.integral() for signal in passed), 0.0),
            in_bursts,
            in_bursts.integral(),
            combine(np.multiply, arriving, inputs).integral() / arrived if fans_out else 0.0,
        )
    for node, unseen_ns in reversed(unseen.items()):
        below = list(node.walk())
        seen_ns = sum(waits[stage].own_ns for stage in below)
        if not seen_ns:
            waits[node] = waits[node]._replace(own_ns=unseen_ns)
            continue
        growth = 1 + unseen_ns / seen_ns
        for stage in below:
            wait = waits[stage]
            waits[stage] = wait._replace(own_ns=wait.own_ns * growth, burst_ns=wait.burst_ns * growth)
    return waits


def _lost_epochs(node: Node, epochs: Spans) -> Spans:
    """Up to TensorFlow 2.15, a finished thread's events vanish when a later thread takes its id.
    The wait in such an epoch is shared out as in the epochs that were kept."""
    if len(epochs) < 2 or not node.asynchronous or not node.inputs:
        return Spans.none()

    def calls_by_epoch(stage: Node) -> Array:
        return np.bincount(
            np.searchsorted(epochs.start[1:], stage.spans.start, "right"), minlength=len(epochs)
        )

    input_calls = sum(map(calls_by_epoch, node.inputs))
    return epochs[(calls_by_epoch(node) > 0) & (input_calls == 0)]


def blame_for_queueing(
    wait_ns: dict[Node, float], costs: Mapping[Node, Cost], step_ns: float
) -> dict[Node, float]:
    """A call that waits for a thread of the pool is held up by the functions that fill the pool."""
    pool_ns = sum(cost.function_ns for cost in costs.values())
    if pool_ns <= step_ns:  # They do not even fill one thread.
        return wait_ns
    queued = {node: wait_ns[node] * cost.queued_ns / max(cost.own_ns, 1.0) for node, cost in costs.items()}
    moved_ns = sum(queued.values())
    return wait_ns | {
        n: wait_ns[n] - queued[n] + moved_ns * cost.function_ns / pool_ns for n, cost in costs.items()
    }


def _portion(amount: Array, part: Array, whole: Array) -> Array:
    return np.asarray(amount * part / np.maximum(whole, 1))


def _running(entry: Node) -> dict[Node, Signal]:
    """How many calls of each stage are under way. A call that the capture cut off left no event, but
    a synchronous stage was running whenever its input was."""
    running: dict[Node, Signal] = {}
    for node in reversed(list(entry.walk())):
        running[node] = node.spans.running()
        if node.inputs and not node.asynchronous:
            running[node] = combine(
                np.maximum, running[node], total([running[child] for child in node.inputs])
            )
    return running


def _onward(node: Node, arriving: Signal, own: Signal, inputs: Signal, evidence: Evidence) -> Signal:
    """The part of the wait at this stage that is its inputs'."""
    if not node.inputs:
        return Spans.none().running()
    if not node.asynchronous:
        relays = node.role in _RELAYS and len(node.inputs) == 1
        return combine(
            lambda wait, mine, theirs: np.where(mine > 0, _portion(wait, theirs, mine), wait * relays),
            arriving,
            own,
            inputs,
        )
    width, calls = evidence.parallelism[node], evidence.functions.get(node, Function()).calls
    if width and len(calls) and node.role is not Role.INTERLEAVE:
        # Each of its slots is running the function, or empty for want of input. The input is to
        # blame for the empty ones, and only while it is being asked: otherwise finished results hold them.
        return combine(
            lambda wait, mine, theirs, busy: (
                wait * (theirs > 0) * (1 - np.minimum(busy / (width * np.maximum(mine, 1)), 1))
            ),
            arriving,
            own,
            inputs,
            calls.running(),
        )
    if node.role in _RELAYS and len(node.inputs) == 1:
        # Before its input's first event, a blocked relay waits for a call that began before the capture.
        first = min((int(child.spans.start.min()) for child in node.inputs if len(child.spans)), default=None)
        unseen = Spans(np.array([-1]), np.array([arriving.times.max(initial=0) if first is None else first]))
        inputs = combine(np.add, inputs, unseen.running())
    return combine(lambda wait, theirs: wait * (theirs > 0), arriving, inputs)
