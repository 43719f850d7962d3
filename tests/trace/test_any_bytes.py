"""Any bytes give a diagnosis or a TfdataDoctorError. `diagnosis_or_refusal` raises otherwise."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.check import diagnosis_or_refusal
from tests.built import Built
from tests.support import PAIRED_JSON, sample
from tfdata_doctor.tfdata.kinds import KINDS

REAL = {"host.xplane.pb": sample("slow_source").read_bytes(), "host.trace.json.gz": PAIRED_JSON.read_bytes()}
REAL["host.trace.json"] = gzip.decompress(REAL["host.trace.json.gz"])


@pytest.mark.parametrize("name", REAL)
@given(st.binary(max_size=200))
def test_short_noise_is_refused(name, data):
    assert diagnosis_or_refusal(data, name) is None


@pytest.mark.parametrize("name", REAL)
@settings(max_examples=40)
@given(st.floats(0, 0.9))
def test_a_file_cut_anywhere_in_its_events_is_refused(name, share):
    assert diagnosis_or_refusal(REAL[name][: int(share * len(REAL[name]))], name) is None


@pytest.mark.parametrize("name", REAL)
@settings(max_examples=60)
@given(st.randoms(use_true_random=False), st.binary(min_size=1, max_size=6))
def test_overwritten_bytes(name, random, patch):
    data = bytearray(REAL[name])
    at = random.randrange(len(data) - len(patch))
    data[at : at + len(patch)] = patch
    result = diagnosis_or_refusal(bytes(data), name)
    assert result is None or result.pipelines


SEGMENTS = st.tuples(st.sampled_from([*KINDS, "Novel", ""]), st.sampled_from(["", "", "", "[0]", "[1]"])).map(
    "".join
)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 8, 10**6, 10**15, 1e300, 0.5, "unavailable", True, None])
ARGUMENTS = st.dictionaries(
    st.sampled_from(
        [
            "id",
            "parent_id",
            "parallelism",
            "batch_size",
            "buffer_size",
            "buffer_limit",
            "cycle_length",
            "cpu_budget",
            "threadpool_size",
            "num_shards",
            "window_size",
            "window_shift",
            "num_tasks",
            "autotune",
            "deterministic",
            "buffered_bytes_MB",
            "step_num",
            "name",
        ]
    ),
    NUMBERS,
    max_size=6,
)
OTHER_NAMES = [
    "IteratorGetNextOp::DoCompute",
    "InstantiatedCapturedFunction::RunAsync",
    "ExecutorState::Process",
    "a:PyFunc",
    "a:ReadFile",
    "MakeIterator::RootDataset",
    "TFE_Py_FastPathExecute_C",
    "EagerExecute",
    "x::SetupStreamsLocked",
]


@settings(max_examples=250)
@given(st.data(), st.lists(SEGMENTS, min_size=1, max_size=6), st.sampled_from(["Iterator", "ReduceIterator"]))
def test_any_events_are_diagnosed(data, path, first):
    """Overlapping, backwards and negative times, cycles in parent_id, and absurd parameters."""
    iterators = ["::".join([first, *path[:depth]]) for depth in range(1, len(path) + 1)]
    event = st.tuples(
        st.integers(0, 2),
        st.sampled_from(iterators * 3 + OTHER_NAMES),
        st.integers(-5, 40),
        st.integers(-1, 20),
        ARGUMENTS,
    )
    built = Built()
    built.event(0, iterators[0], 0, 1)
    for thread, name, start, length, arguments in data.draw(st.lists(event, min_size=5, max_size=40)):
        built.event(thread, name, start, start + length)
        built.events[-1]["args"] = arguments
    assert diagnosis_or_refusal(built.bytes(), "host.trace.json").pipelines


@given(
    st.recursive(
        NUMBERS | st.text(max_size=3),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(
                st.sampled_from(["ph", "name", "ts", "args", "traceEvents"]), inner | st.sampled_from("XBEM")
            )
        ),
    )
)
def test_any_json_without_iterators_is_refused(value):
    assert diagnosis_or_refusal(json.dumps(value).encode(), "host.trace.json") is None
