"""A measured pipeline: what the model and the rules work from."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Literal

from tfdata_doctor.context import Context, cores_in_use
from tfdata_doctor.pipeline.loop import Loop
from tfdata_doctor.pipeline.overlap import Device
from tfdata_doctor.pipeline.signals import Signal, Spans
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting

COMPUTES = 0.3  # A model whose ops fill this share of its step trains on the host's cores.


@dataclass(frozen=True)
class Pipeline:
    root: Stage
    loop: Loop
    waiting: Signal = field(default_factory=Spans.none().running)
    model_cpu_ns: float = 0.0  # per step
    context: Context = field(default_factory=Context)
    in_background: bool = False  # read by the framework itself, as on a tf.data service worker
    devices: tuple[Device, ...] = ()  # the accelerators whose work was recorded
    has_accelerator: bool = False  # recorded or not
    # Whether work of the model's that left no trace may cover the waiting.
    runs_ahead: Literal["no", "perhaps", "likely"] = "no"
    quick_step_s: float | None = None  # of the whole job, with its element ready
    validates: bool = False  # it was read while the collector saw a validation run
    in_python: bool = False  # read by another pipeline's generator or Python function

    def __post_init__(self) -> None:
        for number, stage in enumerate(self.stages):
            stage.id = number

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Depth first."""
        return tuple(self.root.walk())

    @property
    def entry(self) -> Stage:
        """The stage that the consumer calls."""
        return next(stage for stage in self.stages if not stage.runs_model)

    def with_role(self, *roles: Role) -> list[Stage]:
        found = [stage for role in set(roles) for stage in self._by_role.get(role, ())]
        return sorted(found, key=attrgetter("id"))

    @cached_property
    def _by_role(self) -> dict[Role, list[Stage]]:
        found = defaultdict(list)
        for stage in (stage for stage in self.stages if not stage.runs_model):
            found[stage.role].append(stage)
        return found

    @cached_property
    def most_waited(self) -> Stage:
        """Hand-over time can make a relay the most waited for, but work below it is the cause if any is."""
        relays = (Role.WRAPPER, Role.PREFETCH, Role.DEVICE_LINK)
        shares: dict[Stage, float] = defaultdict(float)
        for stage in self.stages:
            shares[stage.twin_of or stage] += stage.wait_share

        def blame(stage: Stage) -> tuple[bool, float, float]:
            share = shares[stage.twin_of or stage]
            return stage.role not in relays and share > 0.05, share, stage.wait_ns

        return max(self.stages, key=blame)

    def option(self, key: str) -> Setting | None:
        """A setting of the whole pipeline. Under tf.distribute it is the host's, which is the lower."""
        return self._options.get(key)

    @cached_property
    def _options(self) -> dict[str, Setting]:
        wrappers = (stage for stage in self.stages if stage.role is Role.WRAPPER)
        return {key: value for stage in wrappers for key, value in stage.parameters.items()}

    def _count_option(self, *keys: str) -> int | None:
        return next((value for value in map(self.option, keys) if type(value) is int and value > 0), None)

    @property
    def thread_pool(self) -> int | None:
        return self._count_option("threadpool_size", "num_threads")

    @property
    def cores(self) -> float | None:
        if self.context.cores and self.context.cores > 0:
            return self.context.cores
        # Both are the core count unless the user set one: a lower budget and a larger pool look alike.
        budget, pool = self._count_option("cpu_budget"), self._count_option("threadpool_size")
        return None if budget and pool and budget < pool else budget or pool

    @property
    def fewest_cores(self) -> float | None:
        return self.cores or self._count_option("cpu_budget")

    @cached_property
    def device_busy_share(self) -> float | None:
        return self._mean_share([device.busy for device in self.devices])

    @cached_property
    def device_copy_share(self) -> float | None:
        """Of the loop: copies to a device ran while it did nothing else."""
        return self._mean_share([device.copying_alone for device in self.devices])

    def _mean_share(self, by_device: list[Spans]) -> float | None:
        steps = self.loop.spans
        if not by_device or (whole_ns := float(steps.durations.sum())) <= 0:
            return None
        inside = sum(spans.within(steps.start[0], steps.end[-1]).durations.sum() for spans in by_device)
        return min(float(inside) / whole_ns / len(by_device), 1.0)

    @property
    def autotunes(self) -> bool:
        return self.option("cpu_budget") is not None

    @property
    def cpu_in_use(self) -> tuple[float, float] | None:
        """The cores that the process and the whole host kept busy, if the collector recorded them."""
        return cores_in_use(self.context.cpu)

    @property
    def process_cpu_ns(self) -> float:
        """Per step. 0 unless the collector recorded it."""
        return (self.cpu_in_use or (0, 0))[0] * self.loop.step_ns
