"""Fixtures that open a page in Chromium."""

import shutil
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_idle_pages = defaultdict(list)  # by browser and context options


def launch_browser():
    """Yields Chromium, for a fixture named `browser`. Meanwhile, Playwright runs an event loop in the main thread."""
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])), None)
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def open_report(browser, tmp_path_factory):
    """Opens a file. The test fails if the page logs anything, throws, asks for anything or is wider than the screen."""
    pages, errors, cleanup = [], [], ExitStack()

    def open_page(path, width=1280, color_scheme="light", **options):
        page, page_path = cleanup.enter_context(_borrow_page(browser, options, tmp_path_factory))
        shutil.copyfile(path, page_path)
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=color_scheme)
        listeners = {
            "console": lambda message: errors.append(message.text),
            "pageerror": lambda error: errors.append(error.stack),
            "request": lambda request: request.url == page_path.as_uri() or errors.append(request.url),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
            cleanup.callback(page.remove_listener, event, listener)
        page.goto(page_path.as_uri())
        pages.append(page)
        return page

    with cleanup:
        yield open_page
        for page in pages:
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.locator(".chart").count() == page.locator(".chart:has(svg .trace)").count() > 0
    assert errors == []


@contextmanager
def _borrow_page(browser, options, tmp_path_factory):
    """Yields a blank page whose context has `options`, and the file at its URL. The page stays open for the next test.

    Chromium takes about 7 CPU seconds to load plotly.js in a new page or from a new URL, and 1 to load it again.
    """
    idle_pages = _idle_pages[browser, frozenset(option for option in options.items() if option[1] is not False)]
    if not idle_pages:
        idle_pages.append((browser.new_page(offline=True, **options), tmp_path_factory.mktemp("page") / "page.html"))
    page, page_path = idle_pages.pop()
    page.set_default_timeout(180_000)
    yield page, page_path
    page_path.write_text("<!doctype html>")
    page.goto(page_path.as_uri())
    page.mouse.move(0, 0)
    idle_pages.append((page, page_path))
