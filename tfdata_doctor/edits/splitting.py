"""Write a map's function as two, so that a cache can go between. Its other callers keep the whole."""

import ast
import textwrap
from collections.abc import Sequence
from itertools import takewhile

from tfdata_doctor.calls.graph import Call
from tfdata_doctor.context import FunctionLine
from tfdata_doctor.edits import bindings
from tfdata_doctor.edits.bindings import loaded_in
from tfdata_doctor.edits.draft import Draft, Splice
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Source, assigned_in, dotted, is_method, locals_of, name_of, positional
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused

_NO_TENSORS = (ast.List, ast.ListComp, ast.Lambda)


class FunctionSplit:
    """A cut is the number of the function's statements that come before it."""

    def __init__(self, project: Project, call: Call, before: Call) -> None:
        """`before` is the dataset that the map reads."""
        self._caller = project.source(call.file)
        mapped = self._caller.function_given(call.file, call.span)
        self._bound = bound = bindings.binding(project, self._caller, mapped)
        self._source, self._function = source, function = bound.definition
        given = function.args
        if (
            given.vararg
            or given.kwarg
            or {*map(name_of, function.decorator_list)} - {"function", "staticmethod"}
        ):
            raise Refused("its function is decorated, or takes any number of arguments")
        self._lines = [bound.definition.lines_of(statement, call.lines) for statement in function.body]
        self._inner = locals_of(bound.wrapper) if bound.wrapper else set()
        self._given = [name for name, value in bound.arguments.items() if loaded_in(value) & self._inner]
        if not bound.wrapper:
            is_flat = before.element and not before.element.is_nested
            count = before.components if before.element and before.element.outer == "tuple" else 1
            free = [name for name in positional(function) if name not in bound.arguments]
            self._given = (
                free[:count] if is_flat else [n for n in free if n not in bindings.defaults(function)]
            )
        self._data, self._late = [set(self._given)], list[ast.stmt]()  # The first has an entry for each cut.
        for statement, lines in zip(function.body, self._lines, strict=True):
            is_random = any(line.varies for line in lines) or any(bindings.draws(project, source, statement))
            if not self._passes(statement, is_random):
                break

    def _passes(self, statement: ast.stmt, is_random: bool) -> bool:
        """Whether a cut can follow the statement. A draw that needs no data moves to after the cut."""
        data, read = self._data[-1], loaded_in(statement)
        is_random = is_random or any(read & assigned_in(late) for late in self._late)
        returns = self._returns_early(statement) or (
            isinstance(statement, ast.Return) and not self._is_inside
        )
        if returns or (is_random and read & data):
            return False
        self._late += [statement] if is_random else []
        self._data.append(
            data | self._changed_by(statement) if read & data else data - assigned_in(statement)
        )
        return True

    @staticmethod
    def _returns_early(statement: ast.stmt) -> bool:
        is_branch = not isinstance(statement, ast.FunctionDef | ast.Return)
        return is_branch and any(isinstance(node, ast.Return) for node in ast.walk(statement))

    def _changed_by(self, statement: ast.stmt) -> set[str]:
        """Also a container that it fills."""
        filled = (
            n.value
            for n in ast.walk(statement)
            if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)
        )
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
                return {name} & locals_of(self._function) - {"self"}
        return (assigned_in(statement) | {*map(dotted, filled)}) & locals_of(self._function)

    @property
    def _is_inside(self) -> bool:
        """Whether its wrapper does more than call it."""
        return bool(self._bound.wrapper) and self._call is not self._bound.written

    @property
    def _call(self) -> ast.AST:
        return self._caller.parents[self._bound.reference]

    @property
    def cuts(self) -> dict[int, list[FunctionLine]]:
        """Each with the lines before it."""
        kept = [
            [] if one in self._late else lines
            for one, lines in zip(self._function.body, self._lines, strict=True)
        ]
        found = {cut: [line for lines in kept[:cut] for line in lines] for cut in range(1, len(self._data))}
        return {cut: lines for cut, lines in found.items() if any(line.ops for line in lines)}

    def write(self, cut: int | None, call: WrittenCall) -> str:
        """Give the map the part before the cut, by default the last. Return the code of the rest."""
        if not self.cuts:
            raise Refused("its function has no fixed part of its own")
        cut, bound = cut or max(self.cuts), self._bound
        if cut == len(self._function.body):
            return self._around(call, self._caller.of(bound.reference), "$kept")
        passed, settings, repeated = self._needs(cut)
        fixed, rest = self._define(
            call.writer.draft(self._source.recorded_path), cut, passed, settings, repeated
        )
        if isinstance(bound.reference, ast.Attribute):
            fixed, rest = (f"{self._caller.of(bound.reference.value)}.{name}" for name in (fixed, rest))
        elif self._source is not self._caller:
            alias = bindings.imported_as(self._caller, dotted(bound.reference))
            end = self._caller.span(alias or bound.reference)[1]
            call.draft.edits[alias] = Splice(end, end, f", {fixed}, {rest}")
        words = "".join(
            f", {name}={self._caller.of(bound.arguments[name])}"
            for name in settings
            if name in bound.arguments
        )
        if self._is_inside:
            return self._around(call, fixed, f"{rest}({'*' if passed[1:] else ''}$kept{words})")
        first = _swapped(self._caller, bound.written, bound.reference, fixed)
        call.set(map_func=f"lambda {self._signature}: {first}" if bound.wrapper else first)
        return (
            f"{call.draft.module('functools', 'functools', call.node)}.partial({rest}{words})"
            if words
            else rest
        )

    @property
    def _signature(self) -> str:
        assert self._bound.wrapper
        given, names = bindings.defaults(self._bound.wrapper), positional(self._bound.wrapper)
        if given or set(names) != self._inner:
            raise Refused("its wrapper takes more than the element's parts")
        return ", ".join(names)

    def _around(self, call: WrittenCall, fixed: str, rest: str) -> str:
        """The wrapper's other work comes after the cut, and gets the element's other parts."""
        source, body, inner = self._caller, self._bound.written, self._call
        assert isinstance(inner, ast.Call)
        holders = takewhile(lambda outer: outer is not self._bound.wrapper, source.around(inner))
        if not all(
            isinstance(
                n, ast.Call | ast.Tuple | ast.Dict | ast.BinOp | ast.keyword | ast.Starred | ast.Return
            )
            for n in holders
        ):
            raise Refused("its function is not called in every case")
        outside = {n.id for n in ast.walk(body) if isinstance(n, ast.Name) and inner not in source.around(n)}
        others = [name for name in self._signature.split(", ") if name in outside]
        kept, first = call.draft.new_name("cached"), _swapped(source, inner, inner.func, fixed)
        call.set(map_func=f"lambda {self._signature}: ({first}, {', '.join(others)})".replace(", )", ",)"))
        later = _swapped(source, body, inner, rest.replace("$kept", kept))
        is_bare = isinstance(body, ast.Tuple) and not isinstance(self._bound.wrapper, ast.Lambda)
        return f"lambda {', '.join([kept, *others])}: {f'({later})' if is_bare else later}"

    def _needs(self, cut: int) -> tuple[list[str], list[str], list[ast.stmt]]:
        """Of the part after the cut: the tensors, the parameters, and the earlier statements without data."""
        function, data, repeated = self._function, self._data[cut], list[ast.stmt]()
        fixed, needed = function.body[:cut], loaded_in(*function.body[cut:])
        for place, statement in reversed(list(enumerate(fixed))):
            has_data = statement not in self._late and loaded_in(statement) & self._data[place]
            if statement in self._late or (not has_data and self._changed_by(statement) & needed - data):
                repeated.insert(0, statement)
                needed |= loaded_in(statement)
        made = (name for statement in fixed for name in sorted(self._changed_by(statement)))
        passed = [name for name in dict.fromkeys((*made, *self._given)) if name in needed & data]
        for name in passed:
            setting = [statement for statement in fixed if name in assigned_in(statement)]
            is_sure = name in self._given or any(isinstance(one, ast.Assign) for one in setting)
            is_mixed = any(name in assigned_in(one) | loaded_in(one) for one in repeated)
            if not is_sure or is_mixed or any(map(_makes_no_tensor, setting)):
                raise Refused(f"{name} cannot be handed from its fixed part to the rest")
        own = [*positional(function), *(one.arg for one in function.args.kwonlyargs)]
        return (
            passed,
            [name for name in own if name in needed and name not in (*data, *self._given)],
            repeated,
        )

    def _define(
        self, draft: Draft, cut: int, passed: list[str], settings: list[str], repeated: Sequence[ast.stmt]
    ) -> tuple[str, str]:
        """The statements stay where they are, so that other edits of them still apply."""
        source, function = self._source, self._function
        outer, inner = source.indent(function), source.indent(function.body[cut])
        if outer is None or inner is None or any(source.indent(one) is None for one in function.body):
            raise Refused("its function has several statements on one line")
        if draft.names.setdefault(function, repr((cut, passed))) != repr((cut, passed)):
            raise Refused("an earlier change has split its function elsewhere")
        for part in ("fixed_part", "rest"):
            wanted = f"{'_' if function.name[0] == '_' else ''}{part}_of_{function.name.strip('_')}"
            draft.names[function, part] = draft.names.get((function, part)) or draft.new_name(wanted)
        fixed, rest = draft.names[function, "fixed_part"], draft.names[function, "rest"]

        start = source.text.index(function.name, source.span(function)[0] + len("def "))
        draft.edits[function, "name"] = Splice(start, start + len(function.name), fixed)
        if function.returns:
            start, end = source.span(function.returns)
            draft.edits[function.returns] = Splice(source.text.rindex(")", 0, start) + 1, end, "")
        for statement in (one for one in repeated if one in self._late):
            draft.delete(statement)

        holder = source.parents[function]
        owner = (
            "self." if is_method(function) else f"{holder.name}." if isinstance(holder, ast.ClassDef) else ""
        )
        gap = "\n" * (2 if outer else 3) + outer
        given = bindings.defaults(function)
        taken = [*(["self"] if is_method(function) else []), *passed, *(["*"] if settings else [])]
        taken += [f"{name}={source.of(given[name])}" if name in given else name for name in settings]
        static = f"@staticmethod\n{outer}" if owner and not is_method(function) else ""
        end = source.line_around(source.span(function.body[cut - 1])[1])[1]
        end += len(source.newline)
        draft.edits[function, "cut"] = Splice(
            end,
            end,
            f"{inner}return {', '.join(passed)}{gap}{static}def {rest}({', '.join(taken)}):\n"
            + "".join(f"{inner}{source.of(one)}\n" for one in repeated),
        )

        arguments = [
            *positional(function),
            *(f"{one.arg}={one.arg}" for one in function.args.kwonlyargs),
        ]
        first = f"{'*' if passed[1:] else ''}{owner}{fixed}({', '.join(arguments)})"
        whole = ast.parse(ast.unparse(function)).body[0]
        assert isinstance(whole, ast.FunctionDef)
        whole.body = ast.parse(
            f"return {owner}{rest}({', '.join([first, *(f'{n}={n}' for n in settings)])})"
        ).body
        text = textwrap.indent(
            ast.unparse(whole).replace("    return", f"{inner.removeprefix(outer)}return"), outer
        )
        end = source.line_around(source.span(function)[1])[1]
        draft.edits[function, "whole"] = Splice(end, end, gap + text.lstrip())
        return fixed, rest


def _makes_no_tensor(statement: ast.stmt) -> bool:
    """A cache would turn its value into one, or fail to."""
    if not isinstance(statement, ast.Assign):
        return isinstance(statement, ast.FunctionDef)
    calls = [node for node in ast.walk(statement.value) if isinstance(node, ast.Call)]
    is_static = any(
        isinstance(n, ast.Attribute) and n.attr in ("shape", "dtype") for n in ast.walk(statement.value)
    )
    is_packed = isinstance(statement.value, ast.Tuple) and isinstance(statement.targets[0], ast.Name)
    is_traced = any(ast.unparse(call.func).startswith("tf.") for call in calls)
    return isinstance(statement.value, _NO_TENSORS) or is_packed or (is_static and not is_traced)


def _swapped(source: Source, whole: ast.expr, part: ast.expr, text: str) -> str:
    (start, end), (left, right) = source.span(whole), source.span(part)
    return source.text[start:left] + text + source.text[right:end]
