"""The inputs and outputs of an integer model, seen as the real numbers that they stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ._runners import Arrays, Call, Input

_TYPES = {
    schema.TensorType.INT8: np.int8,
    schema.TensorType.UINT8: np.uint8,
    schema.TensorType.INT16: np.int16,
}


@dataclass(frozen=True)
class Grid:
    dtype: Any
    scale: float
    zero: int

    def levels(self, reals: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.dtype)
        levels = np.clip(np.round(reals / self.scale) + self.zero, limits.min, limits.max)
        return np.asarray(levels, self.dtype)

    def reals(self, levels: np.ndarray) -> np.ndarray:
        return np.asarray((levels.astype(np.float32) - self.zero) * self.scale, np.float32)


def grid_of(tensor: Any) -> Grid | None:
    scales = tensor.Quantization()
    if not scales or scales.ScaleLength() != 1 or tensor.Type() not in _TYPES:
        return None
    zero = scales.ZeroPoint(0) if scales.ZeroPointLength() else 0
    return Grid(_TYPES[tensor.Type()], scales.Scale(0), zero)


def entries(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(at) for at in range(getattr(table, f"{field}Length")())]


class Ends:
    """The grids of a file's inputs and outputs, by signature and name."""

    def __init__(self, content: bytes) -> None:
        model = schema.Model.GetRootAs(content)
        self.is_integer_model = False
        self._inputs: dict[tuple[str, str], Grid | None] = {}
        self._outputs: dict[tuple[str, str], Grid | None] = {}
        # For a float32 input, the grid that the model brings it to.
        self._first_grids: dict[tuple[str, str], Grid | None] = {}
        for signature in entries(model, "SignatureDefs"):
            key, graph = (
                signature.SignatureKey().decode(),
                model.Subgraphs(signature.SubgraphIndex()),
            )
            made = {}
            for operator in entries(graph, "Operators"):
                grid = (
                    grid_of(graph.Tensors(operator.Outputs(0)))
                    if operator.OutputsLength()
                    else None
                )
                self.is_integer_model |= grid is not None
                code = model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()
                if code == schema.BuiltinOperator.QUANTIZE:
                    made[operator.Inputs(0)] = grid
            for end in entries(signature, "Inputs"):
                place, grid = (key, end.Name().decode()), grid_of(graph.Tensors(end.TensorIndex()))
                self._inputs[place] = grid
                self._first_grids[place] = grid or made.get(end.TensorIndex())
                self.is_integer_model |= grid is not None
            for end in entries(signature, "Outputs"):
                self._outputs[key, end.Name().decode()] = grid_of(graph.Tensors(end.TensorIndex()))

    def whole_inputs(self) -> list[tuple[str, str]]:
        """Those whose levels stand for themselves. The source may take them as uint8 too."""
        return [place for place, grid in self._inputs.items() if grid == Grid(np.uint8, 1.0, 0)]

    def keep_integer(self, key: str, name: str) -> None:
        self._inputs[key, name] = self._first_grids[key, name] = None

    def as_source_takes(self, key: str, name: str, given: Input) -> Input:
        return Input(np.dtype(np.float32), given.shape) if self._inputs[key, name] else given

    def within_range(self, call: Call) -> Call:
        """Seeded inputs know nothing of the range that the model was calibrated for."""
        key, feed = call

        def fit(name: str, x: np.ndarray) -> np.ndarray:
            if not (grid := self._first_grids[key, name]):
                return x
            limits = np.iinfo(grid.dtype)
            low, high = grid.reals(np.array([limits.min, limits.max]))
            return np.asarray(np.clip((low + high) / 2 + x * (high - low) / 8, low, high), x.dtype)

        return key, {name: fit(name, x) for name, x in feed.items()}

    def quantized(self, call: Call) -> Call:
        key, feed = call
        grids = {name: self._inputs[key, name] for name in feed}
        return key, feed | {name: grid.levels(feed[name]) for name, grid in grids.items() if grid}

    def real(self, calls: list[Call], results: Iterator[Arrays | str]) -> Iterator[Arrays | str]:
        for (key, _), outputs in zip(calls, results, strict=False):
            if isinstance(outputs, str):
                yield outputs
            else:
                grids = {name: self._outputs[key, name] for name in outputs}
                yield outputs | {n: grid.reals(outputs[n]) for n, grid in grids.items() if grid}
