"""A notebook's cells: their names, their Python, and how changed ones get back into the file."""

import ast
import difflib
import json
import re
import warnings
from collections.abc import Mapping

from tfdata_doctor.errors import Refused, TfdataDoctorError

_IN_FILE = re.compile(r"(.+\.ipynb) cell \d+")
# These magics only run the code that follows them, which is then the user's like any other.
_WRAPPING = re.compile(r"\A(\s*)(%%(?:time|prun|tfdata_doctor)\b|%%capture *$)", re.MULTILINE)
_TIMED_LINE = re.compile(r"^( *)%time +", re.MULTILINE)
_SOURCE_KEY = re.compile(r'"source"\s*:\s*')


def notebook_of(name: str) -> str | None:
    """The path of the file, if this is the name of one of its cells."""
    return found[1] if (found := _IN_FILE.fullmatch(name)) else None


def number_of(name: str) -> int:
    """Of a cell in a file, or of one that a kernel has run."""
    return int(["0", *re.findall(r"\d{1,9}", name)][-1])


def read(path: str, data: bytes) -> dict[str, str]:
    """The code cells by name. They are numbered as Jupyter does, from 1 and with the text cells."""
    import nbformat

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Jupyter opens many a notebook that does not validate.
            notebook = nbformat.convert(nbformat.reader.reads(data.decode("utf-8-sig")), 4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        code = {n: cell.source for n, cell in enumerate(notebook.cells, 1) if cell.cell_type == "code"}
        found = {f"{path} cell {n}": text.removesuffix("\n") + "\n" for n, text in code.items()}
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise TfdataDoctorError(
            f"{path} is no notebook, or is damaged. Save it again from Jupyter."
        ) from error
    if not str(language).lower().startswith("python"):
        raise TfdataDoctorError(f"{path} is a notebook for {language}. Give one for Python.")
    return found


def python_of(cell: str) -> str:
    """With calls to IPython for its magics and shell lines. Each line keeps its number."""
    if is_python(cell):
        return cell
    from IPython.core.inputtransformer2 import TransformerManager

    cell = _TIMED_LINE.sub(r"\1", _WRAPPING.sub(r"\1# \2", cell))
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    return "\n" * blank_lines + str(TransformerManager().transform_cell(cell))


def is_python(text: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def restored(cell: str, old: str, new: str) -> str:
    """`cell` with the changes that made `new` of `old`, its Python."""
    own, before, after = (re.split(r"(?<=\n)", text) for text in (cell, old, new))
    lines = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if len(own) != len(before) or (kind != "equal" and own[start:end] != before[start:end]):
            raise Refused("its line holds a magic")
        lines += own[start:end] if kind == "equal" else after[new_start:new_end]
    return "".join(lines)


def with_cells(path: str, data: bytes, cells: Mapping[str, str]) -> bytes:
    """Every other byte of the file stays, which nbformat's writer would not ensure."""
    text = data.decode()
    stored = json.loads(text.removeprefix("\ufeff")).get("cells")
    if stored is None:
        raise Refused(f"{path} has an old format: save it again from Jupyter")
    values = (
        (key.end(), *json.JSONDecoder().raw_decode(text, key.end())) for key in _SOURCE_KEY.finditer(text)
    )
    parts, done = list[str](), 0
    for number, cell in enumerate(stored, 1):
        start, old, end = next(found for found in values if found[1] == cell["source"])
        if (new := cells.get(f"{path} cell {number}")) is not None:
            new = new if "".join(old).endswith("\n") else new.removesuffix("\n")
            parts += text[done:start], _written_like(text[start:end], new, escapes=text.isascii())
            done = end
    return "".join([*parts, text[done:]]).encode()


def _written_like(old: str, source: str, *, escapes: bool) -> str:
    if (layout := re.fullmatch(r"(\[(\s*)).*?(\s*])", old, re.DOTALL)) is None:
        return json.dumps(source, ensure_ascii=escapes)
    lines = (json.dumps(line, ensure_ascii=escapes) for line in re.split(r"(?<=\n)", source) if line)
    return layout[1] + f",{layout[2] or ' '}".join(lines) + layout[3]
