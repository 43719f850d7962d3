"""One call of the user's that makes a dataset, and what is to become of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import cast

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes.patching.draft import Draft, Edit
from tfdata_doctor.fixes.patching.source import Function, Withheld, name_of
from tfdata_doctor.fixes.snippets import arguments_of, without_comments


class Call:
    def __init__(self, draft: Draft, site: CallSite, node: ast.Call) -> None:
        self.draft, self.source, self.site, self.node = draft, draft.source, site, node
        self.name = name_of(node)
        self.before: list[Call | str] = []  # calls to chain on, such as "cache()"
        self.after: list[Call | str] = []
        self.removed = False
        self.inline = False  # `after` must stay in the call's own statement
        self.options: str | None = None  # the name of the `tf.data.Options` that follow it

    @property
    def tf(self) -> str:
        return self.draft.module("tensorflow", "tf", self.node)

    @property
    def autotune(self) -> str:
        """The file's own name for it, if it has one."""
        for line in self.source.tree.body:
            if isinstance(line, ast.Assign) and name_of(line.value) == "AUTOTUNE":
                name = ast.unparse(line.targets[0])
                if line.lineno < self.node.lineno and not self.source.is_local(name, self.node):
                    return name
        return f"{self.tf}.data.AUTOTUNE"

    @property
    def receiver(self) -> ast.expr:
        self.check_method()
        return cast(ast.Attribute, self.node.func).value

    @property
    def is_only_a_dataset(self) -> bool:
        """Whether its result goes to one name, of which no attribute or item is taken."""
        if (variable := self._variable()) is None:
            return False
        mentions = self.source.mentions(variable, self.source.scope(self.node))
        return not any(
            isinstance(self.source.parents[name], ast.Attribute | ast.Subscript) for name in mentions
        )

    def check_method(self) -> None:
        """Only then can calls be put before it, or can it be taken out of its chain."""
        function = self.node.func
        is_method = isinstance(function, ast.Attribute) and name_of(function.value) != "Dataset"
        if not is_method or not (self.site.inputs and self.name in (self.site.api, self.site.library)):
            raise Withheld(f"{self.site.library or self.site.api} is not called as a method of its input")

    def given(self, name: str) -> ast.expr | None:
        if any(isinstance(argument, ast.Starred) for argument in self.node.args):
            raise Withheld("its arguments are passed with *")
        return arguments_of(self.node, self.name).get(name)

    def argument(self, name: str) -> ast.expr:
        if (given := self.given(name)) is None:
            raise Withheld(f"its {name} is not written in the call")
        return given

    def operand(self, name: str) -> str:
        """An argument's text, fit to stand beside an operator."""
        node = self.argument(name)
        plain = isinstance(node, ast.Name | ast.Constant | ast.Attribute | ast.Subscript | ast.Call)
        return self.source.of(node) if plain else f"({self.source.of(node)})"

    def function(self, name: str) -> Function:
        if (found := self.source.function(self.argument(name))) is None:
            raise Withheld("its function is not a lambda, or a def in the same file")
        return found

    def set(self, **values: object) -> None:
        for name, value in values.items():
            spread = [word.value for word in self.node.keywords if word.arg is None]
            if given := self.given(name):
                self.draft.replace(given, str(value))
            elif len(spread) > 1:
                raise Withheld("its arguments come from several dictionaries")
            elif spread:  # The dictionary may hold this argument too.
                start, end = self.source.span(spread[0])
                self.draft.edits[self.node, "{"] = Edit(start, start, "{**")
                self.draft.edits.pop((self.node, "}"), None)
                self.draft.edits[self.node, name] = Edit(end, end, f', "{name}": {value}')
                self.draft.edits[self.node, "}"] = Edit(end, end, "}")
            else:
                self._add(name, f"{name}={value}")

    def _add(self, name: str, argument: str) -> None:
        """After the last argument, and on a line of its own if that one is."""
        source, close = self.source, self.source.span(self.node)[1] - 1
        parts: list[ast.expr | ast.keyword] = [*self.node.args, *self.node.keywords]
        if not parts:
            added = any(key[0] is self.node for key in self.draft.edits if isinstance(key, tuple))
            self.draft.edits[self.node, name] = Edit(close, close, ", " * added + argument)
            return
        start, end = max(map(source.span, parts))
        end += without_comments(source.text[end:close]).rfind(")") + 1  # It may have parentheses of its own.
        indent, line_end = source.text[source.line_around(start)[0] : start], source.line_around(end)[1]
        if not indent.strip() and without_comments(source.text[end:line_end]).strip() == ",":
            self.draft.edits[self.node, name] = Edit(line_end, line_end, f"\n{indent}{argument},")
        else:
            self.draft.edits[self.node, name] = Edit(end, end, f", {argument}")

    def rename(self, name: str) -> None:
        end = self.source.span(self.node.func)[1]
        self.draft.edits[self.node.func] = Edit(end - len(self.name), end, name)

    def __str__(self) -> str:
        """From its name to its closing parenthesis, with its new arguments."""
        start = self.source.span(self.node.func)[1] - len(self.name)
        return self.draft.text(start, self.source.span(self.node)[1])

    def chain_edits(self) -> Iterator[Edit]:
        """Write `before`, `after` and `removed` in the style of the user's own chain."""
        source, end = self.source, self.source.span(self.node)[1]
        statement = source.statement(self.node)
        variable, indent = self._variable(), source.indent(statement)
        if not (self.before or self.removed or isinstance(self.node.func, ast.Attribute)):
            dot, lead = end, "?"
        else:
            dot = source.text.rfind(".", 0, source.span(self.node.func)[1])
            lead = source.text[source.line_around(dot)[0] : dot]
        line_start, line_end = source.line_around(dot)[0], source.line_around(end)[1]
        rest = source.text[end:line_end]
        continued = source.text[:line_start].rstrip("\r\n").endswith("\\")
        joint = "." if lead.strip() else (" \\" * continued) + f"\n{lead}."

        if self.before or self.removed:
            self.check_method()
        if self.before:
            yield Edit(dot, dot, "".join(f".{link}{joint[:-1]}" for link in self.before))
        alone = variable and indent is not None and (not self.removed or name_of(self.receiver) == variable)
        if self.removed and alone and isinstance(self.receiver, ast.Name) and not (self.before or self.after):
            first = source.span(statement)[0]
            if rest.strip() or len(source.block(statement)) == 1:
                yield Edit(first, line_end, "pass  " * (len(source.block(statement)) == 1) + rest.strip())
            else:
                yield Edit(source.line_around(first)[0], line_end + len(source.newline), "")
        elif self.removed and self.after:
            yield Edit(dot, end, "." + joint.join(map(str, self.after)))
        elif self.removed and joint != "." and not rest.strip() and not (continued or self.before):
            yield Edit(line_start, line_end + len(source.newline), "")
        elif self.removed:  # A comment that is left alone on its line takes the call's place.
            yield Edit(dot, line_end - len(rest.lstrip()) if joint != "." and "#" in rest else end, "")
        elif self.after and alone and not self.inline and joint == "." and source.span(statement)[1] == end:
            lines = (f"\n{indent}{variable} = {variable}.{link}" for link in self.after)
            yield Edit(line_end, line_end, "".join(lines))
        elif self.after:
            at = line_end if joint != "." and rest.lstrip().startswith("#") else end
            yield Edit(at, at, "".join(f"{joint}{link}" for link in self.after))

    def _variable(self) -> str | None:
        """The one name that its result is assigned to."""
        parent = self.source.parents[self.node]
        if (
            isinstance(parent, ast.Assign)
            and len(parent.targets) == 1
            and isinstance(parent.targets[0], ast.Name)
        ):
            return parent.targets[0].id
        return None
