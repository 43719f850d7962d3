"""Run an unchanged script, and watch its training."""

import atexit
import os
import sys
import threading
from typing import Any

from tfdata_doctor.collect import stopping
from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.script import Script
from tfdata_doctor.collect.window.schedule import Schedule
from tfdata_doctor.failures import require_keras_or_tensorflow


def run_script(script: Script, logdir: str, plan: Schedule, *, stop: bool, **options: Any) -> object:
    """Return the script's exit status."""
    script.check()
    require_keras_or_tensorflow()
    collector = Collector(logdir, plan, listener=stopping.Stopper() if stop else None, **options)
    collector.start()
    process, reporting = os.getpid(), threading.Lock()

    def release() -> None:
        if os.getpid() == process and "tensorflow" in sys.modules and (stop or status):
            stopping.release_iterators()

    def report() -> None:
        if os.getpid() == process:
            with reporting:
                collector.stop()

    def finish() -> None:
        stopping.script_ended.set()
        report()

    status = None
    stopping.before_sigterm(report)
    atexit.register(release)  # Registered first, so it runs after the script's own exit handlers.
    status = script.run()
    if not status and collector.path is None and _other_threads_go_on():
        atexit.register(finish)
    else:
        finish()
    return status


def _other_threads_go_on() -> bool:
    return any(
        not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()
    )
