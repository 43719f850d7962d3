import ast
import functools
from collections.abc import Iterator

from tfdata_doctor.calls.edit import Edit, Remove, Replace, after
from tfdata_doctor.calls.expressions import Argument
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.source import name_of
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import CUTS, Route, Splits, augments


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
        if all(one.layout == call.layout and one.api != "map" for one in later[1 : later.index(cut) + 1]):
            given = (
                name
                for name in ("map_func", "num_parallel_calls")
                if name == "map_func" or call.setting(name)
            )
            yield [after(cut, "map", **{name: Argument(call, name) for name in given}), Remove(call)]


def _switch_off(runs: list[Call], training: set[Call], mapping: WrittenCall) -> None:
    """The function that builds both splits gets a switch."""
    draft, source, helper = mapping.draft, mapping.source, mapping.scope
    if not isinstance(helper, ast.FunctionDef) or helper.args.kwarg or not all(run.callers for run in runs):
        raise Refused("its line is not in a plain function")
    parameters = [*helper.args.args, *helper.args.kwonlyargs, *helper.args.defaults, *helper.args.kw_defaults]
    end = max((source.span(one)[1] for one in parameters if one), default=None)
    if end is None:
        raise Refused("its function takes no arguments")
    switch = draft.new_name("augment")
    draft.edits[helper] = Splice(end, end, f", {switch}=True")
    statement = source.statement(mapping.node)
    is_alone = isinstance(statement, ast.Assign) and statement.value is mapping.node
    if is_alone and ast.unparse(statement).startswith(
        f"{(name := ast.unparse(mapping.receiver))} = {name}.map("
    ):
        lines = f"\n{source.of(statement)}".replace("\n", f"\n{draft.indent_unit}").lstrip("\n")
        draft.replace(statement, f"if {switch}:\n{source.indent(statement) or ''}{lines}")
    else:
        name = draft.new_name("data")
        mapping.become(f"apply(lambda {name}: {name}.{mapping} if {switch} else {name})")
    for run in (one for one in runs if one not in training):
        file, _, line = run.callers[0].rpartition(":")
        caller = mapping.writer.draft(file)
        nodes = (node for node in ast.walk(caller.source.tree) if isinstance(node, ast.Call))
        calls = sorted(
            (node for node in nodes if name_of(node) == helper.name and node.lineno == int(line)),
            key=caller.source.span,
        )
        alike = sorted(
            (one for one in runs if one.callers[0] == run.callers[0]), key=lambda one: int(one.key)
        )
        if len(calls) != len(alike):
            raise Refused(f"line {line} builds both splits")
        WrittenCall(mapping.writer, caller, run, calls[alike.index(run)]).set(**{switch: "False"})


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
