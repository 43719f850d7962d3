"""Where each dataset was made, as noted at the time, and as written beside the trace."""

import contextlib
import functools
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfdata_doctor.collect.source.callers import Caller
from tfdata_doctor.collect.source.statements import excerpt
from tfdata_doctor.context import CallSite, PythonUse
from tfdata_doctor.dataset import facts as datasets


@dataclass
class Site:
    """Holds no reference to its dataset, whose memory must be freed as it would be without us."""

    label: str
    caller: Caller
    function: str | None = None
    cardinality: int | None = None
    element_bytes: int | None = None
    random: bool | None = None
    python_tokens: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        # Read now: the script may change directory, and the file may be edited while it runs.
        self.path = _shown_path(self.caller.frame.file)
        self.source_lines = linecache.getlines(self.caller.frame.file)

    def describe(self, dataset: Any) -> None:
        self.python_tokens = datasets.python_tokens(dataset)
        self.function = datasets.function_name(dataset, self.python_tokens)
        self.random = datasets.draws_random_numbers(dataset)
        self.element_bytes = datasets.element_bytes(dataset)
        self.cardinality = datasets.cardinality(dataset)


def call_sites(
    sites: Sequence[Site], python_use: Callable[[frozenset[str]], PythonUse | None]
) -> tuple[CallSite, ...]:
    callers: dict[tuple[str, str], set[Caller]] = defaultdict(set)
    for site in sites:
        callers[site.caller.frame.file, site.caller.api].add(site.caller)
    excerpts = {}
    found = []
    for site in sites:
        caller = site.caller
        key = (caller, site.function)
        if key not in excerpts:
            others = callers[caller.frame.file, caller.api]
            excerpts[key] = excerpt("".join(site.source_lines), caller, site.function, others)
        if quoted := excerpts[key]:
            found.append(
                CallSite(
                    label=site.label,
                    api=caller.api,
                    file=site.path,
                    line=quoted.line,
                    code=quoted.code,
                    call_span=quoted.call_span,
                    function=site.function,
                    cardinality=site.cardinality,
                    element_bytes=site.element_bytes,
                    random=site.random,
                    python=python_use(site.python_tokens),
                )
            )
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def _shown_path(file: str) -> str:
    """A notebook's cell as its tracebacks name it. A file relative to the working directory, if below it."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    with contextlib.suppress(AttributeError, TypeError):  # No shell, or not one of its cells.
        return " ".join(shell.compile.format_code_name(file))  # type: ignore[union-attr]
    return file.removeprefix(os.path.join(os.getcwd(), ""))
