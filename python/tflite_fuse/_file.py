"""Reads the description of a `.tflite` file from any converter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

Arrays = dict[str, np.ndarray]
"""The inputs or the outputs of one call, by name."""

_SIDES = "Inputs", "Outputs"
_QUANTIZED_TYPES = {
    schema.TensorType.INT8: np.int8,
    schema.TensorType.UINT8: np.uint8,
    schema.TensorType.INT16: np.int16,
}


@dataclass(frozen=True)
class QuantParams:
    """Those of a per-tensor quantization."""

    dtype: Any
    scale: float
    zero_point: int

    def quantize(self, reals: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.dtype)
        values = np.round(reals / self.scale) + self.zero_point
        return np.asarray(np.clip(values, limits.min, limits.max), self.dtype)

    def dequantize(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values.astype(np.float32) - self.zero_point) * self.scale, np.float32)

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest number that it holds."""
        limits = np.iinfo(self.dtype)
        low, high = self.dequantize(np.array([limits.min, limits.max]))
        return low, high


@dataclass(frozen=True)
class Signature:
    """An entry point. Its inputs and outputs are tensors by name, in the order of the subgraph."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def entries(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(at) for at in range(getattr(table, f"{field}Length")())]


def builtin_code(model: Any, operator: Any) -> int:
    """Older files have only the narrow field."""
    code = model.OperatorCodes(operator.OpcodeIndex())
    return int(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))


def quant_params(tensor: Any) -> QuantParams | None:
    scales = tensor.Quantization()
    if not scales or scales.ScaleLength() != 1 or tensor.Type() not in _QUANTIZED_TYPES:
        return None
    zero_point = scales.ZeroPoint(0) if scales.ZeroPointLength() else 0
    params = QuantParams(_QUANTIZED_TYPES[tensor.Type()], scales.Scale(0), zero_point)
    return params if params.scale > 0 else None


def signatures(model: Any) -> dict[str, Signature]:
    """A file that declares none has one with an empty key, which goes by its tensors' names."""
    found = {}
    for signature in entries(model, "SignatureDefs"):
        key, index = _text(signature.SignatureKey()), signature.SubgraphIndex()
        inputs, outputs = (_declared(signature, model.Subgraphs(index), side) for side in _SIDES)
        found[key] = Signature(key, index, inputs, outputs)
    if found:
        return found
    inputs, outputs = (_by_tensor_name(model.Subgraphs(0), side) for side in _SIDES)
    return {"": Signature("", 0, inputs, outputs)}


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _declared(signature: Any, graph: Any, side: str) -> dict[str, int]:
    places = {tensor: at for at, tensor in enumerate(entries(graph, side))}
    named = [(_text(one.Name()), one.TensorIndex()) for one in entries(signature, side)]
    return dict(sorted(named, key=lambda pair: places.get(pair[1], len(places))))


def _by_tensor_name(graph: Any, side: str) -> dict[str, int]:
    """Tensors need not have names, nor different ones."""
    named: dict[str, int] = {}
    for at, tensor in enumerate(entries(graph, side)):
        name = _text(graph.Tensors(tensor).Name())
        named[name if name and name not in named else f"{name}#{at}"] = tensor
    return named
