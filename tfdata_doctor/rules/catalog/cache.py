from collections.abc import Iterator

from tfdata_doctor import ops, units
from tfdata_doctor.fixes.caches import AddCache, CompleteCache
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule

WORTH_CACHING_NS = 60_000  # per element. Parsing text is worth it at any size.
USABLE_MEMORY = 0.7
LEAST_FIXED_SHARE = 0.3
_COSTLY = (Role.MAP, Role.FILE, Role.GENERATOR, Role.FILTER)
_ONE_TO_ONE = (Role.MAP, Role.REPEAT, Role.SHUFFLE, Role.WRAPPER, Role.PREFETCH)
_PICKS = ("take", "skip", "shard")
# A function's random part works on what these have made.
_BEFORE_RANDOM = ("Decode", "ReadFile", "Parse", "Resize")


def check(case: Case) -> Iterator[Answer]:
    waited = case.most_waited
    if cache := next((up for up in waited.above() if up.role is Role.CACHE), None):
        yield _incomplete(cache)
        return
    # Random layers often take most of the wait, while the loader before them is what can be cached.
    candidates = (waited, *(stage for stage in case.suspects(*_COSTLY) if stage in waited.walk()))
    if costly := next((stage for stage in candidates if _is_worth_caching(case, stage)), None):
        points = _places(case, costly)
        advice = [
            _add_cache(case, costly, point)
            for point in points
            if _can_end(point) and not _is_left_early(case, point)
        ]
        if advice:
            yield next((one for one in advice if case.patch_of(one.fix)), advice[0])


def _is_worth_caching(case: Case, stage: Stage) -> bool:
    element_ns = stage.cost.own_ns / max(stage.cost.function_calls or stage.cost.calls, 1e-9)
    parses_text = stage.api == "CsvDataset" or "DecodeCSV" in stage.function.ops
    is_dataset = stage.library not in ("fit", "PyDataset")  # Keras wraps other data in a pipeline.
    is_costly = is_dataset and stage.role in _COSTLY and (element_ns > WORTH_CACHING_NS or parses_text)
    return is_costly and _fixed_share(case, stage) >= LEAST_FIXED_SHARE


def _fixed_share(case: Case, stage: Stage) -> float:
    """How much of its work is the same in every epoch."""
    if any(_is_random(case, below) for below in stage.walk() if below is not stage):
        return 0.0
    if not _is_random(case, stage):
        return 1.0
    return min(stage.op_share(*(op for op in stage.function.ops if op.startswith(_BEFORE_RANDOM))), 0.99)


def _is_random(case: Case, stage: Stage) -> bool | None:
    """Cheap ops leave no event. But TensorFlow makes a map parallel if, and only if, it is stateless."""
    if stage.role not in (Role.MAP, Role.FILTER):
        return stage.api in ("random", "sample_from_datasets")
    if (site := stage.site("map", "filter")) and site.random is not None:
        return site.random
    if any(map(ops.is_random, stage.function.ops)):
        return True
    if stage.made_parallel:
        return False
    left_sequential = stage.parallelism == 1 and not stage.autotuned and not stage.per_file
    return True if left_sequential and case.pipeline.autotunes and stage.python_share < 0.1 else None


def _places(case: Case, costly: Stage) -> list[Stage]:
    """Where a cache could go, the one that saves most first."""
    path = [costly, *costly.above()]
    # Outside any dataset that is made for each file, and outside a library's call.
    start = max((place + 1 for place, stage in enumerate(path[:-1]) if stage.inner), default=0)
    start = path.index(path[start].library_top or path[start])
    places = [path[start]]
    for stage in path[start + 1 :]:
        if _fixed_share(case, places[-1]) < 1:
            break
        if stage.api in _PICKS:  # A cache before it would hold too much, or never be read to its end.
            places = [stage]
        elif stage.role not in (*_ONE_TO_ONE, Role.FILTER):
            break
        elif stage.role in (Role.MAP, Role.FILTER):
            if _fixed_share(case, stage) < LEAST_FIXED_SHARE:
                break
            is_no_larger = 0 < (stage.element_bytes or 0) <= (places[-1].element_bytes or 0)
            places += [stage] * (
                stage in case.suspects() or (is_no_larger and _fixed_share(case, stage) == 1)
            )
    return [place for place in reversed(places) if _fixed_share(case, place)]


def _can_end(point: Stage) -> bool:
    """A `repeat` can move to after the cache, but endless data cannot be cached."""
    repeats = any("repeat" in stage.apis for stage in point.walk())
    return repeats or not any(site.cardinality == ENDLESS for site in point.sites)


def _is_left_early(case: Case, point: Stage) -> bool:
    """With `validation_steps`, each validation starts anew, and TensorFlow drops a cache that is not full."""
    if not case.job or case.job.role != "validation" or any(up.role is Role.SHUFFLE for up in point.above()):
        return False
    last = next((stage.sites[-1] for stage in case.pipeline.entry.chain() if stage.sites), None)
    length, read = (last and last.cardinality) or 0, case.steps_per_epoch
    return read is not None and (length == ENDLESS or length > read + 1)


