"""Decide whether a change would alter what a dataset yields. Each check returns or raises Refused."""

import inspect
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfdata_doctor.dataset import effects, stages
from tfdata_doctor.dataset.effects import Effect
from tfdata_doctor.dataset.stages import Dataset, Refused
from tfdata_doctor.tuning import names

_CALL_ORDER_MATTERS = (Effect.SEEDED, Effect.UPDATES_VARIABLE, Effect.OTHER, Effect.HIDDEN)
_VARIES_BY_EPOCH = (*_CALL_ORDER_MATTERS, Effect.RANDOM, Effect.READS_VARIABLE)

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


def check_can_be_tried(root: Dataset) -> None:
    """Running a copy of `root` must leave no mark on `root`."""
    for stage in stages.walk(root):
        refuse_effects(stage, (Effect.UPDATES_RESOURCE, Effect.WRITES_DATA), "and trial runs would do so too")
        if type(stage).__name__ == "_CopyToDeviceDataset":
            raise Refused("it copies to a device, which must come last: tune it before that call")
        if stages.is_generator(stage) and _has_one_iterator(stage):
            raise Refused(
                "from_generator is given the same iterator every time, which trial runs would use up:"
                " pass a function that makes a new one"
            )


def _has_one_iterator(stage: Dataset) -> bool:
    try:
        get_id = inspect.getclosurevars(stages.python_function(stage)).nonlocals["get_iterator_id_fn"]
        held = inspect.getclosurevars(get_id).nonlocals
        generator, arguments = held["generator_state"]._generator, [a.numpy() for a in held["args"]]
        if inspect.isgeneratorfunction(generator):
            return False
        first = generator(*arguments)
        return isinstance(first, Iterator) and first is generator(*arguments)
    except Exception:  # The user's code: if it fails, the first trial run reports that.
        return False


def concurrency_needs(stage: Dataset) -> frozenset[str]:
    """What must be allowed before the stage's function runs on several elements at once."""
    involved = [stage]
    if any(map(stages.yields_datasets, stages.inputs(stage))):
        involved = stages.walk(stage)  # Its elements are datasets, and it runs their functions too.
    for each in involved:
        refuse_effects(each, _CALL_ORDER_MATTERS, "so calls in another order could give other values")
    calls_python = any(Effect.PYTHON in effects.of(each) for each in involved)
    return frozenset({"python-threads"} if calls_python else ())


def check_read_ahead(root: Dataset, stage: Dataset) -> None:
    """A parallel stage pulls elements before they are asked for, and some never are."""
    check_no_cache_cut_short(root, stage)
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


def check_no_cache_cut_short(root: Dataset, stage: Dataset) -> None:
    """That takes a thread which reads the cache in the background, so do not add the first such thread."""
    options = root.options()
    switches = options.autotune.enabled, options.experimental_optimization.inject_prefetch
    if False not in (*switches, options.experimental_optimization.apply_default_optimizations):
        return  # TensorFlow adds one by itself.
    for cache in stages.walk(stage):
        if stages.kind(cache) == "cache" and Effect.PREFETCHES in effects.up_to(cache):
            raise Refused(f"it would read the cache in the background, {CACHE_CUT_SHORT}")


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
        if any(map(_is_mutable_table, effects.captured(upstream, tf.resource))):
            raise Refused(f"{names.call(upstream)} reads a table that can change, {consequence}")


def _is_mutable_table(handle: Any) -> bool:
    """A handle does not tell, so ask the table to remove no keys: only a static one cannot."""
    for key_type in (tf.int64, tf.string, tf.int32):
        try:
            tf.raw_ops.LookupTableRemoveV2(table_handle=handle, keys=tf.constant([], key_type))
        except tf.errors.UnimplementedError:
            return False
        except tf.errors.OpError:
            continue
    return True
