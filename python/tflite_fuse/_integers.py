"""The inputs and outputs of an integer model, seen as the real numbers that they stand for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ._file import Arrays, QuantParams, Signature, builtin_code, entries, quant_params

Place = tuple[str, str]
"""The key of a signature, and a name in it."""
Bounds = Mapping[Place, tuple[float, float]]


class Scaling:
    """The quantization parameters of those inputs and outputs of a file that have any."""

    def __init__(self, model: Any, signatures: Iterable[Signature]) -> None:
        self.is_integer_model = False
        self.inputs: dict[Place, QuantParams] = {}
        self.outputs: dict[Place, QuantParams] = {}
        # For a float32 input, those that the model brings it to.
        self._inner: dict[Place, QuantParams] = {}
        for signature in signatures:
            graph, made = model.Subgraphs(signature.subgraph), {}
            for operator in entries(graph, "Operators"):
                if operator.OutputsLength() and (
                    params := quant_params(graph.Tensors(operator.Outputs(0)))
                ):
                    self.is_integer_model = True
                    if builtin_code(model, operator) == schema.BuiltinOperator.QUANTIZE:
                        made[operator.Inputs(0)] = params
            for name, tensor in signature.inputs.items():
                if params := quant_params(graph.Tensors(tensor)):
                    self.inputs[signature.key, name] = params
                    self.is_integer_model = True
                elif tensor in made:
                    self._inner[signature.key, name] = made[tensor]
            for name, tensor in signature.outputs.items():
                if params := quant_params(graph.Tensors(tensor)):
                    self.outputs[signature.key, name] = params

    def unscaled_inputs(self) -> list[Place]:
        """Those whose values stand for themselves. The source may take them as uint8 too."""
        return [at for at, own in self.inputs.items() if own == QuantParams(np.uint8, 1.0, 0)]

    def bounds(self) -> Bounds:
        """Of each input, the range that the model was calibrated for."""
        return {place: params.bounds() for place, params in (self._inner | self.inputs).items()}

    def quantize(self, key: str, feed: Arrays) -> Arrays:
        return feed | {
            name: self.inputs[key, name].quantize(x)
            for name, x in feed.items()
            if (key, name) in self.inputs
        }

    def dequantize(self, key: str, outputs: Arrays) -> Arrays:
        return outputs | {
            name: self.outputs[key, name].dequantize(y)
            for name, y in outputs.items()
            if (key, name) in self.outputs
        }


def within(bounds: Bounds, key: str, feed: Arrays) -> Arrays:
    """Seeded inputs know nothing of the range that a model was calibrated for."""

    def fit(x: np.ndarray, low: float, high: float) -> np.ndarray:
        return np.asarray(np.clip((low + high) / 2 + x * (high - low) / 8, low, high), x.dtype)

    return feed | {n: fit(x, *bounds[key, n]) for n, x in feed.items() if (key, n) in bounds}
