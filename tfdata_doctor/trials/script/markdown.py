"""The result of `fix` for a pull request."""

from tfdata_doctor.report.markdown_text import fenced, prose
from tfdata_doctor.trials.script.result import FixResult


def render(result: FixResult) -> str:
    changes = [
        f"{n}. **{prose(one.title)}**. {prose(one.details)}" for n, one in enumerate(result.changes, 1)
    ]
    blocks = [
        f"**{prose(result.headline)}**",
        "\n".join(changes),
        result.diff and fenced(result.diff.removesuffix("\n"), "diff"),
        "\n".join(f"- {prose(note)}" for note in result.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
