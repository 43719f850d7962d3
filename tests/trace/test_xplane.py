import io
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import EVERY_RUN, sample
from tfdata_doctor.trace import table
from tfdata_doctor.trace.devices import Activity
from tfdata_doctor.trace.xplane import reader, wire
from tfdata_doctor.trace.xplane.reader import XplaneReader


@pytest.fixture(scope="module")
def xplane_pb2():
    pytest.importorskip("tensorflow")
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    return xplane_pb2


def ours(data):
    trace = XplaneReader(io.BytesIO(data), skip=lambda name: False, samples_per_name=10**9).read()
    events, stats = trace.events, trace.stats
    found = [{} for _ in trace.thread]
    for row, key, number, text in zip(stats.row, stats.key, stats.number, stats.text, strict=True):
        found[row][trace.texts[key]] = float(number) if text == table.NO_TEXT else trace.texts[text]
    threads = [Counter() for _ in set(trace.thread)]
    for row, rest in enumerate(found):
        dataset = None if events.dataset[row] == table.NO_TEXT else trace.texts[events.dataset[row]]
        numbers = (int(column[row]) for column in (events.start, events.end, events.id, events.parent_id))
        threads[trace.thread[row]][
            (trace.names[events.name[row]], *numbers, dataset, frozenset(rest.items()))
        ] += 1
    return threads


