"""Fixtures for pages in Chromium. A script error fails the test."""

import pytest
from playwright.sync_api import sync_playwright

from tests.needs import program


@pytest.fixture(scope="module")  # no wider: Playwright keeps an event loop running meanwhile
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
