import gzip
import json

import pytest

from tests.built import Built
from tests.support import PAIRED_JSON, RECORDED, doctor, put, sample
from tfdata_doctor import TfdataDoctorError, diagnose
from tfdata_doctor.trace import limits

XPLANE = sample("healthy").read_bytes()


def trace_of(*names, **top):
    events = [{"ph": "X", "pid": 1, "tid": 1, "name": name, "ts": 1, "dur": 1} for name in names]
    return json.dumps(top | {"traceEvents": events}).encode()


CASES = {
    "over 2 GB": ("h.xplane.pb", lambda: b"", "empty.*2 GB.*fewer steps"),
    "cut short": ("h.xplane.pb", lambda: XPLANE[:-9000], "cut short or is still being written"),
    "cut gzip": ("h.trace.json.gz", lambda: PAIRED_JSON.read_bytes()[:-2000], "cut short"),
    "cut json": ("h.trace.json", lambda: gzip.decompress(PAIRED_JSON.read_bytes())[:-2000], "cut short"),
    "decoded as text": (
        "h.xplane.pb",
        lambda: XPLANE.decode("utf-8", "replace").encode(),
        "as text.*binary mode",
    ),
    "gzip decoded as text": (
        "h.trace.json.gz",
        lambda: PAIRED_JSON.read_bytes().decode("utf-8", "replace").encode(),
        "as text",
    ),
    "line ends changed": ("h.xplane.pb", lambda: XPLANE.replace(b"\n", b"\r\n"), "damaged.*binary mode"),
    "lfs": ("h.xplane.pb", lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "tf 2.1": ("local.trace", lambda: b"\n\x05hello", r"2\.0 and 2\.1.*2\.2 or later"),
    "riegeli": ("h.xplane.riegeli", lambda: b"\x83\xaf", "continuous profiling.*ordinary profile"),
    "no events": ("h.trace.json", trace_of, "capture is empty.*Start it before"),
    "no tf.data": ("h.trace.json", lambda: trace_of("MatMul"), r"no tf\.data events"),
    "jax": ("h.trace.json", lambda: trace_of("PjitFunction(step)"), r"JAX trace with no tf\.data"),
    "pytorch": ("h.pt.trace.json", lambda: trace_of("step", deviceProperties=[]), "PyTorch"),
    "other json": ("h.trace.json", lambda: b'{"loss": 1}', "no traceEvents"),
    "gzip bomb": (
        "h.trace.json.gz",
        lambda: gzip.compress(b"[" + b" " * (40 << 20)),
        "expands to more than 16 MiB",
    ),
    "gzipped xplane bomb": ("h.xplane.pb.gz", lambda: gzip.compress(bytes(40 << 20)), "expands to more than"),
    "nesting": ("h.trace.json", lambda: b"[" * 200_000, "nested more than"),
    "endless string": ("h.trace.json", lambda: b'["' + b"x" * (18 << 20), "cut short"),
    "depth": ("h.trace.json", lambda: trace_of("Iterator" + "::Map" * 300), "stages deep"),
    "stages": (
        "h.trace.json",
        lambda: trace_of(*(f"Iterator::Zip[{n}]::Range" for n in range(6000))),
        "5,000 stages",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_and_the_remedy_are_named(tmp_path, case):
    name, data, message = CASES[case]
    put(tmp_path, name, data())
    with pytest.raises(TfdataDoctorError, match=f"{name}: .*{message}"):
        diagnose(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("level_1", "host_tracer_level=1.*host_tracer_level=2"), ("nothing_ran", "capture is empty")],
)
def test_real_captures_without_iterators(name, message):
    with pytest.raises(TfdataDoctorError, match=message):
        diagnose(RECORDED / "unusable" / name)


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "h.xplane.pb").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(TfdataDoctorError, match="more than 4 GiB"):
        diagnose(tmp_path)


def test_the_deepest_pipeline_allowed_is_diagnosed():
    built = Built()
    paths = ["Root" + "::Map" * depth for depth in range(1, limits.STAGE_DEPTH - 1)]
    for start in (0, 10, 20):
        built.call(start, start + 9, *paths)
    assert built.pipeline().bottleneck.long_name == f"Iterator::{paths[-1]}"


@pytest.mark.parametrize(("path", "cause"), [("missing", "No such file or folder"), ("", "No profile under")])
def test_the_command_exits_with_2_and_prints_no_report(tmp_path, path, cause):
    done = doctor("analyze", tmp_path / path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
