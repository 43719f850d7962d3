"""A TensorBoard tab: pick a run, see its report. TensorBoard imports this at every start, so it is light."""

import functools
import os
import re
import threading
from importlib import resources
from pathlib import Path
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins import base_plugin
from werkzeug.wrappers import Request

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url
from tfdata_doctor.terminal import one_line
from tfdata_doctor.trace import storage
from tfdata_doctor.trace.runs import HOW_TO_CAPTURE, Run, find_runs

REPORTS_KEPT = 16
_NAMED_LOGDIR = re.compile(r"(?:([^/:]+):(?!//|\\))?(.*)", re.DOTALL)


class DoctorPlugin(base_plugin.TBPlugin):
    plugin_name = "tfdata_doctor"

    def __init__(self, context: Any) -> None:
        self._logdirs = _logdirs(context)
        self._seen_a_run = False
        self._one_at_a_time = threading.Lock()  # A large trace takes much memory.
        self._report_of = functools.lru_cache(REPORTS_KEPT)(_report_of)

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(
            es_module_path="/index.js", tab_name="tf.data doctor", disable_reload=True
        )

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = {"/index.js": self._script, "/runs": self._listing, "/report": self._report}
        return {route: Request.application(serve) for route, serve in routes.items()}

    def is_active(self) -> bool:
        self._seen_a_run = self._seen_a_run or bool(self._runs([]))
        return self._seen_a_run

    def _script(self, request: Request) -> Any:
        script = resources.files("tfdata_doctor.report").joinpath("templates").joinpath("tab.js")
        return Respond(request, script.read_bytes(), "text/javascript")

    def _listing(self, request: Request) -> Any:
        notes: list[str] = []
        return Respond(request, {"runs": list(self._runs(notes)), "notes": notes}, "application/json")

    def _report(self, request: Request) -> Any:
        from tfdata_doctor.report import pages

        # The name is only ever looked up among the runs, and never made into a path.
        logdir, run = self._runs([]).get(request.args.get("run", ""), ("", None))
        page = pages.message("No such run", f"The logdir has no run of that name. {HOW_TO_CAPTURE}")
        try:
            with self._one_at_a_time:
                page = self._report_of(logdir, run, _version_of(run)) if run else page
        except TfdataDoctorError as error:
            page = pages.message("This run cannot be diagnosed", str(error))
        status = 200 if run else 404
        return Respond(request, page, "text/html", status, csp_scripts_sha256s=[pages.script_hash()])

    def _runs(self, notes: list[str]) -> dict[str, tuple[str, Run]]:
        """By name, newest first, each with its logdir."""
        runs: dict[str, tuple[str, Run]] = {}
        for prefix, logdir in self._logdirs:
            try:
                found = find_runs(logdir, notes)
            except TfdataDoctorError as error:
                notes.append(str(error))
                continue
            inside = [run for run in found if _is_inside(run, logdir)]
            runs |= {one_line(prefix + run.name): (logdir, run) for run in inside}
            if len(inside) < len(found):
                notes.append("Runs that link out of the logdir are not shown. Add them with --logdir_spec.")
        return runs


def _logdirs(context: Any) -> list[tuple[str, str]]:
    """Each with the prefix of its runs' names. A --logdir_spec is a list of `[NAME:]PATH`."""
    if context.logdir:
        return [("", os.path.expanduser(context.logdir))]
    spec = getattr(context.flags, "logdir_spec", None) or ""
    parts = [match for part in spec.split(",") if part and (match := _NAMED_LOGDIR.fullmatch(part))]
    return [(f"{part[1] or part[2]}/", os.path.expanduser(part[2])) for part in parts]


def _files(run: Run) -> list[str]:
    return [*run.ledgers, *(path for host in run.hosts for path in (*host.traces, host.context) if path)]


def _is_inside(run: Run, logdir: str) -> bool:
    root = Path(os.path.realpath(logdir))
    return is_url(logdir) or all(Path(os.path.realpath(path)).is_relative_to(root) for path in _files(run))


def _version_of(run: Run) -> tuple[float, ...]:
    """It changes while a profile is still being written. An object store shows only whole files."""
    return tuple(storage.modified(storage.Entry(*storage.split(path), 0.0)) for path in _files(run))


def _report_of(logdir: str, run: Run, version: tuple[float, ...]) -> str:
    from tfdata_doctor.analysis.survey import Survey
    from tfdata_doctor.report import html

    return html.render(Survey(run=run.name).of(logdir)[0])
