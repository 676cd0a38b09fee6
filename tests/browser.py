"""Pages in Debian's Chromium. A test module imports the `browser` fixture from here."""

from contextlib import contextmanager
from pathlib import Path

import pytest

CHROMIUM = Path("/usr/bin/chromium")
WIDE, NARROW = 1280, 390


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM.exists():
        pytest.skip(f"needs {CHROMIUM}")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        yield chromium
        chromium.close()


@contextmanager
def visited(browser, address, width=WIDE, *, offline=False):
    """A tab on `address`. Fails afterwards on a console error, a dialog or an outside request."""
    home = address if address.startswith("file:") else "/".join(address.split("/")[:3]) + "/"
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    tab = browser.new_page(viewport={"width": width, "height": 900})
    tab.set_default_timeout(120_000)  # Plotly is slow to load beside other tests
    tab.route(lambda url: not url.startswith(home), refuse)
    if not offline:  # where each request that fails is an error in the console
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    try:
        tab.goto(address)
        yield tab
    finally:
        tab.close()
        assert not faults, faults  # also the likely cause of any other failure


@contextmanager
def opened_report(browser, path, width=WIDE):
    """A tab on a report's file, with its charts drawn and nothing wider than the window."""
    with visited(browser, Path(path).resolve().as_uri(), width) as tab:
        if tab.locator(".chart").count():
            tab.wait_for_selector("body.drawn")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        yield tab
