"""Chromium for the tests of one module. Import both fixtures to use `page`."""

import os
import shutil
from contextlib import contextmanager

import pytest

PATIENCE_MS = 120_000  # Only a hang takes this long.


def skip_or_fail_in_ci(reason):
    (pytest.fail if "CI" in os.environ else pytest.skip)(reason)


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        names = "chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            skip_or_fail_in_ci("needs Chromium")
        arguments = ["--disable-quic", "--disable-gpu"]
        with playwright.chromium.launch(executable_path=path, args=arguments) as browser:
            yield browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must raise no error, and request nothing from the network."""
    viewport = {"width": 900, "height": 600}
    with browser.new_context(viewport=viewport, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    local = ("http://127.0.0.1:", "file:", "blob:", "data:")
    assert errors == [] and [url for url in requests if not url.startswith(local)] == []


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
