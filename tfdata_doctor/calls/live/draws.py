"""Where the random numbers of a stage's traced function come from, and which of its results they reach."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tfdata_doctor import ops
from tfdata_doctor.calls.live import effects, traced
from tfdata_doctor.context import Trait

# What a value depends on: the element's first part or another, some state, or a draw of one of three kinds.
Origins = frozenset[str]
_ELEMENT = frozenset({"first", "later"})
_SEEDS = ("seed", "key", "counter")
_PIXEL_SCALES = (255, 127.5, 1 / 255, 1 / 127.5)


def traits(wrapper: Any, *, python_draws: bool) -> Iterator[Trait]:
    function = wrapper.function
    given = [frozenset({"later" if n else "first"}) for n in range(len(function.inputs))]
    given[len(given) - len(function.captured_inputs) :] = [
        frozenset({"state"} if held.dtype in (tf.resource, tf.variant) else ())
        for held in function.captured_inputs
    ]
    flow = _Dependencies(wrapper, python_draws)
    results = flow.results(function.function_def, given)
    mixed = frozenset[str]().union(*(result for result in results if result & _ELEMENT))
    specs = tf.nest.flatten(wrapper.output_structure)
    drawn = [spec for spec, result in zip(specs, results, strict=False) if result & {"fresh", "keyed"}]
    found: dict[Trait, object] = {
        "augments": "fresh" in mixed,
        "augments_by_key": "keyed" in mixed,
        "fixed_draw": "fixed" in mixed,
        "keeps_original": any(
            spec.shape.rank and 0 < drawn.count(spec) < specs.count(spec) for spec in drawn
        ),
        "rescales": flow.rescales,
        "constant": not any(results),
        "by_first_part": results == [{"first"}],
    }
    return (trait for trait, holds in found.items() if holds)


class _Dependencies:
    def __init__(self, wrapper: Any, python_draws: bool) -> None:
        self.rescales = False
        self._library = {one.name.decode(): one for one in wrapper.function.graph._functions.values()}
        self._python_draws = python_draws
        self._moves_state = any(op.startswith(("Assign", "Rng")) for op in traced.op_types(wrapper))

    def results(self, function: Any, given: Sequence[Origins]) -> list[Origins]:
        names = (argument.name for argument in function.signature.input_arg)
        known = {name: [origins] for name, origins in zip(names, given, strict=False)}
        scales = {node.name for node in function.node_def if _is_pixel_scale(node)}

        def origins(reference: str) -> Origins:
            name, *port = reference.split(":")
            outputs = known.get(name) or [frozenset({"state"})]
            return outputs[int(port[-1]) % len(outputs) if port else 0]

        for node in function.node_def:
            references = [name for name in node.input if not name.startswith("^")]
            inputs = [origins(name) for name in references]
            known[node.name] = self._outputs(node, inputs)
            if node.op in ("Mul", "RealDiv") and known[node.name][0] & _ELEMENT:
                self.rescales |= any(name.partition(":")[0] in scales for name in references)
        return [origins(function.ret[result.name]) for result in function.signature.output_arg]

    def _outputs(self, node: Any, inputs: list[Origins]) -> list[Origins]:
        every = frozenset[str]().union(*inputs)
        if node.op == "IdentityN":
            return inputs
        if node.op.endswith("PartitionedCall"):
            return self._called(node, "f", inputs)
        if node.op.endswith("While"):
            return self._called(node, "body", self._called(node, "body", inputs))
        if node.op.endswith("If"):
            if "fresh" not in inputs[0]:  # A switch, which may never let the branch's draws happen.
                return [every | {"state"}]
            branches = (self._called(node, name, inputs[1:]) for name in ("then_branch", "else_branch"))
            return [inputs[0].union(*either) for either in zip(*branches, strict=True)]
        if node.op in ("Shape", "Size", "Rank", "ZerosLike", "OnesLike"):
            return [frozenset({"state"} if every else ())]
        if node.op.startswith("Stateless") and ops.is_random(node.op) and "RandomGet" not in node.op:
            named = zip(op_def_registry.get(node.op).input_arg, inputs, strict=False)
            return [every | self._draw(frozenset[str]().union(*(o for a, o in named if a.name in _SEEDS)))]
        if "Dataset" in node.op or not effects.is_stateful(node.op):
            return [every]
        is_fresh = self._python_draws if node.op in ops.PYTHON else ops.is_random(node.op)
        return [every | {"fresh" if is_fresh else "state"}]

    def _called(self, node: Any, attribute: str, inputs: list[Origins]) -> list[Origins]:
        function = self._library.get(node.attr[attribute].func.name)
        return self.results(function.cached_definition, inputs) if function else [frozenset({"state"})]

    def _draw(self, seed: Origins) -> set[str]:
        if "fresh" in seed or ("state" in seed and self._moves_state):
            return {"fresh"}
        return {"keyed"} if seed & _ELEMENT else set() if "state" in seed else {"fixed"}


def _is_pixel_scale(node: Any) -> bool:
    if node.op != "Const" or (tensor := node.attr["value"].tensor).tensor_shape.dim:
        return False
    values = (*tensor.float_val, *tensor.double_val, *tensor.int_val)
    return any(abs(value / scale - 1) < 1e-4 for value in values for scale in _PIXEL_SCALES)