def tensorflows(space):
    (plane,) = (plane for plane in space.planes if plane.name == "/host:CPU")
    lines = [line for line in plane.lines if line.events]
    origin = min(line.timestamp_ns + event.offset_ps // 1000 for line in lines for event in line.events)
    threads = {}
    for line in lines:
        for event in line.events:
            stats = {}
            for stat in event.stats:
                value = getattr(stat, kind := stat.WhichOneof("value"))
                stats[plane.stat_metadata[stat.metadata_id].name] = (
                    plane.stat_metadata[value].name if kind == "ref_value" else value
                )
            start, end = (
                line.timestamp_ns - origin + ps // 1000
                for ps in (event.offset_ps, event.offset_ps + event.duration_ps)
            )
            ids = [wire.signed(stats.pop(key, 0)) for key in ("id", "parent_id")]
            dataset = stats.pop("name", None)
            rest = {
                key: value if isinstance(value, str) else float(value)
                for key, value in stats.items()
                if key not in table.UNUSED_STATS
            }
            name = plane.event_metadata[event.metadata_id].name
            threads.setdefault(line.id, Counter())[
                (name, start, end, *ids, dataset, frozenset(rest.items()))
            ] += 1
    return list(threads.values())


@pytest.mark.tensorflow
@pytest.mark.parametrize("run", EVERY_RUN[::3], ids=lambda run: run.name)
def test_agrees_with_tensorflows_reader_event_for_event(run, xplane_pb2):
    data = (run / "host.xplane.pb").read_bytes()
    assert ours(data) == tensorflows(xplane_pb2.XSpace.FromString(data))


@pytest.mark.parametrize("piece_bytes", [257, 4099])
def test_the_size_of_the_pieces_changes_nothing(piece_bytes, monkeypatch):
    data = sample("slow_source").read_bytes()
    whole = ours(data)
    monkeypatch.setattr(reader, "PIECE_BYTES", piece_bytes)
    assert ours(data) == whole


INT64 = st.integers(-(2**63), 2**63 - 1)
VALUES = st.one_of(
    st.tuples(st.just("int64_value"), INT64),
    st.tuples(st.just("uint64_value"), st.integers(0, 2**64 - 1)),
    st.tuples(st.just("double_value"), st.floats(allow_nan=False)),
    # Text that looks like the start of an event must not be taken for one.
    st.tuples(st.just("str_value"), st.text(max_size=200) | st.just('"\x04\x08\x01\x10\x01' * 40)),
)
EVENTS = st.tuples(
    st.sampled_from([0, 1, 200, 2**40]), st.integers(-(10**12), 10**15), st.integers(0, 10**12), INT64, VALUES
)


@pytest.mark.tensorflow
@settings(max_examples=60)
@given(st.lists(st.lists(EVENTS, min_size=1, max_size=12), min_size=1, max_size=3))
def test_agrees_on_any_values(xplane_pb2, lines):
    space = xplane_pb2.XSpace()
    plane = space.planes.add(name="/host:CPU")
    plane.stat_metadata[1].name, plane.stat_metadata[300].name = "id", "value"
    for number, events in enumerate(lines):
        line = plane.lines.add(id=-number, timestamp_ns=1_600_000_000 * 10**9 + number, name="thread")
        for metadata_id, offset, duration, event_id, (kind, value) in events:
            plane.event_metadata[metadata_id].name = f"event {metadata_id}"
            event = line.events.add(metadata_id=metadata_id, offset_ps=offset, duration_ps=duration)
            event.stats.add(metadata_id=1, int64_value=event_id)
            event.stats.add(metadata_id=300, **{kind: value})
    assert ours(space.SerializeToString()) == tensorflows(space)


def varint(value):
    value %= 2**64
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes(group | 0x80 for group in groups[:-1]) + bytes(groups[-1:])


@given(st.lists(INT64, min_size=1))
def test_varints_decode_together(values):
    ends = np.cumsum([len(varint(value)) for value in values])
    decoded, after = wire.Buffer(b"".join(map(varint, values))).varints(np.append(0, ends[:-1]))
    assert decoded.tolist() == values
    assert after.tolist() == ends.tolist()


class CountingFile(io.BytesIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def number(field_number, value):
    return varint(field_number << 3) + varint(value)


def plane(name, lines):
    """`lines` maps a line's name to its events, each a name with its start and length in ns."""
    ids = {event[0]: key for key, event in enumerate(event for line in lines.values() for event in line)}
    message = field(2, name.encode())
    for key, (title, events) in enumerate(lines.items()):
        encoded = (number(1, ids[n]) + number(2, at * 1000) + number(3, ns * 1000) for n, at, ns in events)
        header = number(1, key + 1) + field(2, title.encode()) + number(3, 1000)
        message += field(3, header + b"".join(field(4, event) for event in encoded))
    for event, key in ids.items():
        message += field(4, number(1, key) + field(2, field(2, event.encode())))
    return field(1, message)


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        (
            "/device:GPU:0",
            {
                "Stream #1(Compute)": [("gemm", 10, 5), ("MemcpyH2D", 20, 2), ("ncclAll", 30, 1)],
                "Steps": [("1", 0, 99)],
            },
            [(Activity.WORK, 5, 10), (Activity.COPY_IN, 15, 17), (Activity.COLLECTIVE, 25, 26)],
        ),
        (
            "/device:TPU:0",
            {"XLA Modules": [("jit", 5, 9)], "XLA Ops": [("dot", 6, 2)]},
            [(Activity.WORK, 0, 9)],
        ),
        (
            "/device:TPU:0",
            {"XLA Modules": [("jit", 5, 9)], "XLA Ops": [("infeed.1", 5, 7), ("dot", 12, 2)]},
            [(Activity.INFEED, 0, 7), (Activity.WORK, 7, 9)],
        ),
        ("/device:GPU:0", {}, []),
    ],
)
def test_device_planes_give_their_work_on_the_hosts_clock(name, lines, expected):
    data = plane(name, lines) + plane("/host:CPU", {"python": [("step", 5, 50)]})
    trace = XplaneReader(io.BytesIO(data)).read()
    assert [list(zip(*device, strict=True)) for device in trace.devices] == [expected]
    assert trace.recorded == 1


@pytest.mark.parametrize(("name", "line"), [("GPU:0", "Steps"), ("TPU:0 SparseCore 0", "XLA Ops")])
def test_what_holds_no_work_is_not_read(name, line):
    host = sample("healthy").read_bytes()
    events = field(3, field(2, line.encode()) + field(4, b"\xff" * 20_000_000))
    device = field(1, field(2, f"/device:{name}".encode()) + events)
    plain, with_device = CountingFile(host), CountingFile(device + host)
    assert XplaneReader(with_device).read().recorded == XplaneReader(plain).read().recorded
    assert with_device.count - plain.count < 1000
