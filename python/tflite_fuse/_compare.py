"""Measures how far LiteRT's outputs are from TensorFlow's."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ._runners import Arrays, Call
from ._verification import OutputError


def worst_errors(
    runs: Mapping[str, Iterator[Arrays | str]],
    calls: Sequence[Call],
    expected: Sequence[Arrays],
    tolerance: float,
) -> list[OutputError]:
    worst: dict[tuple[str, str], OutputError] = {}
    for runtime, outputs in runs.items():
        results = zip(calls, expected, outputs, strict=False)
        for number, ((key, _), wanted, actual) in enumerate(results, start=1):
            where = f"in call {number}, {runtime}"
            for name, error, cause in _errors(actual, wanted):
                if (key, name) not in worst or error > worst[key, name].error:
                    detail = f"{where}: {cause}" if cause else where
                    worst[key, name] = OutputError(key, name, error, error <= tolerance, detail)
    return list(worst.values())


def _errors(actual: Arrays | str, expected: Arrays) -> Iterator[tuple[str, float, str]]:
    if isinstance(actual, str):
        for name in sorted(expected) or ["(no output)"]:
            yield name, math.inf, f"LiteRT failed: {actual}"
        return
    for name in sorted(actual.keys() | expected.keys()):
        if name in actual and name in expected:
            yield name, *_error(actual[name], expected[name])
        else:
            yield name, math.inf, "only one of the models has this output"


def _error(actual: np.ndarray, expected: np.ndarray) -> tuple[float, str]:
    if actual.shape != expected.shape:
        return math.inf, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype != expected.dtype and not {actual.dtype.kind, expected.dtype.kind} <= set("SO"):
        return math.inf, f"the type is {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "iubSO":
        wrong = np.count_nonzero(actual.astype(object) != expected.astype(object))
        return (math.inf, f"{wrong} of {expected.size} values differ") if wrong else (0.0, "")
    actual, expected = (x.astype(np.result_type(x, np.float64)) for x in (actual, expected))
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf, "NaNs or infinities differ"
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0.0)
    return float(difference / (np.abs(expected[finite]).max(initial=0.0) or 1.0)), ""