def _add_cache(case: Case, costly: Stage, point: Stage) -> Advice:
    fix = AddCache(point, fixed_share=_fixed_share(case, point))
    # Only an edit of the function shows that its random part leaves the size as it is.
    each, total = _sizes(case, point) if not fix.is_partial or case.patch_of(fix) else (None, None)
    memory = case.pipeline.context.memory_available_bytes
    fix = AddCache(point, total, bool(total and memory and total > USABLE_MEMORY * memory), fix.fixed_share)
    misplaced = any(stage.role is Role.CACHE for stage in point.walk())
    evidence = f"{costly.label} does {case.cost_of(costly)}, again in every epoch"
    evidence += ", because the cache sits before it." if misplaced else "."
    if total:
        evidence += f" The cache would take {units.size(total)}"
        evidence += f", with {units.size(memory)} free." if memory else "."
    elif each:
        evidence += f" The cache would take {units.size(each)} per element."
    else:
        evidence += " The size of the cache is not known: it holds every element as it is at that point."

    advice = f"{'Move the cache to' if misplaced else 'Add a cache'} after {point.library or point.label}"
    advice += ", in a file on a fast local disk, since it does not fit in memory." if fix.on_disk else "."
    if fix.is_partial:
        advice += " Its function draws random numbers, so split it and keep that part after the cache."
    elif None in {_is_random(case, stage) for stage in point.walk()}:
        advice += " Any random augmentation must move to after the cache."
    return Advice(point, evidence, advice, fix)


def _sizes(case: Case, point: Stage) -> tuple[int | None, int | None]:
    """Bytes of one element at the cache, and of all of them."""
    batch = (point.count("batch_size") if point.role is Role.MAP else None) or 1
    site = point.site("map")
    each = (site and site.element_bytes) or (point.element_bytes and point.element_bytes // batch)
    if not each:
        return None, None
    lengths: list[int] = []
    for stage in point.chain():
        if "repeat" in stage.apis:  # It moves to after the cache.
            lengths.clear()
        sites = (site for site in stage.sites if site.api != "batch" or stage.role is Role.BATCH)
        lengths += [site.cardinality or 0 for site in sites if site.api != "repeat"]
        lengths += [stage.count("buffered_elements") or 0] * (stage.role is Role.CACHE and not stage.inputs)
        if stage.role not in _ONE_TO_ONE or (stage is not point and "batch" in stage.apis):
            break
    if length := next((length for length in lengths if length > 0), None):
        return each, each * length
    # The length of a file is not known until it has been read, and an epoch has done that.
    steps = case.steps_per_epoch if not any("repeat" in s.apis for s in case.pipeline.stages) else None
    return each, int(each * point.cost.calls * batch * steps) if steps else None


def _incomplete(cache: Stage) -> Answer:
    evidence = f"The stages before the cache hold {units.percent(cache.wait_share_below)} of the wait"
    if any(stage.endless for stage in cache.walk()):
        cause = "a `repeat()` before it never ends"
    elif cache.lives > 2:  # One restart may only be a look at the first element.
        cause = f"it started over {units.plural(cache.lives - 1, 'time')}"
    elif _is_cut_short(cache):
        cause = "a `take` after it stops before its end"
    else:
        return CannotTell(
            f"{evidence}, because it is still filling. That is no fault if this is the first epoch.",
            "Capture a later epoch. If that is as slow, `take` or `steps_per_epoch` stops the reading early.",
        )
    return Advice(
        cache,
        f"{evidence}, and the cache never completes: {cause}.",
        "A cache is kept only once it has been read to its end. Put `take` before it and `repeat` after it.",
        CompleteCache(cache),
        catch="The whole of what it caches must fit in memory.",
    )


def _is_cut_short(cache: Stage) -> bool:
    for up in cache.above():
        if up.api == "take":
            lengths = [(site and site.cardinality) or 0 for site in (up.site("take"), cache.site("cache"))]
            return 0 < lengths[0] < lengths[1]
        if up.role not in _ONE_TO_ONE or "repeat" in up.apis or "batch" in up.apis:
            break
    return False


RULE = Rule(
    id="cache",
    summary="Costly work repeats each epoch",
    when="A map or a source holds the wait and no cache follows it; or one does, but never completes. Only "
    "work that is the same in every epoch counts.",
    why="A cache does the work before it once. Put it after the map that takes time, before any that only "
    "enlarges the data, and never after random ops. It is kept only if the first pass reads it to its end.",
    example="ds = ds.cache().map(decode).map(augment)",
    instead="ds = ds.map(decode).cache().map(augment)",
    catch="The first epoch is no faster, and any random op before the cache gives the same draws in every "
    "epoch.",
    check=check,
)
