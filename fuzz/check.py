"""What must hold for any bytes. The fuzzer and the seeded property tests share it."""

import io
import json
import math
import warnings

from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.analysis import gather
from tfdata_doctor.analysis.host import diagnose_trace
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import Context
from tfdata_doctor.report import formats
from tfdata_doctor.result import Result
from tfdata_doctor.trace.load import read_file
from tfdata_doctor.trace.runs import HostFiles


def diagnosis_or_refusal(data, name):
    """Return the result, or None if the bytes were refused. Anything else raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            trace = read_file(io.BytesIO(data), name)
            pipelines = diagnose_trace(trace, Context(), HostFiles("run", "host", (), None), Options())
        except TfdataDoctorError:
            return None
    result = Result(name, pipelines, gather.host_groups(pipelines), ())
    json.dumps(result.to_dict(), allow_nan=False)
    assert "\x1b" not in formats.render(result, "text", verbose=True)
    for pipeline in pipelines:
        assert 0 <= pipeline.input_wait_fraction <= 1
        # The loop's wait is read off the consumer's calls; the stages' is handed down the tree.
        blamed_ms = sum(stage.wait_ms for stage in pipeline.stages)
        assert math.isclose(blamed_ms, pipeline.wait_ms * pipeline.steps, rel_tol=0.01, abs_tol=0.001)
    return result
