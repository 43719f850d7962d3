"""A sampler needs the GIL, so it mostly gets its turn where the sampled code gives that up."""

import os
import sys
import threading
import time

import pytest

from tfdata_doctor.collect import gil_probe
from tfdata_doctor.collect.python_use import PythonMeter

if sys.platform != "linux" or not gil_probe.times_blocked(0.001):
    pytest.skip("This system does not count a thread's waits.", allow_module_level=True)

library = {"time": time}
LIBRARY = """
def work(seconds, then=int):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    then()
"""
exec(compile(LIBRARY, os.__file__, "exec"), library)
work = library["work"]


def read():
    time.sleep(1e-5)


def load(done, before_s, reading_s):
    while not done.is_set():
        work(before_s)
        work(reading_s, then=read)


@pytest.mark.parametrize(
    ("before_s", "reading_s", "code"),
    [(0.003, 0, "work(before_s)"), (0, 0.003, "work(reading_s, then=read)")],
)
def test_python_that_runs_between_reads_is_found_on_its_own_line(before_s, reading_s, code):
    meter, done, interval_s = PythonMeter(), threading.Event(), sys.getswitchinterval()
    thread = threading.Thread(target=meter.timed, args=("token", load, done, before_s, reading_s))
    thread.start()
    for _ in range(60):
        meter.probe()
    done.set()
    thread.join()
    assert meter.use_of(frozenset(["token"])).hot_code == code
    assert sys.getswitchinterval() == interval_s


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_script_and_its_children_keep_their_own_switch_interval(monkeypatch):
    usual_s = sys.getswitchinterval()

    def meanwhile(_):
        assert sys.getswitchinterval() < usual_s
        assert not gil_probe.interrupt_python()
        if not (child := os.fork()):
            os._exit(sys.getswitchinterval() != usual_s)
        assert os.waitpid(child, 0)[1] == 0
        sys.setswitchinterval(0.25)
        return 2

    monkeypatch.setattr(gil_probe, "times_blocked", meanwhile)
    try:
        assert gil_probe.interrupt_python()
        assert sys.getswitchinterval() == 0.25
    finally:
        sys.setswitchinterval(usual_s)
