"""A pytest plugin: pages in headless Chromium."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Per module, because playwright's event loop gets in the way of other tests while it runs."""
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A playwright page. The test fails if it opens a dialog or a script throws."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    surprises = []
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: surprises.append(str(error)))
    yield page
    page.close()
    assert not surprises
