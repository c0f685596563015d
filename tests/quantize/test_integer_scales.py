"""Each integer operator on inputs from tiny to huge: no kernel aborts, and the estimate is true.

`TFLITE_FUSE_LONG_SWEEP=1` tries every power of ten, and the operators that only move elements too.
"""

import os

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import floats
from subcases import subtest
from test_integer_sweep import REFUSED, TABLE

IS_LONG = "TFLITE_FUSE_LONG_SWEEP" in os.environ
SIZES = [10.0**power for power in (range(-8, 9) if IS_LONG else (-8, -3, 3, 7))]
CALLS, SLACK = 8, 3

# The rows before this one compute.
NAMES = list(TABLE)[: None if IS_LONG else list(TABLE).index("argmax")]


def faults(converted, calls, expected):
    estimates = converted.report["quantization"]["outputs"]
    for label, results in integers.runs(converted, calls).items():
        figures = integers.decibels(results, expected)
        for output in estimates:
            found, promised = figures[output["name"]], output.get("snr_db", 0)
            # What is reported as noise is refused by default.
            if promised >= 10 and not found >= min(promised, integers.FAITHFUL_DECIBELS) - SLACK:
                yield f"{found:.1f} dB on {label}, and {promised} in the report"


@pytest.mark.parametrize("name", NAMES)
def test_row(name):
    draw = lambda: tuple(x() if callable(x) else floats(*x) for x in TABLE[name].inputs)
    plain = [draw() for _ in range(CALLS)]
    function = harness.trace(TABLE[name].function, *plain[0])
    model = harness.save_stateless(function)
    targets = [["interpreter"], ["micro", "--kernels", "reference"]]
    for size in SIZES:
        scaled = lambda x, size=size: x * np.float32(size) if x.dtype.kind == "f" else x
        calls = [tuple(map(scaled, call)) for call in plain]
        expected = [function(*map(tf.constant, call)) for call in calls]
        if name == "elu":
            # TensorFlow's exp(x) - 1 is itself noise for tiny inputs in float32.
            expected = [{"y0": np.float32(tf.nn.elu(np.float64(x)))} for (x,) in calls]
        samples = integers.saved(integers.one_by_one(calls))
        for mode in ("int8", "int16x8"):
            for target in targets[: 1 if name in REFUSED["micro"] else 2]:
                flags = "--quantize", mode, "--calibration", samples, "--min-snr", 0
                with subtest(size, mode, target[0]):
                    converted = harness.convert(model, *flags, "--target", *target)
                    assert not list(faults(converted, calls, expected))
