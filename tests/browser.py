"""Headless Chromium. Tests get it as the fixture ``browser``."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

DESKTOP, PHONE = 1280, 390  # Widths in CSS pixels.

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --disable-dev-shm-usage"""


@contextmanager
def chromium():
    """Selenium's driver. It is given both programs, so that it downloads neither."""
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS.split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Else it refuses to run as root.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def visit(browser, place, width=DESKTOP):
    """Open an address or a ``Path`` in a window of this width, with an empty console."""
    size = {"width": width, "height": 850, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get("about:blank")
    browser.get_log("browser")
    browser.get(place.resolve().as_uri() if isinstance(place, Path) else place)


def console_errors(browser):
    """The errors and warnings since the last call."""
    entries = browser.get_log("browser")
    return [entry["message"] for entry in entries if entry["level"] in ("SEVERE", "WARNING")]


def scrolls_sideways(browser):
    return browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth > innerWidth"
    )
