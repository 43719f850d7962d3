"""Split a map's function where its random part begins, so that a cache can go between."""

import ast
import re

from tfdata_doctor.calls.expressions import (
    Helper,
)
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.source import assigned_in, is_method, name_of, parameters, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused

_RANDOM = re.compile("random|sample|shuffle|dropout|py_function|numpy_function", re.IGNORECASE)
# After a crop or a resize, the size of what the cache would hold is not known.
_KEEPS_SIZE = re.compile(
    r"random_(flip_\w+|brightness|contrast|hue|saturation)|clip_by_value|cast|one_hot|convert_image_dtype"
)


def split_at_random(random_part: Helper, call: WrittenCall) -> None:
    function, source = call.function("map_func"), call.source
    if isinstance(function, ast.Lambda) or function.decorator_list or call.writer.project.uses(function) > 1:
        raise Refused("its function is not a plain def that only this map uses")
    is_fixed = [all(_is_fixed(node, call.tf) for node in _calls(line)) for line in function.body]
    cut = is_fixed.index(False) if False in is_fixed else 0
    fixed, random = function.body[:cut], function.body[cut:]
    if not fixed or not all(isinstance(line, ast.Assign | ast.AugAssign | ast.Expr) for line in fixed):
        raise Refused("its function has no fixed part of its own")
    if not all(_KEEPS_SIZE.fullmatch(name_of(node)) for line in random for node in _calls(line)):
        raise Refused("the size of the elements before its random part is not known")
    made = {name: line for line in fixed for name in assigned_in(line) if "." not in name}
    passed = [name for name in dict.fromkeys([*made, *parameters(function)]) if name in read_in(*random)]
    defaults = {argument.arg for argument in ast.walk(function.args) if isinstance(argument, ast.arg)}
    constants = (
        name for name in passed if name in made and not read_in(*ast.iter_child_nodes(made[name])) - {name}
    )
    if (defaults - {"self", *passed}) & read_in(*random) or any(constants):
        raise Refused("its random part uses values that are no tensors")
    outer, inner = source.indent(function), source.indent(random[0])
    if outer is None or inner is None or source.indent(fixed[-1]) is None:
        raise Refused("its function is written on one line")
    name, values = call.draft.new_name(random_part.name), ", ".join(passed)
    call.draft.names[random_part] = f"self.{name}" if is_method(function) else name
    taken = f"self, {values}" if is_method(function) else values
    end = source.line_around(source.span(fixed[-1])[1])[1]
    gap = "\n" * (2 if outer else 3)
    call.draft.edits[function] = Splice(end, end, f"\n{inner}return {values}{gap}{outer}def {name}({taken}):")


def _calls(statement: ast.stmt) -> list[ast.Call]:
    return [node for node in ast.walk(statement) if isinstance(node, ast.Call)]


def _is_fixed(node: ast.Call, tf: str) -> bool:
    """Any other function may draw random numbers."""
    called = ast.unparse(node.func)
    return called.startswith(f"{tf}.") and not _RANDOM.search(called)
