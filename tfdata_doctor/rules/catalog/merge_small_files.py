from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.calls.signatures import public_name
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Lighten, Manual
from tfdata_doctor.rules.rule import CAPTURE_LONGER, Advice, Answer, CannotTell, Case, Rule

MOSTLY = 0.5
FEW_RECORDS = 100
FEWEST_OPENS = 3
SLOW_OPEN_NS = 300_000  # A local file that is already cached opens faster.
# Where opening has no event of its own, this share of a file's first call is taken to be the opening.
OPENING_SHARE_OF_FIRST_CALL = 0.8
CAN_REWRITE = "the data can be rewritten"

_MERGE = """with tf.io.TFRecordWriter("merged-000.tfrecord") as out:  # about 100 MB each
    for record in {records}:
        out.write(record.numpy())"""


def _merged(stage: Stage, saved: float, records: str) -> Manual:
    return Manual(_MERGE.format(records=records), (Lighten(stage, 1 - saved),))


def check(case: Case) -> Iterator[Answer]:
    for source in case.suspects(Role.FILE):
        reading = source.reading
        if not reading or reading.opening_share < MOSTLY:
            continue
        if reading.opens < FEWEST_OPENS:
            yield CannotTell(
                f"Opening a file took most of {source.label}'s time, but it opened too few to judge.",
                CAPTURE_LONGER,
            )
            continue
        records = max(source.calls / reading.opens - 1, 1)  # A file's last call finds its end.
        if records > FEW_RECORDS and not reading.opening_measured:
            continue
        share = reading.opening_share * (1 if reading.opening_measured else OPENING_SHARE_OF_FIRST_CALL)
        yield Advice(
            source,
            f"Opening files takes {units.percent(reading.opening_share)} of {source.label}'s time: it opened "
            f"{reading.opens:,}, with about {units.plural(round(records), 'record')} in each.",
            "Merge them into fewer, larger files.",
            _merged(source, share, f"{public_name(source.api)}(small_files)"),
            conditions=(CAN_REWRITE,),
        )
    for stage in case.suspects(Role.MAP):
        share = stage.storage_share
        if share >= MOSTLY and stage.function_call_ns * share > SLOW_OPEN_NS:
            yield Advice(
                stage,
                f"ReadFile takes {units.percent(share)} of this map: it opens a file for every element, at "
                f"{units.nanoseconds(stage.function_call_ns * share)} each.",
                "Pack the files into TFRecord shards once, and read those.",
                _merged(stage, share * OPENING_SHARE_OF_FIRST_CALL, "paths.map(tf.io.read_file)"),
                conditions=(CAN_REWRITE,),
            )


RULE = Rule(
    id="merge-small-files",
    summary="Opening files dominates",
    when="Most of a reader's time goes to opening files, or most of a map's time to `tf.io.read_file`.",
    why="Each file costs a round trip to storage before its first byte. Large files pay that once for many "
    "records.",
    example="ds = paths.map(lambda path: decode(tf.io.read_file(path)))",
    instead="ds = tf.data.TFRecordDataset(shards, num_parallel_reads=8).map(decode)",
    catch="Shuffling file names no longer shuffles single records: shuffle while merging, and keep a "
    "shuffle buffer.",
    check=check,
)
