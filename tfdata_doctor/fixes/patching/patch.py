"""A patch in the making, and the checks that keep an edit from reaching anything else."""

import ast
from collections.abc import Sequence
from itertools import pairwise

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes.fix import Need
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.draft import Draft
from tfdata_doctor.fixes.patching.program import Program, same_call
from tfdata_doctor.fixes.patching.source import Withheld, assigned_in, name_of, read_in
from tfdata_doctor.ops import ENDLESS

BY_POSITION = ("zip", "take", "skip", "shard", "window", "enumerate", "scan", "take_while")
_CHAINED = ("list_files", "rejection_resample", "bucket_by_sequence_length", "load")  # return just a dataset
_LOADERS = ("_from_directory", "_from_array", "_dataset", "tfds")
_METHODS = ("map", "filter", "batch", "shuffle", "repeat", "prefetch", "cache", *BY_POSITION)


class Patch:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._drafts: dict[str, Draft] = {}
        self._calls: dict[ast.Call, Call] = {}
        self._assigned: list[CallSite] = []
        self._reshaped: set[Call] = set()
        self.needs: set[Need] = set()
        self.differences: list[str] = []

    @property
    def source(self) -> str:
        """The first call that a fix asked for."""
        site = [*(call.site for call in self._calls.values()), *self._assigned][0]
        return f"{site.file}:{site.line}"

    def differs(self, need: Need, condition: str) -> None:
        """The data stays the same only if the condition holds, or differs as it says."""
        self.needs.add(need)
        self.differences.append(condition)

    def call(self, site: CallSite | None) -> Call:
        if site is None or site.span is None:
            raise Withheld("the call that made this stage is not known")
        source = self.program.source(site.file)
        for node in ast.walk(source.tree):
            if not isinstance(node, ast.Call):
                continue
            if (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset) == tuple(site.span):
                draft = self._drafts.setdefault(site.file, Draft(source))
                return self._calls.setdefault(node, Call(draft, site, node))
        raise Withheld("the call that made this stage is not known")

    def own_call(self, site: CallSite | None) -> Call:
        """A call whose arguments are those of the stage, because no library stands between them."""
        call = self.call(site)
        if call.site.library or call.name != call.site.api:
            raise Withheld(f"the stage is made inside {call.site.library or call.name}")
        return call

    def assign(self, site: CallSite, value: object) -> None:
        """Give another value to the option that the user sets at `site`."""
        source = self.program.source(site.file)
        for node in ast.walk(source.tree):
            if (
                isinstance(node, ast.Assign)
                and node.lineno == site.line
                and [*map(name_of, node.targets)] == [site.api]
            ):
                self._drafts.setdefault(site.file, Draft(source)).replace(node.value, str(value))
                self._assigned.append(site)
                return
        raise Withheld(f"line {site.line} sets {site.api}, and is no plain assignment")

    def reshape(self, sites: Sequence[CallSite]) -> list[Call]:
        """Claim calls whose order matters to a fix. A later fix would not know where they have gone."""
        calls = [self.call(site) for site in sites]
        if self._reshaped.intersection(calls):
            raise Withheld("an earlier change has moved these calls")
        for call in calls:
            if call.site.api in _METHODS and not call.site.library:
                neighbours = [*self.program.inputs(call.site), self.program.result(call.site)]
                if any(one is not call.site and same_call(one, call.site) for one in neighbours):
                    raise Withheld(f"line {call.site.line} adds several stages in a loop")
        self._reshaped.update(calls)
        return calls

    def check_unshared(self, call: Call) -> None:
        """For an edit that changes the data or its order, and so must reach only this pipeline."""
        scope = call.source.scope(call.node)
        places = {site.callers for site in self.program.instances(call.site)}
        if len(places) > 1 or self.program.uses(scope) > 1:
            raise Withheld(
                f"line {call.site.line} also builds another pipeline, which must not get the change"
            )

    def check_reorder(self, call: Call) -> None:
        """Another order must not become other data, such as labels that are zipped with the wrong images."""
        self.check_unshared(call)
        pending = self.program.instances(call.site)
        for _ in self.program.context.sites:
            if not pending:
                return
            site = pending.pop()
            readers = self.program.readers(site)
            if len({(one.file, one.span) for one in readers if one.spec and one.library != "fit"}) > 1:
                raise Withheld(f"the dataset of line {site.line} also feeds another pipeline")
            for reader in readers:
                if reader.api in BY_POSITION and not (reader.api == "take" and site.cardinality == ENDLESS):
                    raise Withheld(f"{reader.api} follows, and picks or pairs elements by their position")
                pending.append(reader)

    def check_private(self, calls: Sequence[Call]) -> None:
        """What each of these calls returns goes to the next one, and nowhere else."""
        for call, reader in pairwise(calls):
            sites = (one for site in self.program.instances(call.site) for one in self.program.readers(site))
            if not all(same_call(site, reader.site) for site in sites) or not _flows_to(call, reader):
                raise Withheld(f"the dataset of line {call.site.line} is also used elsewhere")
        if len({id(call.source.block(call.node)) for call in calls}) > 1 or len(_scopes(calls)) > 1:
            for call in calls:
                self.check_unshared(call)
                if call.source.is_conditional(call.node):
                    raise Withheld(f"line {call.site.line} does not run in every case")

    def move(self, call: Call, to: list[Call | str], beside: Call) -> None:
        """Take `call` out, and put it in `to`, which is the `before` or `after` of `beside`."""
        check_names([*call.node.args, *call.node.keywords], call, beside)
        call.removed = True
        to.append(call)

    def append(self, site: CallSite, links: Sequence[Call | str]) -> None:
        """Chain calls onto a dataset."""
        call = self.call(site)
        if not site.library or site.library in _CHAINED:
            call.after += links
        elif len(readers := self.program.readers(site)) == 1 and not readers[0].library:
            # A loader may return several datasets, or one with attributes such as `class_names`.
            reader = self.call(readers[0])
            self.check_unshared(reader)
            reader.before += links
        elif site.library.endswith(_LOADERS) and call.is_only_a_dataset:
            self.check_unshared(call)
            call.after += links
        else:
            raise Withheld(f"what {site.library} returns is more than a dataset")

    def diff(self) -> str:
        diffs = (
            draft.diff(
                [e for call in self._calls.values() if call.draft is draft for e in call.chain_edits()]
            )
            for draft in self._drafts.values()
        )
        return "".join(diffs)


