"""Reductions and scans along axes."""

import itertools

import numpy as np
import tensorflow as tf

from harness import bools, complexes, floats, ints, uniform
from sweep import row

raw = tf.raw_ops
NUMERIC = "Sum Mean Prod Max Min"
AXES = [[], [0], [-1], [2, 0], [0, 1, 2]]
FLAGS = list(itertools.product([False, True], repeat=2))
HIGH_RANK = (2, 1, 2, 3, 1, 2, 2)


def reduce(names, x, axes):
    ops = [getattr(raw, name) for name in names.split()]
    return [op(input=x, axis=axes, keep_dims=keep) for op in ops for keep in (False, True)]


def reductions(names, x, axes=AXES, **options):
    return row(names, lambda x: [reduce(names, x, np.int32(one)) for one in axes], x, **options)


def scans(name, x, **options):
    def apply(x):
        op = getattr(raw, name)
        return [op(x=x, axis=a, exclusive=e, reverse=r) for a in (0, -1) for e, r in FLAGS]

    return row(name, apply, x, **options)


def extremes(x, axes=(0, -1), **options):
    def apply(x):
        ops = itertools.product([tf.argmax, tf.argmin], axes, [tf.int32, tf.int64])
        return [op(x, axis, dtype) for op, axis, dtype in ops]

    return row("ArgMax ArgMin", apply, x, **options)


ROWS = [
    reductions(f"{NUMERIC} EuclideanNorm", floats(2, 3, 4), folds=True),
    reductions(NUMERIC, floats(1, 3, 1), folds=True),
    reductions(NUMERIC, floats(), [[]]),
    reductions(NUMERIC, floats(2, 3, 4), shapes=[[None, 3, None]], more=[floats(1, 3, 5)]),
    reductions("Sum Mean Prod", floats(2, 3, 1), shapes=[[None, 3, 1]], more=[floats(0, 3, 1)]),
    reductions(NUMERIC, floats(0, 2, 3), folds=True),
    reductions("Sum Prod Max Min", ints(0, 2, 3), folds=True),
    reductions(NUMERIC, uniform(2, 3, 2, low=0.5, dtype="float16"), tolerance=4e-3),
    *(
        reductions(NUMERIC, ints(2, 3, 4, low=-120, high=120).astype(t), [[0], [1, 2]], folds=True)
        for t in ("int8", "uint8", "int16", "int32", "int64")
    ),
    reductions("Mean", np.int32([2**31 - 1, 2**31 - 3]), [[0]]),
    reductions("Sum Mean", complexes(2, 3, 4), [[1]], folds=True),
    reductions("Sum", floats(2, 3, dtype="float64"), [[0]], refused="float64"),
    reductions("Any All", bools(2, 3, 2), folds=True),
    reductions("Any All", bools(2, 1, 2), shapes=[[None, 1, 2]], more=[bools(0, 1, 2)]),
    reductions(
        NUMERIC,
        floats(*HIGH_RANK),
        [[0, 3], [6]],
        shapes=[[None, *HIGH_RANK[1:-1], None]],
        more=[floats(3, *HIGH_RANK[1:-1], 1)],
    ),
    reductions("Sum Max", floats(2, 2, *HIGH_RANK), [[0, 5], range(9)]),
    row(
        NUMERIC,
        lambda x, axes: reduce(NUMERIC, x, axes),
        floats(2, 3, 4),
        np.int64([0, 2]),
        more=[(floats(2, 3, 4), np.int64([-2, 0]))],
    ),
    row("Sum", tf.reduce_sum, floats(2, 3), np.int32(1), more=[(floats(2, 3), np.int32(0))]),
    row(
        "Sum",
        tf.reduce_sum,
        *(floats(2, 3), np.int32([1])),
        shapes=[None, [None]],
        more=[(floats(2, 3), np.int32(axes)) for axes in ([0, 1], [])],
    ),
    row("L2Loss", lambda *xs: [tf.nn.l2_loss(x) for x in xs], floats(2, 3), floats(), folds=True),
    *(scans("Cumsum", ints(3, 4, dtype=t), folds=True) for t in ("float32", "int8", "int64")),
    scans("Cumsum", complexes(2, 3)),
    scans("Cumsum", floats(*HIGH_RANK)),
    scans("Cumsum", floats(2, 3), shapes=[[None, None]], more=[floats(0, 2), floats(4, 1)]),
    row("Cumsum", tf.cumsum, floats(2, 3), np.int64(1), more=[(floats(2, 3), np.int64(-2))]),
    scans("Cumprod", floats(5, 8), folds=True),
    scans("Cumprod", ints(1, 9, low=-2, dtype="int64"), folds=True),
    scans("Cumprod", floats(2, 3), shapes=[[None, None]], more=[floats(9, 1), floats(0, 4)]),
    # Few distinct values make ties, and long rows reach the kernel's vector code.
    *(
        extremes(ints(3, 70, low=0, high=4, dtype=t), folds=True)
        for t in ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
    ),
    extremes(np.int64([[2**60, 2**60 + 1, 2**60 - 1]])),
    extremes(floats(*HIGH_RANK)),
    extremes(floats(2, 3), shapes=[[None, None]], more=[floats(5, 1)]),
    extremes(np.float32([[-np.inf, -np.inf], [np.inf, np.inf]])),
    row("ArgMax", tf.argmax, floats(2, 3), np.int32(1), more=[(floats(2, 3), np.int32(0))]),
    row("ArgMax", lambda x: tf.argmax(x, 0, tf.int16), floats(4, 3)),
]
