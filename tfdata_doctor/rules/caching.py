"""The edits that add a cache, and keep the user's shuffling alive."""

import ast
import contextlib
import re

from tfdata_doctor.calls import passes
from tfdata_doctor.calls.edit import Edit, Insert, New, SetArgument
from tfdata_doctor.calls.expressions import CONDITION, Argument, Code, Helper, Keywords, Parameter, Value
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.edits.source import name_of
from tfdata_doctor.errors import Refused

USUAL_BUFFER = 10_000
_EPOCHS = ("make_csv_dataset", "make_batched_features_dataset")  # They take `num_epochs`.
_RESHUFFLED = '''
def $name(batch_size, drop_remainder=False, shuffle=True, seed=None):
    """Make the rows once, and deal them into new batches in each epoch."""

    def cached(batches):
        if not shuffle:
            return batches.cache()
        rows = batches.unbatch().cache().shuffle(len(batches) * batch_size, seed)
        dealt = rows.batch(batch_size, drop_remainder)
        return dealt.apply($tf.data.experimental.assert_cardinality(len(batches)))

    return cached
'''
_RESHUFFLED_ON_DISK = (
    _RESHUFFLED.replace("(batch_size, drop_remainder=", "(file, rows_held, batch_size, drop_remainder=")
    .replace("unbatch().cache()", "cache().unbatch()")
    .replace("cache()", "cache(file)")
    .replace("len(batches) * batch_size", "rows_held")
)
_NEW_FILE = '''
def $name():
    """A new one for each dataset and run, so that no stale or half-written cache is read."""
    folder = $tempfile.TemporaryDirectory(prefix="tfdata-cache-")
    $atexit.register(folder.cleanup)
    return f"{folder.name}/data"
'''
_CHECKED = '''
def $name(dataset):
    """A prefetch that is stopped early reports a false end, and a cache would keep only that much."""
    length = dataset.cardinality()
    return dataset.apply($tf.data.experimental.assert_cardinality(length)) if length > 0 else dataset
'''
_FILE = Code("$make()", make=Helper("cache_file", _NEW_FILE))


def against_false_ends(graph: Graph, call: Call, moved: list[Call]) -> list[Edit]:
    """Of the prefetches that stay before a cache after `call`. A checked length turns one into an error."""
    if not (staying := [one for one in passes.open_prefetches(graph, call) if one not in moved]):
        return []
    for one in graph.upstream(call):
        held = graph.upstream(one)
        is_counted = (one.cardinality or 0) > 0 and not any(up.api == "repeat" for up in moved if up in held)
        if is_counted and one == graph.result(one) and set(staying) <= set(held):
            check = New("assert_cardinality", {"expected_cardinality": one.cardinality or 0})
            code = Code("apply($helper)", helper=Helper("length_checked", _CHECKED))
            return [Insert((check,), "after", one, code)]
    return [SetArgument(one, "prefetch_buffer_size", 0) for one in staying if one.library in _EPOCHS]


