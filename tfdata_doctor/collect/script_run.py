"""Run an unchanged script, and profile a window of its training loop."""

import atexit
import os
import threading

from tfdata_doctor.collect.controller import Session
from tfdata_doctor.collect.failures import require_tensorflow
from tfdata_doctor.collect.hooks import Hooks
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.collect.script import Script
from tfdata_doctor.collect.stopping import release_iterators, stop_script
from tfdata_doctor.collect.store import Reporter
from tfdata_doctor.collect.window.plan import Plan
from tfdata_doctor.report.terminal import tell


def run_script(script: Script, logdir: str, plan: Plan, *, stop: bool, attach: bool) -> object:
    """Return the script's exit status."""
    script.check()
    require_tensorflow()
    reporter = Reporter(Logdir(logdir), attach=attach)
    session = Session(plan, reporter, when_reported=stop_script if stop else lambda: None)
    hooks = Hooks(session)
    hooks.install()
    process = os.getpid()

    def finish() -> None:
        if os.getpid() == process:  # A forked child also comes this way.
            session.close()
            if reporter.folder is None:
                tell("warning", f"Nothing was profiled: {_why_nothing(hooks, session)}")

    def release() -> None:
        if os.getpid() == process and hooks.saw_tensorflow and (stop or status):
            release_iterators()

    status = None
    atexit.register(release)  # Registered first, so it runs after the script's own exit handlers.
    status = script.run()
    if not status and reporter.folder is None and _other_threads_go_on():
        atexit.register(finish)
    else:
        finish()
    return status


def _other_threads_go_on() -> bool:
    return any(
        not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()
    )


def _why_nothing(hooks: Hooks, session: Session) -> str:
    if session.was_blocked:
        return "the script's own profiler was running. Point `tfdata-doctor analyze` at its logdir."
    if not hooks.saw_tensorflow:
        return "the script never imported TensorFlow. If it starts other processes, run their script instead."
    return (
        "no loop over a tf.data dataset was recorded. "
        "If there is one, put `with tfdata_doctor.profile(logdir):` around a few of its steps."
    )
