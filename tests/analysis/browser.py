"""A real Chromium that reaches no network, with the windows that people read a report in."""

import base64
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.print_page_options import PrintOptions


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1280, scheme="light", media=""):
        """A window of 390 pixels is a phone's."""
        phone = width < 500
        window = {"width": width, "height": 844, "deviceScaleFactor": 2 if phone else 1, "mobile": phone}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})
        self.driver.get(path.as_uri())

    def ask(self, expression):
        """`all(selector)` lists elements."""
        return self.driver.execute_script(f"const all = s => [...document.querySelectorAll(s)]; return {expression}")

    def save_downloads_in(self, folder):
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})

    def print_to(self, path):
        options = PrintOptions()
        options.page_width, options.page_height, options.shrink_to_fit = 21.0, 29.7, False
        path.write_bytes(base64.b64decode(self.driver.print_page(options)))


@contextmanager
def started(chromium, chromedriver):
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield Browser(driver)


@pytest.fixture(scope="module")
def browser(tool):
    with started(tool("chromium"), tool("chromedriver")) as running:
        yield running