def cached(
    graph: Graph, run: list[Call], moved: list[Call], is_evaluated: bool, rows_held: int, *, is_private: bool
) -> list[Edit]:
    """What the cache freezes is shuffled again after it. With `rows_held` for that, it goes to a disk."""
    call = run[-1]
    cache = New(
        "cache", {"filename": _FILE} if rows_held else {}, {"arguments": {"may_freeze_order": is_evaluated}}
    )
    plain = Insert((cache,), "after", call)
    staying = [one for one in graph.upstream(call) if one not in moved]
    shuffle = next((one for one in staying if one.reshuffles), None)
    repeat = next((one for one in staying if one.api == "repeat" and one.library in _EPOCHS), None)
    repeat = repeat if repeat and graph.is_endless(repeat) and graph.is_endless(call) else None
    if shuffle is None and repeat:
        raise Refused("its batches run on from one epoch into the next")
    if shuffle is None or (is_evaluated and not repeat):
        return [plain]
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
    # Where some callers leave the user's shuffle out, ours follows its condition.
    is_optional = not is_private and not all(graph.runs_before(shuffle, one) for one in graph.instances(call))
    on = Argument(shuffle, CONDITION, True) if is_optional and not shuffle.library else None
    batch = next((one for one in staying[: staying.index(shuffle)] if one.api == "batch"), None)
    if batch is None:
        if not length and any(one.api == "shuffle" for one in moved):
            return [plain]
        rows, is_whole = rows_held or length or USUAL_BUFFER, bool(length and not rows_held)
        return [plain, _reshuffled(call, assumed[0], on, rows, seeds, is_whole=is_whole)]
    size = batch.setting("batch_size")
    if moved or (call.element and not set(call.element.first_lengths) <= {None, size}):
        raise Refused("its batches cannot be dealt again")
    if joining := next((one for one in staying if one.joins_rows and not one.library), None):
        raise Refused(f"{joining.name} fits each row to its batch, so its batches cannot be dealt again")
    batching: dict[str, Value] = {"batch_size": Argument(batch, "batch_size")}
    if batch.setting("drop_remainder"):
        batching["drop_remainder"] = Argument(batch, "drop_remainder")
    dropping = Keywords(batch, (("drop_remainder", False),))
    buffer = rows_held or (length * size if length and isinstance(size, int) else USUAL_BUFFER)
    # A shuffle of all rows shares their tensors with a cache of rows. Otherwise batches are more compact.
    dealing = [
        *((New("unbatch"), cache) if length and not rows_held else (cache, New("unbatch"))),
        New("shuffle", {"buffer_size": buffer, **seeds}),
        New("batch", batching),
    ]
    if length:
        dealing.append(New("assert_cardinality", {"expected_cardinality": length}))
        place = f"$file, {rows_held}, " if rows_held else ""
        whole = Code(
            f"apply($helper({place}$size$whole$shuffle{', seed=$seed' if seeds else ''}))",
            helper=Helper("cached_and_reshuffled", _RESHUFFLED_ON_DISK if rows_held else _RESHUFFLED),
            file=_FILE,
            size=batching["batch_size"],
            whole=dropping,
            shuffle=Code(", shuffle=$on", on=on) if on else Keywords(shuffle, (("shuffle", True),)),
            seed=seed,
        )
        if switch == "shuffle":
            return [Insert(tuple(dealing), "after", call, whole, mixes_as=shuffle)]
        return [Insert(tuple(dealing), "after", call, whole, assumed, on and shuffle)]
    if on and not repeat:
        dealt = f"$rows.unbatch().shuffle({buffer}{', $seed' if seeds else ''}).batch($size$whole)"
        parts = {"rows": Parameter("rows"), "size": batching["batch_size"], "whole": dropping, **seeds}
        code = Code(f"apply(lambda $rows: {dealt} if $on else $rows)", on=on, **parts)
        return [plain, Insert(tuple(dealing[1:]), "after", call, code, assumed, shuffle)]
    if repeat is None:
        return [Insert(tuple(dealing), "after", call, None, (*assumed, Argument(batch, "drop_remainder")))]
    dealing.insert(-1, New("repeat"))
    once = SetArgument(repeat, "num_epochs", 1)
    return [Insert(tuple(dealing), "after", call, None, (*assumed, Argument(repeat, "num_epochs"))), once]


def _reshuffled(
    call: Call, switch: Argument, on: Argument | None, rows: int, seeds: dict[str, Value], *, is_whole: bool
) -> Insert:
    """A shuffle of the cached rows. If the user's has a switch that may be off, it follows that."""
    new, shuffle = (New("shuffle", {"buffer_size": rows, **seeds}),), switch.call
    mixed = f"$rows.shuffle({'len($rows)' if is_whole else rows}{', $seed' if seeds else ''})"
    by_name = re.search(rf"\b{switch.name}\s*=(?!\s*True)", shuffle.code)
    if shuffle.library and (by_name or _has_switch_by_position(shuffle)):
        # To `list_files`, None means yes.
        is_off = "$on in (False, 0)" if shuffle.library == "list_files" else "not $on"
        text = f"apply(lambda $rows: $rows if {is_off} else {mixed})"
        code = Code(text, rows=Parameter("rows"), on=switch, **seeds)
        return Insert(new, "after", call, code, mixes_as=shuffle)
    text = f"apply(lambda $rows: {mixed}{' if $on else $rows' if on else ''})"
    written = Code(text, rows=Parameter("rows"), on=on, **seeds) if is_whole or on else None
    return Insert(new, "after", call, written, (switch,), on and shuffle)


def _has_switch_by_position(shuffle: Call) -> bool:
    with contextlib.suppress(SyntaxError):  # It may be only the head of a statement.
        calls = (one for one in ast.walk(ast.parse(shuffle.code)) if isinstance(one, ast.Call))
        given = (part for one in calls if name_of(one) == "list_files" for part in one.args[1:2])
        return shuffle.library == "list_files" and not all(isinstance(one, ast.Constant) for one in given)
    return False
