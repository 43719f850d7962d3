"""What every HTML page shares: the templates, the stylesheet and the document around the content."""

import base64
import functools
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor._version import __version__
from tfdata_doctor.report import advice, diffs, view, wording
from tfdata_doctor.terminal import code_line, printable, shortened

LONGEST_TEXT = 2000


def asset(name: str) -> str:
    return resources.files(__package__).joinpath("templates").joinpath(name).read_text("utf-8")


def script_hash() -> str:
    """For a Content-Security-Policy that lets the copy buttons' script run, and no other."""
    return base64.b64encode(hashlib.sha256(asset("copy.js").encode()).digest()).decode()


def fill(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(values))


def document(title: str, content: Markup) -> str:
    """A file that needs nothing else, and is allowed to fetch nothing."""
    style, script = Markup(asset("report.css")), Markup(asset("copy.js"))
    return str(
        fill("document.html", title=title, content=content, style=style, script=script, hash=script_hash())
    )


def message(title: str, text: str) -> str:
    return document(title, fill("message.html", title=title, lines=text.splitlines()))


def fragment(content: Markup) -> str:
    """For a notebook's cell."""
    return f'<style>{asset("report.css")}</style><div class="tfd in-cell">{content}</div>'


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return shortened(printable(value), LONGEST_TEXT)
    return value


def _prose(text: str) -> Markup:
    """Our own commands and arguments are set as code. Any other backtick may be part of a name."""
    parts = wording.COMMAND.split(printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )


def _diff(patch: str) -> Markup:
    line, ends = (
        Markup('<span class="{}">{}{}</span>'),
        {"\r\n": Markup("&#13;\n")},
    )  # A browser drops a plain CR.
    return Markup().join(
        line.format(kind, code_line(text), ends.get(end, end)) for kind, text, _, end in diffs.lines(patch)
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "units": units,
        "view": view,
        "ILLUSTRATION": advice.ILLUSTRATION,
        "wording": wording,
        "version": __version__,
    }
    environment.filters |= {
        "ms": units.milliseconds,
        "percent": units.percent,
        "times": units.times,
        "plural": units.plural,
        "prose": _prose,
        "diff": _diff,
        "short": lambda text, most=120: shortened(text, most),
        "width": lambda share: f"{min(max(share, 0), 1):.1%}",
    }
    return environment
