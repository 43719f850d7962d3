"""What an accelerator's lines and events mean, in both formats."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

_DEVICE = re.compile(r"/device:(GPU|TPU):\d+")
_COPY_IN = re.compile(r"Memcpy ?H(2|to)D|CopyHostToDevice", re.I)
TPU_OPS, TPU_PROGRAMS = "XLA Ops", "XLA Modules"


class Activity(IntEnum):
    WORK = 0
    COLLECTIVE = 1  # may be waiting for a peer that waits for its input
    COPY_IN = 2
    INFEED = 3  # a TPU's op that waits for input


class DeviceEvents(NamedTuple):
    """In no order, and on the host's clock."""

    activity: npt.NDArray[np.int8]
    start: npt.NDArray[np.int64]
    end: npt.NDArray[np.int64]


def is_device(plane: str) -> bool:
    return bool(_DEVICE.search(plane)) and "SparseCore" not in plane and not plane.startswith("#Chip")


def holds_work(plane: str, line: str, tpu_line: str = TPU_OPS) -> bool:
    """The other lines, such as `Steps`, are derived from these and span their idle gaps."""
    return line == tpu_line if "TPU" in plane else line.startswith("Stream #")


def activity_of(event: str) -> Activity:
    if _COPY_IN.match(event):
        return Activity.COPY_IN
    if event.startswith(("infeed", "%infeed")):
        return Activity.INFEED
    return Activity.COLLECTIVE if event.startswith(("nccl", "rccl")) else Activity.WORK
