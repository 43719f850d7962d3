"""The calls that would help to build a dataset under another setting, and that this run left out."""

import ast
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.calls.signatures import METHODS
from tfdata_doctor.edits import bindings, handed_in, meanings
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Function, Source, assigned_in, dotted, name_of
from tfdata_doctor.errors import Refused

_JOINING = ("zip", "concatenate", "sample_from_datasets", "choose_from_datasets")
_PICKING = ("take", "skip", "shard", "window", "padded_batch")
_SAME_IN_EACH_EPOCH = (
    "assert_cardinality", "batch", "cache", "concatenate", "enumerate", "from_tensor_slices", "from_tensors",
    "ignore_errors", "prefetch", "range", "unbatch", "with_options", "zip", "CsvDataset",
    "FixedLengthRecordDataset", "TextLineDataset", "TFRecordDataset",
)  # fmt: skip
_DEEPEST = 6  # helpers in helpers, which also ends a recursion

Step = tuple[Source, ast.Call]


class Found(NamedTuple):
    source: Source
    node: ast.AST
    way: tuple[Step, ...] = ()  # the calls of the helpers that it stands in


def varying(project: Project, graph: Graph, starts: list[Found], *, is_shuffled: bool) -> list[Step]:
    """Those that may give other elements in each epoch, or never end. The earliest first.

    A helper that is called under a condition stands for the calls in it.
    """
    seen, reached, start = {call.span for call in graph}, list(dict.fromkeys(starts)), starts[0]
    for found in reached:
        reached += [one for one in dict.fromkeys(_inputs(project, found)) if one not in reached]
    steps: dict[Step, None] = {}
    for source, node, way in reached:
        if not isinstance(node, ast.Call) or source.position(node) in seen:
            continue
        if _varies(project, source, node, start, is_shuffled):
            steps[next((one for one in way if one[0].is_conditional(one[1])), (source, node))] = None
    return sorted(steps, key=lambda step: step[0].span(step[1])[1])


def _varies(project: Project, source: Source, call: ast.Call, start: Found, is_shuffled: bool) -> bool:
    name, given = name_of(call), [*call.args, *(word.value for word in call.keywords)]
    name = name_of(given[0]) if name == "apply" and given else name
    if name in ("map", "filter", "flat_map", "interleave") and given:
        is_beside = (
            name == "map" and source is start.source and source.scope(call) is source.scope(start.node)
        )
        code = [given[0], *(one for _, one in meanings.functions(project, source, given[0]))]
        return is_beside or any(map(_repeats, code)) or not handed_in.is_fixed(project, source, given[0])
    if name in _PICKING:
        return is_shuffled
    if name in _SAME_IN_EACH_EPOCH or _helpers(project, source, call):
        return False
    if classes := meanings.named(project, ast.ClassDef, name):  # a dataset of the user's own
        datasets = (found for found in classes if _may_be_a_dataset(found[1]))
        return any(_repeats(one) or any(bindings.draws(project, place, one)) for place, one in datasets)
    return name in METHODS or source.is_conditional(call)  # Any other has run, and made no stage.


def _helpers(project: Project, source: Source, call: ast.Call) -> list[tuple[Source, Function]]:
    """The project's own functions that it may run on a dataset, also through `apply`."""
    if name_of(call) == "apply" and call.args and dotted(call.args[0]):
        found = bindings.definition(project, source, call.args[0])
        return [found] if found else []
    return [] if name_of(call) in METHODS else meanings.functions(project, source, call.func)


def _may_be_a_dataset(kind: ast.AST) -> bool:
    """Any other only builds them, in methods that are followed by themselves."""
    assert isinstance(kind, ast.ClassDef)
    has_base = any(name_of(one) not in ("object", "ABC") for one in kind.bases)
    return has_base or any(getattr(one, "name", "") == "__new__" for one in kind.body)


def _repeats(code: ast.AST) -> bool:
    return any(name_of(node) == "repeat" for node in ast.walk(code))


def _inputs(project: Project, found: Found) -> Iterator[Found]:
    source, node, way = found
    parts: list[ast.expr] = []
    match node:
        case ast.Call(called, given):
            parts = [called.value] if isinstance(called, ast.Attribute) else []
            parts += given if name_of(called) in _JOINING else []
            for place, helper in _helpers(project, source, node) if len(way) < _DEEPEST else ():
                yield from (Found(*one, (*way, (source, node))) for one in meanings.returned(place, helper))
        case ast.IfExp(_, first, second):
            parts = [first, second]
        case ast.Tuple(elts) | ast.List(elts) | ast.Dict(values=elts):
            parts = elts
        case ast.Subscript(part) | ast.ListComp(part):
            parts = [part]
        case ast.Name() | ast.Attribute() if dotted(node):
            yield from _assigned(project, found)
    yield from (Found(source, part, way) for part in parts)


def _assigned(project: Project, found: Found) -> Iterator[Found]:
    """The values that a variable may have there."""
    source, node, way = found
    name, scope, start = dotted(node), source.scope(node), source.span(source.statement(node))[0]
    blocks = [source.block(one) for one in source.around(node) if isinstance(one, ast.stmt)]
    steps = (one for one in ast.walk(scope) if isinstance(one, ast.Assign) and name in assigned_in(one))
    earlier = [one for one in steps if source.span(one)[1] <= start and source.scope(one) is scope]
    for step in sorted(earlier, key=source.span, reverse=True):
        if not _excludes(source, step, node):
            yield Found(source, step.value, way)
        if any(step in block for block in blocks):
            return
    if name.startswith("self."):
        others = meanings.members(meanings.family(project, source, node)[0], name.removeprefix("self."))
        yield from (Found(place, one) for place, one in others if place.scope(one) is not scope)
    elif isinstance(scope, ast.FunctionDef) and way:
        (place, call), given = way[-1], {}
        with contextlib.suppress(Refused):
            given = bindings.bound(bindings.Definition(source, scope), call.args, call.keywords)
        yield from [Found(place, given[name], way[:-1])] if name in given else ()
    elif isinstance(scope, ast.FunctionDef):
        yield from (Found(*one) for one in meanings.arguments(project, source, scope, name))


def _excludes(source: Source, first: ast.AST, second: ast.AST) -> bool:
    """Whether they are in different branches of one `if`, or the branch of the first is left by a return."""
    ways = [{one, *source.around(one)} for one in (first, second)]
    branching = (outer for outer in ways[0] & ways[1] if isinstance(outer, ast.If))
    own = (source.block(one) for one in ways[0] - ways[1] if isinstance(one, ast.stmt))
    return any(isinstance(block[-1], ast.Return) and ways[1].isdisjoint(block) for block in own) or any(
        ways[0].isdisjoint(outer.body) != ways[1].isdisjoint(outer.body) for outer in branching
    )
