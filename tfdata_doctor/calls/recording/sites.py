"""Where each dataset was made, as noted at the time, and as written beside the trace."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from tfdata_doctor.calls.recording.callers import Caller, Frame, is_users
from tfdata_doctor.calls.recording.statements import definition_line, excerpt
from tfdata_doctor.calls.recording.user_files import shown_path, source_file
from tfdata_doctor.context import CallSite, PythonUse, SourceFile
from tfdata_doctor.failures import only_warn

SITE = "_tfdata_doctor_site"  # the attribute of a dataset that holds its site
# TensorFlow's own libraries make these without the public method.
_BY_CLASS = {"MapDataset": "map", "TensorSliceDataset": "from_tensor_slices", "LoadDataset": "load"}
_numbers = itertools.count(1)


@dataclass
class Site:
    """Holds no reference to its dataset, whose memory must be freed as it would be without us."""

    call: CallSite
    files: dict[str, SourceFile | None] = field(default_factory=dict)
    python_tokens: frozenset[str] | None = None  # None until it is described

    def labelled(self, label: str | None = None) -> "Site":
        label = label or re.sub(r"\W", "_", f"{self.call.api}_L{self.call.line}_{next(_numbers)}")
        return Site(replace(self.call, label=label), dict(self.files))

    def note(self, **facts: Any) -> None:
        self.call = replace(self.call, **facts)

    def describe(self, dataset: Any) -> None:
        from tfdata_doctor.calls.live import facts, stages, traced

        self.python_tokens = frozenset()
        self.note(inputs=tuple(labels_of(*stages.inputs(dataset))))
        if self.call.api == "apply" and stages.kind(dataset) != "opaque":
            self.note(api=stages.kind(dataset))
        elif self.call.library:
            self.note(api=_BY_CLASS.get(self.call.api, self.call.api))
        with only_warn(None):  # A dataset of the user's own class may be half built.
            self.note(**facts.of_elements(dataset))
        self.python_tokens = traced.python_tokens(dataset)
        if self.call.function is None:
            self.note(function=traced.name(dataset, self.python_tokens))
            for function in traced.as_given(dataset):
                self.note_function(function)
        self.note(**facts.of_function(dataset))

    def note_function(self, function: Any) -> None:
        function = inspect.unwrap(function)
        code = getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)
        if code and is_users(code) and self.call.function_line is None:
            self.note(function_line=f"{shown_path(code.co_filename)}:{definition_line(code)}")
            if self.files.get(path := shown_path(code.co_filename), True):
                self.files = self.files | {path: source_file(code.co_filename, code)}

    def note_sampled(self, sampled: Iterable[CodeType]) -> None:
        """The files in which its Python ran. In a new dict, as another thread may be reading the old one."""
        for code in sampled:
            if (path := shown_path(code.co_filename)) not in self.files:
                self.files = self.files | {path: source_file(code.co_filename, code)}


def labels_of(*datasets: Any) -> Iterator[str]:
    """Each dataset's own label, or else those of the nearest named ones that it reads."""
    from tfdata_doctor.calls.live import stages

    for stage in map(stages.unwrap, datasets):
        site = vars(stage).get(SITE)
        yield from [site.call.label] if site else labels_of(*stages.inputs(stage))


def place_of(caller: Caller | None, function: str | None = None, *, any_name: bool = False) -> Site | None:
    """A call's place, with no label yet. Read at once: the script may change directory, or be edited."""
    if caller is None or (quoted := excerpt(caller, function, any_name=any_name)) is None:
        return None
    call = CallSite(
        "",
        caller.api,
        shown_path(caller.frame.file),
        **quoted._asdict(),
        callers=tuple(f"{shown_path(frame.file)}:{frame.line}" for frame in caller.above),
        library=caller.library,
    )
    files = {shown_path(frame.file): _file_of(frame) for frame in reversed([caller.frame, *caller.above])}
    return Site(call, files)


def _file_of(frame: Frame) -> SourceFile | None:
    return source_file(frame.file, frame.live.f_code if frame.live and not frame.converted else None)


def call_sites(
    sites: Sequence[Site], python_use: Callable[[frozenset[str]], PythonUse | None]
) -> tuple[CallSite, ...]:
    return tuple(replace(site.call, python=python_use(site.python_tokens or frozenset())) for site in sites)


def source_files(sites: Sequence[Site]) -> tuple[SourceFile, ...]:
    """The files that all these saw alike. In any other, a position may be out of date."""
    seen: dict[str, set[SourceFile | None]] = {}
    for site in sites:
        for path, file in site.files.items():
            seen.setdefault(path, set()).add(file)
    return tuple(file for file, *others in seen.values() if file and not others)
