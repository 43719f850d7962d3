from collections.abc import Iterator

from tfdata_doctor.calls.signatures import public_name
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import readers
from tfdata_doctor.rules.fixes import Manual
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.rules.threads import ReadAtOnce


def check(case: Case) -> Iterator[Answer]:
    for source in case.suspects(Role.FILE):
        loop = readers.file_loop(source)
        if loop and source.reading and not source.reading.several_files:
            yield _advice(case, source, loop)


def _advice(case: Case, source: Stage, loop: Stage) -> Advice:
    widths = range(2, readers.USUAL_MOST_READERS + 1)
    width = case.forecast.smallest_width(lambda n: ReadAtOnce(loop, source, n).effect, widths)
    settings = dict.fromkeys(("shards", "cycle_length", "num_parallel_calls"), width)
    return Advice(
        source,
        f"{source.label} does {case.cost_of(source)}, and the capture shows a single file.",
        f"Split it into at least {width} files, once, and read them together. If there already are "
        "several, only the last line is needed.",
        Manual(_code(public_name(source.api), width), (ReadAtOnce(loop, source, width),), settings),
    )


def _code(reader: str, width: int) -> str:
    read = f"ds = {reader}(parts, num_parallel_reads={width})"
    if not reader.endswith("TFRecordDataset"):
        return f"# Once: split the file into {width} parts at record boundaries.\n{read}"
    return (
        f'parts = [f"{{path}}-{{i:03}}" for i in range({width})]\n'
        "for i, part in enumerate(parts):  # once\n"
        "    with tf.io.TFRecordWriter(part) as out:\n"
        f"        for record in {reader}(path).shard({width}, i):\n"
        "            out.write(record.numpy())\n"
        f"{read}"
    )


RULE = Rule(
    id="shard-files",
    summary="A slow source shows a single file",
    when="A file reader holds the wait, and nothing in the capture shows a second file.",
    why="One file is read by one thread, so `num_parallel_reads` cannot help until there are several.",
    example='ds = tf.data.TFRecordDataset("train.tfrecord")',
    instead='ds = tf.data.TFRecordDataset(tf.io.gfile.glob("train-*"), num_parallel_reads=8)',
    catch="The data is rewritten once, and takes twice the space until the old file is deleted.",
    check=check,
)
