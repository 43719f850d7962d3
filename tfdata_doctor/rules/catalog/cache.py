import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tfdata_doctor import ops, units
from tfdata_doctor.calls.edit import Edit, Insert, Move, New, Replace, SetArgument, after
from tfdata_doctor.calls.expressions import Argument, Code, Helper, Keywords, Parameter, Value
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule
from tfdata_doctor.rules.splitting import split_at_random

WORTH_CACHING_NS = 60_000  # per element. Parsing text is worth it at any size.
USABLE_MEMORY = 0.7
LEAST_FIXED_SHARE = 0.3
_COSTLY = (Role.MAP, Role.FILE, Role.GENERATOR, Role.FILTER)
_ONE_TO_ONE = (Role.MAP, Role.REPEAT, Role.SHUFFLE, Role.WRAPPER, Role.PREFETCH)
_PICKS = ("take", "skip", "shard")
# A function's random part works on what these have made.
_BEFORE_RANDOM = ("Decode", "ReadFile", "Parse", "Resize")
CACHED_READ_NS = 2_000  # per element
DEALING_NS = 1_000  # per tensor
USUAL_BUFFER = 10_000
_MUST_FOLLOW = ("shuffle", "repeat", "prefetch")
_EPOCHS = ("make_csv_dataset", "make_batched_features_dataset")  # They take `num_epochs`.
_RESHUFFLED = '''
def $name(batch_size, drop_remainder=False, shuffle=True, seed=None):
    """Make the batches once, and deal their rows into new batches in each epoch."""

    def cached(batches):
        if not shuffle:
            return batches.cache()
        rows = batches.cache().unbatch().shuffle(len(batches) * batch_size, seed)
        dealt = rows.batch(batch_size, drop_remainder)
        return dealt.apply($tf.data.experimental.assert_cardinality(len(batches)))

    return cached
'''


@dataclass(frozen=True)
class AddCache(Fix):
    """A cache follows `stage`, or the fixed part of its function if the rest is random."""

    stage: Stage
    size: int | None = None  # in bytes
    on_disk: bool = False
    fixed_share: float = 1.0  # of the stage's own work
    is_evaluated: bool = False  # Validation needs no new order in each epoch.
    moves_maps: bool = False  # They move to before a shuffle, which may run only for training.

    @property
    def is_partial(self) -> bool:
        return self.fixed_share < 1

    def effect(self, model: Model) -> Model:
        def cached(work: Work) -> Work:
            read = _read_back(work, self.stage, self.dealing_ns)
            if not self.is_partial or not work.inputs:
                return read
            return work.own_scaled(1 - self.fixed_share)._replace(
                inputs=(read._replace(stage=work.inputs[0].stage),)
            )

        return model.edit(self.stage.id, cached)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"bytes": self.size} if self.size else {}

    @property
    def conditions(self) -> tuple[str, ...]:
        # Even data that fits takes memory that the job may need, so that condition always stays.
        return "there is a second epoch", "the disk keeps up" if self.on_disk else "the data fits in memory"

    @property
    def fallback(self) -> Fix | None:
        return None if self.moves_maps else replace(self, moves_maps=True)

    @property
    def dealt_batch(self) -> int:
        """Shuffled rows that are cached in batches of this size must be dealt again."""
        batches = [below for below in self.stage.walk() if below.role is Role.BATCH]
        if self.is_evaluated or not batches or all(one.role is not Role.SHUFFLE for one in batches[0].walk()):
            return 0
        return batches[0].count("batch_size") or 1

    @property
    def dealing_ns(self) -> float:
        parts = len(str(self.stage.parameters.get("types", "")).split())
        return DEALING_NS * parts * self.stage.cost.calls * self.dealt_batch

    def edits(self, graph: Graph) -> list[Edit]:
        if self.on_disk:
            raise Refused("only you know a disk that has room")
        maps = [call for call in graph.calls_of(self.stage) if call.api == "map"]
        run = [call := graph.result(maps[0] if maps else graph.call(self.stage))]
        while (
            not run[0].library
            and run[0].reads
            and run[0].api in ("map", "filter", "with_options", *_MUST_FOLLOW)
        ):
            run.insert(0, graph.before(run[0]))
        # A prefetch before a cache can cut it short, and the other two would be frozen by it.
        moved = [
            one for one in run[1:-1] if one.api in _MUST_FOLLOW and (one.api != "shuffle" or one.reshuffles)
        ]
        caching = _cached(graph, run, moved, self.is_evaluated)
        splitting = _split(call) if self.is_partial else []
        if not (self.moves_maps and moved):
            return [*caching, *(Move(one, "after", call) for one in moved), *splitting]
        first = run.index(moved[0])
        early = [Move(one, "after", run[first - 1]) for one in run[first:] if one not in moved]
        return [*splitting, *early, *caching]

    @property
    def example(self) -> str:
        movable = list(
            itertools.takewhile(lambda one: one.role in (*_ONE_TO_ONE, Role.FILTER), self.stage.chain())
        )
        is_far = any(
            one.role in (Role.REPEAT, Role.SHUFFLE) for one in self.stage.walk() if one not in movable
        )
        if self.is_partial:
            return "ds = ds.map(decode).cache().map(augment)  # Only the second is random."
        place = '"/local/disk/cache"' if self.on_disk else ""
        return f"ds = ds.cache({place})  # Any shuffle or repeat goes after it." if place or is_far else ""


