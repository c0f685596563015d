"""Shape arithmetic, reshapes, and ops that make tensors."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from element_types import every_type, resized, words
from harness import floats, ints
from sweep import row

ONE_RESHAPE = {"RESHAPE": 1}


def heads(x):
    return tf.reshape(x, [tf.shape(x)[0], -1, 2, 3])


def there_and_back(x):
    return tf.reshape(tf.tanh(tf.reshape(x, [-1, 6])), tf.shape(x))


def grid(x):
    _, height, width = tf.unstack(tf.shape(x))
    return tf.reshape(x, [-1, height * width]), tf.fill([width, 2, height], 1.5)


ROWS = [
    resized("Shape", tf.shape, (2, 3), (0, 3), folds=True),
    resized("Shape", lambda x: tf.shape(x, tf.int64)[::-1], (2, 3, 1), (4, 3, 2)),
    resized("Shape", lambda x: tf.shape(x)[1], (2, 3), (4, 1), make=words),
    resized("ShapeN", lambda x: tf.shape_n([x, x[1:]], tf.int64), (2, 3), (4, 5)),
    resized("Size", lambda x: raw.Size(input=x, out_type=tf.int64), (2, 3, 4), (5, 3, 0)),
    row("Size Rank", lambda x: [raw.Size(input=x), raw.Rank(input=x)], floats(), folds=True),
    row("BroadcastArgs", tf.broadcast_dynamic_shape, [2, 1, 3], [4, 1], folds=True),
    resized(
        "BroadcastArgs",
        lambda x: [tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y)) for y in (x[0], x[:, 0])],
        (3, 1),
        (1, 4),
    ),
    every_type("Reshape", lambda x: tf.reshape(x, [3, -1]), 2, 3),
    resized("Reshape", heads, (2, 4, 6), (3, 4, 6), (0, 4, 6), operators=ONE_RESHAPE),
    resized("Reshape", heads, (2, 4, 6), (3, 1, 6), (0, 2, 6), (2, 0, 6)),
    resized("Reshape", there_and_back, (2, 4, 6), (3, 1, 6)),
    resized("Reshape Fill Unpack", grid, (2, 3, 4), (1, 2, 5)),
    resized("Reshape", lambda x: tf.reshape(x, [tf.shape(x)[0], 0]), (2, 0), (3, 0)),
    row(
        "Reshape",
        tf.reshape,
        floats(2, 6),
        np.int64([3, 4]),
        more=[(floats(2, 6), np.int64([-1, 1]))],
    ),
    row("Reshape", lambda x: tf.reshape(x, [-1, 0]), floats(2, 0, 3)),
    row("Reshape", lambda x: tf.reshape(x, []), floats(1, 1), folds=True),
    row("Reshape", lambda x: tf.reshape(x, [2, 1, 2, 1, 2, 1, 3]) + 1, floats(4, 6)),
    row("Reshape", tf.reshape, floats(6), [2, 3], shapes=[[6], [None]], refused="fixed length"),
    resized("ExpandDims", lambda x: tf.expand_dims(x, -1), (2, 3), (4, 3), operators=ONE_RESHAPE),
    resized("ExpandDims", lambda x: tf.expand_dims(x, 1), (2, 3), (4, 5), (0, 2)),
    row("ExpandDims", lambda x: tf.expand_dims(x, 0), floats(), folds=True),
    row("Squeeze", tf.squeeze, floats(1, 2, 1, 3), operators=ONE_RESHAPE, folds=True),
    row("Squeeze", lambda x: tf.squeeze(x, -1), floats(2, 1), shapes=[[None, None]]),
    resized("Squeeze", tf.squeeze, (2, 1), (1, 1), refused="depends on the dynamic dimensions"),
    every_type("Fill", lambda x: tf.fill([2, 3], x[0]), 1),
    row("Fill", tf.fill, [2, 3], 1.5, more=[([0, 2], 2.5), ([4, 1], 0.0)], folds=True),
    row("Fill", lambda x: tf.reduce_max(tf.fill([1100, 1000], x), 0), 2.0),
    resized(
        "ZerosLike OnesLike", lambda x: [raw.ZerosLike(x=x), raw.OnesLike(x=x)], (2, 3), (0, 1)
    ),
    resized("ZerosLike", lambda x: raw.ZerosLike(x=x), (2,), (3,), make=words),
    row("Empty", lambda n: raw.Empty(shape=n, dtype=tf.int64, init=True), [2, 3], folds=True),
    every_type("BroadcastTo", lambda x: tf.broadcast_to(x, [2, 3, 4]), 3, 1),
    row("BroadcastTo", tf.broadcast_to, floats(3, 1), np.int64([2, 3, 4]), folds=True),
    resized("BroadcastTo", lambda x: tf.broadcast_to(x[:1], tf.shape(x)), (2, 3), (4, 1)),
    resized("BroadcastTo", lambda x: tf.broadcast_to(x, [2, 3]), (1,), (3,)),
    every_type("Tile", lambda x: tf.tile(x, [2, 3]), 2, 2, without="uint16"),
    row("Tile", tf.tile, floats(2, 3), [2, 1], more=[(floats(2, 3), [0, 3])], folds=True),
    resized("Tile", lambda x: tf.tile(x[:1], [tf.shape(x)[0], 2]), (2, 3), (4, 3), (0, 3)),
    row("Tile", lambda x: tf.tile(x, [1, 2, 1, 1, 2, 1, 2]), floats(2, 1, 2, 1, 1, 2, 2)),
    row("Range", tf.range, 2, 11, 3, more=[(5, -4, -2), (3, 3, 1)], folds=True),
    row("Range", tf.range, *np.int64([2**40, 2**40 + 5, 2]), folds=True),
    row("Range", tf.range, 0.0, 300.0, 0.1, more=[(1.0, -2.0, -0.7)], tolerance=1e-6, folds=True),
    resized("Range", lambda x: tf.gather(x, tf.range(tf.shape(x)[0])), (3,), (0,), (1,)),
    row(
        "LinSpace",
        lambda start, stop, n: raw.LinSpace(start=start, stop=stop, num=n),
        *(1.0, 2.5, 4),
        more=[(3.0, 9.0, 1)],
        folds=True,
    ),
    row("OneHot", lambda i: tf.one_hot(i, 4), ints(2, 3, low=-1, high=6), operators={"ONE_HOT": 1}),
    row(
        "OneHot",
        lambda i: tf.one_hot(i, 3, 5, -5, 1),
        np.int64([[1, 2**32 + 1], [0, 2]]),
        folds=True,
    ),
    row("OneHot", lambda i, n: tf.one_hot(i, n, axis=0), np.uint8([1, 0]), 3, folds=True),
    every_type(
        "OneHot",
        lambda x: tf.one_hot([2, 0], 3, x[0], x[1]),
        2,
        without="uint32 uint64 string",
    ),
]