def _scopes(calls: Sequence[Call]) -> set[ast.AST]:
    return {call.source.scope(call.node) for call in calls}


def _flows_to(call: Call, reader: Call) -> bool:
    """The collector does not see a loop that reads the dataset, or a branch that did not run."""
    source, scope = call.source, call.source.scope(call.node)
    use: ast.AST = call.node
    while isinstance(parent := source.parents[use], ast.Assign | ast.AnnAssign):
        target, *others = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
        if others or not isinstance(target, ast.Name):
            return False
        mentions = source.mentions(target.id, scope)
        later = mentions[mentions.index(target) + 1 :]
        end = next((i for i, name in enumerate(later) if isinstance(name.ctx, ast.Store)), len(later))
        if end != 1:
            return False
        use = later[0]
    if isinstance(parent, ast.Attribute):
        return source.parents[parent] is reader.node
    return len(_scopes([call, reader])) > 1 and isinstance(parent, ast.Return | ast.Call | ast.keyword)


def check_names(nodes: Sequence[ast.AST], origin: Call, target: Call) -> None:
    """Code of `origin` must mean the same beside `target`."""
    names, source = read_in(*nodes), origin.source
    if not names:
        return
    if source is not target.source:
        raise Withheld("its names are not known in the other file")
    first, last = sorted((source.statement(call.node) for call in (origin, target)), key=source.span)
    if len(_scopes([origin, target])) > 1:
        changing = {n for n in names if source.is_local(n, origin.node) or source.is_local(n, target.node)}
        # The other function may run before the module has given them their last value.
        top = [target.node, *source.around(target.node)][-2]
        later = source.tree.body[source.tree.body.index(top) :]  # type: ignore[arg-type]
        changing |= {
            name for line in later if not isinstance(line, ast.FunctionDef) for name in assigned_in(line)
        }
    else:
        start, end = source.span(first)[0], source.span(last)[0]
        between = (line for line in ast.walk(source.scope(first)) if isinstance(line, ast.stmt))
        between = (line for line in between if start <= source.span(line)[0] < end)
        changing = {name for line in between for name in assigned_in(line)}
        loops = (outer for call in (origin, target) for outer in source.around(call.node))
        changing |= {
            name for loop in loops for part in getattr(loop, "generators", ()) for name in assigned_in(part)
        }
    if moved := sorted(names & changing):
        raise Withheld(f"{moved[0]} would mean something else on line {target.site.line}")
