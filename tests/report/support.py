"""A model with awkward names, and a browser."""

import json
import os
import shutil
import subprocess
from itertools import count, product
from select import select
from subprocess import PIPE

from tests.models import Net
from tests.support import require

NAMES = [
    *("../x", ".._x", "</script><script>a=1", "<img src=x>", "=1+1", "@SUM(1)", "[red]", ":smile:"),
    *("卷积层", "\x1b[2J\n"),
]
_HELPERS = """
    const all = (query) => [...document.querySelectorAll(query)];
    const one = (query) => document.querySelector(query);
    const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const column = (name) => all("th").find((cell) => cell.textContent === name);
    const cells = (name) => all("tbody tr").map((row) => row.cells[column(name).cellIndex]);
    const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const filter = (text) => {
        one("#filter").value = text;
        one("#filter").dispatchEvent(new Event("input"));
        return all("tbody tr").filter((row) => row.offsetHeight).map((row) => +row.dataset.step);
    };
    const textsOf = (row) => [...row.children].map((cell) => cell.textContent);
    const listed = (id) => all(`#${id} [data-step]`).map(textsOf);
    const inView = (element) => {
        const { left, right, top, bottom } = element.getBoundingClientRect();
        const at = (x) => element.contains(document.elementFromPoint(x, (top + bottom) / 2));
        return at(left + 2) && at(right - 2);
    };
"""


def named_model(folder):
    """A conv for each of `NAMES`, which its output has too."""
    net = Net()
    y = net.input((1, 16, 8, 8))
    for name in NAMES:
        net.conv(y, 16, 16, name=name)
        y = net.nodes[-1].output[0] = name
    return net.save(folder / "named.onnx")


class Browser:
    """A tab of headless Chromium, driven by the DevTools protocol over a pipe."""

    def __init__(self, folder):
        require(shutil.which("chromium"), "chromium is not installed")
        flags = ["--headless", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)  # as root, it will not start otherwise
        flags += [f"--user-data-dir={folder}", "--remote-debugging-pipe"]
        # It reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
        self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0)
        self._unread, self._events, self._tab, self._ids = b"", [], {}, count(1)
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def call(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._read()).get("id") != message["id"]:
            self._events.append(answer.get("method"))
        assert "result" in answer, answer
        return answer["result"]

    def open(self, page, width=1280, scheme="light", *, media="screen", scripts=True):
        self.resize(width)
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self._load("Page.navigate", url=page.as_uri())
        self.call("Emulation.setScriptExecutionDisabled", value=False)  # for `ask`

    def press(self, *keys):
        codes = {"Tab": 9, "Enter": 13, "End": 35, "ArrowUp": 38, "ArrowDown": 40}
        for key, kind in product(keys, ("rawKeyDown", "keyUp")):
            self.call(
                "Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=codes[key]
            )

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def back(self):
        history = self.call("Page.getNavigationHistory")
        earlier = history["entries"][history["currentIndex"] - 1]
        self._load("Page.navigateToHistoryEntry", entryId=earlier["id"])

    def ask(self, script):
        """What the body of a function returns, once the page is drawn."""
        expression = f"(async () => {{ {_HELPERS} await drawn(); {script} }})()"
        answer = self.call(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        assert "Runtime.exceptionThrown" not in self._events
        return answer["result"].get("value")

    def close(self):
        with self._process:
            self._process.stdin.close()  # upon which it exits

    def _load(self, method, **params):
        self._events.clear()
        self.call(method, **params)
        while "Page.loadEventFired" not in self._events:
            self._events.append(self._read().get("method"))

    def _read(self):
        while b"\0" not in self._unread:
            assert select([self._process.stdout], [], [], 120)[0], "chromium does not answer"
            data = self._process.stdout.read(1 << 16)
            assert data, "chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
