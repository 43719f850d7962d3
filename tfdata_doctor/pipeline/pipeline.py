"""A measured pipeline: what the model and the rules work from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tfdata_doctor.context import Context
from tfdata_doctor.pipeline.loop import Loop
from tfdata_doctor.pipeline.signals import Signal
from tfdata_doctor.pipeline.stage import Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata.consumer import Consumer
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.tree import Node

_SAMPLED_BRANCH = re.compile(r"(?<=DirectedInterleave)\[\d+(?=\])")


@dataclass(frozen=True)
class Pipeline:
    stages: tuple[Stage, ...]  # depth first
    consumer: Consumer
    loop: Loop
    waiting: Signal
    model_cpu_ns: float  # per step
    context: Context

    @cached_property
    def _by_node(self) -> dict[Node, Stage]:
        return {stage.node: stage for stage in self.stages}

    def stage(self, node: Node) -> Stage:
        return self._by_node[node]

    @cached_property
    def twins(self) -> dict[int, int]:
        """For each stage, the first one that the same code made. The branches of `sample_from_datasets`
        are often built in a loop: none is slow alone, and one change mends them all."""
        firsts: dict[object, int] = {}
        twins = {}
        for stage in self.stages:
            name = _SAMPLED_BRANCH.sub("", stage.node.long_name)
            origin = [(site.file, site.line) for site in stage.sites]
            costliest_op = None if stage.sites else next(iter(stage.function.ops), None)
            key = stage.id if name == stage.node.long_name else (name, *origin, costliest_op)
            twins[stage.id] = firsts.setdefault(key, stage.id)
        return twins

    @property
    def entry(self) -> Stage:
        return self.stage(self.consumer.entry)

    def inputs(self, stage: Stage) -> list[Stage]:
        return [self.stage(node) for node in stage.node.inputs]

    def subtree(self, stage: Stage) -> list[Stage]:
        return [self.stage(node) for node in stage.node.walk()]

    def above(self, stage: Stage) -> list[Stage]:
        """Nearest first, up to the consumer."""
        return [up for up in map(self.stage, stage.node.above()) if not up.runs_model]

    def chain(self, stage: Stage) -> Iterator[Stage]:
        """This stage and those below it, for as long as each has a single input."""
        yield stage
        while len(stage.node.inputs) == 1:
            stage = self.stage(stage.node.inputs[0])
            yield stage

    def with_role(self, *roles: Role) -> list[Stage]:
        return [stage for stage in self.stages if stage.role in roles and not stage.runs_model]

    def wait_share_below(self, stage: Stage) -> float:
        return sum(below.wait_share for below in self.subtree(stage))

    @property
    def most_waited(self) -> Stage:
        """Hand-over time can make a relay the most waited for, but work below it is the cause if any is."""
        relays = (Role.WRAPPER, Role.PREFETCH, Role.DEVICE_LINK)
        return max(
            self.stages,
            key=lambda stage: (stage.role not in relays and stage.wait_share > 0.05, stage.wait_ns),
        )

    def option(self, key: str) -> Setting | None:
        """A setting of the whole pipeline. Under tf.distribute it is the host's, which is the lower."""
        wrappers = (stage for stage in reversed(self.stages) if stage.role is Role.WRAPPER)
        return next((stage.parameters[key] for stage in wrappers if key in stage.parameters), None)

    def _count_option(self, *keys: str) -> int | None:
        return next((value for value in map(self.option, keys) if type(value) is int and value > 0), None)

    @property
    def thread_pool(self) -> int | None:
        return self._count_option("threadpool_size", "num_threads")

    @property
    def cores(self) -> float | None:
        if self.context.cores and self.context.cores > 0:
            return self.context.cores
        return self._count_option("cpu_budget", "threadpool_size")

    @property
    def autotunes(self) -> bool:
        return self.option("cpu_budget") is not None

    @property
    def cpu_in_use(self) -> tuple[float, float] | None:
        """The cores that the process and the whole host kept busy, if the collector recorded them."""
        samples = self.context.cpu
        lengths = [
            max(b.time_s - a, 0.0) for a, b in zip([0.0, *(s.time_s for s in samples)], samples, strict=False)
        ]
        if sum(lengths) <= 0:
            return None
        process = sum(length * sample.process_cores for length, sample in zip(lengths, samples, strict=True))
        host = sum(length * sample.host_cores for length, sample in zip(lengths, samples, strict=True))
        return max(process / sum(lengths), 0.0), max(host / sum(lengths), 0.0)
