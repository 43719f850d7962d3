import itertools
import re
from collections.abc import Iterator

from tfdata_doctor.calls.edit import Edit, Remove, SetArgument
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import Route, Split, Splits, mixes, reshuffles, shuffled_anew

_NAMES_LABELS = re.compile(r"label|mask|annot", re.IGNORECASE)
_NAMES_Y = re.compile(r"(?<![a-z])ys?(?![a-z])", re.IGNORECASE)  # or the other domain of a translation
_COUNTERS = ("range", "counter", "random")


def check(splits: Splits) -> Iterator[Fault]:
    for split in (*splits.trained, *splits.evaluated):
        for call in splits.graph.in_order(split.last):
            if call.api != "zip" or call.library or len(call.reads) < 2:
                continue
            sides = [_side(splits, one) for one in splits.graph.inputs(call)]
            for inputs, labels in itertools.combinations(sides, 2):
                is_last = labels is sides[-1]
                if _belong_together(split, call, inputs, labels, is_last) and _differ(inputs, labels):
                    yield Fault(
                        split.source(call, *reversed(labels)),
                        "The zip's sides are shuffled apart, so inputs get the labels of other examples.",
                        "Zip them in their original order, and shuffle the pairs.",
                        _mends(splits, split, call, sides),
                    )


def _side(splits: Splits, last: Call) -> Route:
    route = [last]
    while inputs := splits.graph.inputs(route[0]):
        route.insert(0, inputs[0])
    return tuple(route)


def _belong_together(split: Split, zipped: Call, first: Route, second: Route, is_last: bool) -> bool:
    """Mixup, unpaired translation and negative examples zip different orders on purpose."""
    ends = first[-1], second[-1]
    if (
        ends[0].cardinality != ends[1].cardinality
        or first[0].cardinality != second[0].cardinality
        or any("constant" in one.traits for one in (*first, *second))
        or any(side[0].api in _COUNTERS and all(one.api != "map" for one in side) for side in (first, second))
        or _work(first) == _work(second)
    ):
        return False
    given = zipped.code.partition("zip(")[2].partition("))")[0]
    is_named = _NAMES_LABELS.search(given) or (ends[0].layout != ends[1].layout and _NAMES_Y.search(given))
    if _is_one_number(first) != _is_one_number(second):  # A tuple may hold its label already.
        return bool(is_named) or all(end.element and end.element.outer != "tuple" for end in ends)
    is_pair = all(end.components == 1 for end in ends)
    return is_last and is_pair and bool(split.reading.has_labels or is_named)


def _work(side: Route) -> object:
    maps = [one.function_line or one.key for one in side if one.api == "map"]
    return side[0].contents or side[0].key, maps, side[-1].layout


def _is_one_number(side: Route) -> bool:
    element = [*itertools.takewhile(lambda one: one.api != "batch", side)][-1].element
    return bool(
        element and element.outer == "tensor" and element.first_lengths == (0,) and not element.has_text
    )


def _order(side: Route) -> Iterator[object]:
    for source, shuffle in itertools.pairwise(side):
        if mixes(shuffle):
            size, seed = int(shuffle.setting("buffer_size") or 0), shuffle.setting("seed")
            size = min(size, length) if (length := source.cardinality or 0) > 0 else size
            yield shuffle.key if seed is None else (seed, size, length, shuffle.reshuffles)


def _differ(first: Route, second: Route) -> bool:
    shared = [one for one in first if one in second]
    # Each side has an iterator of its own, and each iterator gets a new order.
    uncached = itertools.takewhile(lambda one: one.api != "cache", reversed(shared))
    return any(map(reshuffles, uncached)) or [*_order(first)] != [*_order(second)]


def _mends(splits: Splits, split: Split, zipped: Call, sides: list[Route]) -> list[list[Edit]]:
    shuffles = {(one.file, one.span): one for side in sides for one in side if mixes(one)}.values()
    are_loaders = all(one.library and one.library != "list_files" for one in shuffles)
    if are_loaders and all(any(map(mixes, side)) for side in sides):
        # Unshuffled, a loader gives class after class.
        return [[SetArgument(one, "seed", 0) for one in shuffles]]
    edits: list[Edit] = [
        SetArgument(one, "shuffle_files" if one.library == "tfds" else "shuffle", False)
        if one.library
        else Remove(one)
        for one in shuffles
    ]
    trained = next((route for route in split.routes if zipped in route and split in splits.trained), None)
    return [[*edits, *(shuffled_anew(trained) if trained else ())]]


RULE = FaultRule(
    id="unpaired-zip",
    summary="Inputs and labels are shuffled apart, and then zipped.",
    when="Two sides of a `zip` are equally long, one holds the other's labels, and their orders differ: they "
    "have different shuffles or seeds, or both read one dataset that reshuffles. `list_files` and Keras's "
    "loaders shuffle by default. Mixup, constant labels and equal seeds are left alone.",
    why="`zip` pairs by position. Each input gets the label of some other example, and the model can learn "
    "nothing but how common each label is.",
    example='ds = Dataset.zip((Dataset.list_files("x/*"), Dataset.list_files("y/*")))',
    instead='x, y = (Dataset.list_files(files, shuffle=False) for files in ("x/*", "y/*"))\n'
    "ds = Dataset.zip((x, y)).shuffle(1000)",
    catch="Both sides' files must sort alike. The new shuffle holds up to 1,000 pairs; to mix more, zip the "
    "names of the files, and shuffle before reading them.",
    check=check,
)
