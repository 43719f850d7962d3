"""Python that takes the same frames from a video each time. It loops, so all of its function is judged."""

import ast
import itertools
from collections.abc import Iterable, Iterator

from tfdata_doctor.edits import bindings, meanings
from tfdata_doctor.edits.file_reads import (
    LIBRARY,
    STEPS,
    FileRead,
    is_builtin,
    is_setting,
    is_there,
    names_in,
)
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Source, assigned_in, dotted, name_of

_STATEMENTS = (
    ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.For, ast.While, ast.Try,
    ast.Break, ast.Continue, ast.Pass, ast.Raise, ast.Return,
)  # fmt: skip
_BUILTINS = {"enumerate", "float", "int", "len", "list", "max", "min", "print", "range", "round", "set"}
_ERRORS = {"Exception", "FileNotFoundError", "IOError", "OSError", "RuntimeError", "ValueError"}
_OF_A_CAPTURE = {"get", "grab", "isOpened", "read", "release", "retrieve", "set"}
_CHANGES = {"append", "extend"}
_FUNCTIONS = STEPS | {"arange", "ceil", "copy", "floor", "linspace", "repeat", "tile", "zeros", "zeros_like"}
_VIEWS = {"asarray", "expand_dims", "reshape", "squeeze", "transpose"}


def video_reads(project: Project, places: Iterable[str]) -> Iterator[FileRead]:
    """Those that ran on any of these `file:line`s."""
    ran = set(places)
    for source in project.sources:
        calls = (one for one in source.parents if isinstance(one, ast.Call) and len(one.args) == 1)
        for call in (one for one in calls if source.imported(one.func) == "cv2.VideoCapture"):
            if (found := _read_of(project, source, call)) and not ran.isdisjoint(found.places):
                yield found