@dataclass(frozen=True)
class CompleteCache(Fix):
    """The cache that `stage` is gets read to its end."""

    stage: Stage

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: _read_back(work, self.stage))

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"existing": True}

    def edits(self, graph: Graph) -> list[Edit]:
        """The `take` that stops short comes before the cache, and a `repeat` after it."""
        cache = graph.own_call(self.stage, "cache")
        if (source := graph.before(cache)).api == "repeat" and not source.library:
            return [Move(source, "after", cache)]
        taking = next((up for up in self.stage.above() if "take" in up.apis), None)
        return [Move(graph.own_call(taking, "take"), "before", cache)]

    @property
    def example(self) -> str:
        return "ds = ds.take(count).cache().repeat(epochs)"


def _read_back(work: Work, stage: Stage, more_ns: float = 0.0) -> Work:
    read_ns = more_ns + CACHED_READ_NS * max(
        work.calls, stage.cost.function_calls if stage.role is Role.MAP else 0
    )
    return Work(work.stage, own_ns=read_ns, cpu_ns=read_ns, calls=work.calls, inner=work.inner)


def _split(call: Call) -> list[Edit]:
    """The map keeps its fixed part, and another follows with the rest."""
    random_part = Helper(f"random_part_of_{call.function or 'fn'}")
    arguments: dict[str, Value] = {"map_func": random_part}
    if call.setting("num_parallel_calls"):
        arguments["num_parallel_calls"] = Argument(call, "num_parallel_calls")
    fixed = {"random": False, "effects": tuple(set(call.effects) - {"random", "seeded"})}
    return [
        Replace(call, fixed, rewrite=functools.partial(split_at_random, random_part)),
        Insert((New("map", arguments, {"random": True, "effects": call.effects}),), "after", call),
    ]


