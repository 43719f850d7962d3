"""The user's program, as the collector recorded it: its files, and which dataset reads which."""

import ast
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tfdata_doctor.context import CallSite, Context, SourceFile
from tfdata_doctor.fixes.patching.source import Source, Withheld, name_of

LARGEST_FILE_BYTES = 2**21


class Program:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._sources: dict[str, Source | None] = {}
        self._named: dict[str, list[CallSite]] = defaultdict(list)
        self._readers: dict[str, list[CallSite]] = defaultdict(list)
        for site in context.sites:
            self._named[site.label].append(site)
            for label in site.inputs:
                self._readers[label].append(site)

    @cached_property
    def is_known(self) -> bool:
        return bool(self.context.files)

    def source(self, path: str) -> Source:
        if _is_outside(path):
            raise Withheld(f"{path} is outside the folder where the script was started")
        if (source := self._source(path)) is None:
            raise Withheld(f"{path} is not here, or has changed since the capture")
        return source

    def _source(self, path: str) -> Source | None:
        if path not in self._sources:
            recorded = next((file for file in self.context.files if file.path == path), None)
            self._sources[path] = self._open(recorded) if recorded else None
        return self._sources[path]

    def _open(self, recorded: SourceFile) -> Source | None:
        if recorded.text is not None:
            return _parsed(recorded.path, recorded.text.encode(errors="replace"))
        # A logdir is often read on another machine, in a checkout of the same code.
        for path in (Path(self.context.folder or "", recorded.path), Path(recorded.path)):
            if (
                os.path.isfile(path)
                and os.access(path, os.R_OK)
                and path.stat().st_size <= LARGEST_FILE_BYTES
            ):
                data = path.read_bytes()
                if hashlib.sha256(data).hexdigest() == recorded.sha256:
                    return _parsed(recorded.path, data)
        return None

    def inputs(self, site: CallSite) -> list[CallSite]:
        found = [self._named[label] for label in site.inputs]
        if any(len(named) != 1 for named in found):
            raise Withheld("one of its inputs is not known, or shares its name with another")
        return [named[0] for named in found]

    def upstream(self, site: CallSite) -> Iterator[CallSite]:
        """Itself and all that it reads from, nearest first."""
        pending, seen = [site], {id(site)}
        while pending:
            yield (current := pending.pop(0))
            fresh = [one for label in current.inputs for one in self._named[label] if id(one) not in seen]
            seen.update(map(id, fresh))
            pending += fresh

    def before(self, site: CallSite) -> CallSite:
        """The dataset that the user's call was made on."""
        inside = [one for one in self.upstream(site) if same_call(one, site)]
        outside = {id(read): read for one in inside for read in self.inputs(one) if not same_call(read, site)}
        if len(outside) != 1:
            raise Withheld(f"{site.api} does not have exactly one input")
        return outside.popitem()[1]

    def result(self, site: CallSite) -> CallSite:
        """The dataset that the user's call returned, since one call can make several."""
        if not site.inputs and not self._readers[site.label]:  # It is made inside the call's own function.
            following = self.context.sites[self.context.sites.index(site) + 1 :]
            site = next((one for one in following if same_call(one, site) and one.inputs), site)
        for _ in self.context.sites:
            if not (later := [reader for reader in self._readers[site.label] if same_call(reader, site)]):
                break
            site = later[-1]
        return site

    def readers(self, site: CallSite) -> list[CallSite]:
        """The user's later calls on what this one returned."""
        return list(self._readers[self.result(site).label])

    def path(self, first: CallSite, last: CallSite) -> list[CallSite]:
        """One site for each of the user's calls from `first` to `last`, in the order written."""
        found = [last]
        while not same_call(found[-1], first):
            if len(found) > len(self.context.sites):
                raise Withheld("its datasets read from each other")
            found.append(self.before(found[-1]))
        return found[::-1]

    def instances(self, site: CallSite) -> list[CallSite]:
        """One for each time that the call ran."""
        results = (self.result(one) for one in self.context.sites if same_call(one, site))
        return list({id(one): one for one in results}.values())

    def uses(self, function: ast.AST) -> int:
        """How often the known files name a function. The collector saw only the calls that had run."""
        if not isinstance(function, ast.FunctionDef):
            return 1
        sources = filter(None, (self._source(file.path) for file in self.context.files))
        nodes = (node for source in sources for node in ast.walk(source.tree))
        return sum(
            isinstance(node, ast.Name | ast.Attribute) and name_of(node) == function.name for node in nodes
        )


def same_call(one: CallSite, other: CallSite) -> bool:
    return one is other or (one.span is not None and (one.file, one.span) == (other.file, other.span))


def _is_outside(path: str) -> bool:
    """`patch` refuses such a name."""
    return os.path.isabs(path) or ".." in Path(path).parts


def _parsed(path: str, data: bytes) -> Source | None:
    try:
        return Source(path, data)
    except (SyntaxError, ValueError, RecursionError):
        return None
