"""`verify`: runs the source on TensorFlow and the converted model on LiteRT."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._source import StrPath, names, on_disk
from ._verification import Verification

TOLERANCE = 1e-4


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
