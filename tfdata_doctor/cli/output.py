"""Where a command's report goes: to standard output, or to the files named with -o."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import click

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import write_atomically
from tfdata_doctor.terminal import tell

Command = TypeVar("Command", bound=Callable[..., None])


def output_options(*more_formats: str) -> Callable[[Command], Command]:
    to_file = click.option(
        "-o",
        "--output",
        "outputs",
        metavar="FILE",
        type=click.Path(dir_okay=False, readable=False, allow_dash=True),
        multiple=True,
        help="Write to FILE (.html, .md, .json or .txt) instead of printing. Repeatable; `-o -` also prints.",
    )
    in_format = click.option(
        "--format",
        "format_",
        type=click.Choice(["text", "json", "markdown", "html", *more_formats]),
        help="The format, if not text or the one that FILE's name implies.",
    )
    return lambda command: in_format(to_file(command))


class Output(NamedTuple):
    files: dict[str, str]  # the format of each
    printed: str | None

    @classmethod
    def checked(cls, outputs: Sequence[str], format_: str | None, inputs: Sequence[str]) -> "Output":
        """Called before the analysis, which may be long."""
        from tfdata_doctor.report.formats import format_for, implied_format

        # Among several outputs, --format is for those whose name implies none.
        files = {
            path: format_for(path, None if len(outputs) > 1 and implied_format(path) else format_)
            for path in outputs
            if path != "-"
        }
        if same := [path for path in files if os.path.realpath(path) in map(os.path.realpath, inputs)]:
            raise TfdataDoctorError(f"Will not write to {same[0]}, which is being read. Choose another name.")
        return cls(files, format_ or "text" if "-" in outputs or not outputs else None)

    def write(self, subject: Any, **options: bool) -> None:
        from tfdata_doctor.report.formats import encoded, render

        for warning in subject.warnings:
            tell("warning", warning)
        if self.printed == "text":
            print(render(subject, "text", stream=sys.stdout, **options), end="")
        elif self.printed:
            click.echo(encoded(subject, self.printed, **options), nl=False)
        for path, format_ in self.files.items():
            write_atomically(path, encoded(subject, format_, **options))
            tell("note", f"Wrote {path}")
