"""The change that runs a map's function on whole batches."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import effects, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.elements import same_elements
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import names, rebuild, safety
from tfdata_doctor.trials.search import Rewrite
from tfdata_doctor.trials.stand_ins import Trials

_ONCE_PER_CALL = (Effect.RANDOM, Effect.SEEDED, Effect.UPDATES_VARIABLE, Effect.OTHER, Effect.HIDDEN)
_SAMPLE_ELEMENTS = 512
_SAMPLE_BATCHES = 4
_SAMPLE_S = 1.0


def vectorize(root: Dataset, stage: Dataset, batch_size: int, trials: Trials) -> Rewrite:
    """Move the batch that follows ahead of the map; if none follows, batch before it and unbatch after."""
    (source,) = stages.inputs(stage)
    safety.refuse_effects(stage, _ONCE_PER_CALL, "which would then happen once a batch")
    safety.check_errors_pass_unchanged(root, stage)
    if not all(map(_has_one_shape, tf.nest.flatten(source.element_spec))):
        raise Refused("the shapes of its inputs are not fixed, so they cannot be batched")
    following = stages.readers(root, stage)
    batch = following[0] if len(following) == 1 and stages.kind(following[0]) == "batch" else None
    last = stage if batch is None else batch
    if batch is None:
        safety.read_ahead_needs(root, stage)
    else:
        batch_size = int(batch._batch_size)

    def over(elements: Dataset) -> tuple[Dataset, Dataset]:
        """The stages as written and vectorized, both reading `elements`."""
        written = rebuild.rebuild(stage, [elements])
        if batch is not None:
            batches = elements.batch(batch_size, drop_remainder=batch._drop_remainder)
            return rebuild.rebuild(batch, [written]), _mapped(batches, stage)
        return written, _mapped(elements.batch(batch_size), stage).unbatch()

    def apply() -> Dataset:
        new = _traced(lambda: over(source)[1])
        if not tf.data.DatasetSpec(new.element_spec).is_compatible_with(
            tf.data.DatasetSpec(last.element_spec)
        ):
            raise Refused("its function gives other shapes for a batch than for the batch's elements")
        # One cached sample feeds both forms, so that shuffles and random ops before the map do not matter.
        count = max(_SAMPLE_ELEMENTS, _SAMPLE_BATCHES * batch_size)
        sample = trials.sample(root, source, count, _SAMPLE_S, at_least=2 * batch_size)
        written, vectorized = _traced(lambda: over(sample))
        try:
            same = same_elements(rebuild.in_order(written), rebuild.in_order(vectorized), count, _SAMPLE_S)
        except tf.errors.OpError as error:
            raise Refused("its function fails when given a batch") from error
        if not same:
            raise Refused("its function gives other values for a batch than for the batch's elements")
        new = rebuild.with_cardinality_of(last, new)
        return rebuild.replace(root, last, rebuild.with_spec(new, last.element_spec))

    mapped = names.code(stage)
    return Rewrite(
        f"run {names.located(stage)} on batches of {batch_size}",
        f"ds = ds.batch({batch_size}){mapped}.unbatch()"
        if batch is None
        else f"ds = ds{names.code(batch)}{mapped}  # in place of map, then batch",
        safety.python_needs(source) | {"vectorize"},
        apply,
    )


def _has_one_shape(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and bool(spec.shape.is_fully_defined())


def _mapped(batches: Dataset, stage: Dataset) -> Dataset:
    calls = stages.parallel_calls(stage)
    new = batches.map(stages.python_function(stage), calls, deterministic=True if calls else None)
    if effects.of(new) != effects.of(stage):
        raise Refused("its function does other things when it is traced again")
    return stages.hand_on_key(stage, new)


def _traced(build: Callable[[], Any]) -> Any:
    try:
        return build()
    except Refused:
        raise
    except Exception as error:  # The user's function may raise anything when given a batch.
        raise Refused(f"its function does not accept a batch ({type(error).__name__})") from error
