import dataclasses
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pytest

from tests.report.support import on_hosts, result_of, sample, with_stages, with_text
from tfdata_doctor.report import formats, html
from tfdata_doctor.report.diagram import diagram
from tfdata_doctor.report.figures.lane_chart import timeline_svg
from tfdata_doctor.report.figures.plot import WIDTH
from tfdata_doctor.report.figures.step_chart import steps_svg
from tfdata_doctor.result import Series

MOST_BYTES = 2_000_000


def test_the_sections_come_in_order():
    page = html.render(sample("sequential_map"))
    assert re.findall("<h2>(.*)</h2>", page) == [
        *("What to change", "Pipeline", "Timeline", "Wait per step"),
        *("Costliest ops", "CPU use", "What could not be told"),
    ]
    assert re.findall("<h3>(.*)</h3>", page) == [
        f.rule for f in sample("sequential_map").pipelines[0].findings
    ]
    assert page.index("A typical step") < page.index("The step with the longest wait")


def test_cpu_use_that_was_not_recorded_is_owned_up_to():
    page = html.render(result_of(dataclasses.replace(sample("healthy").pipelines[0], cpu=())))
    assert "<h2>CPU use" not in page
    assert "<dt>CPU use</dt>" in page


def test_a_healthy_pipeline_is_not_shaded_and_has_no_fix():
    page = html.render(sample("healthy"))
    assert set(re.findall(r'style="--shade: ([\d.]+)', page)) == {"0.00"}
    assert "Nothing to change" in page


def test_the_bottleneck_has_the_strongest_shade_and_says_so():
    boxes = re.findall(r'--shade: ([\d.]+)"[^>]*>\s*(.*)', html.render(sample("slow_zip_branch")))
    assert max(boxes)[1].startswith("<b>map #2</b><em>bottleneck</em>")


def test_branches_are_drawn_in_the_order_written_and_join_at_the_zip():
    boxes = diagram(sample("slow_zip_branch").pipelines[0]).boxes
    assert [(box.label, box.depth, box.trunks, box.ends_branch) for box in boxes[:7]] == [
        ("TFRecordDataset #1", 1, (), False),
        ("repeat #1", 1, (), False),
        ("map #1", 1, (), True),
        ("TFRecordDataset #2", 1, (0,), False),
        ("repeat #2", 1, (0,), False),
        ("map #2", 1, (0,), True),
        ("zip", 0, (), False),
    ]


def points(svg, kind):
    path = ElementTree.fromstring(svg).find(f".//path[@class='{kind}']")
    return [(float(x), float(y)) for x, y in re.findall(r"[ML] (\S+) (\S+)", path.attrib["d"])]


def test_a_timeline_has_a_lane_for_each_stage_and_draws_the_waits_where_they_were():
    pipeline = sample("missing_prefetch").pipelines[0]
    timeline = pipeline.timelines[0]
    svg = timeline_svg(pipeline, timeline)
    lanes = [text for text in ElementTree.fromstring(svg).iter("text") if "lane" in text.attrib["class"]]
    assert [lane.text for lane in lanes] == [
        "TFRecordDataset",
        "repeat",
        "map",
        "batch(8)",
        "waiting for data",
        "training",
    ]
    edges = [edge for start, length in timeline.waiting for edge in (start, start + length)]
    xs, ys = zip(*points(svg, "span waiting"), strict=True)
    assert xs == pytest.approx([edge / timeline.duration_ms * WIDTH for edge in edges], abs=0.2)
    assert ys == pytest.approx([float(lanes[-2].attrib["y"])] * len(ys), abs=0.2)


def test_an_accelerator_has_its_share_and_its_lanes_only_where_the_trace_has_one():
    pipeline = sample("missing_prefetch").pipelines[0]
    assert "ccelerator" not in html.render(result_of(pipeline))
    whole = pipeline.timelines[0].duration_ms
    timeline = dataclasses.replace(
        pipeline.timelines[0], device=((0, whole / 2),), copies=((whole / 2, whole / 4),)
    )
    svg = timeline_svg(pipeline, timeline)
    assert [x for x, _ in points(svg, "span device") + points(svg, "span copying")] == [0, 500, 500, 750]
    page = html.render(result_of(dataclasses.replace(pipeline, device_busy_fraction=0.5)))
    assert "<dt>Accelerator busy</dt><dd>50%" in page


def test_one_slow_start_does_not_flatten_the_other_steps():
    svg = steps_svg(Series(1, (900.0, *[4.0] * 29), (899.0, *[3.0] * 29)))
    (_, bottom), (_, top) = points(svg, "wait")[4:6]
    assert bottom - top > 0.3 * bottom
    assert "↑ 900 ms" in svg


def half(number):
    return number // 2


def in_runs(count, result):
    return result_of(*(dataclasses.replace(result.pipelines[0], run=str(run)) for run in range(count)))


def huge_diffs():
    pipeline = sample("sequential_map").pipelines[0]
    patch = "@@ -1,0 +1,99999 @@\n" + "+\n" * 99_999
    findings = tuple(dataclasses.replace(pipeline.findings[0], rule=str(n), patch=patch) for n in range(30))
    return result_of(dataclasses.replace(pipeline, findings=findings, plan=None))


HUGE = {
    "256 hosts": lambda: result_of(*on_hosts(256)),
    "2000 runs": lambda: in_runs(2000, sample("slow_source")),
    "a chain of 5000 stages": lambda: result_of(with_stages(5000, lambda n: n - 1)),
    "5000 branches": lambda: result_of(with_stages(5000, lambda n: 0)),
    "huge diffs": huge_diffs,
    "huge names in many busy runs": lambda: in_runs(
        9, with_text(result_of(with_stages(70, half)), '"' * 2100)
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_the_size_is_bounded(name):
    result = HUGE[name]()
    page = html.render(result)
    assert len(page.encode()) < MOST_BYTES
    assert "<em>bottleneck</em>" in page
    assert len(formats.render(result, "markdown")) < 65_536


def test_what_is_left_out_is_said():
    assert "the 4,940 cheapest stages, with 99% of the wait" in html.render(HUGE["5000 branches"]())
    assert "This diff is cut short" in html.render(huge_diffs())
    assert "1799 more are not listed" in html.render(HUGE["2000 runs"]())


def test_figures_neither_follow_nor_change_the_users_matplotlib_settings():
    plain = html.render(sample("sequential_map"))
    style = {"text.usetex": True, "path.sketch": (1, 100, 2), "figure.autolayout": True, "figure.dpi": 300}
    with matplotlib.rc_context(style | {"savefig.bbox": "tight", "path.simplify_threshold": 1}):
        before = dict.copy(matplotlib.rcParams)
        assert html.render(sample("sequential_map")) == plain
        assert dict.copy(matplotlib.rcParams) == before


def test_heavy_libraries_load_only_when_used_and_pyplot_never(tmp_path):
    script = """
import sys
from tfdata_doctor.cli import group
for output in sys.argv[2:]:
    group(["analyze", sys.argv[1], "--max-wait", "100", "-o", output], standalone_mode=False)
    print(*sorted({"jinja2", "matplotlib", "matplotlib.pyplot", "networkx", "pandas"} & set(sys.modules)))
"""
    outputs = [tmp_path / f"report.{suffix}" for suffix in ("txt", "json", "md", "html")]
    command = [sys.executable, "-c", script, sample("healthy").path, *outputs]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.splitlines() == ["", "", "", "jinja2 matplotlib"]
