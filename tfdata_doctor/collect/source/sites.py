"""Where each dataset was made, as noted at the time, and as written beside the trace."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfdata_doctor.collect.source.callers import Caller
from tfdata_doctor.collect.source.statements import excerpt
from tfdata_doctor.context import CallSite, PythonUse

SITE = "_tfdata_doctor_site"  # the attribute of a dataset that holds its site


@dataclass
class Site:
    """Holds no reference to its dataset, whose memory must be freed as it would be without us."""

    call: CallSite
    python_tokens: frozenset[str] | None = None  # None until it is described

    def describe(self, dataset: Any) -> None:
        from tfdata_doctor.dataset import facts

        self.python_tokens = facts.python_tokens(dataset)
        self.call = replace(
            self.call,
            function=facts.function_name(dataset, self.python_tokens),
            random=facts.draws_random_numbers(dataset),
            element_bytes=facts.element_bytes(dataset),
            cardinality=facts.cardinality(dataset),
            inputs=tuple(_input_labels(dataset)),
        )


def _input_labels(dataset: Any) -> Iterator[str]:
    from tfdata_doctor.dataset import stages

    for source in stages.inputs(dataset):
        site = vars(source).get(SITE)
        yield from [site.call.label] if site else _input_labels(source)


def locate(caller: Caller | None, function: str | None = None) -> CallSite | None:
    """A call's place, with no label yet. Read at once: the script may change directory, or be edited."""
    if caller is None or (quoted := excerpt(caller, function)) is None:
        return None
    return CallSite("", caller.api, _shown_path(caller.frame.file), *quoted)


def call_sites(
    sites: Sequence[Site], python_use: Callable[[frozenset[str]], PythonUse | None]
) -> tuple[CallSite, ...]:
    return tuple(replace(site.call, python=python_use(site.python_tokens or frozenset())) for site in sites)


@functools.lru_cache(maxsize=1024)
def _shown_path(file: str) -> str:
    """A notebook's cell as its tracebacks name it. A file relative to the working directory, if below it."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    with contextlib.suppress(AttributeError, TypeError):  # No shell, or not one of its cells.
        return " ".join(shell.compile.format_code_name(file))  # type: ignore[union-attr]
    return file.removeprefix(os.path.join(os.getcwd(), ""))
