"""The result of `fix` for a pull request."""

import re

from tfdata_doctor.report.markdown_text import prose
from tfdata_doctor.tuning.script.result import FixResult


def render(result: FixResult) -> str:
    changes = [
        f"{n}. **{prose(one.title)}**. {prose(one.details)}" for n, one in enumerate(result.changes, 1)
    ]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", result.diff))])
    blocks = [
        f"**{prose(result.headline)}**",
        "\n".join(changes),
        result.diff and f"{fence}diff\n{result.diff}{fence}",
        "\n".join(f"- {prose(note)}" for note in result.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
