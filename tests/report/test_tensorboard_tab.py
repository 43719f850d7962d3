"""Against a real TensorBoard on loopback."""

import gzip
import json
import re
import subprocess
import sys
import time
import types
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.jobs import JOB, epoch, ledger_of, store, window
from tests.report.command import doctor
from tests.report.support import copy_run

pytest.importorskip("tensorboard")
pytest.importorskip("tensorboard_plugin_profile")

SLOW, HEALTHY = "train/2025_01_02_00_00_00", "<b>a&b#c/2025_01_01_00_00_00"
BROKEN = "broken/2024_01_01_00_00_00"
PATIENCE_S = 120


def folder_of(logdir, run):
    return logdir / run.replace("/", "/plugins/profile/")


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("tensorboard") / "logs"
    copy_run("sequential_map", folder_of(logdir, SLOW))
    copy_run("healthy", folder_of(logdir, HEALTHY))
    folder_of(logdir, BROKEN).mkdir(parents=True)
    (folder_of(logdir, BROKEN) / "host.xplane.pb").write_bytes(b"")
    (logdir / "linked").symlink_to(copy_run("slow_source", logdir.parent / "outside"))
    assert doctor("analyze", logdir, "--run", SLOW, "--attach").status == 0
    return logdir


@pytest.fixture(scope="module")
def address(logdir):
    log = logdir.parent / "tensorboard.log"
    # Without TensorFlow it starts in a fraction of the time.
    script = "import sys, tensorboard.compat as c; c.notf = sys.modules['tensorboard.compat.notf'] = c; "
    script += "from tensorboard.main import run_main; run_main()"
    options = ["--logdir", logdir, "--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
    with log.open("w") as output:
        server = subprocess.Popen([sys.executable, "-c", script, *options], stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(r"http://127\.0\.0\.1:\d+/", log.read_text())):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield found[0]
    finally:
        server.kill()
        server.wait(PATIENCE_S)


def get(address, route, **query):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(
            f"{address}data/{route}?{urllib.parse.urlencode(query)}", timeout=PATIENCE_S
        ) as answer:
            unpack = gzip.decompress if answer.headers["Content-Encoding"] == "gzip" else bytes
            return answer.status, unpack(answer.read()).decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_pick_a_run_and_see_its_report(address, visit):
    from playwright.sync_api import expect

    seen = visit(f"{address}#tfdata_doctor")
    tab = seen.page.frame_locator("iframe[src*=tfdata_doctor]")
    report = tab.frame_locator("iframe")
    expect(report.locator("h1")).to_contain_text("Input-bound")
    expect(report.get_by_role("button", name="Copy").first).to_be_visible()
    expect(seen.page.get_by_role("tab", name="profile")).to_be_visible()
    tab.get_by_label("Run").select_option(HEALTHY)
    expect(report.locator("h1")).to_contain_text("Not input-bound")
    seen.page.get_by_label(re.compile("Menu for changing light or dark theme")).click()
    seen.page.get_by_role("menuitem", name="Dark").click()
    expect(report.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")
    tab.get_by_label("Run").select_option(BROKEN)
    expect(report.locator("main")).to_contain_text("the file is empty")
    assert seen.errors == []
    assert [url for url in seen.requests if not url.startswith((address, "data:", "blob:"))] == []


def test_only_runs_under_the_logdir_are_served(address, logdir):
    listing = json.loads(get(address, "plugin/tfdata_doctor/runs")[1])
    assert listing["runs"] == [SLOW, HEALTHY, BROKEN]
    assert "link out of the logdir" in listing["notes"][0]
    for run in (
        "../outside",
        logdir.parent / "outside",
        "linked",
        f"{SLOW}/../../../outside",
        "",
        "train",
        "\0",
    ):
        assert get(address, "plugin/tfdata_doctor/report", run=run)[0] == 404


def test_the_profile_tab_still_loads_a_run_with_attached_reports(address, logdir):
    assert (folder_of(logdir, SLOW) / "tfdata-doctor-report.json").exists()
    assert SLOW in json.loads(get(address, "plugin/profile/runs")[1])
    hosts = json.loads(get(address, "plugin/profile/hosts", run=SLOW, tag="trace_viewer@")[1])
    assert [host["hostname"] for host in hosts] == ["host"]
    status, trace = get(address, "plugin/profile/data", run=SLOW, tag="trace_viewer", host="host")
    assert status == 200
    assert "MapAndBatch" in trace


def client_of(logdir="", spec=""):
    from werkzeug.test import Client

    from tfdata_doctor.tensorboard_tab import DoctorPlugin

    plugin = DoctorPlugin(
        types.SimpleNamespace(logdir=str(logdir), flags=types.SimpleNamespace(logdir_spec=spec))
    )
    apps = plugin.get_plugin_apps()
    return plugin, lambda route, **query: Client(apps[route]).get(query_string=query)


def test_a_profile_that_arrives_later_is_shown_as_it_is_now(tmp_path):
    plugin, ask = client_of(tmp_path)
    assert not plugin.is_active()
    assert "No profile under" in ask("/runs").json["notes"][0]
    trace = copy_run("healthy", tmp_path / "run") / "host.xplane.pb"
    assert plugin.is_active()
    assert "Not input-bound" in ask("/report", run="run").text
    trace.write_bytes(b"")
    assert "the file is empty" in ask("/report", run="run").text


def test_a_running_job_is_one_run_whose_report_follows_its_ledger(tmp_path):
    plugin, ask = client_of(store(tmp_path, ledger_of(epoch(), finished=False)))
    assert plugin.is_active()
    assert "Not input-bound so far" in ask("/report", run=JOB).text
    job = ledger_of(epoch(), epoch(wait_s=6), finished=False)
    store(tmp_path, job, window("healthy"), window("slow_source", "slowdown"))
    assert ask("/runs").json["runs"] == [JOB]
    assert "Input-bound so far" in ask("/report", run=JOB).text


def test_a_logdir_spec_names_several_logdirs(logdir):
    _, ask = client_of(spec=f"one:{logdir / 'train'},two:{logdir / 'linked'}")
    assert ask("/runs").json["runs"] == ["one/2025_01_02_00_00_00", "two/linked"]
    assert "parallelize-reads" in ask("/report", run="two/linked").text
