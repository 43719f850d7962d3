from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.moves import KeepIterator
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule

NOTICEABLE = 0.1  # of the loop


def check(case: Case) -> Iterator[Answer]:
    loop = case.pipeline.loop
    restarts = loop.restarts
    if not len(restarts):
        explained = sum(stage.burst_wait_ns for stage in case.pipeline.stages)
        if loop.startup_ns - explained > NOTICEABLE * loop.time.sum():
            yield CannotTell(
                f"The first step waited {units.nanoseconds(loop.startup_ns)} for the pipeline to start, and "
                "the capture does not show whether every epoch does.",
                "Capture across the end of an epoch.",
            )
        return
    repeated_ns = float(loop.stall[restarts].sum())
    remaining = 1 - repeated_ns / max(loop.startup_ns, 1.0)
    each = units.nanoseconds((repeated_ns + loop.remaking_ns) / len(restarts))
    if site := case.new_iterator_each_step:
        yield Advice(
            None,
            f"`next(iter(…))` makes a new iterator at every step, and each takes {each} to start.",
            "Make the iterator once, before the loop.",
            KeepIterator(None, remaining, site),
            site=site,
            catch="Each step then gets the next batch. Until now it got a first one, of the same few "
            "elements.",
        )
        return
    # A trace cannot count an epoch: a `for` loop makes one call to find its end, and Keras does not.
    last = next((stage.sites[-1] for stage in case.pipeline.entry.chain() if stage.sites), None)
    length = last.cardinality if last and (last.cardinality or 0) > 0 else case.steps_per_epoch
    yield Advice(
        None,
        f"The iterator was made anew {units.plural(len(restarts), 'time')}, and each start cost {each} with "
        "empty buffers.",
        "Repeat the dataset before the final prefetch, and keep one iterator for all epochs.",
        KeepIterator(length, remaining),
    )


RULE = Rule(
    id="iterator-restart",
    summary="Each epoch pays the start-up again",
    when="The capture shows a new iterator at an epoch's start, and the wait for its first element is a "
    "noticeable part of the loop.",
    why="A new iterator optimizes the graph, starts threads, opens files and fills buffers while the model "
    "waits. With `repeat`, the next epoch is prefetched during the last steps of this one.",
    example="for epoch in range(epochs):\n    for batch in ds: ...",
    instead="batches = iter(ds.repeat().prefetch(tf.data.AUTOTUNE))\n"
    "for epoch in range(epochs):\n    for batch in itertools.islice(batches, steps_per_epoch): ...",
    catch="The dataset no longer ends, so the loop must count the steps of an epoch.",
    check=check,
)
