"""Saves live models as SavedModels. Importing this imports TensorFlow."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from . import _keras
from ._saved import Source

DEFAULT = "serving_default"
Function = tf.types.experimental.PolymorphicFunction
ConcreteFunction = tf.types.experimental.ConcreteFunction


def export(model: Any, folder: Path, specs: Sequence[Any] | None, trackable: Any) -> Source:
    path = folder / "model"
    if keras := _keras.package_of(model):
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
            "a jax.export.Exported, a tf.Module, or one or more tf.functions"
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


def _export_keras(model: Any, keras: Any, path: Path, specs: Sequence[Any] | None) -> Source:
    if keras.backend.backend() != "tensorflow":
        raise ValueError("set KERAS_BACKEND to tensorflow or jax")
    if graph := _keras.graph_of(model):
        arguments, layers = [_graph_inputs(graph, specs)], graph.output_names
    else:
        arguments, layers = list(specs or _seen_arguments(model)), None
    flat = tf.nest.flatten(arguments)
    declared = [spec.name or f"input_{number}" for number, spec in enumerate(flat, start=1)]
    input_names, input_order = _keras.leaf_names(
        arguments if arguments[1:] else arguments[0], declared
    )
    output_order: list[str] = []

    def serve(*tensors: Any) -> dict[str, Any]:
        result = model(*tf.nest.pack_sequence_as(arguments, tensors), training=False)
        values = tf.nest.flatten(result)
        numbered = [f"output_{index}" for index in range(len(values))]
        output_names, output_order[:] = _keras.leaf_names(result, layers or numbered)
        return dict(zip(output_names, values, strict=True))

    named = map(tf.TensorSpec.from_spec, flat, input_names)
    _save({DEFAULT: tf.function(serve).get_concrete_function(*named)}, [model], path)
    return Source(path, input_order, output_order)


def _graph_inputs(graph: Any, specs: Sequence[Any] | None) -> Any:
    """Specs in the structure of a functional model's inputs, named after them by default."""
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
    """Specs for what a subclassed model was first called with, with a dynamic batch dimension."""
    if hasattr(model, "save_spec") and (seen := model.save_spec()):
        return list(seen[0])
    # Keras 3 remembers only shapes, and its own export takes the type from the model too.
    return [tf.TensorSpec(_keras.built_shape(model), model.input_dtype)]
