"""Greedy CTC decoding and set operations, which both give sparse tensors."""

import numpy as np
import tensorflow as tf

from harness import floats, ints
from sweep import row


def parts(sparse):
    return [sparse.indices, sparse.values, sparse.dense_shape, tf.sparse.to_dense(sparse, -1)]


def decode(scores, lengths):
    results = []
    for options in ({}, {"merge_repeated": False, "blank_index": 0}):
        (decoded,), cost = tf.nn.ctc_greedy_decoder(scores, lengths, **options)
        results += [*parts(decoded), cost]
    return results


def dense_sets(x, y):
    sets = [tf.sets.intersection(x, y), tf.sets.union(x, y), tf.sets.difference(x, y, False)]
    return [part for one in sets for part in parts(one)]


def sparse_sets(x, y):
    shared, only_x = tf.sets.intersection(x, y), tf.sets.difference(x, y)
    return [*parts(tf.sets.difference(y, shared)), tf.sets.size(tf.sets.union(shared, only_x))]


ALL_BLANK = np.float32([0, 0, 1]) + floats(4, 1, 3, scale=0.1)

ROWS = [
    row(
        "CTCGreedyDecoder",
        decode,
        *(floats(9, 3, 3), np.int32([9, 0, 6])),
        shapes=[[None, None, 3], [None]],
        more=[(ALL_BLANK, np.int32([4]))],
    ),
    row(
        "DenseToDenseSetOperation",
        dense_sets,
        *(ints(2, 2, 6, low=-3, high=4), ints(2, 2, 4, low=-3, high=4)),
        shapes=[[None, 2, None], [None, 2, None]],
        more=[(ints(1, 2, 3, high=0), ints(1, 2, 2, low=0)), (ints(1, 2, 0), ints(1, 2, 3))],
    ),
    row(
        "DenseToSparseSetOperation SparseToSparseSetOperation SetSize",
        sparse_sets,
        *(ints(3, 5, low=0, high=6, dtype="int64"), ints(3, 4, low=0, high=6, dtype="int64")),
    ),
]
