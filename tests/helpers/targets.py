"""Runs `.tflite` files on the runtimes of the targets other than the Interpreter."""

import functools
import importlib.util
import os
import re
import tempfile
from dataclasses import dataclass

import pytest

import runtime

ALL = ["compiled", "gpu", "micro"]

# A GPU's functions are less exact.
GPU_TOLERANCE = 3e-3
# In float16, as a share of an output's largest element.
HALF_TOLERANCE = 3e-2
LARGE_ARENA = 64 << 20

_worker = runtime.Runtime("the worker for targets", "target_worker.py")


@dataclass
class Outcome:
    loaded: bool
    status: int
    log: str
    arena: int = 0
    outputs: list | None = None
    error: str = ""
    wholly: bool = False

    @property
    def on_cpu(self):
        """How many operators of the first graph the GPU accelerator leaves to the CPU."""
        left = re.search(r"(?:remaining|all) (\d+) operations", self.log)
        return int(left[1]) if left else 0

    @property
    def arena_used(self):
        return int(re.search(r"allocation total (\d+)", self.log)[1])

    def results(self):
        noise = ("INFO", "WARNING", "Warning", "I0000", "W0000")
        log = [line for line in self.log.splitlines() if not line.startswith(noise)]
        assert self.outputs is not None, f"exit {self.status}: {self.error}\n" + "\n".join(log)
        return self.outputs


def run(target, path, calls, arena=LARGE_ARENA):
    """`calls` are `(signature, inputs)`, made in turn on one load of the file."""
    return Outcome(**_worker.ask((target, str(path), calls, arena), f"{target} failed on {path}"))


@functools.cache
def why_missing(target):
    if target == "micro" and not importlib.util.find_spec("tflite_micro"):
        return "TFLite Micro has no package for this platform"
    if target == "gpu":
        with tempfile.NamedTemporaryFile() as file:
            file.write(runtime.one_operator())
            file.flush()
            if not run("gpu", file.name, []).wholly:
                return "the GPU accelerator finds no Vulkan device; see docs/targets.md"
    return None


def present():
    """The targets whose runtimes this machine has. `test_targets.py` reports the others as skipped."""
    return [target for target in ALL if not why_missing(target)]


def need(target):
    """Skips the test unless this machine has the target's runtime. CI allows no such skip."""
    if reason := why_missing(target):
        assert "TFLITE_FUSE_ALL_RUNTIMES" not in os.environ, reason
        pytest.skip(reason)


def tolerance(target, wanted):
    return max(wanted, GPU_TOLERANCE) if target == "gpu" else wanted
