"""Saves ONNX's and PyTorch's models as files, and runs those on ONNX Runtime for `verify`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._saved import Source
from ._verification import Rejected, VerificationError, first_line

# A protobuf holds less than 2 GiB.
_MOST_INSIDE = 2**31 - 2**24
_TYPES = {"float": "float32", "double": "float64", "string": "object"}


def package_of(model: object) -> str | None:
    """`onnx` or `torch`, if the model is of one of their classes. Neither is imported for that."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if getattr(getattr(model, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto":
        return "onnx"
    return "torch" if "torch" in packages and "keras" not in packages else None


def export(model: Any, folder: Path, examples: Sequence[object] | None) -> Source:
    path = folder / "model.onnx"
    if package_of(model) == "torch":
        _export_torch(model, path, examples)
    elif examples is not None:
        raise ValueError("example inputs cannot change an ONNX model; use input_shapes")
    elif not package_of(model):
        path.write_bytes(model)
    elif sum(len(tensor.raw_data) for tensor in model.graph.initializer) < _MOST_INSIDE:
        path.write_bytes(model.SerializeToString())
    else:
        import copy

        import onnx

        # Saving takes the weights out of the model that it is given.
        onnx.save(copy.deepcopy(model), path, save_as_external_data=True)
    return Source(path)


def _export_torch(model: Any, path: Path, examples: Any) -> None:
    import torch

    if isinstance(model, torch.nn.Module) and examples is None:
        raise ValueError("a torch.nn.Module needs example_inputs")
    examples = [examples] if isinstance(examples, torch.Tensor) else examples or ()
    torch.onnx.export(model, tuple(examples), path, dynamo=True, verbose=False)


class OnnxModel:
    """The source's side of a verification."""

    def __init__(self, path: Path, wanted: Mapping[str, Mapping[str, list[str]]]) -> None:
        try:
            import numpy as np
            import onnxruntime
        except ModuleNotFoundError as error:
            raise ImportError(f"verify needs the extra `tflite-fuse[onnx]`: {error}") from error
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Inputs that it rejects are only tried. Its own fusions would change how a quantized model rounds.
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Each of its errors derives straight from Exception.
        self._errors = tuple(
            kind
            for kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).values()
            if isinstance(kind, type) and issubclass(kind, Exception)
        )
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except self._errors as error:
            cause = first_line(error)
            raise VerificationError(f"ONNX Runtime cannot load the source: {cause}") from error
        names = {
            x.name: re.sub(r"tensor\((\w+)\)", r"\1", x.type) for x in self._session.get_inputs()
        }
        types = {name: np.dtype(_TYPES.get(own, own)) for name, own in names.items()}
        self._outputs = [y.name for y in self._session.get_outputs()]
        self.input_types = dict.fromkeys(wanted, types)
        for key, io in wanted.items():
            if io["inputs"] != sorted(types):
                raise VerificationError(
                    f"{key} takes {list(types)} in the source, not {io['inputs']}"
                )

    def run(self, key: str, feed: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self._session.run(None, feed), strict=True))
        except self._errors as error:
            cause = first_line(error)
            raise Rejected(f"ONNX Runtime rejects the inputs of {key}: {cause}") from error
