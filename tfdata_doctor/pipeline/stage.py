"""One stage, with everything that was measured about it."""

from __future__ import annotations

from dataclasses import dataclass

from tfdata_doctor.context import CallSite, PythonUse
from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.result import Setting
from tfdata_doctor.tfdata import labels
from tfdata_doctor.tfdata.costs import Cost
from tfdata_doctor.tfdata.events import PYTHON_OPS
from tfdata_doctor.tfdata.functions import Function
from tfdata_doctor.tfdata.kinds import Role
from tfdata_doctor.tfdata.reading import Reading
from tfdata_doctor.tfdata.settings import count
from tfdata_doctor.tfdata.tree import Node

STORAGE_OPS = ("ReadFile", "MatchingFiles")
# Calls that build an iterator of another name.
_MADE_BY = {
    ("list_files", "Shuffle"): "list_files",
    ("list_files", "TensorSlice"): "file list",
    ("bucket_by_sequence_length", "GroupByWindow"): "bucket_by_sequence_length",
    ("enumerate", "Zip"): "enumerate",
}


@dataclass(frozen=True, eq=False)
class Stage:
    id: int
    node: Node
    parameters: dict[str, Setting]
    parallelism: int | None
    sites: tuple[CallSite, ...]
    element_bytes: int | None
    cost: Cost
    function: Function
    holds_gil: bool | None
    reading: Reading | None
    wait_ns: float
    wait_share: float
    bursts: Spans
    burst_wait_ns: float
    inputs_running: float
    lives: int  # how many times it was made anew
    runs_model: bool  # AutoGraph's, above the consumer

    @property
    def role(self) -> Role:
        return self.node.role

    @property
    def label(self) -> str:
        if self.runs_model and self.node.trace_kind == "Scan":
            return "for loop (tf.function)"
        site = self.site()
        return (site and _MADE_BY.get((site.api, self.node.trace_kind))) or labels.label(
            self.node, self.parameters
        )

    @property
    def api(self) -> str:
        """The first call that it stands for: `map` for a fused map and batch."""
        return (*self.node.kind.calls, self.node.trace_kind)[0]

    @property
    def calls(self) -> int:
        return len(self.node.rows)

    @property
    def autotuned(self) -> bool:
        return self.parameters.get("autotune") is True

    def count(self, key: str) -> int | None:
        return count(self.parameters, key)

    def site(self, *apis: str) -> CallSite | None:
        """The user's call to one of `apis`; with none given, the first call of the stage."""
        return next((site for site in self.sites if not apis or site.api in apis), None)

    def op_share(self, *types: str) -> float:
        """The share of the function's time that ops of these types take."""
        in_ops = sum(self.function.ops.get(name, 0.0) for name in types)
        return in_ops / max(float(self.function.busy.sum()), sum(self.function.ops.values()), 1.0)

    @property
    def python_share(self) -> float:
        return 1.0 if self.role is Role.GENERATOR else self.op_share(*PYTHON_OPS)

    @property
    def python_use(self) -> PythonUse | None:
        return python_use(self.sites)

    @property
    def function_call_ns(self) -> float:
        return self.cost.own_ns / self.cost.function_calls if self.cost.function_calls else 0.0


def python_use(sites: tuple[CallSite, ...]) -> PythonUse | None:
    return next((site.python for site in sites if site.python and site.python.wall_s > 0), None)
