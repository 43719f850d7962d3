import ast
import functools
import re
from collections.abc import Iterator, Sequence

from tfdata_doctor.calls.edit import Replace
from tfdata_doctor.context import Draw
from tfdata_doctor.edits.source import Source, name_of, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import Splits

_UNIFORM = "{tf}.random.uniform({size}, {low}, {high})"
_NORMAL = "{tf}.random.normal({size}, {loc}, {scale})"
_WHOLE = "{tf}.random.uniform({size}, {low}, {high}, {tf}.int32)"
# TensorFlow's form of each call, and the names of that call's arguments.
_FORMS = {
    "uniform": (_UNIFORM, "low high size"),
    "random": ("{tf}.random.uniform({size})", "size"),
    "random_sample": ("{tf}.random.uniform({size})", "size"),
    "rand": ("{tf}.random.uniform({size})", "*"),
    "normal": (_NORMAL, "loc scale size"),
    "gauss": (_NORMAL, "loc scale"),
    "normalvariate": (_NORMAL, "loc scale"),
    "standard_normal": ("{tf}.random.normal({size})", "size"),
    "randn": ("{tf}.random.normal({size})", "*"),
    "randint": (_WHOLE, "low high size"),
    "integers": (_WHOLE, "low high size"),
    "randrange": (_WHOLE, "low high"),
    "choice": ("{tf}.random.shuffle({a})[0]", "a"),
}
_DEFAULTS = {"low": "0", "high": "1", "loc": "0", "scale": "1", "size": "[]"}
_TYPES = {"float": "float32", "int": "int32"} | {
    name: name for name in ("float16", "float32", "float64", "int32", "int64", "uint8")
}
_HANDING_ON = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Tuple, ast.List, ast.keyword)
_IN_THE_DATA = (ast.BinOp, ast.Return, ast.Lambda)
_SEED_SECOND = ("stateless_uniform", "stateless_normal", "stateless_truncated_normal")
_NEW_SEED = "{tf}.random.uniform([2], maxval=2**31 - 1, dtype={tf}.int32)"


def check(splits: Splits) -> Iterator[Fault]:
    for split in splits.trained:
        for call in splits.graph.in_order(split.last):
            traced = [draw for draw in call.draws if draw.maker != "stateless"]
            if traced:
                yield Fault(
                    f"{traced[0].file}:{traced[0].span[0]}",
                    f"{call.name} draws its random numbers in Python, and so only once, "
                    "while it is traced, so every element gets the same draw in every epoch.",
                    "Draw with `tf.random`.",
                    [[Replace(call, rewrite=functools.partial(_draw_with_ops, traced))]],
                )
            elif "fixed_draw" in call.traits and call.api == "map":
                # Which of its calls has the constant seed is known only if all have.
                draws = () if "augments_by_key" in call.traits else call.draws
                yield Fault(
                    f"{draws[0].file}:{draws[0].span[0]}" if draws else split.source(call),
                    f"A stateless random op in {call.name} has a constant seed, so every element gets the "
                    "same draw in every epoch.",
                    "Give it a new seed for each element.",
                    [[Replace(call, rewrite=functools.partial(_seed_anew, draws))]] if draws else [],
                )


def _draw_with_ops(draws: Sequence[Draw], mapping: WrittenCall) -> None:
    for draw in draws:
        draft, node = mapping.writer.call_at(draw.file, draw.span)
        form, names = _FORMS.get(name := name_of(node), ("", ""))
        texts = [draft.source.of(argument) for argument in node.args]
        given = dict(zip(names.split(), texts, strict=False))
        if names == "*":
            given, texts = {"size": f"[{', '.join(texts)}]"}, []
        given |= {word.arg or "": draft.source.of(word.value) for word in node.keywords}
        is_known = (
            form and len(texts) <= len(names.split()) and (names == "*" or given.keys() <= {*names.split()})
        )
        if not is_known or (name == "choice" and not _lists_numbers(draft.source, node)):
            raise Refused(f"TensorFlow has no plain form of this {name}")
        if form is _WHOLE and "high" not in given:
            given |= {"low": "0", "high": given["low"]}
        elif (name, draw.maker) == ("randint", "random"):  # It includes its upper end.
            given["high"] += " + 1"
        if given.get("size", "").isdigit():
            given["size"] = f"[{given['size']}]"
        whole, kind = _with_its_cast(draft.source, node)
        uses = list(_uses(draft.source, whole))
        if not all(_takes_tensors(holder) for holder, _ in uses):
            raise Refused("the draw is used where a tensor cannot be")
        if all(is_operand and isinstance(holder, _IN_THE_DATA) for holder, is_operand in uses):
            kind = kind or "float32"  # It is an amount, and no index or size.
        if kind and (kind != "float32" or form is _WHOLE or name == "choice"):
            form = f"{{tf}}.cast({form}, {{tf}}.{kind})"
        draft.replace(whole, form.format(tf=draft.module("tensorflow", "tf", node), **_DEFAULTS | given))


