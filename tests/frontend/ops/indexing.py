"""Ops that read or write by index, and ops that search."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from element_types import every_type, resized, words
from harness import bools, floats, ints
from sweep import row

PAIRS = [[2, 1], [0, 0], [2, 1]]
NO_PAIRS = np.zeros((0, 2), np.int32)


def indices(*shape, high=3, dtype=np.int32):
    return ints(*shape, low=0, high=high, dtype=dtype)


def gather(**options):
    return lambda x, i: tf.gather(x, i, **options)


def scatters(name, function, make=floats):
    return [
        row(name, function, make(3, 2, 2), np.int64(PAIRS), make(3, 2)),
        row(name, function, make(4), [[[3], [1]]], make(1, 2)),
        row(
            name,
            function,
            *(make(3, 2), PAIRS, make(3)),
            shapes=[[None, None], [None, 2], [None]],
            more=[(make(4, 5), [[3, 4]], make(1)), (make(1, 2), NO_PAIRS, make(0))],
        ),
    ]


def approx_top_k(x):
    return tf.math.approx_max_k(x, 2), tf.math.approx_min_k(x, 2, reduction_dimension=0)


def nth_elements(x, n):
    return [raw.NthElement(input=x, n=n, reverse=reverse) for reverse in (False, True)]


ROWS = [
    every_type("GatherV2", lambda x: [tf.gather(x, [2, 0], axis=1), tf.gather(x[0], [[1]])], 2, 3),
    row("GatherV2", tf.gather, floats(3, 2), 1, operators={"GATHER": 1}, folds=True),
    row("GatherV2", gather(axis=-1), floats(2, 3), indices(2, 2, dtype=np.int64), folds=True),
    row("GatherV2", gather(axis=2, batch_dims=1), floats(2, 4, 3, 2), indices(2, 5), folds=True),
    row("GatherV2", gather(axis=1, batch_dims=-1), ints(2, 3), indices(2, 4, dtype=np.int16)),
    row("GatherV2", gather(axis=1, batch_dims=1), words(2, 3), indices(2), folds=True),
    row(
        "GatherV2",
        tf.gather,
        *(floats(3, 2), indices(4)),
        shapes=[[None, None], [None]],
        more=[(floats(0, 2), indices(0)), (floats(3, 0), indices(2))],
    ),
    resized("GatherV2", lambda x: tf.gather([b"a", b"bb", b"c"], tf.shape(x)), (2,), (1,)),
    row("Gather", lambda x, i: raw.Gather(params=x, indices=i), floats(3, 2), indices(2)),
    every_type("GatherNd", lambda x: tf.gather_nd(x, PAIRS), 3, 2, 2),
    row("GatherNd", tf.gather_nd, floats(3, 2), np.int64([2, 1]), folds=True),
    row("GatherNd", tf.gather_nd, floats(3, 2), indices(2, 0), folds=True),
    row(
        "GatherNd", lambda x, i: tf.gather_nd(x, i, batch_dims=1), floats(2, 3, 2), indices(2, 4, 1)
    ),
    row(
        "GatherNd",
        tf.gather_nd,
        *(floats(3, 2), PAIRS),
        shapes=[[None, 2], [None, 2]],
        more=[(floats(0, 2), NO_PAIRS)],
    ),
    resized("GatherNd", lambda x: tf.gather_nd(x, PAIRS), (3, 2, 2), (4, 3, 1)),
    row(
        "GatherNd",
        lambda x, i: tf.gather_nd(x, i, bad_indices_policy="IGNORE"),
        *(floats(3, 2), PAIRS),
        refused="out of range",
    ),
    row("UnravelIndex", tf.unravel_index, [5, 22, 0], [2, 3, 4], folds=True),
    row("ScatterNd", tf.scatter_nd, PAIRS, floats(3, 2), [3, 2, 2]),
    row(
        "ScatterNd",
        lambda i, x: tf.scatter_nd(i, x, [3, 2]),
        np.int64(PAIRS),
        ints(3, dtype="int8"),
    ),
    row("ScatterNd", lambda i, x: tf.scatter_nd(i, x, [3, 2]), PAIRS, [True, False, True]),
    every_type(
        "TensorScatterUpdate",
        lambda x: tf.tensor_scatter_nd_update(x, [[2], [0]], x[:2]),
        *(3, 2),
        without="string",
    ),
    *scatters("TensorScatterUpdate", tf.tensor_scatter_nd_update),
    *scatters("TensorScatterAdd", tf.tensor_scatter_nd_add),
    *scatters("TensorScatterSub", tf.tensor_scatter_nd_sub, ints)[:1],
    *scatters("TensorScatterMax", tf.tensor_scatter_nd_max),
    row("TensorScatterMin", tf.tensor_scatter_nd_min, [np.inf, 1.0, 2.0], [[2], [2]], [0.5, 3.0]),
    row(
        "DynamicStitch",
        lambda i, x, y: tf.dynamic_stitch([i, 1], [x, y]),
        [2, 0, 1],
        floats(3, 2),
        floats(2),
        folds=True,
    ),
    row(
        "ParallelDynamicStitch",
        lambda i, x: raw.ParallelDynamicStitch(indices=[i], data=[x]),
        [[1], [0]],
        ints(2, 1),
    ),
    row(
        "DynamicPartition",
        lambda x, p: tf.dynamic_partition(x, p, 4),
        floats(5, 2),
        indices(5),
        folds=True,
    ),
    row("InvertPermutation", tf.math.invert_permutation, np.int64([2, 0, 3, 1]), folds=True),
    resized("Where", tf.where, (2, 3), (0, 2), (4, 1), make=bools, folds=True),
    row(
        "Where",
        lambda *xs: [tf.where(x) for x in xs],
        [0.0, np.nan, 0.5],
        np.int64([2**32, 0]),
    ),
    resized("Where", lambda x: tf.boolean_mask(x, x[:, 0] > 0), (6, 2), (0, 2), (1, 2)),
    every_type(
        "TopKV2",
        lambda x: tf.math.top_k(x, 2),
        *(2, 4),
        without="float64 uint64 bool complex64 string",
    ),
    resized("TopKV2", lambda x: [tf.sort(x), tf.argsort(x, 0)], (3, 4), (2, 1), make=ints),
    row(
        "TopKV2",
        lambda x, k: tf.math.top_k(x, k, index_type=tf.int64),
        floats(5),
        3,
        more=[(floats(5), 0)],
    ),
    row("TopKV2", tf.math.top_k, floats(3, dtype="float64"), refused="float64"),
    row("ApproxTopK", tf.function(approx_top_k, jit_compile=True), floats(3, 4)),
    row("NthElement", nth_elements, floats(2, 5), 1),
    row(
        "InTopKV2",
        lambda scores, targets: tf.math.in_top_k(targets, scores, 2),
        [[1, 3, 2], [1, 3, 2], [2, 2, 2], [1, np.nan, 5], [1, 2, 3], [1, 2, 3]],
        [0, 2, 1, 2, 5, -1],
    ),
    resized("Unique", tf.unique, (12,), (0,), make=indices),
    row("UniqueV2", lambda x: raw.UniqueV2(x=x, axis=[0], out_idx=tf.int64), [1.5, 0.0, 1.5]),
    row("UniqueWithCounts", tf.unique_with_counts, indices(9, dtype=np.int64)),
    row("UniqueWithCountsV2", lambda x: raw.UniqueWithCountsV2(x=x, axis=[0]), bools(5)),
    row("Unique", tf.unique, words(3), refused="string"),
    row("ListDiff", lambda x, y: raw.ListDiff(x=x, y=y), [4, 1, 3, 1], [3, 9], folds=True),
    row("LowerBound", tf.searchsorted, [[1.0, 2, 2, 5]], [[2.0, 0, 9]], folds=True),
    row("UpperBound", lambda x, y: tf.searchsorted(x, y, "right", tf.int64), [1, 2, 2], [2, 0]),
]
