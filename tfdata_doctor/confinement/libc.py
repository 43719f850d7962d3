"""The system calls that Python does not offer."""

import ctypes
import os


def call(name: str, *arguments: object) -> int:
    words = (
        os.fsencode(one) if isinstance(one, str) else ctypes.c_long(one) if isinstance(one, int) else one
        for one in arguments
    )
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
