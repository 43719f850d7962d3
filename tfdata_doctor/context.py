"""What a trace lacks. The collector stores it beside the trace, as `<host>.tfdata-context.json`."""

import json
from dataclasses import dataclass

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.records import from_json, parse, to_json
from tfdata_doctor.result import CpuSample

SUFFIX = ".tfdata-context.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class PythonUse:
    """What a stage's Python function did while the profiler ran."""

    calls: int
    wall_s: float
    cpu_s: float
    holds_gil: bool | None = None


@dataclass(frozen=True)
class CallSite:
    """Where the user's code made a dataset."""

    label: str  # the dataset's name in the trace; names that the user gave need not be unique
    api: str  # `map`, `TFRecordDataset`
    file: str
    line: int
    code: str = ""  # the statement, dedented
    call_span: tuple[int, int] | None = None  # in `code`: from the method's name to after its `)`
    function: str | None = None
    cardinality: int | None = None  # -1: endless
    element_bytes: int | None = None
    python: PythonUse | None = None
    random: bool | None = None  # whether its function draws random numbers
    inputs: tuple[str, ...] = ()  # the labels of the datasets that it reads, looking through unnamed ones


@dataclass(frozen=True)
class Context:
    tensorflow: str | None = None
    cores: float | None = None  # usable: affinity and container quota
    memory_total_bytes: int | None = None
    memory_available_bytes: int | None = None
    cpu: tuple[CpuSample, ...] = ()
    sites: tuple[CallSite, ...] = ()
    host_cpus: int | None = None  # those in the affinity mask; `host_cores` of a sample counts over them


def dumps(context: Context) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **to_json(context)})


def loads(data: bytes) -> Context:
    try:
        stored = parse(data)
        if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
            raise ValueError("it has no format_version")
        if stored["format_version"] > FORMAT_VERSION:
            raise TfdataDoctorError("a newer tfdata-doctor wrote it. Upgrade to read it.")
        return from_json(Context, stored)
    except (ValueError, RecursionError) as error:
        raise TfdataDoctorError(f"it is damaged ({error}). Capture again.") from error
