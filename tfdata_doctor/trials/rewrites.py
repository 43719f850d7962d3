"""The changes that keep a pipeline's shape: more parallel calls, more threads, a prefetch."""

import functools
import math
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.fixes import snippets
from tfdata_doctor.ops import AUTOTUNE, ENDLESS
from tfdata_doctor.trials import names, rebuild, safety
from tfdata_doctor.trials.search import Rewrite


def final_prefetch(root: Dataset) -> Rewrite:
    safety.check_background_thread(root, root)
    code = "ds = ds.prefetch(tf.data.AUTOTUNE)"
    return Rewrite("end with a prefetch", code, safety.python_needs(root), lambda: root.prefetch(AUTOTUNE))


def with_threads(root: Dataset, count: int, rewrite: Rewrite | None = None) -> Rewrite:
    """A thread pool of `count`, alone or on top of `rewrite`."""

    def apply() -> Dataset:
        options = tf.data.Options()
        options.threading.private_threadpool_size = count
        return rebuild.with_options(rewrite.apply() if rewrite else root, options)

    code = snippets.with_option("threading.private_threadpool_size", count)
    if rewrite is None:
        return Rewrite(f"use a pool of {count} threads", code, safety.python_needs(root), apply)
    summary = f"{rewrite.summary}, on {count} threads"
    needs = rewrite.needs | safety.python_needs(root)
    return replace(rewrite, summary=summary, code=f"{rewrite.code}\n{code}", needs=needs, apply=apply)


def parallel_map(root: Dataset, stage: Dataset, calls: int, *, ordered: bool = True) -> Rewrite:
    safety.check_concurrent(stage)
    needs = safety.read_ahead_needs(root, stage)
    if getattr(stage, "_force_synchronous", False):
        raise Refused("it was written with synchronous=True")
    if not ordered:
        safety.check_reorder(root, stage)
        needs |= {"reorder"}
    new = rebuild.rebuild(
        stage, form=rebuild.ParallelMap, num_parallel_calls=calls, deterministic=_order(stage, ordered)
    )
    summary = f"run {names.located(stage)} {_at_a_time(calls)}{'' if ordered else ', in any order'}"
    return _replacing(root, stage, new, summary, needs)


def parallel_batch(root: Dataset, stage: Dataset, calls: int) -> Rewrite:
    needs = safety.read_ahead_needs(root, stage)
    safety.check_errors_pass_unchanged(root, stage)
    new = rebuild.rebuild(
        stage, form=rebuild.ParallelBatch, num_parallel_calls=calls, deterministic=_order(stage, True)
    )
    return _replacing(root, stage, new, f"run {names.call(stage)} {_at_a_time(calls)}", needs)


def parallel_interleave(
    root: Dataset, stage: Dataset, width: int | None = None, *, ordered: bool = True
) -> Rewrite:
    """Read all the open inputs of an interleave or flat_map at once. Another `width` reorders."""
    safety.check_concurrent(stage)
    needs = safety.read_ahead_needs(root, stage)
    width = width or cycle_length(stage)
    if width != cycle_length(stage) or not ordered:
        safety.check_reorder(root, stage)
        needs |= {"reorder"}
    else:
        safety.check_errors_pass_unchanged(root, stage)
    block = int(getattr(stage, "_block_length", 1))
    is_reader = stages.is_file_reader(stage) and ordered  # Then it becomes the op that its code makes.
    (source,) = stages.inputs(stage)
    if stages.cardinality(source) == ENDLESS and stages.cardinality(stage) != ENDLESS:
        # Only the parallel form would call itself endless. A filter hides that, at a call per input.
        source = source.filter(_keep)
    new = rebuild.rebuild(
        stage,
        [source],
        form=rebuild.ParallelReader if is_reader else rebuild.ParallelInterleave,
        cycle_length=width,
        block_length=block,
        num_parallel_calls=width,
        buffer_output_elements=2 * block if is_reader else AUTOTUNE,
        prefetch_input_elements=2 * width if is_reader else AUTOTUNE,
        deterministic="true" if is_reader else _order(stage, ordered),
        # The two forms keep their element spec under different names.
        structure=stage.element_spec,
        element_spec=stage.element_spec,
    )
    summary = f"read {width} inputs of {names.located(stage)} at a time{'' if ordered else ', in any order'}"
    rewrite = _replacing(root, stage, new, summary, needs)
    now = stages.parallel_calls(stage) or 1
    code = f"ds = {names.reader_code(stage, reads=width)}" if is_reader else rewrite.code
    return replace(rewrite, code=code, most_gain=width / now if now > 0 and ordered else math.inf)


def _keep(*_: Any) -> bool:
    return True


def cycle_length(stage: Dataset) -> int:
    """How many inputs an interleave has open, with AUTOTUNE resolved."""
    given = int(getattr(stage, "_cycle_length", 1))
    return _automatic_cycle_length(stages.parallel_calls(stage)) if given == AUTOTUNE else given


@functools.cache
def _automatic_cycle_length(calls: int | None) -> int:
    """It depends on the cores, `calls` and TensorFlow's version, so see when the first input comes again."""
    twice_each = tf.data.Dataset.range(2**31).interleave(
        lambda index: tf.data.Dataset.from_tensors(index).repeat(2), num_parallel_calls=calls
    )
    return next(position for position, index in enumerate(twice_each) if position and index == 0)


def _order(stage: Dataset, ordered: bool) -> str:
    if not ordered:
        return "false"
    # A stage that was sequential stays in order even under options that give the order up.
    return "true" if stages.parallel_calls(stage) in (None, 1) else rebuild.determinism(stage)


def _at_a_time(calls: int) -> str:
    return "in parallel" if calls == AUTOTUNE else f"{calls} at a time"


def _replacing(root: Dataset, old: Dataset, new: Dataset, summary: str, needs: frozenset[str]) -> Rewrite:
    def apply() -> Dataset:
        return rebuild.replace(root, old, rebuild.with_cardinality_of(old, new))

    return Rewrite(summary, f"ds = ds{names.code(new)}", needs, apply, edits=stages.key(old))
