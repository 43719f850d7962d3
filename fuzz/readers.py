"""Fuzz a reader and the analysis behind it: `python -m fuzz.readers xplane|json [libFuzzer flags]`.

Needs `pip install atheris`. It starts from the first events of real traces.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tfdata_doctor"]):
    from fuzz.check import diagnosis_or_refusal
    from tfdata_doctor.rules.registry import all_rules
    from tfdata_doctor.trace.xplane import reader, wire

    all_rules()

TRACES = Path(__file__).parent.parent / "tests" / "traces"
EVENTS_PER_LINE = 40


def message_fields(data):
    at = 0
    while at < len(data):
        field = wire.field_at(data, at)
        yield field.tag, data[at : field.end], data[field.start : field.end]
        at = field.end


def with_length(tag, payload):
    size = len(payload)
    return bytes([tag, size & 0x7F | 0x80, size >> 7 & 0x7F | 0x80, size >> 14]) + payload


def shortened(data, path=(reader.SPACE_PLANE, reader.PLANE_LINE)):
    """The same XSpace with only the start of each line."""
    fields = list(message_fields(data))
    if not path:
        return b"".join(whole for _, whole, _ in fields[:EVENTS_PER_LINE])
    return b"".join(
        with_length(tag, shortened(inner, path[1:])) if tag == path[0] else whole
        for tag, whole, inner in fields
    )


def seeds(kind):
    if kind == "xplane":
        yield from (shortened(path.read_bytes()) for path in TRACES.glob("*/host.xplane.pb"))
        return
    for path in TRACES.glob("*/host.trace.json.gz"):
        events = [
            event for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "ts" in event
        ]
        events.sort(key=lambda event: event["ts"])
        for part in (
            events[:250],
            [event for event in events if "Iterator" in event["name"]][:120],
            events[:8],
        ):
            yield (text := json.dumps({"traceEvents": part}).encode())
            yield gzip.compress(text)


if __name__ == "__main__":
    kind, *flags = sys.argv[1:]
    name = {"xplane": "host.xplane.pb", "json": "host.trace.json"}[kind]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(kind)):
            Path(corpus, str(number)).write_bytes(seed)
        arguments = [sys.argv[0], corpus, "-timeout=20", "-rss_limit_mb=1024", "-max_total_time=300", *flags]
        atheris.Setup(arguments, lambda data: diagnosis_or_refusal(data, name))
        atheris.Fuzz()
