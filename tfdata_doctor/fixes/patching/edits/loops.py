"""The edit that takes `iter(dataset)` out of the training loop."""

import ast
import itertools

from tfdata_doctor.fixes import moves
from tfdata_doctor.fixes.patching.patch import Patch
from tfdata_doctor.fixes.patching.source import Withheld, assigned_in, name_of, read_in
from tfdata_doctor.ops import ENDLESS


def keep_iterator(fix: moves.KeepIterator, patch: Patch) -> None:
    call = patch.call(fix.site)
    source, scope = call.source, call.source.scope(call.node)
    if name_of(source.parents[call.node]) != "next" or call.name != "iter":
        raise Withheld("it is not written as next(iter(dataset))")
    (dataset,) = call.node.args
    inside = itertools.takewhile(lambda outer: outer is not scope, source.around(call.node))
    loops = [outer for outer in inside if isinstance(outer, ast.For | ast.While)]
    loops = list(itertools.takewhile(lambda loop: not read_in(dataset) & assigned_in(loop), loops))
    if not loops or not isinstance(dataset, ast.Name | ast.Attribute):
        raise Withheld("its dataset is not made before a loop in the same function")
    endless = (
        all(site.cardinality == ENDLESS for site in patch.program.inputs(call.site)) and call.site.inputs
    )
    name = call.draft.new_name("batches")
    patch.differs("reorder", "each step may take the next batch, where it now takes a first one")
    call.draft.insert_before(
        loops[-1], f"{name} = iter({source.of(dataset)}{'' if endless else '.repeat()'})"
    )
    call.draft.replace(call.node, name)
