"""Headless Chromium and a dashboard's process, for the tests and the benchmark."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from support import wait_for

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1360,1000"
)
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def chromium(profile):
    """A `Page` in a new browser."""
    program = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("chromium and chromedriver are not both on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *as_root):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SE_OFFLINE", "SE_AVOID_STATS"):  # no driver download, and no telemetry
            patch.setenv(name, "true")
        browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    with browser:
        browser.get("about:blank")
        yield Page(browser)


class Page:
    """What a reader does with the browser's one tab."""

    def __init__(self, browser):
        self.browser = browser
        self.script = browser.execute_script
        self.devtools = browser.execute_cdp_cmd

    def open(self, address):
        self.browser.get("about:blank")
        self.browser.get(address)
        self.settle()

    def settle(self):
        """Wait until all that the page has asked for is drawn."""

        def is_drawn():
            logged = self.browser.get_log("browser")
            assert not logged, logged
            return self.script("return document.body.dataset.drawn") == "true"

        wait_for(is_drawn, "the page to be drawn")

    def query(self, selector, expression="each.textContent"):
        """An expression for each visible element that matches."""
        found = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.script(f"return {found}.map((each) => {expression})", selector)

    def text(self, selector):
        return "\n".join(self.query(selector))

    def column(self, name):
        return self.query(f"#rows td[data-column={json.dumps(name)}]")

    def find(self, selector):
        element = self.browser.find_element("css selector", selector)
        self.script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def type(self, selector, text):
        """Replace what a field holds."""
        self.find(selector).send_keys("\ue009a\ue000\ue003", text)  # Ctrl-A, then Backspace

    def filter(self, text):
        self.type("#filter", text)
        in_address = "return new URLSearchParams(location.hash.slice(1)).get('filter') ?? ''"
        wait_for(lambda: self.script(in_address) == text, "the filter")
        self.settle()

    def locator(self, section):
        """Scroll to a linear plot. Returns a function that finds a point by the axes' labels."""
        self.find(f"#{section} canvas")
        self.browser.execute_async_script("requestAnimationFrame(arguments[0])")
        box = "[Number(each.textContent), each.getBoundingClientRect().toJSON()]"
        xs = [(v, b["x"] + b["width"] / 2) for v, b in self.query(f"#{section} .labels .x", box)]
        ys = [(v, b["y"] + b["height"] / 2) for v, b in self.query(f"#{section} .labels .y", box)]

        def pixel(ticks, value):
            (low, start), (high, end) = ticks[:2]
            return start + (value - low) / (high - low) * (end - start)

        return lambda x, y: {"x": pixel(xs, x), "y": pixel(ys, y)}

    def mouse(self, kind, point):
        button = {} if kind == "mouseMoved" else {"button": "left", "clickCount": 1}
        self.devtools("Input.dispatchMouseEvent", {"type": kind, **point, **button})

    def tip_at(self, point):
        self.mouse("mouseMoved", point)
        return self.query("#tip p")

    def requests(self):
        """The addresses that the browser has asked for since the last call."""
        lines = self.browser.get_log("performance")
        events = (json.loads(line["message"])["message"] for line in lines)
        sent = (each for each in events if each["method"] == "Network.requestWillBeSent")
        addresses = {each["params"]["request"]["url"] for each in sent}
        return {each for each in addresses if not each.startswith("data:")}


class Dashboard:
    """A running `steadytune dashboard`."""

    def __init__(self, process):
        self.process = process
        process.stdout.readline()
        self.address = process.stdout.readline().strip()
        assert "/?token=" in self.address, process.stderr.read()
        self.origin, _, self.token = self.address.partition("/?token=")

    def request(self, path, body=None, headers=None):
        """The status and the text of the answer."""
        request = urllib.request.Request(self.origin + path, body, headers or {})
        try:
            with _NO_PROXY.open(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.status, error.read().decode()

    def post(self, question, /, **fields):
        return self.request(f"/api/{question}?token={self.token}", json.dumps(fields).encode())

    def ask(self, question, /, **fields):
        status, text = self.post(question, **fields)
        assert status == 200, text
        return json.loads(text)


@contextlib.contextmanager
def dashboard_of(path, *options):
    """Serve a path. Ctrl-C must then end the server, and it must have printed no error."""
    command = [sys.executable, "-m", "steadytune", "dashboard", str(path), "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield Dashboard(process)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
            assert errors == "", errors
        finally:
            process.kill()
