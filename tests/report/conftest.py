import importlib.util
import os
import shutil
from dataclasses import dataclass, field

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium or not importlib.util.find_spec("playwright"):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("browser tests need chromium and playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@dataclass
class Visit:
    page: object
    errors: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@pytest.fixture
def visit(browser):
    """Opens a URL, and records every error, dialog and request."""
    contexts = []

    def open_page(url, width=1000, scheme="light"):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, color_scheme=scheme))
        seen = Visit(page := contexts[-1].new_page())
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.on("dialog", lambda dialog: (seen.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: seen.requests.append(request.url))
        page.goto(url)
        return seen

    yield open_page
    for context in contexts:
        context.close()
