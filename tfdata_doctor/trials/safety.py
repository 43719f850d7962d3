"""Decide whether a change would alter what a dataset yields. Each check returns or raises Refused."""

from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import effects, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import names, python_state

_CALL_ORDER_MATTERS = (Effect.SEEDED, Effect.UPDATES_VARIABLE, Effect.OTHER, Effect.HIDDEN)
_VARIES_BY_EPOCH = (*_CALL_ORDER_MATTERS, Effect.RANDOM, Effect.READS_VARIABLE)
_PYTHON_THREADS = frozenset({"python-threads"})

# A prefetch that is cancelled reports the end of its input, and a cache after it then counts as full.
CACHE_CUT_SHORT = "and a cache after a prefetch can lose elements when an epoch is left early"

# These pass on the same data whatever order it comes in, though perhaps grouped differently.
_INDIFFERENT_TO_ORDER = {
    "assert_cardinality", "batch", "cache", "concatenate", "copies", "filter", "flat_map", "group_by_window",
    "ignore_errors", "interleave", "map", "padded_batch", "prefetch", "repeat", "shuffle", "unbatch",
    "unique", "view", "with_options",
}  # fmt: skip


def refuse_effects(stage: Dataset, forbidden: tuple[Effect, ...], consequence: str) -> None:
    for effect in forbidden:
        if effect in effects.of(stage):
            raise Refused(f"{names.call(stage)} {effect.value}, {consequence}")


def check_can_be_tried(root: Dataset, allow: frozenset[str] = frozenset()) -> None:
    """Running a copy of `root` must leave no mark on `root`."""
    for stage in stages.walk(root):
        refuse_effects(stage, (Effect.UPDATES_RESOURCE, Effect.WRITES_DATA), "and trial runs would do so too")
        if type(stage).__name__ == "_CopyToDeviceDataset":
            raise Refused("it copies to a device, which must come last: tune it before that call")
        state = python_state.of(stage)
        if state.used_up:
            raise Refused(
                f"{names.call(stage)} uses the same iterator, file or queue ({state.used_up[0]}) in every"
                " pass, which trial runs would use up: make a new one inside the function"
            )
        if state.assigned and not allow >= _PYTHON_THREADS:
            raise Refused(
                f"{names.call(stage)} assigns to {state.assigned[0]}, and trial runs would do so too:"
                ' if that does no harm, allow "python-threads"'
            )


def unchecked(root: Dataset) -> list[Dataset]:
    """The stages of which nothing can show that running them again is harmless."""
    return [
        stage for stage in stages.walk(root) if _may_call_python(stage) or Effect.OTHER in effects.of(stage)
    ]


def _may_call_python(stage: Dataset) -> bool:
    is_in_view = stages.kind(stage) == "opaque" and stages.inputs(stage)  # such as `rebatch`
    return Effect.PYTHON in effects.of(stage) or (Effect.HIDDEN in effects.of(stage) and not is_in_view)


def python_needs(stage: Dataset) -> frozenset[str]:
    """What must be allowed before the stage, and all that feeds it, runs earlier or on another thread."""
    return _PYTHON_THREADS if any(map(_may_call_python, stages.walk(stage))) else frozenset()


def check_concurrent(stage: Dataset) -> None:
    """Whether the stage's function may run on several elements at once."""
    involved = [stage]
    if any(map(stages.yields_datasets, stages.inputs(stage))):
        involved = stages.walk(stage)  # Its elements are datasets, and it runs their functions too.
    for each in involved:
        refuse_effects(each, _CALL_ORDER_MATTERS, "so calls in another order could give other values")


def read_ahead_needs(root: Dataset, stage: Dataset) -> frozenset[str]:
    """A parallel stage pulls elements before they are asked for, and some never are."""
    check_background_thread(root, stage)
    cutters = [reader for source, reader in stages.downstream(root, stage) if stops_early(source, reader)]
    for upstream in stages.walk(stage):
        seeded_shuffle = stages.reshuffles(upstream) and stages.is_seeded(upstream)
        found = effects.of(upstream)
        if _shares_state(root, upstream, seeded_shuffle):
            raise Refused(f"{names.call(upstream)} shares state with another stage, and they would race")
        for cutter in cutters:
            if (
                Effect.UPDATES_VARIABLE in found
                or (Effect.SEEDED in found and passes_through(root, cutter, "repeat"))
                or (seeded_shuffle and passes_through(stage, upstream, "repeat", "cache", "concatenate"))
            ):
                raise Refused(
                    f"reading ahead of {names.call(cutter)} would move the state of {names.call(upstream)}"
                    " on, and change later epochs"
                )
    return python_needs(stage)


