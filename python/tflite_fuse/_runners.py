"""The two sides of a verification: the source on TensorFlow, and the result on LiteRT."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType
from google.protobuf import message, text_format

from ._source import StrPath
from ._verification import VerificationError

Arrays = dict[str, np.ndarray]
Call = tuple[str, Arrays]


class Rejected(VerificationError):
    """TensorFlow did not accept the inputs of a call."""


@dataclass(frozen=True)
class Input:
    dtype: np.dtype[Any]
    shape: list[int]
    """A free size is -1."""


def _first_line(error: Exception) -> str:
    """TensorFlow puts a stack trace before the cause, and marks the cause with the node."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [a for a, b in pairwise(lines) if b.startswith("[[")]
    return (causes or lines or [type(error).__name__])[0]


class LiteModel:
    def __init__(self, converted: StrPath | bytes, registerers: Sequence[object]) -> None:
        self._arguments: dict[str, Any] = {"custom_op_registerers": list(registerers)}
        if isinstance(converted, bytes):
            self._arguments["model_content"] = converted
        else:
            self._arguments["model_path"] = str(Path(converted))
        self.signatures: dict[str, dict[str, list[str]]] = self._load(False).get_signature_list()
        if not self.signatures:
            raise VerificationError("the converted model has no signature to match with its source")

    def _load(self, xnnpack: bool) -> Any:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        resolver = OpResolverType.AUTO if xnnpack else plain
        try:
            return InterpreterWithCustomOps(
                **self._arguments, experimental_op_resolver_type=resolver
            )
        except (RuntimeError, ValueError) as error:
            raise VerificationError(f"LiteRT cannot load the converted model: {error}") from error

    def inputs(self, declared: bool) -> dict[str, dict[str, Input]]:
        """The inputs of each signature, by name. As `declared`, a free size is 1."""
        sizes = "shape" if declared else "shape_signature"
        interpreter = self._load(False)
        return {
            key: {
                name: Input(np.dtype(detail["dtype"]), detail[sizes].tolist())
                for name, detail in sorted(
                    interpreter.get_signature_runner(key).get_input_details().items()
                )
            }
            for key in self.signatures
        }

    def run(self, calls: Sequence[Call], xnnpack: bool) -> Iterator[Arrays | str]:
        """The outputs of each call on one interpreter, up to the first failure's message."""
        interpreter = self._load(xnnpack)
        runners = {key: interpreter.get_signature_runner(key) for key in self.signatures}
        try:
            for key, feed in calls:
                yield runners[key](**feed)
        except (RuntimeError, ValueError) as error:
            if "unresolved custom op" in str(error):
                raise VerificationError(f"LiteRT lacks a kernel: {_first_line(error)}") from error
            yield _first_line(error)


class SourceModel:
    def __init__(
        self, path: Path, tags: list[str], wanted: Mapping[str, Mapping[str, list[str]]]
    ) -> None:
        """`wanted` has the names of the converted model's inputs and outputs, by signature."""
        if importlib.util.find_spec("tensorflow_text"):
            importlib.import_module("tensorflow_text")  # It registers its ops.
        if path.suffix.lower() == ".mlir" and path.is_file():
            raise VerificationError(
                "TensorFlow cannot run MLIR, so give the model that it came from"
            )
        if path.stem == "saved_model" and path.is_file():
            path = path.parent
        self._functions: Mapping[str, Callable[..., Any]]
        try:
            if path.is_file():
                self._functions = {key: _graph_function(path, **io) for key, io in wanted.items()}
                return
            self._loaded = tf.saved_model.load(str(path), tags or None)
        except (
            OSError,
            KeyError,
            RuntimeError,
            ValueError,
            message.DecodeError,
            text_format.ParseError,
            tf.errors.OpError,
        ) as error:
            raise VerificationError(
                f"TensorFlow cannot load {path}: {_first_line(error)}"
            ) from error
        self._functions = self._loaded.signatures
        for key, io in wanted.items():
            if key not in self._functions:
                raise VerificationError(f"the source has no signature {key!r}")
            inputs = sorted(self._loaded.signatures[key].structured_input_signature[1])
            if inputs != sorted(io["inputs"]):
                raise VerificationError(f"{key} takes {inputs} in the source, not {io['inputs']}")

    def run(self, key: str, feed: Arrays) -> Arrays:
        try:
            outputs = self._functions[key](**{name: tf.constant(x) for name, x in feed.items()})
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise Rejected(
                f"TensorFlow rejects the inputs of {key}: {_first_line(error)}"
            ) from error
        return {name: np.asarray(value.numpy()) for name, value in outputs.items()}


def _graph_function(path: Path, inputs: list[str], outputs: list[str]) -> Callable[..., Any]:
    """A frozen GraphDef, whose converted signature is named after its tensors."""
    graph_def = tf.compat.v1.GraphDef()
    if path.suffix.lower() == ".pbtxt":
        text_format.Parse(path.read_text(encoding="utf-8-sig"), graph_def)
    else:
        graph_def.ParseFromString(path.read_bytes())
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])

    def tensor(name: str) -> Any:
        return whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")

    pruned = whole.prune(
        [tensor(name) for name in inputs], {name: tensor(name) for name in outputs}
    )
    return lambda **feed: pruned(*(feed[name] for name in inputs))
