"""A comparison as Markdown, for a pull request."""

from collections.abc import Iterator

from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.comparison.view import Line, views
from tfdata_doctor.report.markdown import joined
from tfdata_doctor.report.markdown_text import name, prose, table


def render(changes: Changes) -> str:
    return joined(_blocks(changes))


def _blocks(changes: Changes) -> Iterator[str]:
    for view in views(changes):
        yield f"## {view.headline}"
        yield f"{name(changes.before)} → {name(changes.after)}" + (
            f" · {name(view.name)}" if view.name else ""
        )
        yield prose(view.lead)
        yield from (f"> {prose(note)}" for note in view.notes)
        for part in (view.loop, *view.tables):
            rows = (_row(line, line.label if part is view.loop else name(line.label)) for line in part.lines)
            yield table([prose(part.title), *part.header], rows)
            yield from [part.caption] if part.caption else []
    yield from (f"> Warning: {prose(warning)}" for warning in changes.warnings)


def _row(line: Line, label: str) -> list[str]:
    *cells, last = line.cells
    return [f"{label} {prose(line.detail)}".strip(), *cells, f"**{last}**" if line.tone and last else last]
