"""What the calls of a function of the user's would share, if several ran at once. It is read, not run."""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from types import FunctionType

from tfdata_doctor.calls.recording.statements import definition_of, last_word
from tfdata_doctor.calls.recording.user_files import nested_code

# They set an object up for the call that follows.
_STEERING = (
    "seek", "set", "setInput", "set_tensor", "SetFileName", "extractfile", "execute", "clear", "fill", "fit",
    "fit_transform", "step", "reset",
)  # fmt: skip
_SEEDING = ("seed", "set_seed", "set_random_seed", "set_state", "setstate")
_SEEDING_NUMPY = ("random_transform", "get_random_transform", "flow")  # of an ImageDataGenerator
_LOCK = re.compile(r"(?i:(\b|_)r?lock|mutex)$|Lock$")
_IDLE = ("print", "sleep", "debug", "info", "warning", "flush")


class Body:
    """`is_bound`: its first parameter is an object that outlasts the call."""

    def __init__(self, function: FunctionType, *, is_bound: bool) -> None:
        definition = definition_of(code := function.__code__)
        self.modules = {name for name in code.co_names if inspect.ismodule(function.__globals__.get(name))}
        self.nodes = list(ast.walk(definition)) if definition else []
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._own = {name for one in nested_code(code) for name in (*one.co_varnames, *one.co_cellvars)}
        self._own -= {one.asname or one.name for one in self.nodes if isinstance(one, ast.alias)}
        self._own -= {*code.co_varnames[:is_bound]}
        self._stores = [
            one for one in self.nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
        ]

    def shared(self, node: ast.AST) -> str:
        """Its name, as in `self.images`, if it outlasts the call. Otherwise empty."""
        match node:
            case ast.Subscript(whole):
                return self.shared(whole)
            case ast.Attribute(owner, name) if outer := self.shared(owner):
                return f"{outer}.{name}"
            case ast.Name(name) if name not in self._own:
                return name
            case ast.Name(name, ast.Load()):
                match [self.parents[one] for one in self._stores if one.id == name]:
                    case [ast.Assign(value=ast.Attribute(ast.Name(root)) | ast.Name(root) as value)]:
                        return "" if root in self._own else self.shared(value)
        return ""

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    @property
    def counts(self) -> list[str]:
        """As `position[0] += 1` does."""
        changed = (one.target for one in self.nodes if isinstance(one, ast.AugAssign))
        fixed = (one for one in changed if isinstance(getattr(one, "slice", None), ast.Constant))
        return [*filter(None, map(self.shared, fixed))]


def has_lock(bodies: Sequence[Body]) -> bool:
    """Then its author has thought of threads."""
    items = (node for body in bodies for node in body.nodes if isinstance(node, ast.withitem))
    return any(_LOCK.search(last_word(one.context_expr)) for one in items)


def changes(bodies: Sequence[Body]) -> Iterator[str]:
    """Each completes "it …". A memo, or a count that only a message shows, does no harm."""
    reads = [
        (body, node)
        for body in bodies
        for node in body.nodes
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if not any(_is_idle(outer, node) for outer in body.around(node))
    ]
    read = {last_word(node) for _, node in reads}
    read_whole = {last_word(node) for body, node in reads if not _picks(body.parents[node], node)}
    for body, node in ((one, node) for one in bodies for node in one.nodes):
        word = (name := body.shared(getattr(node, "func", node))).rpartition(".")[2]
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()) if word in read:
                yield from () if _is_made_once(body, node) else [f"assigns to {name}"]
            case ast.Subscript(ctx=ast.Store()) if word in read_whole:
                yield f"fills {name}"
            case ast.Call(ast.Attribute()) if word in _STEERING and name.split(".")[0] not in body.modules:
                yield f"calls {word} on {name.rpartition('.')[0]}"
            case ast.Call(called) if _seeds_for_all(node, word or last_word(called), is_shared=bool(name)):
                yield "seeds a random generator"
            case ast.Expr(ast.Call(called, [first, *_])) if last_word(called) == "shuffle":
                yield from (f"shuffles {one}" for one in [body.shared(first)] if one)


def _is_idle(outer: ast.AST, variable: ast.expr) -> bool:
    """Whether this code keeps the variable's value from the data."""
    match outer:
        case ast.Expr(ast.Call(called)):
            return last_word(called) in _IDLE
        case ast.If(body=body, orelse=[]):
            return all(_is_idle(one, variable) for one in body)
        case ast.Subscript(whole, ctx=ast.Store()):
            return whole is variable
    return False


def _picks(user: ast.AST, container: ast.expr) -> bool:
    """One call's own entry, or only a fact about it."""
    match user:
        case ast.Subscript(whole, ast.Constant() | ast.Slice()) if whole is container:
            return False
        case ast.Attribute(_, name) | ast.Call(ast.Name(name)):
            return name in ("get", "keys", "shape", "dtype", "len")
    return isinstance(user, ast.Subscript | ast.Compare)


def _is_made_once(body: Body, variable: ast.expr) -> bool:
    """As under `if self.file is None`."""
    tests = (ast.unparse(one.test) for one in body.around(variable) if isinstance(one, ast.If))
    name = ast.unparse(variable)
    return any(one in (f"{name} is None", f"not {name}") or one.startswith("not hasattr(") for one in tests)


def _seeds_for_all(call: ast.Call, word: str, *, is_shared: bool) -> bool:
    """An image and its mask that get one seed would then get other draws."""
    given = [word.value for word in call.keywords if word.arg == "seed"]
    if word in _SEEDING and is_shared:
        given += call.args[:1]
    elif word in _SEEDING_NUMPY:
        given += call.args[1:2] if word != "flow" else []
    else:
        return False
    return any(ast.unparse(one) != "None" for one in given)
