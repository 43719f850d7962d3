"""A cache must not hold what comes from files that the script writes anew between epochs.

Paths are compared by the words in their texts and settings, wherever in the project those stand.
"""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator

from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.edits import invariance, meanings
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Function, Source, Variable, name_of
from tfdata_doctor.errors import Refused

_READS = re.compile(r"read|load|open|glob|listdir|list_files|Dataset$|_slices|_from_directory")
_WITHOUT_FOLDER = ("basename", "name", "stem")
_MOST_PARTS = 100  # of one path, the nearest first. In a large project, common names lead everywhere.


def check(project: Project, graph: Graph, last: Call) -> None:
    """Of a cache that holds the results of `last`."""
    between = set(invariance.between_epochs(project, last, graph.use.read_at))
    nodes = ((source, node) for source in project.sources if between for node in source.parents)
    paths = ((source, path) for source, node in nodes if (path := _path_written(source, node)))
    written = [one for one in paths if not between.isdisjoint(invariance.leading_to(project, [one]))]
    held = (call for call in graph.upstream(last) if written and not call.insertion)
    read = [words for call in held for words in _paths_read(project, call)]
    for source, path in written if read else ():
        if any(map(_words(project, source, path).issuperset, read)):
            line = source.place(source.statement(path).lineno)[1]
            raise Refused(f"line {line} writes its files anew between epochs")


def _path_written(source: Source, call: ast.AST) -> ast.expr | None:
    if not (isinstance(call, ast.Call) and call.args):
        return None
    if re.match(r"shutil\.(copy|move)|os\.re(name|place)", source.imported(call.func)):
        return call.args[-1]
    modes = [*call.args[1:2], *(word.value for word in call.keywords if word.arg == "mode")]
    opens = name_of(call) in ("open", "File") and any(re.match("'[wax]", ast.unparse(one)) for one in modes)
    return call.args[0] if opens or name_of(call) == "save" or invariance.writes(source, call) else None


def _paths_read(project: Project, call: Call) -> Iterator[set[str]]:
    with contextlib.suppress(Refused):  # What cannot be read is taken to be as it ran.
        source = project.source(call.file)
        for place, node in invariance.reached(project, source, source.call_at(call.file, call.span)):
            if isinstance(node, ast.Call) and _READS.search(name_of(node)):
                for first in [*node.args, *(word.value for word in node.keywords)][:1]:
                    paths = (_words(project, place, one) for one in getattr(first, "elts", [first]))
                    yield from (one for one in paths if any(word[0] != "." for word in one))


def _words(project: Project, source: Source, path: ast.expr) -> set[str]:
    words, code = set[str](), list[meanings.Code]([(source, path)])
    for place, node in itertools.islice(code, _MOST_PARTS):
        if isinstance(node, Function) or name_of(node) in _WITHOUT_FOLDER or place.is_of_a_library(node):
            continue
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.update(re.findall(r"\.?[\w-]+", node.value))
        is_method = getattr(place.parents[node], "func", None) is node
        if isinstance(node, ast.Attribute) and not is_method:
            words.add(node.attr)
        if isinstance(node, Variable) and not is_method:
            more = [*meanings.behind(project, place, node)]
        else:
            parts = ast.iter_child_nodes(node)
            more = [(place, one) for one in parts if isinstance(one, ast.expr | ast.comprehension)]
        code += [one for one in more if one not in code]
    return words
