"""Saves JAX's exports, and Keras models on JAX, as StableHLO. Importing this imports JAX."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import _keras, _native
from ._saved import Source
from ._verification import Rejected, VerificationError


def export(model: Any, folder: Path, specs: Sequence[Any] | None) -> Source:
    path = folder / "model.mlirbc"
    if not isinstance(model, jax.export.Exported):
        return _export_keras(model, path, specs)
    if specs is not None:
        raise ValueError("input_signature cannot change an export; use input_shapes")
    path.write_bytes(model.mlir_module_serialized)
    return Source(path, exported=model)


def _export_keras(model: Any, path: Path, specs: Sequence[Any] | None) -> Source:
    if any(getattr(layer, "stateful", False) for layer in model._flatten_layers()):
        raise ValueError("JAX cannot export a stateful layer, so set KERAS_BACKEND=tensorflow")
    keras, graph = _keras.package_of(model), _keras.graph_of(model)
    if graph:
        own = keras.tree.flatten(graph.input)
        given = own if specs is None else keras.tree.flatten(specs)
        if len(given) != len(own):
            raise ValueError(
                f"the model has {len(own)} inputs, but input_signature has {len(given)}"
            )
        arguments = [keras.tree.pack_sequence_as(graph.input, given)]
        defaults = [x.name for x in own]
    else:
        arguments = list(specs or [keras.InputSpec(model.input_dtype, _keras.built_shape(model))])
        given = keras.tree.flatten(arguments)
        defaults = [f"input_{number}" for number in range(1, len(given) + 1)]
    declared = [getattr(x, "name", None) or name for x, name in zip(given, defaults, strict=True)]
    inputs, input_order = _keras.leaf_names(arguments if arguments[1:] else arguments[0], declared)
    outputs: list[str] = []
    output_order: list[str] = []

    def serve(*arrays: Any) -> list[Any]:
        # The scope gives each variable its value, and keeps any update from reaching the model.
        with keras.StatelessScope():
            result = model(*keras.tree.pack_sequence_as(arguments, arrays), training=False)
        values: list[Any] = keras.tree.flatten(result)
        layers = graph.output_names if graph else [f"output_{n}" for n in range(len(values))]
        outputs[:], output_order[:] = _keras.leaf_names(result, layers)
        return values

    scope = jax.export.SymbolicScope()
    abstract = [_abstract(x, number, scope) for number, x in enumerate(given)]
    exported = jax.export.export(jax.jit(serve, keep_unused=True), platforms=["cpu"])(*abstract)
    path.write_bytes(exported.mlir_module_serialized)
    return Source(path, input_order, output_order, inputs, outputs, exported)


def _abstract(spec: Any, number: int, scope: Any) -> Any:
    """All inputs share a dynamic batch dimension. Any other dynamic one stands alone."""
    sizes = [
        str(size) if size is not None else f"size_{number}_{axis}" if axis else "batch"
        for axis, size in enumerate(spec.shape)
    ]
    shape = jax.export.symbolic_shape(",".join(sizes), scope=scope) if sizes else ()
    return jax.ShapeDtypeStruct(shape, getattr(spec.dtype, "name", spec.dtype))


def _is_key(spec: Any) -> bool:
    return bool(jax.numpy.issubdtype(spec.dtype, jax.dtypes.prng_key))


def _unused(spec: Any) -> Any:
    bits = jax.eval_shape(jax.random.key_data, spec) if _is_key(spec) else spec
    return np.zeros(bits.shape, bits.dtype)


class JaxModel:
    """The source's side of a verification."""

    def __init__(self, source: Source, wanted: Mapping[str, Mapping[str, list[str]]]) -> None:
        self._exported: Any = source.exported
        (own,) = json.loads(_native.signatures(source.path))
        self._inputs = source.inputs or [x["name"] for x in own["inputs"]]
        self._outputs = source.outputs or [y["name"] for y in own["outputs"]]
        exported: Any = source.exported
        specs = [exported.in_avals[at] for at in exported.module_kept_var_idx]
        types = [np.dtype(np.uint32) if _is_key(spec) else spec.dtype for spec in specs]
        self.input_types = {own["key"]: dict(zip(self._inputs, types, strict=True))}
        for key, io in wanted.items():
            if key != own["key"] or sorted(io["inputs"]) != sorted(self._inputs):
                raise VerificationError(
                    f"{key} takes {self._inputs} in the source, not {io['inputs']}"
                )

    def run(self, key: str, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        exported = self._exported
        used = dict(zip(exported.module_kept_var_idx, self._inputs, strict=True))
        # The module lacks the arguments that the function ignores, but a call needs them.
        flat = [
            feed[used[at]] if at in used else _unused(spec)
            for at, spec in enumerate(exported.in_avals)
        ]
        # The module takes a random key as its bits.
        flat = [
            jax.random.wrap_key_data(jax.numpy.asarray(x), dtype=spec.dtype) if _is_key(spec) else x
            for x, spec in zip(flat, exported.in_avals, strict=True)
        ]
        arguments, keywords = exported.in_tree.unflatten(flat)
        try:
            results = jax.tree.leaves(exported.call(*arguments, **keywords))
        except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Rejected(f"JAX rejects the inputs of {key}: {cause}") from error
        return dict(zip(self._outputs, map(np.asarray, results), strict=True))
