"""No name from a trace or a script takes effect as markup, math or an escape sequence."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.report.support import HOSTILE, on_hosts, planned_job, result_of, sample, with_text
from tfdata_doctor import compare
from tfdata_doctor.report import formats, markdown_text
from tfdata_doctor.report.blocks import Listing, Table, TableLine
from tfdata_doctor.terminal import one_line

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]")


def report(text, format_):
    return formats.render(with_text(result_of(*on_hosts(3)), text), format_, verbose=True)


def job(text, format_):
    page = formats.render(with_text(planned_job(), text), format_, verbose=True)
    return page.replace("\tfit(ds)", "")  # A diff keeps its tabs.


def comparison(text, format_):
    sides = (with_text(sample(name), text) for name in ("missing_prefetch", "parallel_map"))
    return formats.render(compare(*sides), format_)


def structure(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return found


@pytest.mark.parametrize("render", [report, job, comparison])
class TestHostileNames:
    def test_html(self, render):
        page = render(HOSTILE, "html")
        assert structure(page) == structure(render("plain", "html"))
        assert "&lt;img id=injected" in page
        assert "$\\frac{$" in page
        assert "{{ 7*7 }}" in page
        assert not CONTROL.search(page)

    def test_markdown(self, render):
        page = render(HOSTILE, "markdown")
        assert structure(MARKDOWN.render(page)) == structure(MARKDOWN.render(render("plain", "markdown")))
        assert not CONTROL.search(page)

    def test_terminal(self, render):
        page = render(HOSTILE, "text")
        assert "\\x1b[2J" in page
        assert "[red]" in page
        assert not CONTROL.search(page)

    def test_json(self, render):
        assert not CONTROL.search(render(HOSTILE, "json"))


@pytest.mark.parametrize(
    "text", ["@user", "#12", "GH-12", ":smile:", "www.example.com", "https://example.com", "$x$"]
)
def test_what_only_github_interprets_is_broken_up(text):
    assert text not in markdown_text.prose(f"see {text} here")


PUNCTUATION = st.text("a1 \\`*_[]()<>&;|~#!-+=.\n", min_size=1, max_size=12).filter(str.strip)


def shown(markdown):
    (inline,) = (token for token in MARKDOWN.parse(markdown) if token.type == "inline" and token.content)
    (only,) = inline.children
    return only.type, only.content.replace("\u2060", "").strip()


@settings(max_examples=300)
@given(PUNCTUATION)
def test_any_text_comes_back_from_markdown_as_it_was(text):
    wanted = one_line(text).strip()
    for kind, written in (("text", markdown_text.prose(text)), ("code_inline", markdown_text.name(text))):
        assert len(MARKDOWN.parse(written)) == 3  # one paragraph
        assert shown(written) == (kind, wanted)
    table = markdown_text.typeset([[Table("", [], [TableLine(text, [], [text])])]])
    cells = [token.children for token in MARKDOWN.parse(table) if token.type == "inline" and token.content]
    assert [[part.type for part in cell] for cell in cells] == [["code_inline"], ["text"]]
    (block,) = MARKDOWN.parse(markdown_text.typeset([[Listing(text)]]))
    assert block.content == f"{text}\n"
