"""Ops that join, cut, reorder or pad tensors."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from element_types import every_type, resized, words
from harness import complexes, floats, ints
from sweep import row

DEEP = (2, 1, 2, 3, 1, 2, 2)


def twice(x):
    return tf.transpose(tf.transpose(x, [1, 2, 0]), [1, 2, 0])


def reversed_prefixes(x):
    lengths = tf.range(tf.shape(x)[2]) % 3
    return [tf.reverse_sequence(x, lengths, axis, 2) for axis in (0, 1)]


def padded(paddings, mode="CONSTANT", fill=0):
    return lambda x: tf.pad(x, paddings, mode, fill)


ROWS = [
    every_type("ConcatV2", lambda x: tf.concat([x, x[:, :1]], -1), 2, 3, without="string"),
    row("ConcatV2", lambda x: tf.concat([x, x], 0), words(2), refused="string"),
    row("ConcatV2", lambda *xs: tf.concat(xs, 1), *(floats(2, n) for n in range(8)), folds=True),
    resized("ConcatV2", lambda x: tf.concat([x, tf.tanh(x)], 1), (2, 3), (0, 3), (2, 0), (1, 1)),
    resized("ConcatV2", lambda x: tf.concat([x, -x], 3), DEEP, (3, 1, 2, 1, 1, 2, 4)),
    row("Concat", lambda x, y: raw.Concat(concat_dim=0, values=[x, y]), ints(2), ints(3)),
    every_type("Pack", lambda x: tf.stack([x[0], x[1]], -1), 2, 3, without="string"),
    row("Pack", lambda *xs: tf.stack(xs, 1), floats(2, 3), floats(2, 3), folds=True),
    resized("Pack", lambda x: [tf.stack([x]), tf.stack([x, -x], 1)], (2, 3), (0, 1)),
    every_type("Unpack", lambda x: tf.unstack(x, axis=-1), 2, 3),
    resized("Unpack", lambda x: tf.unstack(x, axis=1), (2, 3), (0, 3)),
    row("Unpack", tf.unstack, floats(2, 3), operators={"UNPACK": 1}),
    row("Unpack", lambda x: tf.unstack(x, 2), floats(2), shapes=[[None]], folds=True),
    every_type("Split", lambda x: tf.split(x, 2, 1), 2, 4),
    resized("Split", lambda x: tf.split(x, 3, -1), (2, 6), (1, 3), (0, 3), operators={"SPLIT": 1}),
    row("Split", lambda x: tf.split(x, 2, 2), floats(*DEEP), folds=True),
    every_type("SplitV", lambda x: tf.split(x, [1, -1], 1), 2, 4, without="uint32 uint64"),
    row("SplitV", lambda x: tf.split(x, [2, 2]), floats(4, 3), operators={"SPLIT": 1}),
    row("SplitV", lambda x: tf.split(x, [1, 0, 3]), floats(4, 3), folds=True),
    resized("SplitV", lambda x: tf.split(x, [1, -1]), (4, 3), (1, 3)),
    row("SplitV", tf.split, floats(5), np.int64([2, 3]), more=[(floats(5), np.int64([-1, 0]))]),
    every_type("Transpose", tf.transpose, 2, 3),
    row("Transpose", twice, floats(2, 3, 4), operators={"TRANSPOSE": 1}, folds=True),
    row("Transpose", tf.transpose, floats(1, 3, 1), operators={"RESHAPE": 1}),
    resized("Transpose", lambda x: tf.transpose(x, [2, 0, 1]), (2, 3, 4), (1, 3, 0), (3, 3, 1)),
    resized("Transpose", lambda x: tf.transpose(x, [5, 6, 0, 1, 3, 4, 2]), DEEP, (3, *DEEP[1:])),
    row("Transpose", tf.transpose, floats(*DEEP)),
    row("Transpose", tf.transpose, floats(2, 3), [1, 0]),
    row("ConjugateTranspose", lambda x: raw.ConjugateTranspose(x=x, perm=[1, 0]), floats(2, 3)),
    row("ConjugateTranspose", lambda x: tf.transpose(x, conjugate=True), complexes(2, 3)),
    every_type("ReverseV2", lambda x: tf.reverse(x, [-1]), 2, 3),
    resized("ReverseV2", lambda x: tf.reverse(x, [2, 0]), (2, 3, 4), (0, 3, 2), folds=True),
    row("ReverseV2", lambda x: tf.reverse(x, [3]), floats(*DEEP)),
    resized("ReverseV2", lambda x: tf.reverse(x, [1]), (2, 3, 4), (2, 3, 0)),
    resized(
        "ReverseV2", lambda x: tf.reverse(x, [1]), (2, 3, 4), (0, 0, 4), operators={"REVERSE_V2": 1}
    ),
    resized("ReverseSequence", reversed_prefixes, (3, 2, 4), (2, 2, 0), (4, 2, 1)),
    every_type("ReverseSequence", lambda x: tf.reverse_sequence(x, [2, 0], 1), 2, 3),
    row(
        "ReverseSequence", lambda x, n: tf.reverse_sequence(x, n, 0, 2), floats(4, 2, 3), [4, 1, 3]
    ),
    row("Roll", lambda x: tf.roll(x, [1, -5, 3], [0, -1, 0]), floats(3, 4), folds=True),
    resized("Roll", lambda x: tf.roll(x, 2, 0), (3, 2), (1, 2), (0, 2)),
    row("Roll", lambda x, n: tf.roll(x, n, 1), ints(2, 5), np.int64(-7)),
    every_type("Pad", padded([[1, 0], [0, 2]]), 2, 3, without="string"),
    resized("Pad", padded([[0, 0], [1, 2]]), (2, 3), (1, 0), (0, 2), operators={"PAD": 1}),
    row("Pad", tf.pad, floats(2, 3), np.int64([[1, 0], [2, 1]]), folds=True),
    resized("Pad", padded([[0, 1]] + [[0, 0]] * 5 + [[2, 0]]), DEEP, (1, *DEEP[1:])),
    resized("Pad", lambda x: tf.pad(x, [[0, -tf.shape(x)[0] % 4]]), (5,), (4,), (0,)),
    every_type("PadV2", lambda x: tf.pad(x, [[1, 2]], constant_values=x[0]), 3, without="string"),
    row("PadV2", padded([[1, 1]] * 5, fill=-np.inf), floats(1, 2, 1, 2, 2), folds=True),
    every_type("MirrorPad", padded([[1, 0], [2, 2]], "REFLECT"), 2, 3),
    resized("MirrorPad", padded([[2, 1], [0, 3]], "SYMMETRIC"), (2, 3), (4, 5)),
    row("MirrorPad", lambda x, p: tf.pad(x, p, "REFLECT"), floats(4), [[3, 1]]),
]
