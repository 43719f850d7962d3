"""An iterator is freed on another thread, and the script cannot tell."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest

from tests.collect.support import ENVIRONMENT, TIMEOUT_S
from tfdata_doctor.collect.accounting import teardowns

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")


def taken_over(dataset, reports):
    iterator = iter(dataset)
    teardowns.take_over(iterator, reports.append)
    next(iterator)
    return iterator


def generated(at_the_end):
    def numbers():
        try:
            yield from range(10**6)
        finally:
            at_the_end()

    return tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec([], tf.int64))


def test_the_pipeline_ends_on_another_thread_before_the_script_goes_on():
    threads, reports = [], []
    dataset = generated(lambda: (time.sleep(0.05), threads.append(threading.get_ident())))
    taken_over(dataset, reports)
    (start,), (thread,) = reports, threads
    assert thread != threading.get_ident()
    assert time.perf_counter() - start >= 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has batch threads")
def test_newer_threads_cannot_preempt_it_and_are_as_before_afterwards():
    seen, done = [], threading.Event()
    newer = threading.Thread(target=done.wait)
    iterator = taken_over(generated(lambda: seen.append(os.sched_getscheduler(newer.native_id))), [])
    newer.start()
    time.sleep(0.03)
    del iterator
    seen.append(os.sched_getscheduler(newer.native_id))
    done.set()
    assert seen == [os.SCHED_BATCH, os.SCHED_OTHER]


def test_a_file_caches_lock_is_free_for_the_next_pass(tmp_path):
    dataset = tf.data.Dataset.range(1000).cache(str(tmp_path / "cache")).prefetch(1)
    for _ in range(20):
        iterator = taken_over(dataset, [])
        assert list(tmp_path.glob("*.lockfile"))
        del iterator
        assert not list(tmp_path.glob("*.lockfile"))


def test_ctrl_c_during_a_teardown_reaches_the_script():
    main = threading.get_ident()
    dataset = generated(lambda: (signal.pthread_kill(main, signal.SIGTERM), time.sleep(0.05)))

    def script():
        taken_over(dataset, [])
        time.sleep(0)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            script()
    finally:
        signal.signal(signal.SIGTERM, before)


def test_an_iterator_that_its_own_dataset_holds_is_collected():
    class Loader:
        pass

    loader = Loader()
    loader.iterator = taken_over(tf.data.Dataset.range(5), reports := [])
    loader.iterator._dataset.loader = loader
    reference = weakref.ref(loader)
    del loader
    gc.collect()
    assert (reference(), len(reports)) == (None, 1)


LEFT_OVER = """
import os, tensorflow as tf
from tfdata_doctor.collect.accounting import teardowns
iterator = iter(tf.data.Dataset.range(5))
teardowns.take_over(iterator, print)
if not (child := os.fork()):
    vars(iterator).pop(teardowns._TOKEN)
    os._exit(0)
os.waitpid(child, 0)
next(iterator)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_neither_a_forked_child_nor_the_exit_waits_for_our_thread():
    subprocess.run([sys.executable, "-c", LEFT_OVER], env=ENVIRONMENT, timeout=TIMEOUT_S, check=True)
