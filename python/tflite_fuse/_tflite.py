"""The source's side of a verification, if that is a `.tflite` file too."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ._file import Arrays
from ._integers import Bounds
from ._runners import Call, Input, LiteModel, Schedule
from ._verification import Rejected, VerificationError, first_line


class LiteSource:
    """One load of the source. It goes by the keys and names of the converted file."""

    def __init__(self, source: LiteModel, converted: LiteModel, xnnpack: bool = False) -> None:
        self._source, self._converted, self._xnnpack = source, converted, xnnpack
        self._runner = source.runner(xnnpack)
        self._keys = {key: _same_key(key, source, converted) for key in converted.signatures}
        # For each of the converted file's names, the source's.
        self._inputs: dict[str, dict[str, str]] = {}
        self._outputs: dict[str, dict[str, str]] = {}
        for key, wanted in converted.signatures.items():
            own = source.signatures[self._keys[key]]
            if len(own.inputs) != len(wanted.inputs):
                raise VerificationError(
                    f"{key or 'the model'} takes {list(own.inputs)} in the source, "
                    f"not {list(wanted.inputs)}"
                )
            self._inputs[key] = _paired(wanted.inputs, own.inputs)
            self._outputs[key] = _paired(wanted.outputs, own.outputs)
        # Integers that the converted file takes as they are go to both as they are.
        for key, inputs in converted.inputs(False).items():
            for name in (name for name, x in inputs.items() if x.dtype.kind in "iu"):
                source.scaling.inputs.pop(self._place(key, name), None)
        own_inputs = source.inputs(False)
        self._declared = {
            key: {name: own_inputs[self._keys[key]][own] for name, own in names.items()}
            for key, names in self._inputs.items()
        }
        self.input_types: dict[str, dict[str, np.dtype[Any]]] = {
            key: {name: x.dtype for name, x in inputs.items()}
            for key, inputs in self._declared.items()
        }

    def _place(self, key: str, name: str) -> tuple[str, str]:
        return self._keys[key], self._inputs[key][name]

    def narrowed(self, signatures: dict[str, dict[str, Input]]) -> dict[str, dict[str, Input]]:
        """A dimension is dynamic only if it is so in both files."""

        def narrow(given: Input, own: Input) -> Input:
            if len(own.shape) != len(given.shape):
                return given
            sizes = zip(given.shape, own.shape, strict=True)
            return Input(given.dtype, [size if size >= 0 else other for size, other in sizes])

        return {
            key: {name: narrow(x, self._declared[key][name]) for name, x in inputs.items()}
            for key, inputs in signatures.items()
        }

    def bounds(self) -> Bounds:
        """The range of each input that both files can hold, or else the source's."""
        own, both = self._source.scaling.bounds(), dict(self._converted.scaling.bounds())
        for key, names in self._inputs.items():
            for name in (name for name in names if self._place(key, name) in own):
                low, high = source = own[self._place(key, name)]
                least, most = both.get((key, name), source)
                shared = max(low, least), min(high, most)
                both[key, name] = shared if shared[0] < shared[1] else source
        return both

    def rounded(self, key: str, feed: Arrays) -> Arrays:
        """The numbers that the source's quantized inputs hold, so that both files get the same."""
        params = {name: self._source.scaling.inputs.get(self._place(key, name)) for name in feed}
        return feed | {n: p.dequantize(p.quantize(feed[n])) for n, p in params.items() if p}

    def run(self, key: str, feed: Arrays) -> Arrays:
        own_key, scaling = self._keys[key], self._source.scaling
        fed = {own: feed[name] for name, own in self._inputs[key].items()}
        try:
            found = scaling.dequantize(
                own_key, self._runner(own_key, scaling.quantize(own_key, fed))
            )
        except (RuntimeError, ValueError) as error:
            # A failed call can leave an interpreter that fails every other.
            self._runner = self._source.runner(self._xnnpack)
            raise Rejected(
                f"the source rejects its inputs on LiteRT: {first_line(error)}"
            ) from error
        names = {own: name for name, own in self._outputs[key].items()}
        return {names.get(own, own): y for own, y in found.items()}

    def with_xnnpack(self, schedule: Schedule, calls: Sequence[Call]) -> list[list[Arrays]]:
        """The source's other results, if it runs so. Quantized kernels round differently there."""
        other = LiteSource(self._source, self._converted, xnnpack=True)
        try:
            return [schedule.expected(other, calls)]
        except Rejected:
            return []


def _same_key(key: str, source: LiteModel, converted: LiteModel) -> str:
    """A lone signature stands for a lone one of any key, and none for that of the first subgraph."""
    if key in source.signatures:
        return key
    first = [own.key for own in source.signatures.values() if own.subgraph == 0]
    if len(converted.signatures) == 1 and first and (not key or len(source.signatures) == 1):
        return first[0]
    raise VerificationError(f"the source has no signature {key!r}")


def _paired(wanted: Collection[str], own: Collection[str]) -> dict[str, str]:
    """Equal names go together. The others go by position, if each file has as many of them."""
    pairs = {name: name for name in wanted if name in own}
    rest = [[name for name in names if name not in pairs] for names in (wanted, own)]
    return pairs | (dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {})
