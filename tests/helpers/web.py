"""Runs `.tflite` files on LiteRT.js in headless Chromium.

Node finds the packages of `tests/requirements-npm.list` through `NODE_PATH`. The browser is
`$TFLITE_FUSE_CHROMIUM`, or the one on `PATH`.
"""

import atexit
import base64
import functools
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

ACCELERATORS = ["wasm", "webgpu"]


@dataclass
class Outcome:
    log: str
    outputs: list | None = None
    wholly: bool = False
    error: str = ""

    def results(self):
        assert not self.error, f"{self.error}\n{self.log}"
        return [{name: _decoded(**y) for name, y in call.items()} for call in self.outputs]


def _encoded(array):
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _decoded(dtype, shape, data):
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)


def _chromium():
    names = os.environ.get("TFLITE_FUSE_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, (name and shutil.which(name) for name in names)), None)


@functools.cache
def why_missing():
    if not shutil.which("node") or not _chromium():
        return "LiteRT.js needs Node and Chromium; see docs/web.md"
    look_up = "require.resolve('playwright-core'), require.resolve('@litertjs/core')"
    if subprocess.run(["node", "-e", look_up], capture_output=True, check=False).returncode:
        return "NODE_PATH lacks @litertjs/core or playwright-core; see docs/web.md"
    return None


def need():
    """Skips the test unless this machine can run LiteRT.js. CI allows no such skip."""
    if reason := why_missing():
        assert "TFLITE_FUSE_ALL_RUNTIMES" not in os.environ, reason
        pytest.skip(reason)


@functools.cache
def _worker():
    command = ["node", Path(__file__).with_name("web_worker.js"), _chromium()]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    # It closes the browser when its input ends.
    atexit.register(process.communicate, timeout=60)
    return process


def _ask(files, **request):
    need()
    files = {name: str(path) for name, path in files.items()}
    print(json.dumps({"files": files, **request}), file=_worker().stdin, flush=True)
    if not (answer := _worker().stdout.readline()):
        _worker.cache_clear()
        return Outcome("", error="the browser stopped")
    return Outcome(**json.loads(answer))


def run(accelerator, path, calls):
    """`calls` are `(signature, inputs)`, made in turn on one load of the file."""
    calls = [(key, {name: _encoded(x) for name, x in inputs.items()}) for key, inputs in calls]
    return _ask({"model.tflite": path}, accelerator=accelerator, calls=calls)


def run_script(path, *beside):
    """Runs a JavaScript module in a new page, which can fetch the files `beside` by their names."""
    return _ask({"script.js": path, **{file.name: file for file in beside}})
