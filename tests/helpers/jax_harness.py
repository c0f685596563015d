"""Exports a JAX function, converts it, and compares LiteRT's results with JAX's.

    converted = check(jnp.tanh, [floats(2, 3), floats(5, 3)], shapes=["b, 3"])

A call is one array or a tuple of them. Inputs are named x0, x1, ... and outputs y0, y1, ...
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

import harness


def as_tuple(call):
    return call if isinstance(call, tuple) else (call,)


def flat(function):
    return jax.jit(lambda *inputs: jax.tree.leaves(function(*inputs)), keep_unused=True)


def export(function, example, shapes=None, **options):
    """`shapes` has a string for each input, such as `b, 3`, or `None` for the example's own."""
    specs = jax.export.symbolic_args_specs(as_tuple(example), tuple(shapes) if shapes else None)
    return jax.export.export(flat(function), **options)(*specs)


def write(content, name="model.mlirbc"):
    path = harness.scratch() / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def names(inputs, outputs):
    """The flags that name so many inputs and outputs."""
    sides = [("--inputs", "x", inputs), ("--outputs", "y", outputs)]
    listed = [(flag, ",".join(f"{x}{n}" for n in range(count))) for flag, x, count in sides]
    return [word for flag, given in listed if given for word in (flag, given)]


def results(function, calls):
    """A dict of JAX's outputs for each call."""
    run = flat(function)
    return [{f"y{n}": np.asarray(y) for n, y in enumerate(run(*as_tuple(x)))} for x in calls]


def convert(exported, *flags):
    named = names(len(exported.in_avals), len(exported.out_avals))
    return harness.convert(write(exported.mlir_module_serialized), *named, *flags)


def check(function, calls, *flags, shapes=None, tolerance=harness.TOLERANCE, **options):
    converted = convert(export(function, calls[0], shapes), *flags)
    return converted.matches(calls, results(function, calls), tolerance, **options)


def refused(function, example, text, *flags, shapes=None):
    exported = export(function, example, shapes)
    return harness.refused(write(exported.mlir_module_serialized), text, *flags)


def serialize(text, version=None):
    """Text as bytecode, for the oldest version that is read unless another is given."""
    with mlir.make_ir_context():
        return stablehlo.serialize_portable_artifact(ir.Module.parse(text), version or "1.0.0")


def generic(text):
    with mlir.make_ir_context():
        return ir.Module.parse(text).operation.get_asm(print_generic_op_form=True)


def ops_in(text):
    """The names that `tflite-fuse ops` has for the ops in a module."""
    named = re.findall(r"\b(?:stablehlo|chlo|sdy|func|builtin)\.\w+", text)
    return {*named, *re.findall(r"custom_call @[\w.]+", text)}


def initialized(module, *inputs):
    """A Flax module as a function, with every weight off its first value."""
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)

    def draw(path, weight):
        noise = harness.floats(*weight.shape, scale=max(1, np.prod(weight.shape[:-1])) ** -0.5)
        return jnp.asarray(1 + abs(noise) if "var" in str(path) else noise)

    weights = jax.tree.map_with_path(draw, shapes)
    return lambda *inputs: module.apply(weights, *inputs)