def _cached(graph: Graph, run: list[Call], moved: list[Call], is_evaluated: bool) -> list[Edit]:
    """The user's shuffling survives: what the cache freezes is shuffled again after it."""
    call = run[-1]
    staying = [one for one in graph.upstream(call) if one not in moved]
    shuffle = next((one for one in staying if one.reshuffles), None)
    repeat = next((one for one in staying if one.api == "repeat" and one.library in _EPOCHS), None)
    repeat = repeat if repeat and graph.is_endless(repeat) and graph.is_endless(call) else None
    if shuffle is None and repeat:
        raise Refused("its batches run on from one epoch into the next")
    if shuffle is None or (is_evaluated and not repeat):
        return [
            Insert((New("cache", facts={"arguments": {"may_freeze_order": is_evaluated}}),), "after", call)
        ]
    is_counted = not repeat and all(one.cardinality is not None for one in run)
    length = next((one.cardinality or 0 for one in run if is_counted and (one.cardinality or 0) > 0), 0)
    # Workers that share the data out by position must all draw the same order.
    seed = Argument(shuffle, "seed", Code("0", 0) if graph.use.has_several_workers else Code("None"))
    has_seed = (
        graph.use.has_several_workers
        or "seed" in shuffle.code
        or (not shuffle.library and shuffle.setting("seed") is not None)
    )
    seeds: dict[str, Value] = {"seed": seed} if has_seed else {}
    switch = {None: "reshuffle_each_iteration", "tfds": "shuffle_files"}.get(shuffle.library, "shuffle")
    assumed = (Argument(shuffle, switch),)
    batch = next((one for one in staying[: staying.index(shuffle)] if one.api == "batch"), None)
    if batch is None:
        if not length and any(one.api == "shuffle" for one in moved):
            return [after(call, "cache")]
        template = f"apply(lambda $rows: $rows.shuffle(len($rows){', $seed' if seeds else ''}))"
        whole = Code(template, rows=Parameter("rows"), seed=seed) if length else None
        mixing = New("shuffle", {"buffer_size": length or USUAL_BUFFER, **seeds})
        return [after(call, "cache"), Insert((mixing,), "after", call, whole, assumed)]
    size = batch.setting("batch_size")
    if moved or (call.element and not set(call.element.first_lengths) <= {None, size}):
        raise Refused("its batches cannot be dealt again")
    batching: dict[str, Value] = {"batch_size": Argument(batch, "batch_size")}
    if batch.setting("drop_remainder"):
        batching["drop_remainder"] = Argument(batch, "drop_remainder")
    buffer = length * size if length and isinstance(size, int) else USUAL_BUFFER
    dealing = [
        New("cache"),
        New("unbatch"),
        New("shuffle", {"buffer_size": buffer, **seeds}),
        New("batch", batching),
    ]
    if length:
        dealing.append(New("assert_cardinality", {"expected_cardinality": length}))
        whole = Code(
            f"apply($helper($size$whole$shuffle{', seed=$seed' if seeds else ''}))",
            helper=Helper("cached_and_reshuffled", _RESHUFFLED),
            size=batching["batch_size"],
            whole=Keywords(batch, (("drop_remainder", False),)),
            shuffle=Keywords(shuffle, (("shuffle", True),)),
            seed=seed,
        )
        return [Insert(tuple(dealing), "after", call, whole, () if switch == "shuffle" else assumed)]
    if repeat is None:
        return [Insert(tuple(dealing), "after", call, None, (*assumed, Argument(batch, "drop_remainder")))]
    dealing.insert(-1, New("repeat"))
    once = SetArgument(repeat, "num_epochs", 1)
    return [Insert(tuple(dealing), "after", call, None, (*assumed, Argument(repeat, "num_epochs"))), once]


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
            yield next((one for one in advice if case.patcher.can_patch(one.fix)), advice[0])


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
            if stage in case.suspects() or (is_no_larger and _fixed_share(case, stage) == 1):
                places.append(stage)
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
    is_evaluated = case.job is not None and case.job.role == "validation"
    fix = AddCache(point, fixed_share=_fixed_share(case, point), is_evaluated=is_evaluated)
    # Only an edit of the function shows that its random part leaves the size as it is.
    each, total = (
        _sizes(case, point)
        if not fix.is_partial or (case.patcher.has_source and case.patcher.can_patch(fix))
        else (None, None)
    )
    memory = case.pipeline.context.memory_available_bytes
    buffer = 0  # A shuffle shares the cache's tensors, but rows that are split off a batch are copies.
    if fix.dealt_batch and each and total:
        is_counted = any((site.cardinality or 0) > 0 for site in point.sites)
        buffer = total if is_counted else min(total, each * USUAL_BUFFER // fix.dealt_batch)
        total += buffer
    fix = replace(fix, size=total, on_disk=bool(total and memory and total > USABLE_MEMORY * memory))
    misplaced = any(stage.role is Role.CACHE for stage in point.walk())
    evidence = f"{costly.label} does {case.cost_of(costly)}, again in every epoch"
    evidence += ", because the cache sits before it." if misplaced else "."
    if total:
        evidence += f" The cache{' and its shuffle' if buffer else ''} would take {units.size(total)}"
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
        if stage.role is Role.CACHE and not stage.inputs:
            lengths.append(stage.count("buffered_elements") or 0)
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
