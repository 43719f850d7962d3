"""Each fix's edit of the source."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tfdata_doctor.fixes import batches, caches, moves, sources, threads
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.fixes.patching.edits import arguments, batching, caching, cropping, loops, moving, slicing
from tfdata_doctor.fixes.patching.patch import Patch
from tfdata_doctor.fixes.patching.program import Program
from tfdata_doctor.fixes.patching.source import Withheld

_EDITS: dict[type[Fix], Callable[[Any, Patch], None]] = {
    threads.AddPrefetch: arguments.add_prefetch,
    threads.Parallelize: arguments.parallelize,
    threads.ParallelizeFilter: arguments.parallelize_filter,
    threads.ReadAtOnce: arguments.read_at_once,
    threads.Unorder: arguments.unorder,
    threads.OneThreadPerOp: arguments.one_thread_per_op,
    threads.AddWorkers: arguments.add_workers,
    moves.ShrinkShuffle: arguments.shrink_shuffle,
    moves.BufferFirst: moving.move_before,
    moves.StallFirst: moving.move_before,
    moves.DropFirst: moving.drop_first,
    moves.KeepIterator: loops.keep_iterator,
    caches.AddCache: caching.add_cache,
    caches.CompleteCache: caching.complete_cache,
    batches.Vectorize: batching.vectorize,
    batches.DropUnbatch: batching.drop_unbatch,
    batches.MaskBatches: batching.mask_batches,
    batches.FixShapes: batching.fix_shapes,
    sources.YieldBatches: batching.yield_batches,
    sources.GatherRows: slicing.gather_rows,
    sources.SliceWindows: slicing.slice_windows,
    sources.GatherWindows: slicing.gather_windows,
    sources.DecodeCrop: cropping.decode_crop,
}


class Patched(NamedTuple):
    diff: str
    source: str  # `file:line` of the first call that it changes
    needs: frozenset[Need]
    differences: tuple[str, ...]  # each completes "if …"


def patched(program: Program, fixes: Iterable[Fix]) -> Patched:
    """Make the fixes, one after another. Raises Withheld if any cannot be made safely."""
    patch = Patch(program)
    try:
        for fix in fixes:
            if type(fix) not in _EDITS:
                raise Withheld("it is more than an edit")
            _EDITS[type(fix)](fix, patch)
        diff = patch.diff()
    except (LookupError, ValueError, RecursionError) as error:  # The source can be any Python at all.
        raise Withheld("its code does not have the usual form") from error
    if not diff:
        raise Withheld("the code is already written that way")
    return Patched(diff, patch.source, frozenset(patch.needs), tuple(dict.fromkeys(patch.differences)))
