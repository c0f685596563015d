"""Saves live models and Keras files as SavedModels. Importing this imports TensorFlow."""

import importlib
import json
import shutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from ._saved import Source

DEFAULT = "serving_default"
Function = tf.types.experimental.PolymorphicFunction
ConcreteFunction = tf.types.experimental.ConcreteFunction


def export(model: Any, folder: Path, specs: Sequence[Any] | None, trackable: Any) -> Source:
    if isinstance(model, Path):
        model = _load_keras(model, folder)
    path = folder / "model"
    if keras := _keras_of(model):
        return _export_keras(model, keras, path, specs)
    functions = {key: _concrete(f, specs) for key, f in _functions(model, specs).items()}
    _save(functions, [model, trackable], path)
    return Source(path)


def _save(functions: Mapping[str, Any], owners: Iterable[Any], path: Path) -> None:
    """Saves only what the functions use. Saving their owners would trace every other method."""
    root = tf.Module()
    root.weights = [variable for function in functions.values() for variable in function.variables]
    kept = tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset
    root.resources = [
        part
        for owner in owners
        if isinstance(owner, tf.__internal__.tracking.Trackable)
        for part in tf.train.TrackableView(owner).descendants()
        if isinstance(part, kept)
    ]
    tf.saved_model.save(root, str(path), signatures=dict(functions))


def _functions(model: Any, specs: Sequence[Any] | None) -> Mapping[str, Any]:
    """The functions to export, by signature key."""
    if isinstance(model, Function | ConcreteFunction):
        return {DEFAULT: model}
    if isinstance(model, Mapping) and model:
        return model
    if isinstance(model, list | tuple) and model:
        if len(model) == 1:
            return {DEFAULT: model[0]}
        functions = {_concrete(function, specs).graph.name: function for function in model}
        if len(functions) < len(model):
            raise ValueError("two functions have one name, so pass a dict of them by signature key")
        return functions
    if not isinstance(model, tf.__internal__.tracking.Trackable):
        raise TypeError(
            f"cannot convert this {type(model).__name__}: expected a path, a Keras model, "
            "a tf.Module, or one or more tf.functions"
        )
    if specs is not None and callable(model):
        return {DEFAULT: tf.function(lambda *arguments: model(*arguments))}
    if signatures := getattr(model, "signatures", None):
        return dict(signatures)
    children = tf.train.TrackableView.children(model, save_type="savedmodel", cache={})
    methods = {
        DEFAULT if name == "__call__" else name: child
        for name, child in children.items()
        if isinstance(child, ConcreteFunction)
        or (isinstance(child, Function) and child.input_signature is not None)
    }
    if not methods:
        raise ValueError(
            "the module has no tf.function with an input signature; "
            "pass input_signature to convert its __call__, or pass concrete functions"
        )
    return methods if len(methods) > 1 else {DEFAULT: methods.popitem()[1]}


def _concrete(function: Any, specs: Sequence[Any] | None) -> Any:
    if isinstance(function, ConcreteFunction):
        if specs is not None:
            raise ValueError("input_signature cannot change a concrete function; use input_shapes")
        return function
    if not isinstance(function, Function):
        raise TypeError(f"expected a tf.function, not a {type(function).__name__}")
    if specs is None and function.input_signature is None:
        raise ValueError("the tf.function has no input signature, so pass input_signature")
    return function.get_concrete_function(*specs or ())


def _keras_of(model: Any) -> Any:
    """The Keras package that a model belongs to, if any."""
    for base in type(model).__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ == "Model" and package in ("keras", "tf_keras"):
            return importlib.import_module(package)
    return None


