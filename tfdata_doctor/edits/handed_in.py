"""The functions that callers hand to a helper for its maps. The collector saw only some of those callers."""

import ast
from collections.abc import Iterator

from tfdata_doctor.edits import bindings, meanings
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Function, Source, assigned_in, dotted, name_of
from tfdata_doctor.edits.written_call import WrittenCall

_RUN_THEIR_FIRST = ("partial", "py_function", "numpy_function", "function", "map_fn")


def may_draw(call: WrittenCall) -> bool:
    """Whether some caller may give it a random function."""
    project, scope = call.writer.project, call.scope
    if not (names := _parameters_run_by(call)):
        return False
    if isinstance(setting := call.source.function_given(call.site.file, call.site.span), ast.Attribute):
        return _setting_may_draw(project, call.source, setting)
    if not isinstance(scope, ast.FunctionDef) or scope.name.startswith("__"):  # No caller names it.
        return True
    if names & set().union(*map(assigned_in, scope.body)):
        return True
    for source, use in project.references(scope):
        if not isinstance(caller := source.parents[use], ast.Call) or caller.func is not use:
            return True
        given = bindings.bound(bindings.Definition(call.source, scope), caller.args, caller.keywords)
        for name in names:
            place, code = (source, given[name]) if name in given else (call.source, None)
            if not is_fixed(project, place, code or bindings.defaults(scope).get(name)):
                return True
    return False


def is_applied(call: WrittenCall) -> bool:
    """Whether its callers choose the function that it applies to each element."""
    return call.site.api != "from_generator" and bool(_parameters_run_by(call))


def _setting_may_draw(project: Project, source: Source, setting: ast.Attribute) -> bool:
    """As `config.features`. Whichever object a caller hands in, it has one of the values of that name."""
    values = [*meanings.settings(project, setting.attr)]
    functions = meanings.functions(project, source, setting)
    if not functions or not all(meanings.functions(project, *one) for one in values):
        return True
    return any(any(bindings.draws(project, *one)) for one in (*values, *functions))


def is_fixed(project: Project, source: Source, code: ast.expr | None) -> bool:
    """It is the project's own code, and no draw is to be found in it."""
    if code is None or isinstance(code, ast.Constant):
        return code is not None
    calls = (
        [ast.Call(code, [], [])] if dotted(code) else [n for n in ast.walk(code) if isinstance(n, ast.Call)]
    )
    is_known = (
        dotted(n.func).startswith("tf.") or bindings.definition(project, source, n.func) for n in calls
    )
    is_plain = bool(dotted(code)) or isinstance(code, ast.Lambda)
    return is_plain and all(is_known) and not any(any(bindings.draws(project, source, n)) for n in calls)


def _parameters_run_by(call: WrittenCall) -> set[str]:
    site, scope = call.site, call.scope
    if site.library or site.api not in ("map", "filter", "from_generator") or not isinstance(scope, Function):
        return set()
    given = {one.arg for one in ast.walk(scope.args) if isinstance(one, ast.arg)} - {"self"}
    values = [*_values(scope)]
    pending, seen = list[ast.AST]([call.source.function_given(site.file, site.span)]), set[str]()
    while pending:
        names = bindings.loaded_in(*_functions_in(pending.pop())) - seen
        pending += [code for name, code in values if name in names]
        seen |= names
    return seen & given


def _values(scope: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """What each of its names may stand for."""
    for node in ast.walk(scope):
        if isinstance(node, ast.FunctionDef) and node is not scope:
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield from ((name, node.value) for name in assigned_in(node))
        elif isinstance(node, ast.For):
            yield from ((name, node.iter) for name in assigned_in(node.target))


def _functions_in(code: ast.AST) -> list[ast.AST]:
    """What runs when it is called: a plain setting such as a size is no function."""
    if isinstance(code, ast.IfExp | ast.BoolOp):
        parts = code.values if isinstance(code, ast.BoolOp) else [code.body, code.orelse]
        return [one for part in parts for one in _functions_in(part)]
    if not isinstance(code, ast.Call | ast.Lambda | ast.FunctionDef):
        return [code]
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
    handing = (one for one in calls if name_of(one) in _RUN_THEIR_FIRST)
    firsts = (part for one in handing for part in [*one.args, *(word.value for word in one.keywords)][:1])
    return [*(one.func for one in calls if not isinstance(getattr(one.func, "value", 0), ast.Call)), *firsts]
