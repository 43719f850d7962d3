"""Edits that add a cache, or let one complete."""

from typing import NamedTuple

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import caches
from tfdata_doctor.fixes.patching import specs
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.edits.splitting import split_at_random
from tfdata_doctor.fixes.patching.patch import BY_POSITION, Patch
from tfdata_doctor.fixes.patching.program import Program
from tfdata_doctor.fixes.patching.source import Withheld
from tfdata_doctor.ops import ENDLESS

USUAL_BUFFER = 10_000
# A prefetch that is cancelled reports the end of its input, and a cache after it then counts as full.
_MUST_FOLLOW = ("shuffle", "repeat", "prefetch")
_BY_POSITION = (*BY_POSITION, "padded_batch")
_EPOCHS = ("make_csv_dataset", "make_batched_features_dataset")  # They take `num_epochs`.
_VARIES = {"reads_variable", "updates_variable", "updates_resource", "writes_data", "hidden"}
_RESHUFFLED = '''
def NAME(batches):
    """Make the batches once, and deal their rows into new batches in each epoch."""
    rows = batches.cache().unbatch().shuffle(len(batches) * {size})
    return rows.{batch}.apply({tf}.data.experimental.assert_cardinality(len(batches)))
'''


class _Layout(NamedTuple):
    """What lies before the place of a cache."""

    run: list[CallSite]  # the user's calls that `moved` must pass, in the order written
    moved: list[CallSite]
    frozen_shuffle: CallSite | None  # one that cannot move, so that the cache would keep its first order
    batch: CallSite | None  # between that and the cache
    repeat: CallSite | None  # a library's own


def add_cache(fix: caches.AddCache, patch: Patch) -> None:
    if fix.on_disk:
        raise Withheld("only you know a disk that has room")
    program = patch.program
    site = program.result(patch.call(fix.stage.site("map") or fix.stage.site()).site)
    call, layout = patch.call(site), _layout(program, site, fix.is_partial)
    if len(program.readers(site)) > 1:
        raise Withheld("several datasets read it, and each would fill the cache")
    callers = [instance.callers for instance in program.instances(site)]
    if not site.library and len(set(callers)) < len(callers) and call.source.is_conditional(call.node):
        raise Withheld("the dataset is built again and again, and each would have its own cache")
    if not site.library:
        _check_same_for_all(patch, call, layout)
    calls = patch.reshape(layout.run)
    if layout.moved:
        patch.check_private(calls)
    if any("python" in one.effects for one in program.upstream(site)):
        patch.differs("cache", "its Python code gives the same results in every epoch")

    links: list[Call | str] = list(_cache_and_shuffle(patch, call, site, layout))
    for moved in layout.moved:
        patch.move(patch.call(moved), links, call)
    if fix.is_partial:
        links.append(split_at_random(patch, call))
    patch.append(site, links)


def _layout(program: Program, site: CallSite, is_partial: bool) -> _Layout:
    run = [site]
    while not run[0].library and run[0].api in ("map", "filter", *_MUST_FOLLOW):
        run.insert(0, program.before(run[0]))
    moved = [one for one in run[1:] if one.api in _MUST_FOLLOW and (one.api != "shuffle" or _reshuffles(one))]
    run = run[run.index(moved[0]) :] if moved else [site]
    staying = [one for one in program.upstream(site) if one not in moved]
    if any(
        (one.random and one.api != "shuffle") or _VARIES & set(one.effects) for one in staying[is_partial:]
    ):
        raise Withheld("a stage before it gives other elements in each epoch")
    shuffle = next((one for one in staying if _reshuffles(one)), None)
    after_shuffle = staying[: staying.index(shuffle)] if shuffle else []
    if any(one.api in _BY_POSITION and not one.library for one in after_shuffle):
        raise Withheld("it picks from shuffled data, and a cache would keep the first pick")
    repeat = next((one for one in staying if one.api == "repeat" and one.cardinality == ENDLESS), None)
    if repeat and any(one.api == "take" for one in staying[: staying.index(repeat)]):
        repeat = None
    if repeat and repeat.library not in _EPOCHS:
        raise Withheld("it comes after an endless repeat")
    if not repeat and any(one.cardinality == ENDLESS for one in staying if not one.inputs):
        raise Withheld("its source never ends")
    return _Layout(
        run, moved, shuffle, next((one for one in after_shuffle if one.api == "batch"), None), repeat
    )


