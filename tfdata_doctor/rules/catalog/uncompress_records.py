from collections.abc import Iterator

from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules import readers
from tfdata_doctor.rules.fixes import Lighten, Manual
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

PLAIN_SHARE = 0.1  # Reading a plain file from a fast disk takes about this share of inflating it.
_REWRITE = """for path in files:  # once
    with tf.io.TFRecordWriter(f"{{path}}.plain") as out:
        for record in tf.data.TFRecordDataset(path, "{kind}"):
            out.write(record.numpy())
ds = tf.data.TFRecordDataset([f"{{path}}.plain" for path in files])"""


def check(case: Case) -> Iterator[Answer]:
    for source in case.suspects(Role.FILE):
        site = source.site("TFRecordDataset") or (readers.file_loop(source) or source).site("TFRecordDataset")
        if site and (kind := site.arguments.get("compression_type")) in ("GZIP", "ZLIB"):
            yield Advice(
                source,
                f"{source.label} does {case.cost_of(source)}, and its files are compressed with {kind}.",
                "Store the records without compression.",
                Manual(_REWRITE.format(kind=kind), (Lighten(source, PLAIN_SHARE),)),
                conditions=("the data can be rewritten", "the disk is fast"),
            )


RULE = Rule(
    id="uncompress-records",
    summary="Compressed records are inflated in every epoch",
    when="A `TFRecordDataset` with a `compression_type` holds the wait. Only the collector records that "
    "setting.",
    why="Inflating takes a whole core for each 100 to 300 MB a second, which is far less than a local disk "
    "gives. More readers help only until the cores are full.",
    example='ds = tf.data.TFRecordDataset(files, compression_type="GZIP")',
    instead='ds = tf.data.TFRecordDataset([f"{path}.plain" for path in files])',
    catch="The files take more space. On slow or remote storage, compressed ones can be the faster.",
    check=check,
)
