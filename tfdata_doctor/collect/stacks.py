"""The code that another thread is running."""

import sys
from types import CodeType

from tfdata_doctor import garbage

Stack = list[tuple[CodeType, int]]  # with its line, the innermost first


def stack_of(thread: int) -> Stack:
    """Empty if the thread has ended. It holds no frame, which would keep that frame's data alive."""
    stack = []
    with garbage.uncollected():
        frame = sys._current_frames().get(thread)
        while frame:
            stack.append((frame.f_code, frame.f_lineno or 0))
            frame = frame.f_back
    return stack
