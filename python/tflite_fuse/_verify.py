"""`verify`: runs the source on the framework that made it, and the converted model on LiteRT."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from . import _native
from ._saved import Source
from ._source import StrPath, examples_or_specs, names, readable
from ._types import Target
from ._verification import Verification, VerificationError

TOLERANCE = 1e-4
# It runs with the default options, as in an app, so it computes in float16.
GPU_TOLERANCE = 3e-2
MIN_SNR = 15.0

# That of a model which has only one signature.
_KEY = "serving_default"
_Wanted = Mapping[str, Mapping[str, list[str]]]


def _on_framework(source: Source, tags: list[str], converted: Any) -> Any:
    """The source on the framework that made it. Only that framework is imported."""
    if not converted.model.SignatureDefsLength():
        raise VerificationError("the converted model has no signature to match with its source")
    wanted = {
        key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
        for key, signature in converted.signatures.items()
    }
    if source.parts:
        return _Signatures(source.parts, tags, wanted)
    return _of_one(source, tags, wanted)


class _Signatures:
    """Several sources, each of which became one signature."""

    def __init__(self, parts: Mapping[str, Source], tags: list[str], wanted: _Wanted) -> None:
        for key in wanted.keys() - parts.keys():
            raise VerificationError(f"the sources have no signature {key}")
        self._models = {key: _of_one(parts[key], tags, {_KEY: io}) for key, io in wanted.items()}
        self.input_types = {key: model.input_types[_KEY] for key, model in self._models.items()}

    def run(self, key: str, feed: dict[str, Any]) -> Any:
        return self._models[key].run(_KEY, feed)


def _of_one(source: Source, tags: list[str], wanted: _Wanted) -> Any:
    if source.exported:
        from ._jax import JaxModel

        return JaxModel(source, wanted)
    if _native.is_onnx(source.path):
        from ._onnx import OnnxModel

        return OnnxModel(source.path, wanted)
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
    example_inputs: Sequence[object] | None = None,
    channels_last: Iterable[str] = (),
) -> Verification:
    """Compares every signature of `converted` with `model`, which is given as to `convert`.

    A `.tflite` source runs on LiteRT's Interpreter, and one from ONNX or PyTorch on ONNX Runtime.
    Neither needs TensorFlow. `channels_last` must be as it was for `convert`.

    All calls run in turn on one load of the file on `target`, so state that leaks from one to the
    next shows. The Interpreter runs them with XNNPACK on and off. `data` replaces the seeded inputs:
    a dict of arrays by input name, a list of such dicts, or an `.npz` file with the keys `NAME`, or
    `0/NAME`, `1/NAME` and so on.

    An integer model is given and gives real numbers here, whatever the types of its inputs and
    outputs. Unless `tolerance` is given, each output needs a signal-to-noise ratio of `min_snr`
    decibels.

    A file that was made with `stream` gets those inputs laid end to end, hop by hop, and the source
    gets that signal's windows, or all of it.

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
        from . import _casts, _compare, _feeds, _integers, _parts, _runners, _targets, _tflite
        from ._stream import schedule_of
    except ModuleNotFoundError as error:
        raise ImportError(f"verify needs the extra `tflite-fuse[verify]`: {error}") from error

    loaders = _targets.loaders(target)
    lite = _runners.LiteModel(converted, custom_op_registerers, "the converted model")
    is_integer, schedule = lite.scaling.is_integer_model, schedule_of(lite)
    if layers and schedule.interface is not lite:
        raise VerificationError("layers cannot be compared in a streaming file")
    if target == "npu" and not is_integer:
        raise VerificationError("an NPU runs only integer models, so use the target micro")
    specs = examples_or_specs(example_inputs, input_signature)
    with readable(model, specs, trackable, trust_code=trust_code) as source:
        is_file = source.content is not None or _native.is_tflite(source.path)
        if layers and (is_file or source.parts or source.exported or _native.is_onnx(source.path)):
            raise VerificationError("layers can be compared only with a TensorFlow model")
        load: Callable[[], Any] = partial(_on_framework, source, names(tags), schedule.interface)
        if is_file:
            file = source.path if source.content is None else source.content
            original = _runners.LiteModel(file, custom_op_registerers, "the source")
            is_integer |= original.scaling.is_integer_model
            load = partial(_tflite.LiteSource, original, schedule.interface)

        if names(channels_last):
            load = partial(_runners.ChannelsLast, load, names(channels_last))
        reference = load()
        for key, name in lite.scaling.unscaled_inputs():
            if name in reference.input_types[key] and reference.input_types[key][name].kind in "iu":
                del lite.scaling.inputs[key, name]
        # The other runtimes are given the shapes that the file declares.
        inputs = schedule.inputs(declared=target != "interpreter", for_data=data is not None)
        if is_file:
            inputs = reference.narrowed(inputs)
        cast = _casts.Casts(inputs) if _targets.narrows_types(target) else None
        if cast:
            inputs = cast.source_inputs(reference.input_types)
        if data is None:
            bounds = reference.bounds() if is_file else lite.scaling.bounds()
            # Trying inputs out changes the model's state, so the comparison gets a load of its own.
            seeded = _feeds.seeded(inputs, load(), seed)
            calls = [(key, _integers.within(bounds, key, feed)) for key, feed in seeded]
        else:
            calls = _feeds.given(inputs, data)
        if is_file:
            calls = [(key, reference.rounded(key, feed)) for key, feed in calls]
        calls = schedule.arranged(calls)
        expected, found = schedule.expected(reference, calls), None
        references = [expected, *(reference.with_xnnpack(schedule, calls) if is_file else [])]
        sent = [cast.to_file(*call) for call in calls] if cast else calls
        if layers:
            from . import _inner, _layers

            fed = [(key, lite.scaling.quantize(key, feed)) for key, feed in sent]
            with _inner.opened(source.path, names(tags)) as inner:
                triples = zip(calls, fed, expected, strict=True)
                found = _layers.compare(
                    lite.model, lite.keeping_tensors(), inner, triples, tolerance
                )

    if min_snr is None and is_integer and not has_tolerance:
        min_snr = MIN_SNR
    runs = {
        words: schedule.results(loader(lite), sent, expected) for words, loader in loaders.items()
    }
    if cast:
        runs = {words: list(map(_casts.to_source, run, expected)) for words, run in runs.items()}
    parts = {} if min_snr is None else _parts.of_outputs(lite.model)
    outputs = _compare.worst_errors(runs, calls, references, tolerance, min_snr, parts)
    return Verification(outputs, len(calls), tolerance, min_snr, found, _targets.stand_in(target))
