"""Choose a format, and write a report in it. Each format's libraries load only when it is used."""

import functools
import os
from collections.abc import Iterable
from typing import Any, TextIO

from tfdata_doctor import context, ledger
from tfdata_doctor.edits.unified import Diff
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import write_atomically
from tfdata_doctor.report import json_report, markdown_text, story, text_layout
from tfdata_doctor.report.blocks import Prose, Sections
from tfdata_doctor.trace import runs

BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".json": "json", ".txt": "text"}
_PROFILE_SUFFIXES = (*(f".{suffix}" for suffix in runs.SUFFIXES), context.SUFFIX, ledger.SUFFIX)


# These two are for a result. A comparison registers its own.
@functools.singledispatch
def drafts(subject: Any, **options: Any) -> Iterable[Sections]:
    return story.drafts(subject, **options)


@functools.singledispatch
def page(subject: Any, in_cell: bool = False) -> str:
    from tfdata_doctor.report import html

    return html.render(subject, in_cell=in_cell)


def render(subject: Any, format_: str, stream: TextIO | None = None, **options: Any) -> str:
    if format_ == "text":
        return text_layout.typeset(drafts(subject, **options), stream)
    if format_ == "markdown":
        warnings = [Prose(f"Warning: {text}", "note") for text in subject.warnings]
        return markdown_text.typeset([*next(iter(drafts(subject, **options))), warnings])
    return page(subject) if format_ == "html" else json_report.dumps(subject.to_dict())


def encoded(subject: Any, format_: str, **options: Any) -> bytes:
    """A diff is in its files' own encodings. All else is UTF-8, whatever the locale."""
    if format_ == "diff" and isinstance(subject.patch, Diff):
        return bytes(subject.patch)
    text = subject.patch or "" if format_ == "diff" else render(subject, format_, **options)
    return text.encode(errors="replace")


def implied_format(path: str) -> str | None:
    return BY_SUFFIX.get(os.path.splitext(path)[1].lower())


def format_for(path: str, chosen: str | None = None) -> str:
    """The format to write `path` in. A name that a profile's file could have is refused."""
    for name in map(os.path.basename, (path, os.path.realpath(path))):
        if f".{name}".lower().endswith(_PROFILE_SUFFIXES):
            raise TfdataDoctorError(
                f"Will not write to {path}: the files of a profile have such names. "
                "Choose another, such as report.html."
            )
    if format_ := chosen or implied_format(path):
        return format_
    raise TfdataDoctorError(
        f"Cannot tell which format {path} is to have. End it in .html, .md, .json or .txt."
    )


def save(subject: Any, path: str | os.PathLike[str]) -> None:
    path = os.path.expanduser(path)
    write_atomically(path, render(subject, format_for(path)))


class Reportable:
    """What every public result can do with its report."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report in the format that the name ends in: .html, .md, .json or .txt."""
        save(self, path)

    def _repr_html_(self) -> str:
        return page(self, in_cell=True)

    def __repr__(self) -> str:
        return render(self, "text")
