"""Edits that cut whole batches or windows out of arrays, in place of single rows."""

import ast

from tfdata_doctor.fixes import sources
from tfdata_doctor.fixes.patching import specs
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.edits.batching import prepare_for_batches
from tfdata_doctor.fixes.patching.edits.moving import COMMUTE_WITH_MAPS
from tfdata_doctor.fixes.patching.patch import Patch, check_names
from tfdata_doctor.fixes.patching.source import Withheld, name_of, parameters

# It draws as Keras does, so that a seed gives the order that it gave.
_TIMESERIES = '''
def NAME(
    data, targets, sequence_length, sequence_stride=1, sampling_rate=1,
    batch_size=128, shuffle=False, seed=None,
):
    """The windows of timeseries_dataset_from_array, cut out a whole batch at a time."""
    offsets = {np}.arange(sequence_length) * sampling_rate
    starts = {np}.arange(0, len(data) - offsets[-1], sequence_stride)
    arrays = [{tf}.convert_to_tensor(data)]
    if targets is not None:
        starts = starts[starts < len(targets)]
        arrays.append({tf}.convert_to_tensor(targets))
    if shuffle:
        seed = {np}.random.randint(10**6) if seed is None else seed
        starts = {np}.random.RandomState(seed).permutation(starts)
    ds = {tf}.data.Dataset.from_tensor_slices(starts)
    ds = ds.shuffle(8 * (batch_size or 128), seed) if shuffle else ds
    ds = ds.batch(batch_size) if batch_size else ds

    def cut(starts):
        windows = {tf}.gather(arrays[0], starts[..., None] + offsets)
        return windows if targets is None else (windows, {tf}.gather(arrays[1], starts))

    return ds.map(cut, num_parallel_calls={tf}.data.AUTOTUNE)
'''
_TIMESERIES_ARGUMENTS = (
    "data", "targets", "sequence_length", "sequence_stride", "sampling_rate", "batch_size", "shuffle", "seed",
)  # fmt: skip


def gather_windows(fix: sources.GatherWindows, patch: Patch) -> None:
    (call,) = patch.reshape([patch.call(fix.stage.site()).site])
    node, draft = call.node, call.draft
    if call.name != call.site.library or any(isinstance(given, ast.Starred) for given in node.args):
        raise Withheld(f"{call.site.library} is not called by its name, with its arguments written out")
    if node.args[len(_TIMESERIES_ARGUMENTS) :] or {word.arg for word in node.keywords} - {
        *_TIMESERIES_ARGUMENTS
    }:
        raise Withheld("it is given further arguments, such as start_index")
    patch.needs.add("vectorize")
    code = _TIMESERIES.format(tf=call.tf, np=draft.module("numpy", "np", node))
    draft.replace(node.func, draft.define(node, "timeseries_in_batches", code))


def gather_rows(fix: sources.GatherRows, patch: Patch) -> None:
    first, batch = (
        patch.own_call(fix.source.site("from_tensor_slices")),
        patch.own_call(fix.batch.site("batch")),
    )
    calls = patch.reshape(patch.program.path(first.site, batch.site))
    if not {call.site.api for call in calls[1:-1]} <= COMMUTE_WITH_MAPS:
        raise Withheld("a stage before the batch looks at the rows")
    table, length = _name_the_table(patch, calls)
    tf = first.tf
    first.draft.replace(first.node, f"{tf}.data.Dataset.range({length})")
    _cut_after(patch, calls, "rows", f"{tf}.gather(PART, rows)", table)


def slice_windows(fix: sources.SliceWindows, patch: Patch) -> None:
    first, last = (
        patch.own_call(fix.source.site("from_tensor_slices")),
        patch.own_call(fix.joining.site("flat_map")),
    )
    calls = patch.reshape(patch.program.path(first.site, last.site))
    window = calls[-2]
    if window.site.api != "window" or any(call.site.api != "map" for call in calls[1:-2]):
        raise Withheld("a stage before the window is no map")
    settings = window.site.arguments
    if (
        not settings.get("drop_remainder")
        or settings.get("stride", 1) != 1
        or not _only_batches(last, window)
    ):
        raise Withheld("its windows are not whole runs of rows, each made one batch")
    size = window.operand("size")
    shift = (
        window.operand("shift")
        if window.given("shift") and settings.get("shift") != settings.get("size")
        else size
    )
    for call in (first, last):
        check_names([window.argument("size"), *filter(None, [window.given("shift")])], window, call)
    table, length = _name_the_table(patch, calls)
    first.draft.replace(first.node, f"{first.tf}.data.Dataset.range(0, {length} - {size} + 1, {shift})")
    window.removed = last.removed = True
    shape = f"{first.tf}.gather(PART, start + {first.tf}.range({size}, dtype=start.dtype))"
    _cut_after(patch, calls, "start", shape, table)


def _only_batches(joining: Call, window: Call) -> bool:
    """Whether its function is `lambda window: window.batch(size)`."""
    function = joining.function("map_func")
    body = function.body if isinstance(function, ast.Lambda) else getattr(function.body[-1], "value", None)
    if (
        not isinstance(body, ast.Call)
        or not body.args
        or (isinstance(function.body, list) and function.body[1:])
    ):
        return False
    on_window = name_of(body) == "batch" and [ast.unparse(body.func)] == [
        f"{p}.batch" for p in parameters(function)
    ]
    return on_window and ast.unparse(body.args[0]) == ast.unparse(window.argument("size"))


def _name_the_table(patch: Patch, calls: list[Call]) -> tuple[str, str]:
    """Give the arrays a name of their own, as tensors. Return it, and the code for their length."""
    first, last = calls[0], calls[-1]
    patch.check_private(calls)
    scope = first.source.scope(first.node)
    if (
        not first.site.fixed_shape
        or scope is not last.source.scope(last.node)
        or first.source.is_conditional(first.node)
    ):
        raise Withheld("its arrays are not dense, or are sliced far from where they are batched")
    if isinstance(scope, ast.Lambda):
        raise Withheld("its arrays are sliced inside a lambda")
    patch.needs.add("vectorize")
    table, tf, arrays = first.draft.new_name("arrays"), first.tf, first.source.of(first.argument("tensors"))
    # This turns lists and series into tensors just as `from_tensor_slices` does.
    first.draft.insert_before(
        first.node, f"{table} = {tf}.data.Dataset.from_tensors({arrays}).get_single_element()"
    )
    return table, f"len({table})" if specs.is_single(
        first.site.spec
    ) else f"len({tf}.nest.flatten({table})[0])"


def _cut_after(patch: Patch, calls: list[Call], index: str, cut: str, table: str) -> None:
    first, last = calls[0], calls[-1]
    if specs.is_single(first.site.spec):
        last.after.append(f"map(lambda {index}: {cut.replace('PART', table)})")
    else:
        every = f"{first.tf}.nest.map_structure(lambda part: {cut.replace('PART', 'part')}, {table})"
        last.after.append(f"map(lambda {index}: {every})")
    for call in calls[1:-1]:
        if call.site.api == "map":
            prepare_for_batches(patch, call)
            patch.move(call, last.after, last)
