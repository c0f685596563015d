"""Compares a file's inner tensors with the source's tensors of the same names."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ._compare import noise_ratio, to_decibels
from ._file import Arrays, Signature, builtin_code, entries, quant_params, signatures
from ._inner import InnerModel
from ._runners import Call
from ._verification import LayerError, Layers

SHOWN = 5
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

# A tensor with more noise than this, and far more than those behind it, is not wrong: it holds the
# source's values in another layout, or before a step that was moved.
UNRELATED = 0.25
RECOVERY = 10
EXACT = 1e-8

# Quantization may move a per-channel factor into the next layer. This many rows show it.
MIN_ROWS = 16
GAIN_TOLERANCE = 0.1
# A channel with less than this share of the mean power shows more rounding than gain.
FAINT = 0.01


@dataclass
class _Tensor:
    """A tensor that an operator computes, with its sums over the calls so far."""

    name: str
    operator: str
    operands: list[int]
    error: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    is_compared: bool = False

    @property
    def ratio(self) -> float:
        return noise_ratio(self.signal, self.noise)

    def add(self, actual: np.ndarray, candidates: list[np.ndarray], is_quantized: bool) -> None:
        fitting = [np.reshape(x, actual.shape) for x in candidates if np.size(x) == actual.size]
        if fitting and actual.size:
            noise, signal, error = min(_distance(actual, x, is_quantized) for x in fitting)
            self.noise, self.signal = self.noise + noise, self.signal + signal
            self.error, self.is_compared = max(self.error, error), True


def _distance(
    actual: np.ndarray, wanted: np.ndarray, fits_gains: bool
) -> tuple[float, float, float]:
    """The power of the noise, that of the signal, and the largest error as a share."""
    is_finite = np.isfinite(wanted)
    x, y = (np.where(is_finite, part, 0).astype(np.float64) for part in (actual, wanted))
    if not np.isfinite(x).all():
        return math.inf, 1.0, math.inf
    noise = np.sum((x - y) ** 2)
    if fits_gains and x.ndim > 1 and x.size >= MIN_ROWS * x.shape[-1]:
        scaled = x * _equalizing_gains(x, y)
        if RECOVERY * np.sum((scaled - y) ** 2) < noise:
            x, noise = scaled, np.sum((scaled - y) ** 2)
    return float(noise), float(np.sum(y * y)), float(abs(x - y).max() / (abs(y).max() or 1))


def _equalizing_gains(actual: np.ndarray, wanted: np.ndarray) -> np.ndarray | float:
    """The per-channel factors that undo equalization, or 1 if that cannot be the cause."""
    axes = tuple(range(actual.ndim - 1))
    powers = np.sum(actual * actual, axes)
    gains: np.ndarray = np.sum(actual * wanted, axes) / np.maximum(powers, np.finfo(float).tiny)
    # Equalization widens narrow channels and leaves the widest, where a wrong scale changes all.
    largest = gains[powers >= FAINT * powers.mean()].max()
    return gains if abs(largest - 1) < GAIN_TOLERANCE else 1.0


@dataclass
class _Graph:
    key: str
    index: int
    source: Any
    outputs: dict[int, str]
    stored: list[int] = field(default_factory=list)
    """What it writes to variables, and so to later calls."""
    tensors: dict[int, _Tensor] = field(default_factory=dict)
    """In the order in which they are computed."""

    def read(self, interpreter: Any, index: int) -> np.ndarray | None:
        tensor = self.source.Tensors(index)
        params = quant_params(tensor)
        if not params and tensor.Type() != schema.TensorType.FLOAT32:
            return None
        try:
            values: np.ndarray = interpreter.get_tensor(index, self.index)
        except ValueError:  # It is empty.
            return None
        return params.dequantize(values) if params else values

    def readers_first(self) -> Iterable[tuple[int, _Tensor]]:
        return reversed(self.tensors.items())

    def drop_unrelated(self, is_quantized: bool) -> None:
        best_behind: dict[int, float] = {}
        for index, tensor in self.readers_first():
            best = best_behind.get(index, math.inf)
            recovers = RECOVERY * best < tensor.ratio if is_quantized else best < EXACT
            tensor.is_compared &= not (recovers and tensor.ratio > UNRELATED)
            for operand in tensor.operands:
                own = tensor.ratio if tensor.is_compared else best
                best_behind[operand] = min(own, best_behind.get(operand, math.inf))

    def ratios_before(self) -> dict[int, float]:
        """For each tensor, the noise of the worst one that was last compared on the way into it."""
        before: dict[int, float] = {}
        for index, tensor in self.tensors.items():
            operands = [(x, self.tensors[x]) for x in tensor.operands if x in before]
            ratios = (x.ratio if x.is_compared else before[at] for at, x in operands)
            before[index] = max(ratios, default=0.0)
        return before

    def first_wrong(self, tolerance: float) -> int | None:
        """Goes back from the outputs as far as tensors differ."""
        suspects, first = {*self.outputs, *self.stored}, None
        for index, tensor in self.readers_first():
            if index in suspects and not (tensor.is_compared and tensor.error <= tolerance):
                suspects.update(tensor.operands)
                first = index if tensor.is_compared else first
        return first


def _graph(model: Any, signature: Signature) -> _Graph:
    source = model.Subgraphs(signature.subgraph)
    outputs = {tensor: name for name, tensor in signature.outputs.items()}
    graph = _Graph(signature.key, signature.subgraph, source, outputs)
    stored: dict[int, int] = {}
    for operator in entries(source, "Operators"):
        custom = model.OperatorCodes(operator.OpcodeIndex()).CustomCode() or b""
        kind = custom.decode() or OPERATORS.get(builtin_code(model, operator), "?")
        operands = entries(operator, "Inputs")
        if kind == "ASSIGN_VARIABLE":
            stored[operands[0]] = operands[1]
            graph.stored.append(operands[1])
        elif kind == "READ_VARIABLE":
            operands = [stored.get(operands[0], -1)]
        for index in entries(operator, "Outputs"):
            name = (source.Tensors(index).Name() or b"").decode(errors="replace")
            graph.tensors[index] = _Tensor(name, kind, operands)
    return graph


def _is_narrow(tensor: Any) -> bool:
    scales = tensor.Quantization()
    is_scaled = scales and (scales.ScaleLength() or scales.DetailsType())
    return bool(is_scaled or tensor.Type() == schema.TensorType.FLOAT16 and tensor.Buffer())


def compare(
    model: Any,
    interpreter: Any,
    source: InnerModel,
    calls: Iterable[tuple[Call, Call, Arrays]],
    tolerance: float,
) -> Layers:
    """Each call has the source's inputs, the file's, and the source's outputs."""
    graphs = {key: _graph(model, signature) for key, signature in signatures(model).items()}
    is_quantized = any(_is_narrow(x) for g in graphs.values() for x in entries(g.source, "Tensors"))
    runners = {key: interpreter.get_signature_runner(key) for key in graphs}
    for (key, feed), (_, fed), expected in calls:
        graph = graphs[key]
        try:
            runners[key](**fed)
        except (RuntimeError, ValueError):  # The comparison of the outputs reports it.
            break
        names = {at: x.name.partition("#")[0] for at, x in graph.tensors.items()}
        inner = source.run(key, feed, list(set(names.values())))
        for at, tensor in graph.tensors.items():
            own = expected.get(graph.outputs[at]) if at in graph.outputs else None
            candidates = inner[names[at]] if own is None else [own]
            # A variable only repeats what an earlier tensor held.
            if tensor.operator == "READ_VARIABLE" and own is None:
                continue
            if candidates and (actual := graph.read(interpreter, at)) is not None:
                tensor.add(actual, candidates, is_quantized and own is None)

    losses, wrong = [], []
    for key, graph in graphs.items():
        graph.drop_unrelated(is_quantized)
        before, first = graph.ratios_before(), graph.first_wrong(tolerance)
        for at, x in graph.tensors.items():
            if x.is_compared:
                figures = to_decibels(x.ratio), to_decibels(before[at])
                layer = LayerError(key, x.name, x.operator, x.error, *figures)
                losses.append((x.ratio - before[at], layer))
                wrong += [layer] if at == first else []
    compared = [layer for _, layer in losses]
    if not is_quantized:
        # What is written to a variable may have another layout, and is wrong only if an output shows it.
        outputs = (g.tensors[at] for g in graphs.values() for at in g.outputs if at in g.tensors)
        is_wrong = any(y.error > tolerance or not y.is_compared for y in outputs)
        return Layers(compared, first_wrong=next(iter(wrong), None) if is_wrong else None)
    worst = sorted((pair for pair in losses if pair[0] > 0), key=lambda pair: -pair[0])
    return Layers(compared, lossiest=[layer for _, layer in worst[:SHOWN]])
