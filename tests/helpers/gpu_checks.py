"""Validates files on the GPU accelerator: in float32, and with its default options, in float16."""

import numpy as np

import harness
import targets


def share_off(actual, expected):
    """The largest error as a share of the largest element. Integers must be equal."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    error = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf).max()
    return error / max(np.abs(expected).max(), 1e-30)


def wrong_outputs(converted, calls, expected, half):
    """The error of each output that is too far off."""
    targets.need("gpu")
    outcome = targets.run("gpu_half" if half else "gpu", converted.path, converted.named(calls))
    tolerance = targets.HALF_TOLERANCE if half else targets.GPU_TOLERANCE
    return {
        name: float(error)
        for actual, wanted in zip(outcome.results(), expected, strict=True)
        for name, value in wanted.items()
        if (error := share_off(actual[name], value)) > tolerance
    }


def check_half(model, calls, *flags, tolerance=harness.TOLERANCE):
    """The file for the GPU is right there at both precisions, and on the Interpreter."""
    expected = harness.tensorflow_outputs(model, calls)
    made = harness.convert(model, "--target", "gpu", *flags)
    made.matches(calls, expected, tolerance, interpreted=False)
    assert wrong_outputs(made, calls, expected, half=True) == {}
    return made


def on_cpu(converted):
    return {alike["operator"] for alike in converted.report["cpu_operators"]}
