"""A sampler needs the GIL, so it mostly gets its turn where the sampled code gives that up."""

import threading

import pytest

from tfdata_doctor.collect.python_use import PythonMeter


def read(there, go_on):
    there.release(), go_on.acquire()


def load(there, go_on):
    read(there, go_on)


@pytest.mark.parametrize(
    ("function", "is_late", "code"),
    [
        (load, False, "there.release(), go_on.acquire()"),
        (load, True, "read(there, go_on)"),
        (read, True, ""),
    ],
)
def test_a_sample_that_waited_for_a_read_does_not_blame_that_read(function, is_late, code):
    meter, there, go_on = PythonMeter(), threading.Lock(), threading.Lock()
    there.acquire(), go_on.acquire()
    thread = threading.Thread(target=meter.timed, args=("token", function, there, go_on))
    thread.start()
    there.acquire()
    for _ in range(10):
        meter._sample(is_late=is_late)
    go_on.release()
    thread.join()
    assert meter.use_of(frozenset(["token"])).hot_code == code
