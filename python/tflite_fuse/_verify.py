"""`verify`: runs the source on TensorFlow and the converted model on LiteRT."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._source import StrPath, names, on_disk

TOLERANCE = 1e-4


class VerificationError(Exception):
    """The comparison could not be made, so nothing is known about the converted model."""


def printable(text: object) -> str:
    """Text from a model, in a form that cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@dataclass(frozen=True)
class OutputError:
    """The worst result of one output, over all calls."""

    signature: str
    name: str
    error: float
    """The largest difference, as a share of the largest expected value. It is infinite if shapes,
    types, NaNs or any values that are not floats differ."""
    ok: bool
    detail: str
    """Which call it was, and what differed if that was more than a number."""

    def __str__(self) -> str:
        verdict = "ok      " if self.ok else "MISMATCH"
        line = f"{verdict} {self.signature}/{self.name}: error {self.error:.2g}"
        return printable(line if self.ok else f"{line} {self.detail}")


@dataclass(frozen=True)
class Verification:
    """True if every output matched."""

    outputs: list[OutputError]
    calls: int
    tolerance: float

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "matches" if self.ok else "does not match"
        last = f"the model {verdict} its source within {self.tolerance:g}, over {self.calls} calls"
        return "\n".join([*map(str, self.outputs), last])


def verify(
    model: object,
    converted: StrPath | bytes,
    *,
    data: StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
    tags: Iterable[str] = (),
    input_signature: Sequence[object] | None = None,
    trackable: object = None,
    custom_op_registerers: Sequence[object] = (),
) -> Verification:
    """Compares every signature of `converted` with `model`, which is given as to `convert`.

    All calls run in turn on one interpreter, with XNNPACK on and off, so state that leaks from one
    to the next shows. `data` replaces the seeded inputs: a dict of arrays by input name, a list of
    such dicts, or an `.npz` file with the keys `NAME`, or `0/NAME`, `1/NAME` and so on.

    A mismatch is a result. `VerificationError` means that the comparison could not be made.
    """
    if not 0 <= tolerance < float("inf"):
        raise ValueError(f"tolerance must be finite and not negative, not {tolerance}")
    try:
        from . import _compare, _feeds, _runners
    except ModuleNotFoundError as error:
        raise ImportError(f"verify needs the extra `tflite-fuse[verify]`: {error}") from error

    lite = _runners.LiteModel(converted, custom_op_registerers)
    inputs = lite.inputs()
    with on_disk(model, input_signature, trackable) as source:

        def load() -> _runners.SourceModel:
            return _runners.SourceModel(source.path, names(tags), lite.signatures)

        # Trying inputs out changes the model's state, so the comparison gets a load of its own.
        calls = _feeds.seeded(inputs, load(), seed) if data is None else _feeds.given(inputs, data)
        reference = load()
        expected = [reference.run(key, feed) for key, feed in calls]
    outputs = _compare.worst_errors(lite, calls, expected, tolerance)
    return Verification(outputs, len(calls), tolerance)
