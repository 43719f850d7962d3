import runpy
import textwrap
import time

import pytest

from tests.collect.support import PRELUDE
from tfdata_doctor.calls.recording import naming
from tfdata_doctor.calls.recording.sites import call_sites


@pytest.fixture
def slow_dataset():
    """Makes a dataset whose map waits for 10 ms on each element."""
    import tensorflow as tf

    def wait(number):
        time.sleep(0.01)
        return number

    def load(number):
        row = tf.cast(tf.numpy_function(wait, [number], tf.int64), tf.float32)
        return tf.reshape(row, [1]), tf.reshape(row, [1])

    return lambda batches: tf.data.Dataset.range(2 * batches).map(load).batch(2)  # planted


@pytest.fixture
def build(tmp_path):
    """Run source as a script, with `ds` at hand, and return its variables."""
    import tensorflow as tf

    def run(source):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return runpy.run_path(str(script), {"ds": base})

    base = tf.data.Dataset.range(8)
    return run


@pytest.fixture
def sites_of(build):
    def collect(source):
        before = {id(site) for site in naming.named_sites()}
        with naming.naming():
            build(source)
        return call_sites([site for site in naming.named_sites() if id(site) not in before], lambda _: None)

    return collect
