"""What a trial runs on: fewer cores, or a tf.data service on loopback."""

import contextlib
import os
import subprocess
import sys

import tensorflow as tf

_WORKERS = """
import sys, tensorflow as tf
service = tf.data.experimental.service
config = service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%", heartbeat_interval_ms=100)
workers = [service.WorkerServer(config) for _ in range(int(sys.argv[2]))]
print("ready", flush=True)
sys.stdin.read()
"""
service_address = []


@contextlib.contextmanager
def on_cores(count):
    allowed = sorted(os.sched_getaffinity(0))

    def pin(cores):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    pin(allowed[:count])
    try:
        yield
    finally:
        pin(allowed)


@contextlib.contextmanager
def data_service(workers):
    """The workers run in another process, so the client's trace holds none of their events."""
    dispatcher = tf.data.experimental.service.DispatchServer()
    command = [sys.executable, "-c", _WORKERS, dispatcher.target.split("://")[1], str(workers)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            service_address.append(dispatcher.target)
            yield
        finally:
            service_address.clear()
            process.kill()
