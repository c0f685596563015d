"""Measures how far LiteRT's outputs are from the source's."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ._file import Arrays
from ._integers import Place
from ._parts import Parts
from ._runners import Call
from ._verification import OutputError

# The share of the elements that an integer model may change, in an output that is not real.
MAX_CHANGED = 0.1


def noise_ratio(signal: float, noise: float) -> float:
    return noise and (noise / signal if signal else math.inf)


def to_decibels(ratio: float) -> float:
    return -10 * math.log10(ratio) if ratio else math.inf


def worst_errors(
    runs: Mapping[str, Sequence[Arrays | str]],
    calls: Sequence[Call],
    references: Sequence[Sequence[Arrays]],
    tolerance: float,
    min_snr: float | None,
    parts: Mapping[Place, Parts],
) -> list[OutputError]:
    """Compares each run with the nearest of the `references`, each of which is a run of the source.

    With `min_snr`, an output and each of its `parts` is judged over all calls together.
    """
    part_ratios: dict[Place, tuple[float, str]] = {}
    worst: dict[Place, OutputError] = {}
    noise_ratios: dict[Place, float] = {}
    is_real: dict[Place, bool] = {}
    for runtime, outputs in runs.items():
        powers: dict[Place, np.ndarray] = defaultdict(lambda: np.zeros(2))
        of_parts: dict[tuple[Place, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
        results = zip(calls, _nearest(references, outputs), outputs, strict=False)
        for number, ((key, _), wanted, actual) in enumerate(results, start=1):
            where = f"in call {number}, {runtime}"
            for name, error, cause in _errors(actual, wanted):
                if (key, name) not in worst or error > worst[key, name].error:
                    detail = f"{where}: {cause}" if cause else where
                    worst[key, name] = OutputError(key, name, error, error <= tolerance, detail)
                is_real[key, name] = name in wanted and wanted[name].dtype.kind in "fc"
                found = None if isinstance(actual, str) else actual.get(name)
                powers[key, name] += _powers(found, wanted.get(name))
                if (key, name) in parts and found is not None and math.isfinite(error):
                    for part, mask in parts[key, name].masks(found.shape).items():
                        of_parts[(key, name), part] += _powers(found[mask], wanted[name][mask])
        for (place, part), (signal, noise) in of_parts.items():
            if signal and is_real[place]:
                part_ratios[place] = max((noise / signal, part), part_ratios.get(place, (0.0, "")))
        for place, (signal, noise) in powers.items():
            ratio = noise_ratio(signal, noise)
            noise_ratios[place] = max(ratio, noise_ratios.get(place, 0.0))

    def judged(place: Place, output: OutputError) -> OutputError:
        ratio = noise_ratios[place]
        decibels = to_decibels(ratio)
        if min_snr is not None:
            ok = decibels >= min_snr if is_real[place] else bool(ratio <= MAX_CHANGED)
            output = replace(output, ok=ok)
            if place in part_ratios:
                figure, part = to_decibels(part_ratios[place][0]), part_ratios[place][1]
                output = replace(output, ok=ok and figure >= min_snr, noisiest_part=(part, figure))
        return replace(output, decibels=decibels) if is_real[place] else output

    return [judged(place, output) for place, output in worst.items()]


def _nearest(
    references: Sequence[Sequence[Arrays]], run: Sequence[Arrays | str]
) -> Sequence[Arrays]:
    def distance(expected: Sequence[Arrays]) -> float:
        pairs = zip(run, expected, strict=False)
        return sum(min(error, 1.0) for pair in pairs for _, error, _ in _errors(*pair))

    return min(references, key=distance) if references[1:] else references[0]


def _powers(actual: np.ndarray | None, expected: np.ndarray | None) -> tuple[float, float]:
    """Of the signal and of the noise. For what is not real, they count elements."""
    if actual is None or expected is None or actual.shape != expected.shape:
        return 0.0, math.inf
    if expected.dtype.kind not in "fc":
        return expected.size, int(
            np.count_nonzero(actual.astype(object) != expected.astype(object))
        )
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.result_type(expected, np.float64))
    if actual.dtype != expected.dtype or not np.isfinite(actual[finite]).all():
        return 0.0, math.inf
    return float(np.sum(abs(wanted) ** 2)), float(np.sum(abs(actual[finite] - wanted) ** 2))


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