def _read_of(project: Project, source: Source, call: ast.Call) -> FileRead | None:
    """From the assignments just before the video is opened, to the function's end."""
    function, opening, path = source.scope(call), source.parents[call], call.args[0]
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or opening not in function.body:
        return None
    if not isinstance(opening, ast.Assign) or not isinstance(capture := opening.targets[0], ast.Name):
        return None
    given = {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
    of_path = bindings.loaded_in(path)
    fixed, start = given | of_path, function.body.index(opening)
    start -= len([*itertools.takewhile(lambda one: _only_prepares(one, fixed), function.body[:start][::-1])])
    code = function.body[start:]
    own = {name for one in code for name in assigned_in(one)}
    nodes = [node for one in code for node in _walk(one, path)]
    inputs, made = [path, *_inputs(source, nodes, own)], own - _views(nodes, own)
    is_closed = own.isdisjoint(fixed.union(*map(assigned_in, function.body[:start]))) and not any(
        isinstance(one, ast.Global | ast.Nonlocal | ast.Yield | ast.YieldFrom) for one in ast.walk(function)
    )
    settings = [one for one in inputs[1:] if dotted(one) not in of_path]
    if (
        is_closed
        and source.indent(code[0]) is not None
        and isinstance(code[-1], ast.Return)
        and all(_is_plain(source, one, capture.id, made) for one in nodes if one is not call)
        and _changed(nodes) <= made
        and all(is_setting(source, function, one) and is_there(source, function, one) for one in settings)
        and not _may_be_drawn(project, source, function, bindings.loaded_in(*settings) - of_path)
    ):
        return FileRead(source, code, inputs, [])
    return None


def _only_prepares(line: ast.stmt, fixed: set[str]) -> bool:
    """As `frames = []` does."""
    is_plain = isinstance(line, ast.Assign) and isinstance(line.value, ast.List | ast.Constant)
    return is_plain and fixed.isdisjoint(assigned_in(line))


def _walk(node: ast.AST, left_out: ast.AST) -> Iterator[ast.AST]:
    if node is not left_out:
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _walk(child, left_out)


def _inputs(source: Source, nodes: list[ast.AST], own: set[str]) -> Iterator[ast.expr]:
    """Each as far as it picks from something outside, as in `self.first_frames[path]`."""
    taken: set[ast.AST] = set()
    for one in nodes:
        if not isinstance(one, ast.Name) or one.id in own or source.imported(one) or one in taken:
            continue
        if one.id in (*_BUILTINS, *_ERRORS) and not source.is_local(one.id, one):
            continue
        top: ast.expr = one
        for outer in source.around(one):
            is_pick = isinstance(outer, ast.Attribute | ast.Subscript) and outer.value is top
            keys = bindings.loaded_in(outer.slice) if isinstance(outer, ast.Subscript) else {one.id}
            if not is_pick or getattr(source.parents[outer], "func", None) is outer or not keys or keys & own:
                break
            top = outer  # type: ignore[assignment]
        taken.update(names_in(top))
        yield top


def _is_plain(source: Source, node: ast.AST, capture: str, made: set[str]) -> bool:
    """It depends only on what it is given."""
    if isinstance(node, ast.Name) and node.id == capture:  # It cannot be kept, so it must not get out.
        return isinstance(node.ctx, ast.Store) or isinstance(source.parents[node], ast.Attribute)
    if isinstance(node, ast.ExceptHandler):
        return node.name is None
    if not isinstance(node, ast.Call):
        return isinstance(node, _STATEMENTS) or not isinstance(node, ast.stmt | ast.Lambda)
    name = name_of(node)
    if {word.arg for word in node.keywords} & {None, "out", "dst", "file", "key"}:
        return False
    if imported := source.imported(node.func):
        return bool(LIBRARY.match(imported)) and name in _FUNCTIONS
    if isinstance(node.func, ast.Name):
        return is_builtin(source, node, (*_BUILTINS, *_ERRORS))
    if dotted(node.func) == f"{capture}.{name}":
        return name in _OF_A_CAPTURE
    # A method of anything from outside may be the user's, such as `self.resize`.
    is_of_a_result = isinstance(getattr(node.func, "value", None), ast.Call) or _base(node.func) in made
    return name in _FUNCTIONS | _CHANGES and is_of_a_result


def _base(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return dotted(node)


def _changed(nodes: list[ast.AST]) -> set[str]:
    """The names whose objects are changed in place."""
    picks = (one for one in nodes if isinstance(one, ast.Attribute | ast.Subscript))
    return {
        *(_base(one) for one in picks if isinstance(one.ctx, ast.Store) or name_of(one) in _CHANGES),
        *(_base(one.target) for one in nodes if isinstance(one, ast.AugAssign)),
    }


def _views(nodes: list[ast.AST], own: set[str]) -> set[str]:
    """The names that may hold a part of something outside. A kept result would leave that unchanged."""
    pairs = [(one, one.value) for one in nodes if isinstance(one, ast.Assign)]
    pairs += [(one.target, one.iter) for one in nodes if isinstance(one, ast.For)]  # type: ignore[misc]
    views: set[str] = set()
    for _ in pairs:
        before = len(views)
        for line, value in pairs:
            if any(name in views or name not in own for name in _viewed(value)):
                views |= assigned_in(line)
        if len(views) == before:
            break
    return views


def _viewed(value: ast.AST) -> Iterator[str]:
    if isinstance(value, ast.Name):
        yield value.id
    elif isinstance(value, ast.Attribute | ast.Subscript):
        yield from _viewed(value.value)
    elif isinstance(value, ast.Call):
        parts = value.args[:1] if name_of(value) in _VIEWS else ()
        yield from (name for one in parts for name in _viewed(one))
    elif not isinstance(value, ast.BinOp | ast.List):
        yield from (name for one in ast.iter_child_nodes(value) for name in _viewed(one))


def _may_be_drawn(project: Project, source: Source, function: ast.FunctionDef, used: set[str]) -> bool:
    """A caller may draw the first frame at random, and no result would then be needed again."""
    given = (one for name in used for one in meanings.arguments(project, source, function, name))
    return any(place is source and not is_setting(place, place.scope(code), code) for place, code in given)
