"""Edits that put a stage before the maps that it follows."""

import ast
import re

from tfdata_doctor.fixes import moves
from tfdata_doctor.fixes.patching import specs
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.draft import Edit
from tfdata_doctor.fixes.patching.patch import Patch, check_names
from tfdata_doctor.fixes.patching.source import Function, Withheld, parameters, read_in
from tfdata_doctor.pipeline.stage import Role

# A map gives the same elements whether it comes before these or after them.
COMMUTE_WITH_MAPS = {"map", "prefetch", "repeat", "shard", "shuffle", "skip", "take"}
_COUNTS = {"shuffle": "buffer_size", "skip": "count"}


def move_before(fix: moves.MoveBefore, patch: Patch) -> None:
    calls = _calls(fix, patch)
    first, *between, last = calls
    if any(call.site.api == "batch" for call in between):
        _move_before_batches(patch, calls)
    elif last.site.api == "cache" and any(call.site.api != "map" or call.site.random for call in calls[:-1]):
        raise Withheld("a cache in another place would keep other things")
    elif not {call.site.api for call in calls} <= COMMUTE_WITH_MAPS | {last.site.api}:
        raise Withheld("a stage between them changes the elements")
    elif all(call.site.api == "map" for call in between) and _can_move(last, first):
        patch.move(last, first.before, first)
    else:
        move_maps_after(patch, calls)


def move_maps_after(patch: Patch, calls: list[Call]) -> None:
    for call in calls[:-1]:
        if call.site.api == "map":
            patch.move(call, calls[-1].after, calls[-1])


def _calls(fix: moves.MoveBefore, patch: Patch) -> list[Call]:
    last = patch.call(fix.stage.site(fix.stage.api) or fix.stage.site())
    first = patch.own_call(fix.maps[-1].site("map"))
    calls = patch.reshape(patch.program.path(first.site, last.site))
    if any(call.site.library for call in calls[:-1]) or last.site.library not in (None, "rejection_resample"):
        raise Withheld("a library makes one of the stages")
    patch.check_private(calls)
    effects = {effect for call in calls[:-1] for effect in call.site.effects}
    if "python" in effects:
        patch.differs("python-threads", "the map's Python code keeps no state between calls")
    if {"seeded", "updates_variable"} & effects:
        if not any(call.site.random for call in calls[:-1]):
            raise Withheld("the map updates state, so other calls would give other values")
        patch.differs("reorder", "seeded random draws may fall on other elements")
    return calls


def _can_move(call: Call, beside: Call) -> bool:
    try:
        check_names([*call.node.args, *call.node.keywords], call, beside)
    except Withheld:
        return False
    return True


def _move_before_batches(patch: Patch, calls: list[Call]) -> None:
    """It counted batches, and now counts elements."""
    first, *between, last = calls
    batches = [call for call in between if call.site.api == "batch"]
    if last.site.api not in _COUNTS or not {call.site.api for call in between} <= {
        "map",
        "batch",
        "prefetch",
    }:
        raise Withheld(f"{last.name} cannot be moved before a batch")
    name = _COUNTS[last.site.api]
    if not isinstance(count := last.site.arguments.get(name), int) or count < 0:
        raise Withheld(f"its {name} is not a plain number")
    for batch in batches:
        check_names([batch.argument("batch_size")], batch, first)
    if last.site.api == "shuffle":
        patch.check_unshared(last)
        patch.needs.add("reorder")
    last.set(**{name: " * ".join([last.operand(name), *(batch.operand("batch_size") for batch in batches)])})
    patch.move(last, first.before, first)


def drop_first(fix: moves.DropFirst, patch: Patch) -> None:
    if fix.stage.role is Role.SHARD:
        move_before(fix, patch)
        return
    calls = _calls(fix, patch)
    if len(calls) != 2:
        raise Withheld("more than one map lies before it")
    mapping, dropping = calls
    check_names([*mapping.node.args, *mapping.node.keywords], mapping, dropping)
    mapping.removed = True
    if fix.stage.role is Role.WINDOW:
        if not specs.is_single(mapping.site.spec) or not specs.is_single(
            patch.program.before(mapping.site).spec
        ):
            raise Withheld("its windows have several parts")
        name = _unused("window", mapping)
        dropping.after.append(f"map(lambda {name}: {name}.{mapping})")
    elif dropping.site.library:
        _test_before(mapping, dropping, "class_func")
        kind, element = _unused("kind", mapping), _unused("element", mapping)
        spread = "*" * patch.program.before(mapping.site).spec.startswith("(")
        mapping.set(
            map_func=f"lambda {kind}, {element}: ({kind}, {mapping.operand('map_func')}({spread}{element}))"
        )
        dropping.after.append(mapping)
    else:
        _test_before(mapping, dropping, "predicate")
        dropping.after.append(mapping)


def _test_before(mapping: Call, dropping: Call, argument: str) -> None:
    """The test calls the map's function itself. TensorFlow drops the ops whose results it does not use."""
    if mapping.site.random or set(mapping.site.effects) - {"reads_table"}:
        raise Withheld("the map does not give the same result twice")
    test, source = dropping.function(argument), dropping.source
    names = parameters(test)
    if not _reads_only_scalars(test, names, mapping.site.spec):
        raise Withheld("the test needs the part of the element that is costly to make")
    raw = ", ".join(parameters(mapping.function("map_func")))
    if (set(raw.split(", ")) - set(names)) & (read_in(test) | read_in(mapping.argument("map_func"))):
        raise Withheld("the names of the two functions would clash")
    mapped = f"{mapping.operand('map_func')}({raw})"
    if not isinstance(test, ast.Lambda):
        spread = "*" * (len(names) > 1)
        dropping.set(**{argument: f"lambda {raw}: {dropping.operand(argument)}({spread}{mapped})"})
        return
    plain = test.args.args[: len(names)]
    start, end = source.span(plain[0])[0], source.span(plain[-1])[1]
    dropping.draft.edits[test.args] = Edit(start, end, raw)
    for position, name in enumerate(names):
        for mention in source.mentions(name, test):
            dropping.draft.replace(mention, f"{mapped}[{position}]" if len(names) > 1 else mapped)


def _reads_only_scalars(test: Function, names: list[str], spec: str) -> bool:
    nodes = list(ast.walk(test))
    read = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
    if len(names) > 1:
        parts = dict(zip(names, specs.parts(spec), strict=False))
        return all(parts.get(name.id, "").endswith("[]") for name in read)
    keys = [n.slice for n in nodes if isinstance(n, ast.Subscript) and n.value in read]
    return len(keys) == len(read) and all(
        isinstance(key, ast.Constant) and re.search(rf"[{{ ]{re.escape(str(key.value))}: \w+\[\]", spec)
        for key in keys
    )


def _unused(name: str, call: Call) -> str:
    return call.draft.new_name(name) if name in read_in(call.node) else name
