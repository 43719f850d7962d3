"""Small hand-built traces, for arithmetic that must come out exactly. Times are in milliseconds."""

import io
import json
import zlib

from tfdata_doctor.analysis.host import diagnose_trace
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import Context
from tfdata_doctor.tfdata import names
from tfdata_doctor.trace.load import read_file
from tfdata_doctor.trace.runs import HostFiles


class Built:
    def __init__(self):
        self.events = []

    def event(self, thread, name, start, end, /, **arguments):
        self.events.append(
            {
                "ph": "X",
                "pid": 1,
                "tid": thread,
                "name": name,
                "ts": start * 1000,
                "dur": (end - start) * 1000,
                "args": arguments,
            }
        )

    def stage(self, thread, path, start, end, **arguments):
        name = f"Iterator::{path}"
        parent = names.parent_name(names.stage_name(name))
        ids = {"id": _id(names.stage_name(name))} | ({"parent_id": _id(parent)} if parent else {})
        self.event(thread, name, start, end, **(ids | arguments))

    def call(self, start, end, *paths, thread=0, **root_arguments):
        """A consumer call that spends all its time in the root, and in each of `paths`."""
        self.event(thread, "IteratorGetNextOp::DoCompute", start, end)
        self.stage(thread, "Root", start, end, **root_arguments)
        for path in paths:
            self.stage(thread, path, start, end)

    def function(self, caller, worker, start, end, op):
        """An asynchronous call, dispatched in no time, that runs one op."""
        step = -len(self.events) - 1
        self.event(caller, "InstantiatedCapturedFunction::RunAsync", start, start + 1e-5, id=step)
        self.event(worker, "ExecutorState::Process", start, end, id=step)
        self.event(worker, f"node:{op}", start, end)

    def on_device(self, name, start, end, device="GPU:0", line="Stream #7(Compute)"):
        ids = {"pid": _id(device), "tid": _id(line)}
        self.events += [
            {"ph": "M", "name": "process_name", "args": {"name": f"/device:{device}"}, **ids},
            {"ph": "M", "name": "thread_name", "args": {"name": line}, **ids},
            {"ph": "X", "name": name, "ts": start * 1000, "dur": (end - start) * 1000, **ids},
        ]

    def bytes(self):
        return json.dumps({"traceEvents": self.events}).encode()

    def pipelines(self, context=None, **options):
        return diagnose_bytes(self.bytes(), "host.trace.json", context, **options)

    def pipeline(self, context=None, **options):
        (only,) = self.pipelines(context, **options)
        return only


def diagnose_bytes(data, name, context=None, **options):
    trace = read_file(io.BytesIO(data), name)
    files = HostFiles("run", "host", (), None)
    pipelines = diagnose_trace(trace, context or Context(), files, Options(**options))
    return tuple(sorted(pipelines, key=lambda pipeline: -pipeline.wait_ms * pipeline.steps))


def _id(name):
    return zlib.crc32(name.encode())


def waits_by_kind(pipeline):
    return {stage.kind: round(stage.wait_ms, 3) for stage in pipeline.stages if stage.wait_ms > 5e-4}