def _with_its_cast(source: Source, draw: ast.expr) -> tuple[ast.expr, str | None]:
    """NumPy cannot cast a tensor."""
    outer = next((one for one in source.around(draw) if isinstance(one, ast.Call)), None)
    if outer and (outer.args[:1] == [draw] or getattr(outer.func, "value", None) is draw):
        words = re.findall(r"\w+", ast.unparse(outer).replace(ast.unparse(draw), ""))
        if name_of(outer) in ("astype", "constant", *_TYPES):
            return outer, next((_TYPES[word] for word in words if word in _TYPES), None)
    return draw, None


def _uses(source: Source, value: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """What the value ends up in, through variables, and whether arithmetic was done with it."""
    holder, is_operand, scope = value, False, source.scope(value)
    data = [one.arg for one in ast.walk(scope) if isinstance(one, ast.arg) and one.arg != "self"][:1]
    while isinstance(holder := source.parents[holder], _HANDING_ON):
        is_operand |= isinstance(holder, ast.BinOp)
        if isinstance(holder, ast.BinOp) and not read_in(holder).isdisjoint(data):
            break
    match holder:
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            for use in source.mentions(name, scope):
                if isinstance(use.ctx, ast.Load) and source.span(use)[0] > source.span(holder)[1]:
                    is_summed = is_operand or isinstance(holder, ast.AugAssign)
                    yield from ((end, later or is_summed) for end, later in _uses(source, use))
        case _:
            yield holder, is_operand


def _takes_tensors(holder: ast.AST) -> bool:
    if isinstance(holder, ast.Call):
        return ast.unparse(holder.func).startswith(("tf.", "keras.ops.")) and name_of(holder) != "constant"
    return isinstance(holder, (*_IN_THE_DATA, ast.If, ast.IfExp, ast.Slice))


def _lists_numbers(source: Source, call: ast.Call) -> bool:
    listed = call.args[0] if call.args else None
    if isinstance(listed, ast.Name):
        lines = (one for one in ast.walk(source.tree) if isinstance(one, ast.Assign))
        listed = next((one.value for one in lines if name_of(one.targets[0]) == name_of(call.args[0])), None)
    items = getattr(listed, "elts", ())
    return bool(items) and all(re.fullmatch(r"-?[\d.]+|True|False", ast.unparse(one)) for one in items)


def _seed_of(call: ast.Call) -> ast.expr:
    named = next((word.value for word in call.keywords if word.arg == "seed"), None)
    return named or call.args[1 if name_of(call) in _SEED_SECOND else -1]


def _seed_anew(draws: Sequence[Draw], mapping: WrittenCall) -> None:
    """Calls that share a seed, as for an image and its mask, must go on sharing one."""
    found = [mapping.writer.call_at(draw.file, draw.span) for draw in draws]
    (draft, first), scope = found[0], found[0][0].source.scope(found[0][1])
    seeds = [_seed_of(node) for _, node in found]
    new = _NEW_SEED.format(tf=draft.module("tensorflow", "tf", first))
    if not all(name_of(node).startswith("stateless_") for _, node in found):
        if len(found) > 1:
            raise Refused("its draws may be meant to be equal")
        new = draft.new_name("seeds")
        module = ast.unparse(first.func).rpartition(".")[0]
        draft.define(first, f"{new} = {module}.SeedGenerator({draft.source.of(seeds[0])})")
    elif len(found) > 1:
        if not isinstance(scope, ast.FunctionDef) or any(
            one.source.scope(node) is not scope for one, node in found
        ):
            raise Refused("its draws are in several functions")
        names = {text: draft.new_name("seed") for text in dict.fromkeys(map(ast.unparse, seeds))}
        start = next(line for line in scope.body if line.end_lineno and line.end_lineno >= first.lineno)
        draft.insert_before(start, "\n".join(f"{name} = {new}" for name in names.values()))
        for seed in seeds:
            draft.replace(seed, names[ast.unparse(seed)])
        return
    draft.replace(seeds[0], new)


RULE = FaultRule(
    id="frozen-random",
    summary="A map draws its random numbers only once, so every element gets the same.",
    when="A function of the training pipeline calls `random` or `np.random` outside `tf.numpy_function`, or "
    "gives a stateless random op a constant seed.",
    why="TensorFlow runs a map's Python once, to trace it. What Python draws then becomes a constant of the "
    "graph. A stateless op gives the same numbers for the same seed.",
    example="ds = ds.map(lambda x, y: (x * np.random.uniform(0.8, 1.2), y))",
    instead="ds = ds.map(lambda x, y: (x * tf.random.uniform([], 0.8, 1.2), y))",
    catch="The draw becomes a float32 or int32 tensor. Code that needs a Python number, or another type, "
    "must be changed with it.",
    check=check,
)
