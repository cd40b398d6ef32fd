"""Drives Chromium through its debugging pipe, which needs no driver and opens no port."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]


class Tab:
    def __init__(self, process):
        self._process, self._unread, self._session = process, b"", {}
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (reply := self._receive()):
            pass
        return reply["result"]

    def open(self, path, width=1280, height=800, query=""):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri() + query)
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def run(self, script):
        reply = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has stopped"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]


@contextmanager
def tab(profile):
    executable = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not executable:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    flags = [*_FLAGS, f"--user-data-dir={profile}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    # Chromium reads commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", executable, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


def texts(tab, selector):
    return tab.run(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent)")


def enter(tab, selector, **properties):
    tab.run(
        f"{{ const field = Object.assign(document.querySelector({selector!r}), {properties});"
        "for (const name of ['input', 'change']) field.dispatchEvent(new Event(name)); }"
    )


def open_everything(tab):
    tab.run("document.querySelectorAll('details').forEach(each => each.open = true)")
    settle(tab)


def settle(tab):
    """Wait for the events that are queued, such as a fold's `toggle`."""
    tab.run("new Promise(done => requestAnimationFrame(() => setTimeout(done, 50)))")


def click(tab, selector):
    tab.run(f"document.querySelector({selector!r}).click()")
    settle(tab)
