"""Edits to the user's files, gathered until they are turned into a diff."""

import ast
import itertools
import re
import textwrap
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tfdata_doctor.fixes.patching import unified
from tfdata_doctor.fixes.patching.source import Source, Withheld, assigned_in


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Draft:
    """The edits to one file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.edits: dict[Hashable, Edit] = {}  # A later edit of the same thing replaces the earlier.
        self._new_names: set[str] = set()

    def replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        self.edits[node] = Edit(*self.source.span(node), text)

    def insert_before(self, node: ast.AST, code: str, blank_lines: int = 0, key: Hashable = None) -> None:
        """Put statements before the one that holds `node`, and before the comment above it."""
        source, statement = self.source, self.source.statement(node)
        start = source.span(statement)[0]
        indent = source.text[source.line_around(start)[0] : start]
        if indent.strip() or source.text.startswith("elif", start):
            raise Withheld("no statement can be put before its line")
        if decorators := getattr(statement, "decorator_list", None):
            start = source.span(decorators[0])[0]
        start = source.line_around(start)[0]
        while (
            start > 1 and source.text[(above := source.line_around(start - 1)[0]) : start].lstrip()[:1] == "#"
        ):
            if above <= 1:  # The file's first lines may say how to run it or to decode it.
                break
            start = above
        text = textwrap.indent(code, indent) + "\n" * (1 + blank_lines)
        self.edits[key or (start, code)] = Edit(start, start, text)

    def define(self, node: ast.AST, name: str, code: str) -> str:
        """Add a function, called NAME in `code`, at the top level before `node`. Return its name."""
        name = self.new_name(name)
        top = [node, *self.source.around(node)][-2]
        self.insert_before(top, code.replace("NAME", name).strip().replace("    ", self.indent_unit), 2)
        return name

    @property
    def indent_unit(self) -> str:
        bodies = (
            n.body[0] for n in self.source.tree.body if isinstance(n, ast.FunctionDef | ast.If | ast.For)
        )
        return next(filter(None, map(self.source.indent, bodies)), "    ")

    def new_name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        taken = self.source.words | self._new_names
        name = next(name for name in itertools.chain([wanted], numbered) if name not in taken)
        self._new_names.add(name)
        return name

    def module(self, name: str, usual: str, node: ast.AST) -> str:
        """What the file calls a module where `node` is. It gets an import if it has none."""
        source = self.source
        for statement in source.tree.body:
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                called = alias.asname or alias.name
                is_it = alias.name in (name, f"{name}.compat.v2") and called.isidentifier()
                if (
                    is_it
                    and statement.lineno < getattr(node, "lineno", 0)
                    and not source.is_local(called, node)
                ):
                    return called
        if (name, "import") not in self.edits:
            called = self.new_name(usual) if usual in assigned_in(source.tree) else usual
            code = f"import {name}" + f" as {called}" * (called != name)
            top = [node, *source.around(node)][-2]
            earlier = source.tree.body[: source.tree.body.index(top)]  # type: ignore[arg-type]
            imports = [one for one in earlier if isinstance(one, ast.Import | ast.ImportFrom)]
            end = source.line_around(source.span(imports[-1])[1])[1] if imports else None
            if end is None:
                self.insert_before(top, code, 1)
            self.edits[name, "import"] = Edit(end, end, f"\n{code}") if end else self.edits.popitem()[1]
        return self.edits[name, "import"].text.split()[-1]

    def text(self, start: int, end: int, more: Iterable[Edit] = ()) -> str:
        """That part of the file with its edits made. One that lies inside another is part of that."""
        inside = (edit for edit in (*self.edits.values(), *more) if start <= edit.start and edit.end <= end)
        parts: list[str] = []
        done = start
        for edit in sorted(inside, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
            if edit.start >= done:
                parts += self.source.text[done : edit.start], re.sub(r"\r?\n", self.source.newline, edit.text)
                done = edit.end
            elif edit.end > done:
                raise Withheld("two edits overlap")
        return "".join(parts) + self.source.text[done:end]

    def diff(self, more: Iterable[Edit]) -> str:
        old, path = self.source.text, self.source.path
        new = self.text(0, len(old), more)
        try:
            ast.parse(new.removeprefix("\ufeff"))
        except SyntaxError:
            raise Withheld("the edit does not fit the way that its line is written") from None
        return unified.diff(path, old, new)
