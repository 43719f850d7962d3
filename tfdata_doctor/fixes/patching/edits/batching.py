"""Edits that make a stage work on whole batches."""

import ast
import math

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import batches, sources
from tfdata_doctor.fixes.patching import specs
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.draft import Edit
from tfdata_doctor.fixes.patching.edits.moving import COMMUTE_WITH_MAPS, move_maps_after
from tfdata_doctor.fixes.patching.patch import Patch
from tfdata_doctor.fixes.patching.source import Withheld, name_of

_MASKING = '''
def NAME(keep):
    """Turn a filter's test into a function that drops rows from a batch."""

    def masked(*parts):
        mask = keep(*parts)
        kept = {tf}.nest.map_structure(lambda part: {tf}.boolean_mask(part, mask), parts)
        return kept if len(kept) > 1 else kept[0]

    return masked
'''
_GENERATING = '''
def NAME(generator, *signature, args=None, **keywords):
    """The rows of from_generator, which leave Python {size} at a time."""
    spec = {tf}.data.Dataset.from_generator(generator, *signature, **keywords).element_spec
    batched = {tf}.nest.map_structure(lambda part: {tf}.TensorSpec([None, *part.shape], part.dtype), spec)

    def batches(*args):
        rows = ({copy} for row in generator(*args))  # Copies: it may reuse its arrays.
        while batch := list({itertools}.islice(rows, {size})):
            yield {stack}

    return {tf}.data.Dataset.from_generator(batches, args=args, output_signature=batched).unbatch()
'''
# By the first character of the element's description: how to copy a row, and how to stack a batch.
_ROWS = {
    "(": ("tuple(map({np}.array, row))", "tuple(map({np}.stack, zip(*batch)))"),
    "{": (
        "{{key: {np}.array(row[key]) for key in spec}}",
        "{{key: {np}.stack([row[key] for row in batch]) for key in spec}}",
    ),
    "": ("{np}.array(row)", "{np}.stack(batch)"),
}
_PADDING = '''
def NAME(*parts):
    """Pad each length that varies up to a power of two, so that the model sees few shapes."""

    def padded(part):
        lengths = {tf}.shape(part)
        powers = {tf}.math.ceil({tf}.math.log({tf}.cast(lengths, {tf}.float64) - 0.5) / {log2})
        rounded = {tf}.cast(2**powers, {tf}.int32)
        varies = [int(axis > 0 and length is None) for axis, length in enumerate(part.shape)]
        extra = ({tf}.maximum(rounded, lengths) - lengths) * varies
        return {tf}.ensure_shape({tf}.pad(part, {tf}.stack([0 * extra, extra], 1)), part.shape)

    parts = {tf}.nest.map_structure(padded, parts)
    return parts if len(parts) > 1 else parts[0]
'''


def vectorize(fix: batches.Vectorize, patch: Patch) -> None:
    """The map moves after the user's batch. The batch never moves, so shuffles and windows see rows."""
    mapping = patch.own_call(fix.stage.site("map"))
    path = _path_to_batch(patch, mapping.site, fix.batch.site("batch") if fix.batch else None)
    calls = patch.reshape(path or [mapping.site])
    for call in calls:
        if call.site.api == "map":
            prepare_for_batches(patch, call)
    if path:
        patch.check_private(calls)
        move_maps_after(patch, calls)
        return
    unbatch = "unbatch()"
    if (mapping.site.cardinality or 0) > 0:  # Keras and `len` need the length, which `unbatch` can lose.
        if not isinstance(mapping.receiver, ast.Name):
            raise Withheld("the dataset would lose its length")
        unbatch += f".apply({mapping.tf}.data.experimental.assert_cardinality(len({mapping.receiver.id})))"
    mapping.before.append(f"batch({fix.size})")
    mapping.after.append(unbatch)
    mapping.inline = True


def _path_to_batch(patch: Patch, first: CallSite, batch: CallSite | None) -> list[CallSite]:
    try:
        path = patch.program.path(first, patch.own_call(batch).site)
    except Withheld:
        return []
    passable = all(site.api in COMMUTE_WITH_MAPS and not site.library for site in path[:-1])
    return path if passable and all(_takes_batches(site) for site in path if site.api == "map") else []


