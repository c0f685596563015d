"""Inputs for a verification.

A model does not declare which sizes and indices it accepts, but the source checks them as it runs.
So seeded inputs are tried on it, and those that it rejects are replaced by tamer ones.
"""

import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._file import Arrays
from ._runners import Call, Input, SourceModel
from ._verification import Rejected, VerificationError

Inputs = Mapping[str, Input]

# The batch size and the other dynamic dimensions of each call. The first two are alike, because a
# resize resets the state that would leak.
SIZES = [(2, 7), (2, 7), (1, 12), (3, 5)]
# For models that need an even or a larger size: images, and then sound.
LARGER = [32, 64, 256, 16000]
MAX_ELEMENTS = 1 << 24
# Ranges of integers: the first that works for all inputs, and then wider ones for each.
NARROW = [(0, 2), (1, 2), (0, 1)]
WIDE = [1000, 100, 10, 4]
WORDS = b"the a of and to is in it good bad cat dog hello world one two Three 42 don't".split()


def seeded(signatures: Mapping[str, Inputs], source: SourceModel, seed: int) -> list[Call]:
    """Signatures take turns, so that each sees the state that the others leave."""
    rng = np.random.default_rng(seed)
    return [
        (key, _plausible(key, inputs, sizes, source, rng))
        for sizes in SIZES
        for key, inputs in signatures.items()
    ]


def _plausible(
    key: str, inputs: Inputs, sizes: tuple[int, int], source: SourceModel, rng: np.random.Generator
) -> Arrays:
    def is_finite(feed: Arrays) -> bool:
        outputs = source.run(key, feed).values()
        return all(np.isfinite(y).all() for y in outputs if y.dtype.kind in "fc")

    rejection = None
    for feed in _candidates(inputs, sizes, rng):
        try:
            finite = is_finite(feed)
            break
        except Rejected as error:
            rejection = rejection or error
    else:
        advice = "no seeded inputs fit this model, so give some with --data"
        raise VerificationError(f"{rejection}; {advice}" if rejection else advice)

    def improve(changes: Arrays) -> bool:
        try:
            better = is_finite(feed | changes) or not finite
        except Rejected:
            return False
        feed.update(changes if better else {})
        return better

    if not finite:
        # NaNs on both sides would prove little. Roots and logarithms are their usual cause.
        finite = True
        finite = improve({n: np.asarray(abs(x)) for n, x in feed.items() if x.dtype.kind == "f"})
    for name, x in list(feed.items()):
        if x.dtype.kind in "iu":
            # A scalar is more often a count than an index, so it stays small.
            for high in WIDE if x.ndim else WIDE[-1:]:
                limits = 0, min(high, np.iinfo(x.dtype).max + 1)
                if improve({name: _random(x.dtype, list(x.shape), limits, rng)}):
                    break
    return feed


def _candidates(
    inputs: Inputs, sizes: tuple[int, int], rng: np.random.Generator
) -> Iterator[Arrays]:
    batch, length = sizes
    # A dynamic first axis may be a length, or may have to equal another input's.
    choices = [sizes, (length, length), (1, length), *((batch, size) for size in LARGER)]
    tried: list[dict[str, list[int]]] = []
    for first, other in [*choices, *((size, size) for size in LARGER), (1, 1)]:
        shapes = {
            name: [n if n >= 0 else other if axis else first for axis, n in enumerate(x.shape)]
            for name, x in inputs.items()
        }
        if shapes in tried or (
            tried and any(np.prod(s, dtype=float) > MAX_ELEMENTS for s in shapes.values())
        ):
            continue
        tried.append(shapes)
        for limits in NARROW if any(x.dtype.kind in "iu" for x in inputs.values()) else NARROW[:1]:
            feed = {name: _random(x.dtype, shapes[name], limits, rng) for name, x in inputs.items()}
            yield feed
            yield from _with_row_splits(feed)


def _with_row_splits(feed: Arrays) -> Iterator[Arrays]:
    """The feed with one integer vector made to divide the rows of another input."""
    for name, splits in feed.items():
        if splits.dtype.kind == "i" and splits.ndim == 1:
            for rows in sorted({len(x) for other, x in feed.items() if other != name and x.ndim}):
                yield feed | {name: np.linspace(0, rows, len(splits)).astype(splits.dtype)}


def _random(
    dtype: np.dtype[Any], shape: list[int], limits: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    if dtype.kind in "iub":
        return np.asarray(rng.integers(*limits, shape), dtype)
    if dtype.kind in "SO":
        count = int(np.prod(shape))
        phrases = [b" ".join(rng.choice(WORDS, rng.choice([1, 1, 3, 5]))) for _ in range(count)]
        return np.array(phrases, object).reshape(shape)
    real = rng.standard_normal(shape)
    return np.asarray(real + 1j * rng.standard_normal(shape) if dtype.kind == "c" else real, dtype)


def given(signatures: Mapping[str, Inputs], data: Any) -> list[Call]:
    """Each feed goes to every signature that takes just those names. All are then run again."""
    if isinstance(data, str | os.PathLike):
        data = _read(data)
    calls = []
    for feed in [data] if isinstance(data, Mapping) else data:
        keys = [key for key, inputs in signatures.items() if set(inputs) == set(feed)]
        if not keys:
            wanted = "; ".join(f"{key} takes {list(inputs)}" for key, inputs in signatures.items())
            raise VerificationError(f"the data has {sorted(feed)}, but {wanted}")
        for part in _unstacked(signatures[keys[0]], feed):
            calls += [
                (k, {n: _typed(n, part[n], x.dtype) for n, x in signatures[k].items()})
                for k in keys
            ]
    if not calls:
        raise VerificationError("the data is empty")
    return calls * 2


def _unstacked(inputs: Inputs, feed: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Samples that are stacked as for calibration become one call each."""

    def parts(x: Any, wanted: list[int]) -> list[Any]:
        if np.ndim(x) == len(wanted) + 1:
            return list(x)
        batch = wanted[0] if wanted and np.ndim(x) == len(wanted) else -1
        if not 0 < batch < len(np.atleast_1d(x)):
            return [x]
        return [x[at : at + batch] for at in range(0, len(x) - batch + 1, batch)]

    columns = [parts(feed[name], x.shape) for name, x in inputs.items()]
    if len(set(map(len, columns))) != 1:
        return [feed]
    return [dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _read(path: str | os.PathLike[str]) -> list[Arrays]:
    feeds: dict[int, Arrays] = {}
    try:
        with open(path, "rb") as file:
            for key, value in np.lib.npyio.NpzFile(file).items():
                number, _, name = key.partition("/")
                index, name = (int(number), name) if number.isdecimal() and name else (0, key)
                feeds.setdefault(index, {})[name] = value
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise VerificationError(f"cannot read {path} as an .npz file: {error}") from error
    return [feeds[index] for index in sorted(feeds)]


def _typed(name: str, value: Any, dtype: np.dtype[Any]) -> np.ndarray:
    array = np.asarray(value)
    if dtype.kind in "SO" and array.dtype.kind in "SUO":
        texts = [x.encode() if isinstance(x, str) else bytes(x) for x in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if dtype.kind in "fc" and np.can_cast(array.dtype, dtype, "same_kind"):
        return np.asarray(array, dtype, order="C")
    if array.dtype.kind in "iub" and np.array_equal(array.astype(dtype), array):
        return np.asarray(array, dtype, order="C")
    raise VerificationError(
        f"the {array.dtype} data for {name} does not fit its type, {dtype.name}"
    )
