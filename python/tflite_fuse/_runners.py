"""A `.tflite` file on LiteRT's Interpreter, and what a verification needs of its source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType

from ._file import Arrays, signatures
from ._integers import Scaling
from ._source import StrPath
from ._verification import VerificationError, first_line

Call = tuple[str, Arrays]
Runner = Callable[[str, Arrays], Arrays]
"""Calls a signature on one load of a model."""


class SourceModel(Protocol):
    input_types: dict[str, dict[str, np.dtype[Any]]]
    """By signature and name."""

    def run(self, key: str, feed: Arrays) -> Arrays:
        """Raises `Rejected` if the inputs do not suit the model."""


@dataclass(frozen=True)
class Input:
    dtype: np.dtype[Any]
    shape: list[int]
    """A dynamic dimension is -1."""


class LiteModel:
    def __init__(self, file: StrPath | bytes, registerers: Sequence[object], role: str) -> None:
        """`role` is what messages call it."""
        self._role = role
        self._arguments: dict[str, Any] = {"custom_op_registerers": list(registerers)}
        if isinstance(file, bytes):
            self._arguments["model_content"] = file
        else:
            self._arguments["model_path"] = str(Path(file))
        # LiteRT validates the file, which the Python reader does not.
        self._load(False)
        self.content = file if isinstance(file, bytes) else Path(file).read_bytes()
        self.model = schema.Model.GetRootAs(self.content)
        self.signatures = signatures(self.model)
        self.scaling = Scaling(self.model, self.signatures.values())

    def keeping_tensors(self) -> Any:
        """An interpreter whose inner tensors can be read after a call."""
        return self._load(False, experimental_preserve_all_tensors=True)

    def _load(self, xnnpack: bool, **options: bool) -> Any:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        resolver = OpResolverType.AUTO if xnnpack else plain
        try:
            return InterpreterWithCustomOps(
                **self._arguments, **options, experimental_op_resolver_type=resolver
            )
        except (RuntimeError, ValueError) as error:
            raise VerificationError(f"LiteRT cannot load {self._role}: {error}") from error

    def inputs(self, declared: bool) -> dict[str, dict[str, Input]]:
        """The inputs of each signature by name, with a quantized one as float32.

        As `declared`, a dynamic dimension is 1.
        """
        sizes, interpreter = "shape" if declared else "shape_signature", self._load(False)

        def of_signature(key: str) -> dict[str, Input]:
            if key or interpreter.get_signature_list():
                details = interpreter.get_signature_runner(key).get_input_details()
            else:
                names = self.signatures[key].inputs
                details = dict(zip(names, interpreter.get_input_details(), strict=True))
            return {
                name: Input(
                    np.dtype(np.float32 if (key, name) in self.scaling.inputs else own["dtype"]),
                    own[sizes].tolist(),
                )
                for name, own in sorted(details.items())
                if name in self.signatures[key].inputs
            }

        return {key: of_signature(key) for key in self.signatures}

    def runner(self, xnnpack: bool) -> Runner:
        """It raises `RuntimeError` or `ValueError` if a call fails."""
        interpreter = self._load(xnnpack)
        runners = {
            key: interpreter.get_signature_runner(key) for key in interpreter.get_signature_list()
        }

        def by_position(feed: Arrays) -> Arrays:
            signature = self.signatures[""]
            # State lasts, since LiteRT skips both steps while the shapes stay.
            for name, tensor in signature.inputs.items():
                interpreter.resize_tensor_input(tensor, np.array(feed[name].shape, np.int32))
            interpreter.allocate_tensors()
            for name, tensor in signature.inputs.items():
                interpreter.set_tensor(tensor, feed[name])
            interpreter.invoke()
            return {name: interpreter.get_tensor(y) for name, y in signature.outputs.items()}

        def call(key: str, feed: Arrays) -> Arrays:
            try:
                outputs: Arrays = runners[key](**feed) if runners else by_position(feed)
            except RuntimeError as error:
                if "unresolved custom op" in str(error) or "Select TensorFlow op" in str(error):
                    cause = f"LiteRT lacks a kernel of {self._role}: {first_line(error)}"
                    raise VerificationError(cause) from error
                raise
            return outputs

        return call

    def results(self, runner: Runner, calls: Iterable[Call]) -> Iterator[Arrays | str]:
        """The outputs of each call in real numbers, up to the first failure's message."""
        try:
            for key, feed in calls:
                yield self.scaling.dequantize(key, runner(key, self.scaling.quantize(key, feed)))
        except (RuntimeError, ValueError) as error:
            yield first_line(error)


class Schedule:
    """How the calls of a verification reach the source and the file: here both get each call."""

    def __init__(self, file: LiteModel) -> None:
        self._file = file
        self.interface = file
        """The file, with only those signatures, inputs and outputs that its source has."""

    def inputs(self, declared: bool, for_data: bool) -> dict[str, dict[str, Input]]:
        """What calls of the source are seeded for, or what the user's data must suit."""
        return self.interface.inputs(declared)

    def arranged(self, calls: Sequence[Call]) -> list[Call]:
        """The calls of the file for these calls of the source."""
        return list(calls)

    def expected(self, source: SourceModel, calls: Sequence[Call]) -> list[Arrays]:
        return [source.run(key, feed) for key, feed in calls]

    def results(
        self, runner: Runner, calls: Sequence[Call], expected: Sequence[Arrays]
    ) -> list[Arrays | str]:
        """What the file gives in the form of `expected`, up to the first failure's message."""
        return list(self._file.results(runner, calls))


class ChannelsLast:
    """A source that takes and gives the named tensors with their channels last."""

    def __init__(self, load: Callable[[], SourceModel], names: Sequence[str]) -> None:
        self._source, self._names = load(), names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def _moved(self, arrays: Arrays, source: int, destination: int) -> Arrays:
        named = (name for name in self._names if name in arrays)
        return arrays | {
            name: np.moveaxis(arrays[name], source, destination).copy() for name in named
        }

    def run(self, key: str, feed: Arrays) -> Arrays:
        return self._moved(self._source.run(key, self._moved(feed, -1, 1)), 1, -1)