def _takes_batches(site: CallSite) -> bool:
    return site.on_batches in ("same", "same_shapes", "with_parse_example")


def prepare_for_batches(patch: Patch, call: Call) -> None:
    instances = patch.program.instances(call.site)
    if not all(map(_takes_batches, instances)):
        raise Withheld("its function was not shown to give the same results for a batch")
    if patch.program.uses(call.source.scope(call.node)) > len(instances):
        patch.check_unshared(call)
    patch.needs.add("vectorize")
    if call.site.on_batches == "same_shapes":
        patch.differs("vectorize", "its random draws may fall on other elements")
    if call.site.on_batches == "with_parse_example":
        # `parse_example` takes a single record too, so other users of the function are not affected.
        nodes = ast.walk(call.function("map_func"))
        if not (
            parsers := [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == "parse_single_example"]
        ):
            raise Withheld("its function does not call parse_single_example itself")
        for parser in parsers:
            end = call.source.span(parser)[1]
            call.draft.edits[parser] = Edit(end - len(parser.attr), end, "parse_example")


def drop_unbatch(fix: batches.DropUnbatch, patch: Patch) -> None:
    """The later batch takes the place of the earlier."""
    first, last = (
        patch.own_call(fix.batch.site("batch")),
        patch.own_call(fix.rebatch.site("batch") if fix.rebatch else None),
    )
    calls = patch.reshape(patch.program.path(first.site, last.site))
    if [call.site.api for call in calls] != ["batch", "map", "unbatch", "batch"] or first.site.arguments.get(
        "drop_remainder"
    ):
        raise Withheld("the stages between the two batches depend on their size")
    patch.check_private(calls)
    patch.differs("vectorize", "its function treats each row of a batch on its own")
    first.removed = calls[2].removed = True
    patch.move(last, first.after, first)


def mask_batches(fix: batches.MaskBatches, patch: Patch) -> None:
    (call,) = patch.reshape([patch.own_call(fix.stage.site("filter")).site])
    prepare_for_batches(patch, call)
    masking = call.draft.define(call.node, "masking", _MASKING.format(tf=call.tf))
    call.removed = True
    call.after += (
        f"batch({fix.size})",
        f"map({masking}({call.source.of(call.argument('predicate'))}))",
        "unbatch()",
    )


def yield_batches(fix: sources.YieldBatches, patch: Patch) -> None:
    site = patch.program.result(patch.own_call(fix.stage.site("from_generator")).site)
    (call,) = patch.reshape([site])
    if not site.fixed_shape or not specs.is_flat(site.spec) or "string" in site.spec:
        raise Withheld("its rows are not plain arrays of fixed shapes")
    patch.needs.add("vectorize")
    readers = patch.program.readers(site)
    if [(one.api, one.arguments.get("batch_size")) for one in readers] != [("batch", fix.size)]:
        patch.differs("python-threads", f"the generator may run {fix.size} rows ahead of the loop")
    numpy, itertools = (
        call.draft.module(name, usual, call.node) for name, usual in (("numpy", "np"), ("itertools",) * 2)
    )
    copy, stack = (code.format(np=numpy) for code in _ROWS.get(site.spec[0], _ROWS[""]))
    code = _GENERATING.format(tf=call.tf, size=fix.size, itertools=itertools, copy=copy, stack=stack)
    call.draft.replace(call.node.func, call.draft.define(call.node, "from_generator_in_batches", code))


def fix_shapes(fix: batches.FixShapes, patch: Patch) -> None:
    (call,) = patch.reshape([patch.own_call(fix.site).site])
    if name_of(call.node) != "padded_batch" or "string" in call.site.spec or call.given("padding_values"):
        raise Withheld("its batches are not padded with zeros")
    code = _PADDING.format(tf=call.tf, log2=round(math.log(2), 9))
    call.after.append(f"map({call.draft.define(call.node, 'pad_to_few_shapes', code)})")
