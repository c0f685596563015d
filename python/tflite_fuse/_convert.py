"""`convert`: from any kind of model to a `.tflite` file."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from . import _metadata, _native
from ._errors import ConversionWarning
from ._samples import as_file
from ._saved import Source
from ._source import StrPath, examples_or_specs, names, readable
from ._types import (
    IoType,
    Kernels,
    Quantization,
    RangeMethod,
    Report,
    RnnForm,
    StreamStorage,
    Target,
    WeightType,
)
from ._verification import printable

# Every other keyword of `convert` is a field of Rust's `Options`, and goes there as it is.
_HANDLED_HERE = {
    *(
        "model",
        "output",
        "format",
        "report",
        "io_type",
        "trust_code",
        "input_signature",
        "trackable",
        "example_inputs",
    ),
    *("labels", "normalize", "normalize_in_model", "metadata"),
}


class Conversion:
    """A converted model, with the `report` on it and a `summary` of that for people."""

    def __init__(
        self, model: bytes | Path, report: Report, summary: str, *, is_c: bool = False
    ) -> None:
        self._model = model
        self._is_c = is_c
        self.report = report
        self.summary = summary

    @property
    def model(self) -> bytes:
        """The `.tflite` file. If it was streamed to `output`, this reads it from there."""
        content = self._model.read_bytes() if isinstance(self._model, Path) else self._model
        if self._is_c:
            return bytes.fromhex(b"".join(re.findall(rb" 0x(\w\w),", content)).decode())
        return content

    def __repr__(self) -> str:
        return f"<Conversion: {self.summary.splitlines()[0]}>"


def _platforms(source: Source) -> Sequence[str]:
    exports = [part.exported for part in (source, *source.parts.values()) if part.exported]
    platforms = {tuple(getattr(export, "platforms", ())) for export in exports}
    if len(platforms) > 1:
        raise ValueError("the exports are for different platforms, so export all for the same")
    return platforms.pop() if platforms else ()


def convert(
    model: object,
    output: StrPath | None = None,
    *,
    signatures: Iterable[str] = (),
    input_shapes: Mapping[str, Iterable[int | None]] | None = None,
    target: Target = "interpreter",
    kernels: Kernels | None = None,
    max_ram: int | str | None = None,
    max_flash: int | str | None = None,
    stream: Mapping[str, tuple[int, int]] | None = None,
    stream_state: StreamStorage = "variables",
    rnn: RnnForm | None = None,
    quantize: Quantization | None = None,
    block_size: int | None = None,
    weight_types: Mapping[str, WeightType] | None = None,
    sparse: bool = False,
    float16_arithmetic: bool = False,
    calibration: object = None,
    io_type: IoType | tuple[IoType, IoType] | None = None,
    ranges: RangeMethod = "auto",
    min_snr: float | None = None,
    keep_float: Iterable[str] = (),
    require_fusion: bool = False,
    portable: bool = False,
    trust_annotations: bool = False,
    float64_as_float32: bool = False,
    optimize: bool = True,
    allow_custom_ops: bool = False,
    custom_ops: Iterable[str] = (),
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    channels_last: Iterable[str] = (),
    input_order: Iterable[str] = (),
    output_order: Iterable[str] = (),
    tags: Iterable[str] = (),
    platforms: Iterable[str] = (),
    trust_code: bool = False,
    labels: _metadata.Labels | None = None,
    normalize: _metadata.Normalizations | None = None,
    normalize_in_model: bool = False,
    metadata: StrPath | Mapping[str, object] | None = None,
    format: Literal["tflite", "c"] | None = None,
    report: StrPath | None = None,
    input_signature: Sequence[object] | None = None,
    trackable: object = None,
    example_inputs: Sequence[object] | None = None,
) -> Conversion:
    """Converts a model, and writes it to `output` if that is given.

    `model` is the path of a SavedModel, a GraphDef, a StableHLO module, an `.onnx`, an `.mlir`, a
    `.tflite`, a `.keras` or an `.h5` file; the bytes of a `.tflite` or an `.onnx` file; or an
    `onnx.ModelProto`, a `torch.nn.Module`, a `torch.export.ExportedProgram`, a `jax.export.Exported`,
    a Keras model, a `tf.Module`, a `tf.function`, a concrete function, or a list or dict of those
    functions. A dict of paths, of JAX's or PyTorch's exports or of ONNX models becomes a file with
    those signatures, which share their weights.

    The options are those of the command line, and three for models that must be exported:
    `example_inputs` has a tensor for each argument of a PyTorch module, `input_signature` a
    `tf.TensorSpec` for each of any other model, and `trackable` is the object that owns the lookup
    tables that functions use.

    `calibration` is the path of an `.npz` or `.npy` file; an array of stacked samples, or a dict of
    them by input name; or an iterable of single samples, or a function that returns one. `io_type`
    may be a pair, for the inputs and for the outputs.

    `weight_types` has a type for each pattern that names some layers.

    `stream` has an axis and a hop for the name of each input that streams.

    `max_ram` and `max_flash` are bytes, or text such as "128K". `max_ram` may also be "least".
    A `report` whose name ends in `.html` is a page, and any other is JSON.

    `labels` has a file or a list for each output's name, and `normalize` a mean and a deviation for
    each input's. `metadata` is a JSON file, or a dict of the same form.

    A Keras file that holds Python code is refused, unless `trust_code` lets that code run.

    Raises `ConversionError` if the model cannot be converted. Each of the report's `warnings` is
    issued as a `ConversionWarning`. Ctrl-C stops the conversion, and leaves no file.
    """
    keywords, defaults = dict(locals()), convert.__kwdefaults__ or {}
    options = {
        name: names(value) if defaults[name] == () else value
        for name, value in keywords.items()
        if name not in _HANDLED_HERE
    }
    if format not in ("tflite", "c", None):
        raise ValueError(f"format must be tflite or c, not {format!r}")
    if format == "c" and output is None:
        raise ValueError('format="c" needs an output, such as "my_model.cc"')
    path = None if output is None else Path(output).absolute()
    is_c = format == "c" if format or path is None else _native.is_c_name(path)
    io_types = (io_type, io_type) if io_type is None or isinstance(io_type, str) else io_type
    options["input_type"], options["output_type"] = io_types
    for name, size in ("max_ram", max_ram), ("max_flash", max_flash):
        options[name] = None if size is None else str(size)
    options["stream"], options["weight_types"] = dict(stream or {}), dict(weight_types or {})
    options["input_shapes"] = {
        name: [None if size == -1 else size for size in shape]
        for name, shape in (input_shapes or {}).items()
    }
    options["metadata"] = _metadata.settings(labels, normalize, normalize_in_model, metadata)
    specs = examples_or_specs(example_inputs, input_signature)
    with (
        readable(model, specs, trackable, (output, report), trust_code) as source,
        as_file(calibration) as samples,
    ):
        options["calibration"] = samples and os.fsencode(samples)
        options["platforms"] = options["platforms"] or _platforms(source)
        parts = [(key, part.path) for key, part in source.parts.items()]
        given = parts or (source if source.content is None else source.content)
        content, report_json, summary = _native.convert(given, path, is_c, report, options)
    conversion = Conversion(path or content or b"", json.loads(report_json), summary, is_c=is_c)
    for warning in conversion.report["warnings"]:
        warnings.warn(printable(warning), ConversionWarning, stacklevel=2)
    return conversion