def _reshuffles(site: CallSite) -> bool:
    if site.api == "list_files":
        return site.arguments.get("shuffle") is not False
    return site.api == "shuffle" and site.arguments.get("reshuffle_each_iteration") is not False


def _check_same_for_all(patch: Patch, call: Call, layout: _Layout) -> None:
    """A helper may cache for each of its callers, if that changes no caller's data."""
    instances = patch.program.instances(call.site)
    if (
        layout.frozen_shuffle
        or call.site.random
        or patch.program.uses(call.source.scope(call.node)) > len(instances)
    ):
        patch.check_unshared(call)
    for instance in instances:
        other = _layout(patch.program, instance, bool(call.site.random))
        if [one.span for one in other.moved] != [one.span for one in layout.moved] or other.frozen_shuffle:
            patch.check_unshared(call)


def _cache_and_shuffle(patch: Patch, call: Call, site: CallSite, layout: _Layout) -> list[str]:
    """The user's shuffling survives: what the cache freezes is shuffled again after it."""
    repeats = []
    if layout.repeat:
        loader = patch.call(layout.repeat)
        patch.check_unshared(loader)
        loader.set(num_epochs=1)
        repeats = ["repeat()"]
    if not layout.frozen_shuffle:
        if layout.repeat:
            raise Withheld("its batches run on from one epoch into the next")
        return ["cache()"]
    patch.differs("reorder", "a different shuffled order is acceptable")
    length = next((s.cardinality for s in (site, *layout.run) if (s.cardinality or 0) > 0), None)
    if not layout.batch:
        is_mixed_later = length is None and any(one.api == "shuffle" for one in layout.moved)
        return ["cache()"] if is_mixed_later else ["cache()", f"shuffle({length or USUAL_BUFFER})"]
    size = layout.batch.arguments.get("batch_size")
    if layout.moved or not all(shape[:1] in (["?"], [str(size)]) for shape in specs.shapes(site.spec)):
        raise Withheld("its batches cannot be dealt again")
    if layout.batch.arguments.get("drop_remainder"):
        patch.differs("reorder", "drop_remainder may leave out the same few rows in every epoch")
    batch = f"batch({size}{', drop_remainder=True' * bool(layout.batch.arguments.get('drop_remainder'))})"
    if not length:
        return ["cache()", "unbatch()", f"shuffle({USUAL_BUFFER})", *repeats, batch]
    code = _RESHUFFLED.format(size=size, batch=batch, tf=call.tf)
    return [f"apply({call.draft.define(call.node, 'cached_and_reshuffled', code)})"]


def complete_cache(fix: caches.CompleteCache, patch: Patch) -> None:
    """The `take` that stops short comes before the cache."""
    cache = patch.own_call(fix.stage.site("cache"))
    takes = (up.site("take") for up in fix.stage.above())
    calls = patch.reshape(
        patch.program.path(cache.site, patch.own_call(next(filter(None, takes), None)).site)
    )
    if not {call.site.api for call in calls[1:-1]} <= {"map", "prefetch"}:
        raise Withheld("a stage between the cache and the take changes which elements it takes")
    upstream = patch.program.upstream(cache.site)
    if any(site.random or _reshuffles(site) or _VARIES & set(site.effects) for site in upstream):
        raise Withheld("each epoch now takes other elements")
    patch.check_private(calls)
    patch.needs.add("cache")
    patch.move(calls[-1], cache.before, cache)
