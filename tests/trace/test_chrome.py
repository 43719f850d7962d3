import gzip
import json

import pytest

from tests.built import Built, diagnose_bytes
from tests.support import PAIRED_JSON, RECORDED, put
from tfdata_doctor import diagnose
from tfdata_doctor.trace import chrome, unpacking

TEXT = gzip.decompress(PAIRED_JSON.read_bytes()).decode()
EVENTS = [event for event in json.loads(TEXT)["traceEvents"] if event]


@pytest.mark.parametrize("run", sorted(RECORDED.glob("paired_*")), ids=lambda run: run.name)
def test_the_xplane_and_the_json_of_one_run_agree(run):
    from_xplane, from_json = (
        diagnose(run / name).pipelines[0] for name in ("host.xplane.pb", "host.trace.json.gz")
    )
    assert from_json.verdict == from_xplane.verdict == "input_bound"
    assert from_json.bottleneck.long_name == from_xplane.bottleneck.long_name
    assert from_json.bottleneck.top_op == from_xplane.bottleneck.top_op
    assert [s.wait_share for s in from_json.stages] == pytest.approx(
        [s.wait_share for s in from_xplane.stages], abs=1e-3
    )
    assert [finding.rule for finding in from_json.findings] == [
        finding.rule for finding in from_xplane.findings
    ]


def begin_and_end_pairs():
    marks = [(0, 0, 0, 0, event) for event in EVENTS if event["ph"] == "M"]
    for number, event in enumerate(event for event in EVENTS if event["ph"] == "X"):
        end = round(event["ts"] + event["dur"], 3)
        begin = {key: value for key, value in event.items() if key != "dur"} | {"ph": "B"}
        finish = {"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": end}
        marks.append((event["ts"], 1, -end, number, begin))
        marks.append((end, 0 if end > event["ts"] else 2, -event["ts"], -number, finish))
    return json.dumps([event for *_, event in sorted(marks, key=lambda mark: mark[:4])]).encode()


def numeric_arguments():
    def native(value):
        try:
            return json.loads(value)
        except ValueError:
            return value

    return json.dumps(
        [e | {"args": {k: native(str(v)) for k, v in e.get("args", {}).items()}} for e in EVENTS]
    ).encode()


VARIANTS = {
    "bom": lambda: TEXT.encode("utf-8-sig"),
    "utf-16": lambda: TEXT.encode("utf-16"),
    "utf-16 without a bom, zipped": lambda: gzip.compress(TEXT.encode("utf-16-be"), 1),
    "indented with crlf": lambda: json.dumps(json.loads(TEXT), indent=4).replace("\n", "\r\n").encode(),
    "bare array": lambda: json.dumps(EVENTS).encode(),
    "bare array left open": lambda: json.dumps(EVENTS)[:-1].encode() + b",\n",
    "a comma after the last event": lambda: (json.dumps({"traceEvents": EVENTS})[:-2] + ",]}").encode(),
    "nan and a raw tab": lambda: b'{"loss": NaN, "note": "a\tb \\ud800", ' + TEXT.encode()[1:],
    "begin and end pairs": begin_and_end_pairs,
    "numeric arguments": numeric_arguments,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_ways_to_save_a_trace_give_the_same_diagnosis(variant):
    assert diagnose_bytes(VARIANTS[variant](), "saved") == diagnose_bytes(TEXT.encode(), "host.trace.json")


def test_ids_are_unsigned_64_bit_numbers_or_their_text():
    built = Built()
    for start, value in enumerate((2**64 - 2, str(2**64 - 2), "-2", "none")):
        built.event(0, "Iterator::Root", start, start + 1, id=value)
    assert chrome.ChromeReader(iter([built.bytes()])).read().events.id.tolist() == [-2, -2, -2, 0]


def test_values_may_straddle_the_pieces(monkeypatch):
    whole = diagnose_bytes(TEXT.encode(), "host.trace.json")
    monkeypatch.setattr(unpacking, "PIECE_BYTES", 61)
    monkeypatch.setattr(chrome, "BATCH_EVENTS", 7)
    assert diagnose_bytes(TEXT.encode(), "host.trace.json") == whole


def test_a_trace_that_tensorflow_cut_gets_a_warning(monkeypatch):
    assert diagnose(PAIRED_JSON).warnings == ()
    assert 1_000_000 in chrome.EVENT_CAPS
    monkeypatch.setattr(chrome, "EVENT_CAPS", (sum(event["ph"] == "X" for event in EVENTS),))
    assert "TensorFlow cut this trace" in diagnose(PAIRED_JSON).warnings[0]


def test_impossible_times_and_stray_entries_are_left_out_with_a_warning(tmp_path):
    built = Built()
    for start in (-30, -20, -10):
        built.call(start, start + 5, "Root::Range")
    built.call(3, 1, "Root::Range")
    built.events += [7, {"ph": "X", "name": "no time"}]
    diagnosis = diagnose(put(tmp_path, "host.trace.json", built.bytes()))
    assert (diagnosis.pipelines[0].calls, diagnosis.pipelines[0].input_wait_fraction) == (3, 0.5)
    assert "2 entries" in diagnosis.warnings[0]
    assert "3 events with impossible times" in diagnosis.warnings[1]
