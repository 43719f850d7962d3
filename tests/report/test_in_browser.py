import dataclasses
import re

import pytest

from tests.report.support import (
    HOSTILE,
    PATCHES,
    SAMPLE_NAMES,
    on_hosts,
    planned_job,
    result_of,
    sample,
    with_text,
)
from tfdata_doctor import compare
from tfdata_doctor.report import html

PHONE = 340
# Every piece of text that is drawn past the window's edge, or over other text in a figure.
MISPLACED = """() => {
    const boxes = (selector) => [...document.querySelectorAll(selector)]
        .filter((element) => element.checkVisibility())
        .map((element) => [element.textContent, element.getBoundingClientRect()]);
    const outside = boxes("text, td, p, dd, b, small, button")
        .filter(([, b]) => b.left < 0 || b.right > innerWidth);
    const labels = boxes("text");
    const covered = labels.filter(([, a], n) => labels.slice(0, n).some(([, b]) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2));
    return [...outside, ...covered].map(([text]) => text);
}"""


@pytest.fixture
def shown(visit, tmp_path):
    def show(page, **options):
        (path := tmp_path / "report.html").write_text(page, "utf-8")
        return visit(path.as_uri(), **options)

    return show


def assert_sound(seen):
    for width in (1000, PHONE):
        seen.page.set_viewport_size({"width": width, "height": 800})
        assert seen.page.evaluate(MISPLACED) == []
        assert seen.page.evaluate("document.documentElement.scrollWidth") <= width
        assert seen.page.locator("pre").evaluate_all("all => all.every(p => p.scrollWidth <= p.clientWidth)")
    assert seen.errors == []
    assert seen.requests == [seen.page.url]


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_a_report_opens_alone_and_fits_any_width(shown, name):
    seen = shown(html.render(sample(name)))
    assert sample(name).pipelines[0].summary in seen.page.inner_text("h1")
    assert_sound(seen)


def test_a_comparison_opens_alone_and_fits_any_width(visit, tmp_path):
    compare(sample("sequential_map"), sample("parallel_map")).save(path := tmp_path / "change.html")
    seen = visit(path.as_uri())
    assert "faster" in seen.page.inner_text("h1")
    assert_sound(seen)


def test_other_hosts_unfold(shown):
    seen = shown(html.render(result_of(*on_hosts(256))))
    assert "256 hosts. host-0 is the straggler" in seen.page.inner_text(".hosts")
    assert not seen.page.locator("details .diagram").first.is_visible()
    seen.page.locator("summary.line").first.click()
    assert seen.page.locator("details .diagram").first.is_visible()
    assert_sound(seen)


def luminance(colour):
    linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)[:3]]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_marks_stand_out_in_both_themes(shown, scheme):
    page = shown(html.render(sample("sequential_map")), scheme=scheme).page

    def shade(selector, property_):
        return luminance(page.eval_on_selector(selector, f"element => getComputedStyle(element).{property_}"))

    card = shade(".card", "backgroundColor")
    assert (card > 0.5) == (scheme == "light")
    texts = [
        ("h1", "color"),
        (".catch", "color"),
        (".gain b", "color"),
        ("text.x", "fill"),
        ("text.lane", "fill"),
    ]
    marks = [(f"path.{kind}", "stroke") for kind in ("work", "guilty", "waiting", "training")]
    for parts, least in ((texts, 4.5), (marks, 3)):
        for part in parts:
            darker, lighter = sorted([card, shade(*part)])
            assert (lighter + 0.05) / (darker + 0.05) >= least, part


def copied(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_role("button", name="Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def test_the_button_copies_the_code(shown):
    pipeline = sample("sequential_map").pipelines[0]
    finding = dataclasses.replace(pipeline.findings[0], patch=None)
    page = html.render(result_of(dataclasses.replace(pipeline, findings=(finding,), plan=None)))
    assert copied(shown(page).page) == finding.code


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_job_opens_with_its_epochs_and_its_diff_is_copied_exactly(shown, scheme):
    seen = shown(html.render(planned_job()), scheme=scheme)
    page = seen.page

    def colours(selector, property_):
        return page.eval_on_selector_all(selector, f"all => all.map(e => getComputedStyle(e).{property_})")

    assert planned_job().job.summary in page.inner_text("h1")
    figure = page.locator(".plot.job").bounding_box()
    assert figure["y"] + figure["height"] < page.locator("h2").first.bounding_box()["y"] < 800
    legend = colours(".job .legend i", "backgroundColor")
    assert len(set(legend)) == 6
    assert set(colours(".plot.job path:not(.grid, .axis, .window)", "fill")) == set(legend)
    assert len(set(colours(".plan pre span", "backgroundColor"))) == 3  # same, removed and added
    assert copied(page) == PATCHES[2]
    assert_sound(seen)


def test_a_notebook_and_its_report_leave_each_other_alone(shown):
    """A notebook has no Content-Security-Policy to fall back on, so its names are hostile here."""
    outside = "<h1 id=theirs class='card page'>Theirs</h1>"
    style = (
        "JSON.stringify(['color', 'font', 'padding', 'background'].map(key => getComputedStyle(theirs)[key]))"
    )
    head = "<!doctype html><meta charset=utf-8><style>.cell svg { max-width: 100%; height: auto }</style>"
    before = shown(head + outside).page.evaluate(style)
    cell = html.render(with_text(sample("sequential_map"), HOSTILE), in_cell=True)
    seen = shown(f"{head}{outside}<div class=cell>{cell}</div>")
    assert seen.page.evaluate(style) == before
    assert seen.page.locator("img, script").count() == 0
    assert "<img id=injected" in seen.page.inner_text(".tfd h1")
    assert (
        seen.page.eval_on_selector(".timeline", "svg => svg.clientHeight - svg.getAttribute('height')") == 0
    )
    assert (seen.errors, seen.requests) == ([], [seen.page.url])
