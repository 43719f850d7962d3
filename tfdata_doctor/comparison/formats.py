"""Write a comparison in a chosen format. Each format's libraries load only when it is used."""

import io

from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.report import json_report


def render(changes: Changes, format_: str) -> str:
    if format_ == "json":
        return json_report.dumps(changes.to_dict())
    if format_ == "html":
        from tfdata_doctor.comparison import html

        return html.render(changes)
    if format_ == "markdown":
        from tfdata_doctor.comparison import markdown

        return markdown.render(changes)
    from tfdata_doctor.comparison import text

    text.show(changes, file := io.StringIO())
    return file.getvalue()
