from collections.abc import Iterator

from tfdata_doctor.calls.edit import Move
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import CUTS, Splits, reshuffles, shuffled_anew

_MAY_MIX = ("sample_from_datasets", "flat_map", "interleave", "rejection_resample")


def check(splits: Splits) -> Iterator[Fault]:
    for split, earlier, (cache, *later) in splits.replayed_caches():
        shuffles = [one for one in earlier if reshuffles(one)]
        may_mix = any(one.api in _MAY_MIX and one.random is not False for one in later)
        if not shuffles or may_mix or any(reshuffles(one) or one.api == "cache" for one in later):
            continue
        shuffle = shuffles[-1]
        between = {one.api for one in earlier[earlier.index(shuffle) + 1 :]}
        can_move = between <= {"batch", "padded_batch", "prefetch"} and not shuffle.library
        goes_by_position = any(one.api in (*CUTS, "zip") for one in splits.graph.downstream(cache))
        moves = [[Move(cache, "before", shuffle)]] if can_move and not goes_by_position else []
        maker = f", which {shuffle.library} makes" if shuffle.library else ""
        yield Fault(
            split.source(cache, *reversed(earlier)),
            f"The cache comes after the last shuffle{maker}, "
            "so every epoch has the first one's order and batches.",
            "Shuffle after the cache.",
            [*moves, shuffled_anew((*earlier, cache, *later))],
        )


RULE = FaultRule(
    id="frozen-order",
    summary="A cache after the last shuffle gives every epoch the same order.",
    when="Training reads a cache in several epochs, and its data is shuffled before that cache but not after "
    "it. `list_files` and Keras's loaders shuffle by default.",
    why="A cache replays what it saw in its first pass. The model then meets the same batches in the same "
    "order in every epoch.",
    example="ds = ds.shuffle(10_000).batch(32).cache()",
    instead="ds = ds.cache().shuffle(10_000).batch(32)",
    catch="Where the cache must stay after the batch, the patch shuffles whole batches, and each keeps its "
    "examples.",
    check=check,
)
