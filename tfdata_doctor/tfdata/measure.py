"""Run every measurement over a trace, and assemble its pipelines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.pipeline import waits
from tfdata_doctor.pipeline.loop import Waiting, measure_loop, step_spans
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.signals import Spans, total
from tfdata_doctor.pipeline.stage import Stage, python_use
from tfdata_doctor.tfdata import costs, gil, settings
from tfdata_doctor.tfdata.consumer import Consumer, find_consumer
from tfdata_doctor.tfdata.costs import Cost, CostMeter
from tfdata_doctor.tfdata.events import EventIndex
from tfdata_doctor.tfdata.functions import Function, Functions, link_functions
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.reading import measure_reading
from tfdata_doctor.tfdata.tree import Node, Tree, build_trees
from tfdata_doctor.trace.table import Array, Trace

_NO_COST = Cost(1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
_NO_WAIT = waits.Wait(0.0, Spans.none().running(), 0.0, 0.0)


def measure_pipelines(trace: Trace, context: Context) -> list[Pipeline]:
    index = EventIndex(trace)
    trees = build_trees(index)
    if not trees:
        return []
    meter = _Meter(
        index, context, link_functions(index, [node for tree in trees for node in tree.root.walk()])
    )
    consumers = [find_consumer(index, tree) for tree in trees]
    pipelines = []
    for tree, consumer in zip(trees, consumers, strict=True):
        others = (other.calls for other in consumers if other is not consumer and not other.in_background)
        pipelines.append(meter.measure(tree, consumer, np.sort(sum(others, Spans.none()).start)))
    return pipelines


@dataclass(frozen=True)
class _Meter:
    index: EventIndex
    context: Context
    functions: Functions

    @cached_property
    def _returns_to_python(self) -> Spans:
        return gil.returns_to_python(self.index)

    def measure(self, tree: Tree, consumer: Consumer, other_calls: Array) -> Pipeline:
        index, nodes, feeding = self.index, list(tree.root.walk()), list(consumer.entry.walk())
        functions = {node: self.functions.by_node.get(node, Function()) for node in nodes}
        parameters = {node: settings.parameters(index, node) for node in nodes}
        sites = {node: settings.call_sites(node, self.context) for node in nodes}
        widths = {node: settings.parallelism(node, parameters[node], functions[node]) for node in nodes}
        bursts = {node: costs.bursts(index, node) for node in feeding}
        holds_gil = {node: self._holds_gil(functions[node], sites[node]) for node in feeding}

        steps, blocked = step_spans(index, consumer), consumer.calls.merged()
        by_node = waits.attribute(
            consumer.entry, blocked.running(), waits.Evidence(functions, widths, bursts, consumer.epochs)
        )
        wait_ns = {node: by_node.get(node, _NO_WAIT).own_ns for node in nodes}
        for node in filter(holds_gil.get, feeding if len(steps) else ()):
            stalls = gil.stalls(self._returns_to_python, functions[node].python, blocked)
            stalls = stalls[(stalls.start >= steps.start[0]) & (stalls.end <= steps.end[-1])]
            wait_ns[node] += float(stalls.durations.sum())
            blocked += stalls
        in_bursts = total([wait.during_bursts for wait in by_node.values()])
        waiting = Waiting(blocked.running(), in_bursts, any(holds_gil.values()))
        loop = measure_loop(index, consumer, steps, waiting, other_calls)
        cost = CostMeter(index, functions, parameters, bursts).measure(
            consumer.entry, consumer.calls_per_step
        )

        wait_ns = waits.blame_for_queueing(wait_ns, cost, loop.step_ns)
        waited = sum(wait_ns.values())
        stages = tuple(
            Stage(
                id=number,
                node=node,
                parameters=parameters[node],
                parallelism=widths[node],
                sites=sites[node],
                element_bytes=_element_bytes(
                    node, settings.element_bytes(parameters[node]), sites[node], consumer
                ),
                cost=cost.get(node, _NO_COST),
                function=functions[node],
                holds_gil=holds_gil.get(node),
                reading=measure_reading(index, node) if node.role in (Role.FILE, Role.GENERATOR) else None,
                wait_ns=wait_ns[node],
                wait_share=wait_ns[node] / waited if waited else 0.0,
                bursts=bursts.get(node, Spans.none()),
                burst_wait_ns=by_node.get(node, _NO_WAIT).burst_ns,
                inputs_running=by_node.get(node, _NO_WAIT).inputs_running,
                lives=self._lives(node) if node.role is Role.CACHE else 1,
                runs_model=node not in cost,
            )
            for number, node in enumerate(nodes)
        )
        return Pipeline(
            stages, consumer, loop, waiting.always, self._model_cpu_ns(steps, stages), self.context
        )

    def _holds_gil(self, function: Function, sites: tuple[CallSite, ...]) -> bool | None:
        if (use := python_use(sites)) and use.holds_gil is not None:
            return use.holds_gil
        return gil.holds_gil(self._returns_to_python, function.python) if len(function.python) else None

    def _lives(self, node: Node) -> int:
        """How many times the stage's input started afresh."""
        events = self.index.events
        return max(
            (len(np.unique(events.id[child.rows] + events.name[child.rows])) for child in node.inputs),
            default=0,
        )

    def _model_cpu_ns(self, steps: Spans, stages: tuple[Stage, ...]) -> float:
        if not len(steps):
            return 0.0
        outside = self.functions.model_ops.touching(steps.start[0], steps.end[-1]).durations.sum()
        inside = sum(
            stage.function.busy.sum() * (1 - stage.python_share) for stage in stages if stage.runs_model
        )
        return float(outside + inside) / len(steps)


def _element_bytes(
    node: Node, from_shapes: int | None, sites: tuple[CallSite, ...], consumer: Consumer
) -> int | None:
    hands_on = (Role.WRAPPER, Role.PREFETCH, Role.REPEAT, Role.SHUFFLE, Role.CACHE)
    delivered = consumer.element_bytes if all(up.role in hands_on for up in node.above()) else None
    return from_shapes or (sites[-1].element_bytes if sites else None) or delivered
