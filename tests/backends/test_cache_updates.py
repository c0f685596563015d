"""The ways to write to a decoder's cache, which on a CPU all become updates in place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import jax_harness
import onnx_harness
import runtime
from harness import check, export, floats

LAYERS, LENGTH = 3, 130


def whole_by_update(cache, layer, kind, at, new):
    cache = jax.lax.dynamic_update_slice(
        cache, new[None, None, :, None], (layer, kind, 0, at, 0, 0)
    )
    return cache, cache[layer, kind]


def whole_by_index(cache, layer, kind, at, new):
    cache = cache.at[layer, kind, :, at].set(new)
    return cache, cache[layer][kind]


def put_back(cache, layer, kind, at, new):
    part = cache[layer, kind].at[:, at].set(new)
    return cache.at[layer, kind].set(part), part


@pytest.mark.parametrize("write", [whole_by_update, whole_by_index, put_back])
@pytest.mark.parametrize("batch", [1, 2])
def test_jax(write, batch):
    def step(cache, at, x):
        for layer in range(LAYERS):
            cache, keys = write(cache, layer, 0, at, jnp.tanh(x))
            cache, values = write(cache, layer, 1, at, x * 0.5)
            shares = jax.nn.softmax(jnp.einsum("bhd,bkhd->bhk", x, keys) / 8)
            x += jnp.einsum("bhk,bkhd->bhd", shares, values)
        return x, cache

    shape = (LAYERS, 2, batch, LENGTH, 2, 64)
    places = 0, 77, LENGTH - 1, LENGTH, -3, -LENGTH - 1
    calls = [(floats(*shape), np.int32(at), floats(batch, 2, 64)) for at in places]
    converted = jax_harness.check(step, calls, interpreted=False)
    assert not copies(converted, np.prod(shape)) - {"DYNAMIC_UPDATE_SLICE"}
    assert "SELECT_V2" not in copies(converted, np.prod(shape[2:]))


def copies(converted, size):
    """The operators whose result has this many elements."""
    model = Interpreter(str(converted.path))
    sizes = {it["index"]: np.prod(it["shape"]) for it in model.get_tensor_details()}
    return {op["op_name"] for op in model._get_ops_details() if sizes[op["outputs"][0]] == size}


def test_the_index_copy_of_pytorch():
    def step(o, cache, at, new):
        rows = o.Transpose(cache, perm=[2, 0, 1, 3])
        written = o.ScatterND(rows, o.Unsqueeze(at, [1]), o.Transpose(new, perm=[2, 0, 1, 3]))
        return o.Transpose(written, perm=[1, 2, 0, 3])

    first, *more = (
        (floats(1, 2, LENGTH, 64), np.int64([at]), floats(1, 2, 1, 64)) for at in (0, 77, -1)
    )
    converted = onnx_harness.check(step, *first, more=more)
    assert copies(converted, first[0].size) == {"DYNAMIC_UPDATE_SLICE"}


def test_a_row_that_tensorflow_refuses_stays_an_error():
    cache, new = floats(LENGTH, 1, 2, 64), floats(1, 1, 2, 64)
    calls = [(cache, np.int32([[at]]), new) for at in (0, 77, LENGTH)]
    converted = check(export(tf.tensor_scatter_nd_update, *calls[0]), calls[:2])
    assert copies(converted, cache.size) == {"DYNAMIC_UPDATE_SLICE"}
    with pytest.raises(runtime.Failure, match="out of bounds"):
        converted.run(calls[2:])