def check_background_thread(root: Dataset, stage: Dataset) -> None:
    """Some stages give other data once a thread reads them in the background, so do not add the first."""
    options = root.options()
    switches = options.autotune.enabled, options.experimental_optimization.inject_prefetch
    if False not in (*switches, options.experimental_optimization.apply_default_optimizations):
        return  # TensorFlow adds one by itself.
    for upstream in stages.walk(stage):
        if stages.kind(upstream) == "cache" and Effect.PREFETCHES in effects.up_to(upstream):
            raise Refused(f"it would read the cache in the background, {CACHE_CUT_SHORT}")
        path = [upstream, *(reader for _, reader in stages.downstream(root, upstream))]
        is_ahead = any(stages.kind(each) == "prefetch" or stages.parallel_calls(each) for each in path)
        if not is_ahead and any(map(_can_change, effects.captured(upstream, tf.resource))):
            raise Refused(
                f"{names.call(upstream)} uses a variable or a table that the training loop may change,"
                " and reading ahead would give it stale values"
            )


def stops_early(source: Dataset, reader: Dataset) -> bool:
    kind = stages.kind(reader)
    if kind in ("take", "take_while"):
        return True
    if kind in ("zip", "sample_from_datasets"):
        is_as_long = kind == "zip" and 0 <= stages.cardinality(reader) == stages.cardinality(source)
        return not is_as_long and not stages.is_endless(reader)
    return False


def passes_through(root: Dataset, stage: Dataset, *kinds: str) -> bool:
    return any(stages.kind(reader) in kinds for _, reader in stages.downstream(root, stage))


def _shares_state(root: Dataset, stage: Dataset, seeded_shuffle: bool) -> bool:
    updates = Effect.UPDATES_VARIABLE in effects.of(stage)
    if seeded_shuffle or updates or Effect.SEEDED in effects.of(stage):
        sources = [id(source) for source, _ in stages.downstream(root, stage)]
        if len(set(sources)) < len(sources):  # It runs once for each of several branches.
            return True
    handles = set(map(id, effects.captured(stage, tf.resource)))
    return any(
        other is not stage
        and (updates or Effect.UPDATES_VARIABLE in effects.of(other))
        and not handles.isdisjoint(map(id, effects.captured(other, tf.resource)))
        for other in (stages.walk(root) if handles else ())
    )


def check_errors_pass_unchanged(root: Dataset, stage: Dataset) -> None:
    if passes_through(root, stage, "ignore_errors"):
        raise Refused("ignore_errors follows, and would drop other elements when one fails")


def check_reorder(root: Dataset, stage: Dataset) -> None:
    """Another order must not become other data, such as labels zipped with the wrong images."""
    for source, reader in stages.downstream(root, stage):
        kind = stages.kind(reader)
        only_limits_steps = kind == "take" and stages.is_endless(source)
        is_sampled = kind == "sample_from_datasets" and source is not stages.inputs(reader)[0]
        if kind not in _INDIFFERENT_TO_ORDER and not only_limits_steps and not is_sampled:
            raise Refused(f"{names.call(reader)} follows, and picks or pairs elements by their position")


def check_same_every_pass(stage: Dataset, consequence: str) -> None:
    """Two passes over the stage must give the same elements, as far as its ops can show."""
    for upstream in stages.walk(stage):
        refuse_effects(upstream, _VARIES_BY_EPOCH, consequence)
        if stages.kind(upstream) == "random":
            raise Refused(f"it draws on Dataset.random or sample_from_datasets, {consequence}")
        if stages.reshuffles(upstream):
            raise Refused(f"a shuffle comes first (list_files has one too), {consequence}")
        if any(map(_can_change, effects.captured(upstream, tf.resource))):
            raise Refused(f"{names.call(upstream)} reads a table that can change, {consequence}")


def _can_change(handle: Any) -> bool:
    """A handle does not tell, so ask it to remove no keys: only a static table answers that it cannot."""
    for key_type in (tf.int64, tf.string, tf.int32):
        try:
            tf.raw_ops.LookupTableRemoveV2(table_handle=handle, keys=tf.constant([], key_type))
        except tf.errors.UnimplementedError:
            return False
        except tf.errors.OpError:
            continue
    return True
