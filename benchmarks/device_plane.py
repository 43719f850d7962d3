"""Append a made-up GPU plane to an xplane: `python -m benchmarks.device_plane FILE MEGABYTES`.

Its kernels carry the stats that CUPTI's do, and keep the GPU busy for half of the capture.
"""

import sys
from pathlib import Path

from tensorflow.tsl.profiler.protobuf import xplane_pb2

from tfdata_doctor.trace.load import read_trace

KERNELS = 200
STATS = ("correlation_id", "context_id", "kernel_details", "tf_op", "hlo_op", "hlo_module")
EVENT_BYTES = 60

if __name__ == "__main__":
    path, count = Path(sys.argv[1]), int(float(sys.argv[2]) * 1e6 / EVENT_BYTES)
    period_ps = int(read_trace(str(path)).events.end.max()) * 1000 // count
    space = xplane_pb2.XSpace()
    plane = space.planes.add(name="/device:GPU:0")
    for key, name in enumerate((*STATS, *(f"text {number}" for number in range(KERNELS))), 1):
        plane.stat_metadata[key].name = name
    for key in range(1, KERNELS + 1):
        plane.event_metadata[key].name = f"fusion_{key}"
    line = plane.lines.add(id=7, name="Stream #7(Compute)")
    for number in range(count):
        kernel = number % KERNELS + 1
        event = line.events.add(
            metadata_id=kernel, offset_ps=number * period_ps + 1, duration_ps=period_ps // 2
        )
        event.stats.add(metadata_id=1, uint64_value=number)
        for key in range(2, len(STATS) + 1):
            event.stats.add(metadata_id=key, ref_value=len(STATS) + kernel)
    with path.open("ab") as file:
        file.write(space.SerializeToString())
