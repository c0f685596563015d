"""Axes, permutations and block shapes that are inputs of the model."""

import numpy as np
import tensorflow as tf

from harness import floats
from sweep import row


def along(x, axis):
    return [
        tf.concat([x, tf.expand_dims(tf.reduce_max(x, axis), axis)], axis),
        *tf.split(x, 2, axis),
        *tf.split(x, [1, -1], axis),
        tf.gather(x, [[1], [0], [1]], axis=axis),
        tf.reverse(x, [axis]),
        tf.argmin(tf.cast(x * 9, tf.int64), axis),
        tf.roll(x, 1, axis),
        tf.math.cumprod(x, axis),
    ]


def blocks(x, block):
    border = tf.zeros([block.shape[0], 2], tf.int32)
    batched = tf.space_to_batch(x, block, border)
    return [batched, tf.batch_to_space(batched * 2, block, border)]


X, IMAGES = floats(2, 4, 6), floats(1, 4, 6, 2)

ROWS = [
    row(
        "ConcatV2 ExpandDims Split SplitV GatherV2 ReverseV2 Roll Cumprod",
        along,
        *(X, np.int32(1)),
        shapes=[[None, 4, 6], []],
        more=[(floats(4, 4, 6), np.int32(axis)) for axis in (0, -1)],
    ),
    row(
        "Transpose",
        lambda x, order: tf.transpose(tf.transpose(x, order), [1, 0, 2]),
        *(X, np.int64([2, 0, 1])),
        more=[(X, np.int64([0, 2, 1]))],
    ),
    row(
        "SpaceToBatchND BatchToSpaceND",
        lambda x, block: [blocks(x, block), blocks(x, block[:1])],
        *(IMAGES, np.int32([2, 3])),
        more=[(IMAGES, np.int32([4, 1]))],
    ),
]
