from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.sources import GatherRows, GatherWindows, SliceWindows, parts_of
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.thresholds import MAIN_SUSPECT

FEWEST_TENSORS = 500  # per step
FEWEST_WINDOWS = 4  # per batch
LARGEST_TENSOR_BYTES = 4_000  # A larger one costs more to copy than to make.
_KEEPS_ROWS = (Role.SHUFFLE, Role.REPEAT, Role.PREFETCH, Role.SKIP, Role.SHARD, Role.WRAPPER)


def check(case: Case) -> Iterator[Answer]:
    yield from _timeseries(case)
    for source in case.pipeline.with_role(Role.MEMORY):
        tensors = source.cost.calls * parts_of(source)
        is_small = (source.element_bytes or 0) <= LARGEST_TENSOR_BYTES * parts_of(source)
        if source.api != "from_tensor_slices" or source.added or tensors < FEWEST_TENSORS or not is_small:
            continue
        evidence = f"from_tensor_slices makes {units.number(tensors)} small tensors for each step"
        above = list(source.above())
        reader = next((up for up in above if up.role not in _KEEPS_ROWS and up.api != "take"), None)
        if reader and reader.apis == ("batch",) and reader.wait_share_below >= MAIN_SUSPECT:
            advice = "Batch the row numbers, and then gather each array once."
            yield Advice(
                source,
                f"{evidence}, and batch copies them together again.",
                advice,
                GatherRows(source, reader),
            )
        elif (fix := _windows(source, above)) and fix.joining.wait_share_below >= MAIN_SUSPECT:
            advice = "Cut each window out of the arrays."
            yield Advice(source, f"{evidence}, from which window and batch put slices together.", advice, fix)


def _timeseries(case: Case) -> Iterator[Advice]:
    for stage in case.pipeline.with_role(Role.BATCH):
        if (
            not stage.sites
            or stage.library != "timeseries_dataset_from_array"
            or stage.wait_share_below < MAIN_SUSPECT
        ):
            continue
        size, length = stage.count("batch_size") or 0, stage.sites[0].library_arguments.get("sequence_length")
        if size >= FEWEST_WINDOWS and isinstance(length, int):
            yield Advice(
                stage,
                f"{stage.library} cuts out {units.number(size * stage.cost.calls)} windows for each step, "
                "one at a time, with several function calls for each.",
                "Batch the windows' positions, and then gather each batch at once.",
                GatherWindows(stage, size, length),
                catch="A function of your own takes the place of Keras's.",
            )


def _windows(source: Stage, above: list[Stage]) -> SliceWindows | None:
    maps = next((place for place, up in enumerate(above) if up.role is not Role.MAP), 0)
    if [up.api for up in above[maps : maps + 2]] == ["window", "flat_map"]:
        return SliceWindows(source, above[maps + 1], maps)
    return None


RULE = Rule(
    id="gather-rows",
    summary="Arrays are sliced one row at a time",
    when="`from_tensor_slices` makes hundreds of small tensors for each step, from many rows or a dictionary "
    "of many columns, and a `batch` or a `window` puts them together again. Keras's "
    "`timeseries_dataset_from_array` also makes its windows one at a time.",
    why="Each row of each array becomes a tensor of its own, which is then copied into the batch. Row "
    "numbers are one tensor for each row, and `tf.gather` copies a whole batch of an array at once.",
    example="ds = tf.data.Dataset.from_tensor_slices(rows).shuffle(1000).batch(256)",
    instead="ds = tf.data.Dataset.range(len(rows)).shuffle(1000).batch(256)\n"
    "ds = ds.map(lambda numbers: tf.gather(rows, numbers))",
    catch="The arrays must be dense, and no stage before the batch may look at a row.",
    check=check,
)
