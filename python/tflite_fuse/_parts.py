"""Finds the parts of outputs that a file joins from several sources, as a detector's boxes and scores."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ._file import builtin_code, entries, signatures

B = schema.BuiltinOperator

# Each element of the result comes from that in its place in the one computed operand.
IN_PLACE = {B.QUANTIZE, B.DEQUANTIZE, B.LOGISTIC, B.TANH, B.RELU, B.RELU6, B.ADD, B.SUB, B.MUL}
MOVES = {B.QUANTIZE, B.DEQUANTIZE, B.RESHAPE, B.TRANSPOSE, B.GATHER, B.SLICE, B.STRIDED_SLICE}
MOVES |= {B.SPLIT, B.SPLIT_V, B.UNPACK}


@dataclass
class Parts:
    names: list[str]
    labels: np.ndarray
    """For each element at the declared sizes, the place of its part in `names`, or -1."""

    def masks(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Empty if the output has grown along an axis that tells its parts apart."""
        labels = self.labels
        for axis in range(labels.ndim):
            first = labels.take([0], axis)
            labels = first if (labels == first).all() else labels
        sizes = zip(labels.shape, shape, strict=False)
        if labels.ndim != len(shape) or any(own not in (1, size) for own, size in sizes):
            return {}
        labels = np.broadcast_to(labels, shape)
        return {name: labels == at for at, name in enumerate(self.names) if at in self.labels}


def of_outputs(model: Any) -> dict[tuple[str, str], Parts]:
    """By signature and name, for those that have any."""
    found = {}
    for key, signature in signatures(model).items():
        walk = _Walk(model, model.Subgraphs(signature.subgraph))
        for name, tensor in signature.outputs.items():
            if (labels := walk.labels.get(tensor)) is not None and labels.size:
                found[key, name] = Parts(list(walk.numbers), labels)
    return found


class _Walk:
    def __init__(self, model: Any, graph: Any) -> None:
        self.model, self.graph = model, graph
        self.labels: dict[int, np.ndarray] = {}
        self.numbers: dict[str, int] = {}
        # For what is only moved, the tensor that it was at first.
        self.sources: dict[int, int] = {}
        for operator in entries(graph, "Operators"):
            code = builtin_code(model, operator)
            inputs = [x for x in entries(operator, "Inputs") if x >= 0]
            computed = [x for x in inputs if not self._bytes(x).size]
            for y in entries(operator, "Outputs"):
                if code in MOVES and computed:
                    self.sources[y] = self.sources.get(computed[0], computed[0])
                if code in (B.CONCATENATION, B.PACK):
                    self._join(operator, inputs, computed, y)
                elif computed and computed[0] in self.labels:
                    self._follow(code, inputs, computed, y)

    def _bytes(self, tensor: int) -> np.ndarray:
        buffer = self.model.Buffers(self.graph.Tensors(tensor).Buffer())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], np.uint8)

    def _shape(self, tensor: int) -> tuple[int, ...]:
        return tuple(entries(self.graph.Tensors(tensor), "Shape"))

    def _number(self, tensor: int) -> int:
        name = self.graph.Tensors(self.sources.get(tensor, tensor)).Name() or b""
        return self.numbers.setdefault(name.decode().split("#")[0], len(self.numbers))

    def _join(self, operator: Any, inputs: list[int], computed: list[int], y: int) -> None:
        own = {x: self._number(x) for x in computed if x not in self.labels}
        if len(set(own.values())) < 2 and len(own) == len(set(computed)):
            return
        is_stack = len(self._shape(y)) > len(self._shape(inputs[0]))
        options = schema.PackOptions() if is_stack else schema.ConcatenationOptions()
        if table := operator.BuiltinOptions():
            options.Init(table.Bytes, table.Pos)
        axis = options.Axis() if table else 0
        uniform = (np.broadcast_to(np.int32(own.get(x, -1)), self._shape(x)) for x in inputs)
        parts = [self.labels.get(x, other) for x, other in zip(inputs, uniform, strict=True)]
        # Along a dynamic dimension, the declared sizes need not add up.
        with contextlib.suppress(ValueError):
            self.labels[y] = np.stack(parts, axis) if is_stack else np.concatenate(parts, axis)

    def _follow(self, code: int, inputs: list[int], computed: list[int], y: int) -> None:
        labels, shape = self.labels[computed[0]], self._shape(y)
        if code == B.RESHAPE and labels.size == np.prod(shape):
            self.labels[y] = labels.reshape(shape)
        elif code == B.TRANSPOSE and len(computed) == 1:
            self.labels[y] = labels.transpose(self._bytes(inputs[1]).view(np.int32))
        elif code in IN_PLACE and len(computed) == 1 and labels.shape == shape:
            self.labels[y] = labels
        elif code == B.GATHER and labels.size and labels.shape[-1:] == shape[-1:]:
            rows = labels.reshape(-1, shape[-1])
            if (rows == rows[0]).all():
                self.labels[y] = np.broadcast_to(rows[0], shape)
