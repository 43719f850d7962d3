"""Code to paste: the user's own statement with the change made, or a pattern if it was not recorded."""

import ast
import re

from tfdata_doctor.context import CallSite
from tfdata_doctor.ops import AUTOTUNE

_READER = "filenames compression_type buffer_size num_parallel_reads"
_POSITIONS = {
    "map": "map_func num_parallel_calls deterministic",
    "flat_map": "map_func",
    "filter": "predicate",
    "batch": "batch_size drop_remainder num_parallel_calls deterministic",
    "interleave": "map_func cycle_length block_length num_parallel_calls deterministic",
    "shuffle": "buffer_size",
    "skip": "count",
    "window": "size shift stride drop_remainder",
    "rejection_resample": "class_func",
    "from_tensor_slices": "tensors",
    "TFRecordDataset": _READER,
    "TextLineDataset": _READER,
    "FixedLengthRecordDataset": "filenames record_bytes header_bytes footer_bytes buffer_size "
    "compression_type num_parallel_reads",
}


def arguments_of(call: ast.Call, api: str) -> dict[str | None, ast.expr]:
    """By name. Those that are passed by position are named as far as any fix needs to know."""
    by_position: dict[str | None, ast.expr] = dict(
        zip(_POSITIONS.get(api, "").split(), call.args, strict=False)
    )
    return by_position | {word.arg: word.value for word in call.keywords}


def without_comments(text: str) -> str:
    """With spaces in their place. For text that holds no string."""
    return re.sub(r"#[^\r\n]*", lambda comment: " " * len(comment[0]), text)


def literal(value: int | bool) -> str:
    return "tf.data.AUTOTUNE" if value == AUTOTUNE else str(value)


def with_arguments(
    site: CallSite | None, pattern: str, *, rename: str | None = None, **keywords: int | bool
) -> str:
    """Set keyword arguments of the call. `pattern` stands in for it, and ends with its `)`."""
    values = {key: literal(value) for key, value in keywords.items()}
    if site and site.call_span:
        start, end = site.call_span
        if edited := _edited_call(site.code[start:end], site.api, values):
            if rename:
                edited = rename + edited[edited.index("(") :]
            return site.code[:start] + edited + site.code[end:]
    added = ", ".join(f"{key}={value}" for key, value in values.items())
    return f"{pattern[:-1]}{'' if pattern.endswith('()') else ', '}{added})"


def followed_by(site: CallSite | None, pattern: str, call: str) -> str:
    """Chain `call` onto the user's call, or onto `pattern`."""
    if site and site.call_span:
        return f"{site.code[: site.call_span[1]]}.{call}{site.code[site.call_span[1] :]}"
    return f"{pattern}.{call}"


def call_text(site: CallSite | None, pattern: str) -> str:
    """The user's call alone, such as `map(parse)`, if it fits on a line."""
    text = site.code[site.call_span[0] : site.call_span[1]] if site and site.call_span else ""
    return text if text.endswith(")") and "\n" not in text else pattern


def with_option(name: str, value: int) -> str:
    return f"options = tf.data.Options()\noptions.{name} = {value}\nds = ds.with_options(options)"


def _edited_call(text: str, api: str, values: dict[str, str]) -> str | None:
    for key, value in values.items():
        try:
            call = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        if not isinstance(call, ast.Call):
            return None
        given = arguments_of(call, api)
        if key in given:
            start, end = _span(text, given[key])
            text = text[:start] + value + text[end:]
            continue
        # After the last argument, so that a trailing comma or comment stays where it is.
        parts: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        end = max((_span(text, part)[1] for part in parts), default=len(text) - 1)
        end += without_comments(text[end:-1]).rfind(")") + 1  # It may have parentheses of its own.
        text = f"{text[:end]}{', ' if parts else ''}{key}={value}{text[end:]}"
    return text


def _span(text: str, node: ast.expr | ast.keyword) -> tuple[int, int]:
    """`ast` counts columns in UTF-8 bytes."""
    lines = text.split("\n")

    def offset(line: int, column: int) -> int:
        return sum(len(earlier) + 1 for earlier in lines[: line - 1]) + len(
            lines[line - 1].encode()[:column].decode()
        )

    return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)
