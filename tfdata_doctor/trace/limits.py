"""Bounds on input, each above anything that TensorFlow writes."""

FILE_BYTES = 4 << 30  # TensorFlow cannot write an xplane above 2 GiB.
GZIP_EXPANSION = 200  # Real traces expand 5 to 30 times.
GZIP_FREE_BYTES = 16 << 20  # Small files may expand more than that.
VALUE_BYTES = 16 << 20  # One event of an xplane.
CONTEXT_BYTES = 64 << 20
FIELDS_PER_EVENT = 256
JSON_NESTING = 200
THREADS = 100_000
STAGE_DEPTH = 200
STAGES = 5_000
PIPELINES = 200
CAPTURE_NS = 7 * 24 * 3600 * 10**9  # An event further than this from the others is corrupt.
