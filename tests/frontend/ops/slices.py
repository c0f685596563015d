"""Slices, and writes into them."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from element_types import every_type, resized
from harness import floats, ints
from sweep import row

ONE_SLICE = {"STRIDED_SLICE": 1}


def run_time(number):
    """The number, in a form that conversion cannot fold."""
    return tf.cast(tf.random.uniform([]), tf.int32) + number


def assign(x, update):
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=x, begin=[1, 0], end=[0, 0], strides=[2, -1], value=update, begin_mask=2, end_mask=3
    )


ROWS = [
    every_type("StridedSlice", lambda x: x[1:, ::-2], 3, 4),
    row("StridedSlice", lambda x: x[..., None, 1::2][::-1, 0], floats(2, 3, 5), folds=True),
    row("StridedSlice", lambda x: x[:, None, ..., None], floats(2, 3), operators={"RESHAPE": 1}),
    row("StridedSlice", lambda x: [x[2:1], x[:0], x[5:], x[-9:9]], floats(3, 2), folds=True),
    resized("StridedSlice", lambda x: x[:, -1], (2, 3, 4), (1, 1, 4), operators=ONE_SLICE),
    resized("StridedSlice", lambda x: x[:, 1:3], (2, 4), (5, 4), (0, 4), operators=ONE_SLICE),
    resized("StridedSlice", lambda x: x[:3], (5, 2), (2, 2), (0, 2), operators=ONE_SLICE),
    resized("StridedSlice", lambda x: [x[2:], x[-3:], x[1:-2]], (5, 2), (2, 2), (1, 2)),
    resized("StridedSlice", lambda x: [x[:0], x[:, 2:1]], (5, 3), (2, 3)),
    resized("StridedSlice", lambda x: x[: tf.shape(x)[0] // 2, tf.shape(x)[1] - 1], (5, 2), (1, 3)),
    row("StridedSlice", lambda x: x[:, :, 1:, :2, :, 1:], floats(2, 1, 2, 3, 1, 2, 2, 2)),
    row("StridedSlice", lambda x, i: x[:, i], floats(2, 3), 1, more=[(floats(2, 3), -3)]),
    row(
        "StridedSlice",
        lambda x, start, end, step: x[None, start:end:step, 1],
        *(floats(6, 2), 1, 5, 2),
        more=[(floats(6, 2), -1, -9, -3), (floats(6, 2), 4, 2, 1)],
        folds=True,
    ),
    row("StridedSlice", lambda x, end: x[:end], floats(4), np.int64(2**40)),
    every_type("Slice", lambda x: tf.slice(x, [run_time(1), 1], [2, -1]), 3, 4),
    resized("Slice", lambda x: tf.slice(x, [0, 1], [-1, 2]), (2, 4), (0, 4), operators=ONE_SLICE),
    resized("Slice", lambda x: tf.slice(x, [1, 0], [2, -1]), (3, 4), (5, 1), folds=True),
    resized("Slice", lambda x: tf.slice(x, [0, 0], tf.shape(x) // 2), (3, 4), (5, 1)),
    row(
        "Slice", lambda x, i: tf.slice(x, [i, 0], [2, 3]), floats(4, 3), 2, more=[(floats(4, 3), 0)]
    ),
    row(
        "Slice",
        tf.slice,
        *(ints(4, 3), np.int64([1, 0]), np.int64([-1, 2])),
        more=[(ints(4, 3), np.int64([4, 1]), np.int64([0, -1]))],
    ),
    row(
        "XlaDynamicSlice",
        tf.function(lambda x, at: xla.dynamic_slice(x, at, [2, x.shape[1] - 1]), jit_compile=True),
        *(floats(4, 3), np.int32([1, -1])),
        shapes=[[None, 3], [2]],
        more=[(floats(5, 3), np.int32([4, 7]))],
    ),
    row("XlaDynamicUpdateSlice", xla.dynamic_update_slice, floats(4, 3), floats(2, 2), [3, -1]),
    row("XlaDynamicUpdateSlice", xla.dynamic_update_slice, ints(4), ints(1), np.int64([2])),
    row("TensorStridedSliceUpdate", assign, floats(4, 3), floats(2, 3), folds=True),
    row(
        "TensorStridedSliceUpdate",
        assign,
        *(ints(4, 3), ints(3)),
        shapes=[[None, 3], [3]],
        more=[(ints(7, 3), ints(3))],
    ),
]
