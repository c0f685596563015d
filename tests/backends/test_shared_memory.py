"""Kernels that write over their operand must leave alone what other operators still read."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from harness import check, export, floats, spec

WRITERS = {
    "add": lambda x, y: x + y,
    "subtract from": lambda x, y: y - x,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / (tf.abs(y) + 1),
    "softmax": lambda x, y: tf.nn.softmax(x),
    "update": lambda x, y: xla.dynamic_update_slice(x, y[:1], tf.cast(y[0, :2] > 9, tf.int32)),
    "bits": lambda x, y: tf.cast(tf.bitcast(x, tf.int32) * tf.cast(y > 9, tf.int32), tf.float32),
}
VIEWS = {
    "constant": lambda x, y: tf.reshape(x, [-1, 3]),
    "computed": lambda x, y: tf.reshape(x, tf.shape(y)),
}


def read_twice(view, writer):
    def serve(x, y):
        shared = tf.sin(x) + x
        written = tf.cos(writer(view(shared, y), y))
        return tf.maximum(shared, tf.reduce_min(written) - 9), written

    return serve


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_tensor_outlives_a_write_to_its_view(writer, view, batch):
    serve = read_twice(VIEWS[view], WRITERS[writer])
    model = export(serve, spec(batch, 6), spec(batch and 2 * batch, 3))
    check(model, [(floats(batch or n, 6), floats(2 * (batch or n), 3)) for n in (1, 4, 2)])


def test_a_tensor_in_a_loop_outlives_a_write_to_its_view():
    step = read_twice(VIEWS["constant"], WRITERS["multiply"])
    serve = lambda x, y: tf.map_fn(lambda row: step(row, y)[0], x)
    check(export(serve, spec(3, 2, 6), spec(4, 3)), [(floats(3, 2, 6), floats(4, 3))])


def test_a_view_of_a_tensor_with_its_own_memory_needs_no_guard():
    def serve(x):
        own = tf.sin(x)
        return tf.cos(tf.reshape(own, [4, 3]) * np.float32([1, 2, 3])), tf.abs(own)

    assert check(export(serve, spec(2, 6)), [floats(2, 6)]).operators["RESHAPE"] == 1


BY_DATA = {
    "softmax": lambda x, n: tf.nn.softmax(tf.reshape(x, [n * 2 + 4, -1])),
    "expand": lambda x, n: tf.expand_dims(x, n),
    "concat": lambda x, n: tf.concat([x, x * 2], n),
    "roll": lambda x, n: tf.roll(x, 1, n),
    "split": lambda x, n: tf.split(x, 2, n),
    "loop": lambda x, n: tf.while_loop(
        lambda i, _: i < n + 3,
        lambda i, total: (
            i + 1,
            total + tf.reduce_sum(tf.reduce_max(tf.reshape(x * 2, [i, -1]), 1)),
        ),
        (1, 0.0),
    )[1],
}


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("name", BY_DATA)
def test_a_shape_that_comes_from_data_changes_between_calls(name, batch):
    function = BY_DATA[name]
    model = export(lambda x, n: function(x + 1, n), spec(batch, 6, 4), spec(dtype=tf.int32))
    check(model, [(floats(2, 6, 4), np.int32(n)) for n in (0, 2, 1, 0)])
