"""`verify`: runs the source on TensorFlow or JAX, and the converted model on LiteRT."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from ._report import Target
from ._saved import Source
from ._source import StrPath, names, on_disk
from ._verification import Verification, VerificationError

TOLERANCE = 1e-4
# It runs with the default options, as in an app, so it computes in float16.
GPU_TOLERANCE = 3e-2
MIN_SNR = 15.0


def _reference(source: Source, tags: list[str], wanted: Mapping[str, Any]) -> Any:
    """The source on the framework that made it. Only that framework is imported."""
    if source.exported:
        from ._jax import JaxModel

        return JaxModel(source, wanted)
    if source.path.is_file():
        with source.path.open("rb") as file:
            if source.path.suffix.lower() == ".mlir" or file.read(4) == b"ML\xefR":
                raise VerificationError(
                    "TensorFlow cannot run MLIR, so give the model that it came from"
                )
    try:
        from ._tensorflow import TensorFlowModel
    except ModuleNotFoundError as error:
        raise ImportError(f"verify needs the extra `tflite-fuse[verify]`: {error}") from error
    return TensorFlowModel(source.path, tags, wanted)


def verify(
    model: object,
    converted: StrPath | bytes,
    *,
    target: Target = "interpreter",
    data: StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    tolerance: float | None = None,
    min_snr: float | None = None,
    layers: bool = False,
    seed: int = 0,
    tags: Iterable[str] = (),
    input_signature: Sequence[object] | None = None,
    trackable: object = None,
    custom_op_registerers: Sequence[object] = (),
    trust_code: bool = False,
) -> Verification:
    """Compares every signature of `converted` with `model`, which is given as to `convert`.

    All calls run in turn on one load of the file on `target`, so state that leaks from one to the
    next shows. The Interpreter runs them with XNNPACK on and off. `data` replaces the seeded inputs: a dict of arrays by input name, a list of
    such dicts, or an `.npz` file with the keys `NAME`, or `0/NAME`, `1/NAME` and so on.

    An integer model is given and gives real numbers here, whatever the types of its ends. Unless
    `tolerance` is given, each output needs a signal-to-noise ratio of `min_snr` decibels.

    `layers` compares inner tensors too, for a source that TensorFlow runs.

    A mismatch is a result. `VerificationError` means that the comparison could not be made.
    """
    if target not in get_args(Target):
        raise ValueError(f"target must be one of {', '.join(get_args(Target))}, not {target!r}")
    has_tolerance = tolerance is not None
    if tolerance is None:
        tolerance = GPU_TOLERANCE if target == "gpu" else TOLERANCE
    if not 0 <= tolerance < float("inf"):
        raise ValueError(f"tolerance must be finite and not negative, not {tolerance}")
    try:
        from . import _compare, _feeds, _integers, _parts, _runners, _targets
    except ModuleNotFoundError as error:
        raise ImportError(f"verify needs the extra `tflite-fuse[verify]`: {error}") from error

    lite = _runners.LiteModel(converted, custom_op_registerers)
    content = converted if isinstance(converted, bytes) else Path(converted).read_bytes()
    ends = _integers.Ends(content)
    if target == "npu" and not ends.is_integer_model:
        raise VerificationError("an NPU runs only integer models, so use the target micro")
    if min_snr is None and ends.is_integer_model and not has_tolerance:
        min_snr = MIN_SNR
    with on_disk(model, input_signature, trackable, trust_code=trust_code) as source:

        def load() -> _runners.SourceModel:
            reference: _runners.SourceModel = _reference(source, names(tags), lite.signatures)
            return reference

        reference = load()
        for key, name in ends.whole_inputs():
            if reference.input_types[key][name].kind in "iu":
                ends.keep_integer(key, name)
        # The other runtimes are given the shapes that the file declares.
        inputs = {
            key: {name: ends.as_source_takes(key, name, x) for name, x in own.items()}
            for key, own in lite.inputs(declared=target != "interpreter").items()
        }
        # Trying inputs out changes the model's state, so the comparison gets a load of its own.
        if data is None:
            calls = list(map(ends.within_range, _feeds.seeded(inputs, load(), seed)))
        else:
            calls = _feeds.given(inputs, data)
        expected = [reference.run(key, feed) for key, feed in calls]
        fed, found = list(map(ends.quantized, calls)), None
        if layers:
            if source.exported:
                raise VerificationError("layers can be compared only with a TensorFlow model")
            from . import _inner, _layers

            with _inner.opened(source.path, names(tags)) as inner:
                found = _layers.compare(
                    content,
                    lite.keeping_tensors(),
                    inner,
                    zip(calls, fed, expected, strict=True),
                    tolerance,
                )
    # No NPU is at hand, so the file that Vela would be given runs on the Interpreter's own kernels.
    if target == "npu":
        runs = {"without XNNPACK": lite.run(fed, False)}
    elif target == "interpreter":
        runs = {"with XNNPACK": lite.run(fed, True), "without XNNPACK": lite.run(fed, False)}
    else:
        runs = {f"on {target}": _targets.run(target, converted, fed)}
    runs = {runtime: ends.real(calls, results) for runtime, results in runs.items()}
    parts = {} if min_snr is None else _parts.of_outputs(content)
    outputs = _compare.worst_errors(runs, calls, expected, tolerance, min_snr, parts)
    return Verification(outputs, len(calls), tolerance, min_snr, found)
