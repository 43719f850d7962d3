"""What the rules that work on whole batches share."""

import ast

from tfdata_doctor.calls.edit import Edit, Replace
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.pipeline.stage import Stage

CALL_OVERHEAD_NS = 25_000  # of one function call, whatever it does
BATCHING_NS = 900  # per element, to pull it and copy it into a batch
USUAL_BATCH = 256


def parts_of(stage: Stage) -> int:
    """How many tensors an element has."""
    site = stage.site()
    return (site and site.components) or len(str(stage.parameters.get("types", "")).split()) or 1


def for_batches(call: Call) -> list[Edit]:
    """What a map's or a filter's function needs, to be given a batch."""
    return [Replace(call, rewrite=_parse_batches)] if call.on_batches == "with_parse_example" else []


def _parse_batches(call: WrittenCall) -> None:
    """`parse_example` takes a single record too, so other users of the function are not affected."""
    frames = (line.frames[-1] for line in call.site.lines if "ParseExampleV2" in line.ops)
    places = {tuple(frame.rsplit(":", 1)) for frame in frames} or {(call.site.file, str(call.site.line))}
    for path, number in places:
        draft = call.writer.draft(path)
        source, line_number = draft.source, draft.source.line(path, int(number))
        parsers = [
            n for n in source.parents if isinstance(n, ast.Attribute) and n.attr == "parse_single_example"
        ]
        parsers = [
            n
            for n in parsers
            if source.statement(n).lineno <= line_number <= (source.statement(n).end_lineno or 0)
        ]
        if not parsers:
            raise Refused("its function does not call parse_single_example by that name")
        for parser in parsers:
            end = source.span(parser)[1]
            draft.edits[parser] = Splice(end - len(parser.attr), end, "parse_example")
