"""The source's side of a verification, on TensorFlow."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format

from ._file import Arrays
from ._verification import Rejected, VerificationError, first_line


class TensorFlowModel:
    def __init__(
        self, path: Path, tags: list[str], wanted: Mapping[str, Mapping[str, list[str]]]
    ) -> None:
        """`wanted` has the names of the converted model's inputs and outputs, by signature."""
        if importlib.util.find_spec("tensorflow_text"):
            importlib.import_module("tensorflow_text")  # It registers its ops.
        if path.stem == "saved_model" and path.is_file():
            path = path.parent
        self._functions: Mapping[str, Callable[..., Any]]
        self.input_types: dict[str, dict[str, np.dtype[Any]]] = {}
        try:
            if path.is_file():
                graphs = {key: _graph_function(path, **io) for key, io in wanted.items()}
                self._functions = {key: function for key, (function, _) in graphs.items()}
                self.input_types = {key: types for key, (_, types) in graphs.items()}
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
                f"TensorFlow cannot load {path}: {first_line(error)}"
            ) from error
        self._functions = self._loaded.signatures
        for key, io in wanted.items():
            if key not in self._functions:
                raise VerificationError(f"the source has no signature {key!r}")
            specs = self._loaded.signatures[key].structured_input_signature[1]
            self.input_types[key] = {name: _numpy_type(spec) for name, spec in specs.items()}
            inputs = sorted(specs)
            if inputs != sorted(io["inputs"]):
                raise VerificationError(f"{key} takes {inputs} in the source, not {io['inputs']}")

    def run(self, key: str, feed: Arrays) -> Arrays:
        try:
            outputs = self._functions[key](**{name: tf.constant(x) for name, x in feed.items()})
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise Rejected(
                f"TensorFlow rejects the inputs of {key}: {first_line(error)}"
            ) from error
        return {name: np.asarray(value.numpy()) for name, value in outputs.items()}


def read_message(path: Path, empty: Any) -> Any:
    if path.suffix.lower() == ".pbtxt":
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), empty)
    return empty.FromString(path.read_bytes())


def _numpy_type(tensor: Any) -> np.dtype[Any]:
    dtype = tensor.dtype
    return np.dtype(dtype.as_numpy_dtype if dtype.is_numpy_compatible else object)


def _graph_function(
    path: Path, inputs: list[str], outputs: list[str]
) -> tuple[Callable[..., Any], dict[str, np.dtype[Any]]]:
    """A frozen GraphDef and its input types. Its converted signature is named after its tensors."""
    graph_def = read_message(path, tf.compat.v1.GraphDef())
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])

    def tensor(name: str) -> Any:
        return whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")

    pruned = whole.prune(
        [tensor(name) for name in inputs], {name: tensor(name) for name in outputs}
    )
    types = {name: _numpy_type(tensor(name)) for name in inputs}
    return lambda **feed: pruned(*(feed[name] for name in inputs)), types
