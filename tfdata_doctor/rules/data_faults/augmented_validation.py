import ast
import functools
from collections.abc import Iterator

from tfdata_doctor.calls.edit import Edit, Insert, New, Remove, Replace
from tfdata_doctor.calls.expressions import Argument
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.source import Source, name_of
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import CUTS, Route, Splits, augments

_KEEP_VALUES = ("batch", "shuffle", "prefetch", "cache")


def check(splits: Splits) -> Iterator[Fault]:
    for split in splits.evaluated:
        for route in split.routes:
            for place, call in enumerate(route):
                if augments(route[:place], call) and "keeps_original" not in call.traits:
                    trained = next((one for one in splits.training_before(split).routes if call in one), ())
                    if not (trained and _is_training_data(route[place:], trained[trained.index(call) :])):
                        yield Fault(
                            split.source(call),
                            f"{call.located} also augments what {split.reading.source} evaluates, "
                            "so the scores are those of randomly changed examples.",
                            "Augment only the training data.",
                            list(_mends(splits, call, trained)),
                        )


def _is_training_data(evaluated: Route, trained: Route) -> bool:
    """To score a model on what it trains on is a choice."""
    return not any(one.api in CUTS and one not in evaluated for one in trained)


def _mends(splits: Splits, call: Call, trained: Route) -> Iterator[list[Edit]]:
    graph = splits.graph
    if "rescales" in call.traits or graph.inputs(call)[0].layout != call.layout:
        return  # Evaluation needs the rest of what it does.
    runs = graph.instances(call)
    training = {one for other in splits.trained for one in graph.upstream(other.last)}
    if training.isdisjoint(runs):
        yield [Remove(call)]
    elif not trained:
        yield [Replace(call, rewrite=functools.partial(_switch_off, runs, training))]
    elif len(runs) == 1:
        later = trained[trained.index(call) :]
        cut = [one for one in later if one.api in CUTS][-1]
        between = later[1 : later.index(cut)]
        batches = [one for one in between if one.api == "batch"]
        if len(batches) < 2 and all(one.api in (*_KEEP_VALUES, *CUTS) for one in between):
            names = ["map_func", *filter(call.setting, ["num_parallel_calls"])]
            new = [New("map", {name: Argument(call, name) for name in names})]
            for batch in batches:
                new = [New("unbatch"), *new, New("batch", {"batch_size": Argument(batch, "batch_size")})]
            yield [Insert(tuple(new), "after", cut), Remove(call)]


def _switch_off(runs: list[Call], training: set[Call], mapping: WrittenCall) -> None:
    """In the function that builds both splits."""
    source, helper = mapping.source, mapping.scope
    if not isinstance(helper, ast.FunctionDef) or helper.args.kwarg or not all(run.callers for run in runs):
        raise Refused("its line is not in a plain function")
    switch = _own_switch(source, helper, mapping.node) or _new_switch(helper, mapping)
    for run in (one for one in runs if one not in training):
        file, _, line = run.callers[0].rpartition(":")
        caller = mapping.writer.draft(file)
        number = caller.source.line(file, int(line))
        nodes = (node for node in ast.walk(caller.source.tree) if isinstance(node, ast.Call))
        calls = sorted(
            (node for node in nodes if name_of(node) == helper.name and node.lineno == number),
            key=caller.source.span,
        )
        alike = sorted(
            (one for one in runs if one.callers[0] == run.callers[0]), key=lambda one: int(one.key)
        )
        if len(calls) != len(alike):
            raise Refused(f"line {line} builds both splits")
        node = calls[alike.index(run)]
        names = (one.arg for one in helper.args.args if one.arg != "self")
        given = dict(zip(names, node.args, strict=False)) | {
            word.arg or "": word.value for word in node.keywords
        }
        if switch in given:
            caller.replace(given[switch], "False")
        else:
            WrittenCall(mapping.writer, caller, run, node).add(switch, f"{switch}=False")


def _own_switch(source: Source, helper: ast.FunctionDef, node: ast.AST) -> str | None:
    """The parameter that the map depends on, and that nothing else does."""
    line = source.statement(node)
    match source.parents[line]:
        case ast.If(ast.Name(name), [only], []) if only is line and len(source.mentions(name, helper)) == 1:
            return name if source.is_local(name, node) else None
    return None


def _new_switch(helper: ast.FunctionDef, mapping: WrittenCall) -> str:
    draft, source, given = mapping.draft, mapping.source, helper.args
    parameters = [*given.args, *given.kwonlyargs, *given.defaults, *given.kw_defaults]
    if (end := max((source.span(one)[1] for one in parameters if one), default=None)) is None:
        raise Refused("its function takes no arguments")
    switch, statement = draft.new_name("augment"), source.statement(mapping.node)
    draft.edits[helper] = Splice(end, end, f", {switch}=True")
    name = ast.unparse(mapping.receiver)
    if ast.unparse(statement) == f"{name} = {ast.unparse(mapping.node)}":
        lines = source.of(statement).replace("\n", f"\n{draft.indent_unit}")
        draft.replace(statement, f"if {switch}:\n{source.indent(statement) or ''}{draft.indent_unit}{lines}")
    else:
        name = draft.new_name("data")
        mapping.become(f"apply(lambda {name}: {name}.{mapping} if {switch} else {name})")
    return switch


RULE = FaultRule(
    id="augmented-validation",
    summary="Random augmentation reaches the data that is evaluated.",
    when="A map mixes random numbers into the data of `validation_data`, of `evaluate`, or of a loop whose "
    "line or function is named for validation or testing. The training data itself is left alone, and so is "
    "a map that also gives the unchanged example, as for a denoiser.",
    why="The scores then vary from run to run, and are not those of real examples. Early stopping and the "
    "choice of a checkpoint rest on them.",
    example="train, val = (one.map(augment).batch(32) for one in (train, val))",
    instead="train, val = train.map(augment).batch(32), val.batch(32)",
    catch="The patch leaves the whole map out of evaluation. If it also prepares the data, split it "
    "in two. There is no patch for one that is seen to change shapes, types or the scale of pixels.",
    check=check,
)
