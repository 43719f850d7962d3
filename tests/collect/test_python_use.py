import hashlib
import itertools
import time

import pytest

from tfdata_doctor.calls.recording.recovery import recover_sites
from tfdata_doctor.collect.profiler_session import Recording

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")


def sleep():
    time.sleep(0.02)


def spin():
    sum(range(10**5))


def hash_without_the_gil(data=bytes(2**22)):
    hashlib.sha256(data)


@pytest.mark.parametrize(
    ("work", "holds_gil", "computes"),
    [(sleep, False, False), (spin, True, True), (hash_without_the_gil, False, True)],
)
@pytest.mark.parametrize("kind", ["generator", "py_function"])
def test_waiting_computing_and_holding_the_gil_are_told_apart(kind, work, holds_gil, computes):
    def element(*_):
        until = time.thread_time() + 0.02 * computes  # In CPU time, so the same on any machine.
        work()
        while time.thread_time() < until:
            work()
        return 0

    if kind == "generator":
        spec = tf.TensorSpec([], tf.int32)
        dataset = tf.data.Dataset.from_generator(
            lambda: map(element, itertools.count()), output_signature=spec
        )
    else:
        dataset = tf.data.Dataset.counter().map(lambda n: tf.py_function(element, [n], tf.int32))
    sites = recover_sites([dataset])
    recording = Recording(lambda: None)
    list(dataset.take(40))
    take = recording.stop()
    (use,) = [site.python for site in take.context(sites).sites if site.python]
    assert 40 <= use.calls <= 42  # A generator is also opened and closed.
    assert (use.holds_gil, use.cpu_s >= 40 * 0.02) == (holds_gil, computes)
