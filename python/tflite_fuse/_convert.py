"""`convert`: from any kind of model to a `.tflite` file."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

from . import _metadata, _native
from ._report import ConversionWarning, Kernels, Report, Target
from ._samples import as_file
from ._source import StrPath, names, on_disk
from ._verification import printable

Quantization = Literal["fp16", "dynamic-int8", "dynamic-int4", "int8", "int16x8"]
IoType = Literal["float32", "int8", "uint8", "int16"]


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


def convert(
    model: object,
    output: StrPath | None = None,
    *,
    signatures: Iterable[str] = (),
    input_shapes: Mapping[str, Iterable[int | None]] | None = None,
    target: Target = "interpreter",
    kernels: Kernels | None = None,
    rnn: Literal["fused", "fused-keep-state", "loop", "unrolled"] | None = None,
    quantize: Quantization | None = None,
    block_size: int | None = None,
    calibration: object = None,
    io_type: IoType | tuple[IoType, IoType] = "float32",
    ranges: Literal["auto", "min-max", "robust"] = "auto",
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
) -> Conversion:
    """Converts a model, and writes it to `output` if that is given.

    `model` is the path of a SavedModel, a GraphDef, a StableHLO module, an `.mlir`, a `.keras` or
    an `.h5` file; or a `jax.export.Exported`, a Keras model, a `tf.Module`, a `tf.function`, a
    concrete function, or a list or dict of those functions. The options are those of the command
    line, and two for models that must be exported: `input_signature` has a `tf.TensorSpec` for
    each argument, and `trackable` is the object that owns the lookup tables that functions use.

    `calibration` is the path of an `.npz` or `.npy` file; an array of stacked samples, or a dict of
    them by input name; or an iterable of single samples, or a function that returns one. `io_type`
    may be a pair, for the inputs and for the outputs.

    `labels` has a file or a list for each output's name, and `normalize` a mean and a deviation for
    each input's. `metadata` is a JSON file, or a dict of the same form.

    A Keras file that holds Python code is refused, unless `trust_code` lets that code run.

    Raises `ConversionError` if the model cannot be converted. Each note that says where
    results differ from the source's is issued as a `ConversionWarning`.
    """
    if format not in ("tflite", "c", None):
        raise ValueError(f"format must be tflite or c, not {format!r}")
    if format == "c" and output is None:
        raise ValueError('format="c" needs an output, such as "my_model.cc"')
    path = None if output is None else Path(output).absolute()
    is_c = format == "c" if format or path is None else _native.is_c_name(path)
    input_type, output_type = (io_type, io_type) if isinstance(io_type, str) else io_type
    with (
        on_disk(model, input_signature, trackable, (output, report), trust_code) as source,
        as_file(calibration) as samples,
    ):
        settings = SimpleNamespace(
            signatures=names(signatures),
            tags=names(tags),
            platforms=names(platforms) or list(getattr(source.exported, "platforms", ())),
            inputs=names(inputs) or source.inputs,
            outputs=names(outputs) or source.outputs,
            input_shapes={name: list(shape) for name, shape in (input_shapes or {}).items()},
            input_order=[*names(input_order), *(() if inputs else source.input_order)],
            output_order=[*names(output_order), *(() if outputs else source.output_order)],
            target=target,
            kernels=kernels,
            rnn=rnn,
            quantize=quantize,
            block_size=block_size,
            calibration=samples,
            input_type=input_type,
            output_type=output_type,
            ranges=ranges,
            min_snr=min_snr,
            keep_float=names(keep_float),
            require_fusion=bool(require_fusion),
            portable=bool(portable),
            custom_ops=names(custom_ops),
            trust_annotations=bool(trust_annotations),
            float64_as_float32=bool(float64_as_float32),
            optimize=bool(optimize),
            allow_custom_ops=bool(allow_custom_ops),
            metadata=_metadata.settings(labels, normalize, normalize_in_model, metadata),
            report=report,
        )
        content, report_json, summary = _native.convert(source.path, path, is_c, settings)
    conversion = Conversion(path or content or b"", json.loads(report_json), summary, is_c=is_c)
    for note in conversion.report["warnings"]:
        warnings.warn(printable(note), ConversionWarning, stacklevel=2)
    return conversion
