"""Write and apply unified diffs. Only a line feed ends a line, as for `patch` and `git apply`."""

import difflib
import io
import re

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_FILE = re.compile(r"^--- [^\n]*\n\+\+\+ b/([^\t\n]*)[^\n]*\n", re.MULTILINE)
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? [^\n]*\n", re.MULTILINE)


def diff(path: str, old: str, new: str) -> str:
    end = "\t" * (" " in path)  # `patch` would end the name at a space.
    lines = difflib.unified_diff(_lines(old), _lines(new), f"a/{path}{end}", f"b/{path}{end}")
    return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def hunks_by_file(patch: str) -> list[tuple[str, str]]:
    _, *parts = _FILE.split(patch)
    return list(zip(parts[::2], parts[1::2], strict=True))


def applied(text: str, hunks: str) -> str | None:
    """None if they do not fit."""
    lines, shift = _lines(text), 0
    _, *parts = _HUNK.split(hunks)
    for first, count, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        marked = [line.removesuffix("\0\n") for line in _lines(body.replace(_NO_NEWLINE, "\0\n"))]
        old, new = ([line[1:] for line in marked if line[0] in signs] for signs in (" -", " +"))
        start = int(first) - (count != "0") + shift
        if lines[start : start + len(old)] != old:
            return None
        lines[start : start + len(old)] = new
        shift += len(new) - len(old)
    return "".join(lines)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
