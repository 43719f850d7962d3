"""Build the dataset of an edited graph. The one that it was read from stays as it is."""

from functools import reduce
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls import passes
from tfdata_doctor.calls.expressions import value_of
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.calls.live import effects, rebuild, stages, traced
from tfdata_doctor.calls.live.reading import LiveGraph
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.ops import AUTOTUNE, ENDLESS


def check_replayable(live: LiveGraph, after: Graph) -> None:
    edited = [call for call in after if call.is_edited]
    for call in edited:
        needs_source = call.replacement and (call.replacement.rewrite or call.replacement.code)
        is_code = call.insertion and call.api == "map"
        if (
            needs_source
            or is_code
            or None in map(value_of, call.given.values() if not call.insertion else ())
        ):
            raise Refused("it takes a change to your source, which `tfdata-doctor fix` can make")
    later = (one for call in edited if call.api == "cache" for one in passes.sharing_arrays(after, call))
    for call in (one for one in later if not one.insertion):
        if "PyFunc" in traced.op_types(*traced.of(live.datasets[call.key])):
            raise Refused(
                f"{call.name} could change the cache's arrays, which `tfdata-doctor fix` can prevent"
            )
    if any(
        stages.is_sealed(live.datasets[one.key]) for one in after.downstream(*edited) if not one.insertion
    ):
        raise Refused("it comes before a stage that cannot be built again")


def replayed(live: LiveGraph, after: Graph) -> dict[Call, Dataset]:
    """The dataset of each call. The last is the whole pipeline."""
    built: dict[Call, Dataset] = {}
    for call in after.in_order(next(one for one in after if not after.direct_readers(one))):
        inputs = [built[one] for one in after.inputs(call)]
        if call.api == "copies" and call.insertion:
            built[call] = _copies(live, after, call, built)
        else:
            built[call] = (
                _new(call, inputs[0]) if call.insertion else _again(live.datasets[call.key], call, inputs)
            )
    return built


def _new(call: Call, source: Dataset) -> Dataset:
    values = {name: known for name, value in call.given.items() if (known := value_of(value)) is not None}
    if call.api == "assert_cardinality":
        return source.apply(tf.data.experimental.assert_cardinality(**values))
    if call.api != "with_options":
        return getattr(source, call.api)(**values)
    options = tf.data.Options()
    for name, value in values.items():
        *groups, last = name.split(".")
        setattr(reduce(getattr, groups, options), last, value)
    return rebuild.with_options(source, options)


def _again(stage: Dataset, call: Call, inputs: list[Dataset]) -> Dataset:
    old = stages.inputs(stage)
    if not call.given and all(a is b for a, b in zip(old, inputs, strict=True)):
        return stage
    if call.api in ("map", "batch") and inputs[0].element_spec != old[0].element_spec:
        stage = stages.hand_on_key(stage, for_other_elements(stage, inputs[0]))
    values: dict[str, Any] = {name: value_of(value) for name, value in call.given.items()}
    if values.keys().isdisjoint(("num_parallel_calls", "num_parallel_reads", "deterministic")):
        return rebuild.rebuild(stage, inputs, **values)
    order = rebuild.determinism(stage) if call.is_parallel else "default"
    order = str(values.get("deterministic", order)).lower()
    width: Any = (
        values.get("num_parallel_calls") or values.get("num_parallel_reads") or stages.parallel_calls(stage)
    )
    if call.api in ("map", "batch"):
        form = rebuild.ParallelMap if call.api == "map" else rebuild.ParallelBatch
        return rebuild.rebuild(stage, inputs, form=form, num_parallel_calls=width, deterministic=order)
    is_reader = call.api != "interleave"  # It becomes the op that its code makes.
    cycle, block = (
        width if is_reader else values.get("cycle_length", call.cycle_length),
        call.setting("block_length", 1),
    )
    if stages.cardinality(inputs[0]) == ENDLESS and stages.cardinality(stage) != ENDLESS:
        # Only the parallel form would call itself endless. A filter hides that, at a call per input.
        inputs = [inputs[0].filter(tf.autograph.experimental.do_not_convert(lambda *_: True))]
    return rebuild.rebuild(
        stage,
        inputs,
        form=rebuild.ParallelReader if is_reader else rebuild.ParallelInterleave,
        cycle_length=cycle,
        block_length=block,
        num_parallel_calls=width,
        buffer_output_elements=2 if is_reader else AUTOTUNE,
        prefetch_input_elements=2 * cycle if is_reader else AUTOTUNE,
        deterministic="true" if is_reader else order,
        # The two forms keep their element spec under different names.
        structure=stage.element_spec,
        element_spec=stage.element_spec,
    )


def for_other_elements(stage: Dataset, source: Dataset) -> Dataset:
    """A batch or a map over `source`. The map's function is traced again."""
    calls = stages.parallel_calls(stage)
    order = {"true": True, "false": False}.get(rebuild.determinism(stage)) if calls else None
    if stages.kind(stage) == "batch":
        return source.batch(stage._batch_size, stage._drop_remainder, calls, order)
    try:
        new = source.map(stages.python_function(stage), calls, order)
    except Exception as error:  # The user's function may raise anything when given a batch.
        raise Refused(f"its function does not accept a batch ({type(error).__name__})") from error
    if effects.of(new) != effects.of(stage):
        raise Refused("its function does other things when it is traced again")
    return new


def _copies(live: LiveGraph, after: Graph, merging: Call, built: dict[Call, Dataset]) -> Dataset:
    shard = next(one for one in after.upstream(merging) if one.insertion and one.api == "shard")
    *chain, last = after.run_through(shard, merging)[1:-1]
    count, copies = int(merging.setting("count") or 1), []
    for index in range(count):
        dataset = built[after.before(shard)].shard(count, index)
        for call in (*chain, last):
            dataset = rebuild.rebuild(live.datasets[call.key], [dataset])
        copies.append(dataset)
    return rebuild.with_cardinality_of(live.datasets[last.key], stages.Copies(copies))