def _load_keras(path: Path, folder: Path) -> Any:
    """Loads a file with the Keras that wrote it, since Keras 3 reads only some of Keras 2's."""
    try:
        if path.suffix.lower() == ".keras" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
        else:
            with importlib.import_module("h5py").File(path, "r") as file:
                version = file.attrs["keras_version"]
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a whole Keras model: {error}") from error
    keras = importlib.import_module("keras")
    if not str(version).startswith("3") and keras.__version__.startswith("3"):
        try:
            keras = importlib.import_module("tf_keras")
        except ModuleNotFoundError as error:
            raise ImportError(f"Keras 2 wrote {path}, so run `pip install tf-keras`") from error
    if not path.suffix.islower():
        # Keras picks the format by the exact extension.
        path = Path(shutil.copy(path, folder / f"source{path.suffix.lower()}"))
    return keras.models.load_model(str(path), compile=False)


def _export_keras(model: Any, keras: Any, path: Path, specs: Sequence[Any] | None) -> Source:
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Keras must run on TensorFlow, so set KERAS_BACKEND=tensorflow")
    # A Sequential model of Keras 3 keeps its graph in a Functional one. A subclass has none.
    graph = getattr(model, "_functional", None) or model
    if getattr(graph, "output_names", None) and graph.inputs:
        arguments, layers = [_graph_inputs(graph, specs)], graph.output_names
    else:
        arguments, layers = list(specs or _seen_arguments(model)), None
    flat = tf.nest.flatten(arguments)
    declared = [spec.name or f"input_{number}" for number, spec in enumerate(flat, start=1)]
    input_names, input_order = _names(arguments if arguments[1:] else arguments[0], declared)
    output_order: list[str] = []

    def serve(*tensors: Any) -> dict[str, Any]:
        result = model(*tf.nest.pack_sequence_as(arguments, tensors), training=False)
        values = tf.nest.flatten(result)
        numbered = [f"output_{index}" for index in range(len(values))]
        output_names, output_order[:] = _names(result, layers or numbered)
        return dict(zip(output_names, values, strict=True))

    named = map(tf.TensorSpec.from_spec, flat, input_names)
    _save({DEFAULT: tf.function(serve).get_concrete_function(*named)}, [model], path)
    return Source(path, input_order, output_order)


def _graph_inputs(graph: Any, specs: Sequence[Any] | None) -> Any:
    """Specs in the structure of a functional model's inputs, named after them by default."""
    if any(getattr(x, "sparse", False) or getattr(x, "ragged", False) for x in graph.inputs):
        raise ValueError("a .tflite model takes only dense inputs, not sparse or ragged ones")
    own = tf.nest.flatten(graph.input)
    names = getattr(graph, "input_names", None) or [x.name for x in own]
    given = own if specs is None else tf.nest.flatten(specs)
    if len(given) != len(own):
        raise ValueError(f"the model has {len(own)} inputs, but input_signature has {len(given)}")
    named = [
        tf.TensorSpec(x.shape, x.dtype, (x.name if specs else None) or name)
        for x, name in zip(given, names, strict=True)
    ]
    return tf.nest.pack_sequence_as(graph.input, named)


def _seen_arguments(model: Any) -> Sequence[Any]:
    """Specs for what a subclassed model was first called with, with a free batch size."""
    if hasattr(model, "save_spec") and (seen := model.save_spec()):
        return list(seen[0])
    # Keras 3 remembers only shapes, and its own export takes the type from the model too.
    shape = (model.get_build_config() or {}).get("input_shape")
    if shape and all(isinstance(size, int | None) for size in shape):
        return [tf.TensorSpec([None, *shape[1:]], model.input_dtype)]
    raise ValueError("the Keras model does not declare its inputs, so pass input_signature")


def _names(structure: Any, declared: Sequence[str]) -> tuple[list[str], list[str]]:
    """Unique names for the leaves: in the order of `tf.nest`, which sorts dicts, and as declared."""
    if isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values())):
        return [str(key) for key in sorted(structure)], [str(key) for key in structure]
    unique: list[str] = []
    for name in declared:
        # A layer with several outputs gives its name to each.
        candidate, number = name, 0
        while candidate in unique or (number and candidate in declared):
            number += 1
            candidate = f"{name}_{number}"
        unique.append(candidate)
    return unique, unique
