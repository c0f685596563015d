"""Reductions over segments, and ragged tensors."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from element_types import words
from harness import floats, ints
from sweep import row

UNSORTED = [2, -1, 0, 2]
SORTED = [1, 1, 3, 3]
SPLITS = np.int64([0, 2, 2, 5])
NOTHING = np.int32([])
Ragged = tf.RaggedTensor


def unsorted(kind, dtypes):
    function = getattr(tf.math, f"unsorted_segment_{kind.lower()}")
    name = f"UnsortedSegment{kind}"
    return [
        row(
            name,
            function,
            *(floats(4, 2), UNSORTED, 4),
            shapes=[[None, 2], [None], []],
            more=[(floats(0, 2), NOTHING, 2), (floats(0, 2), NOTHING, 0)],
        ),
        row(
            name,
            lambda ids, *xs: [function(x, ids, 4) for x in xs],
            np.int64(UNSORTED).reshape(2, 2),
            *(ints(2, 2, low=0, dtype=dtype) for dtype in dtypes),
        ),
    ]


def in_order(kind, make=floats):
    return row(
        f"Segment{kind}",
        getattr(tf.math, f"segment_{kind.lower()}"),
        *(make(4, 2), SORTED),
        shapes=[[None, 2], [None]],
        more=[(make(0, 2), NOTHING)],
    )


def sparse(kind, function):
    names = f"SparseSegment{kind} SparseSegment{kind}WithNumSegments"

    def both(x, picks, ids):
        return function(x, picks, ids), function(x, picks, ids, num_segments=6)

    return row(names, both, floats(3, 2), [2, 0, 1, 2], SORTED)


def ragged(ops, function, make=floats, inner=(), **options):
    """A row for a ragged tensor, which later has other rows, only empty ones, and none."""
    others = [[0, 1, 4], [0, 0], [0]]
    return row(
        ops,
        lambda values, splits: function(Ragged.from_row_splits(values, splits, validate=False)),
        *(make(5, *inner), SPLITS),
        shapes=[[None, *inner], [None]],
        more=[(make(splits[-1], *inner), np.int64(splits)) for splits in others],
        **options,
    )


def parts(x):
    return tf.nest.flatten(x, expand_composites=True)


def nested(values, inner, outer):
    return Ragged.from_nested_row_splits(values, [outer, inner])


def from_ids(values, inner, outer):
    return Ragged.from_nested_value_rowids(values, [outer, inner], [3, 4]).to_tensor()


def dense_bincount(binary):
    return lambda x, weights: raw.DenseBincount(
        input=x, size=4, weights=weights, binary_output=binary
    )


NARROW = ["float16", "int8", "uint8", "int16", "int32"]
ROWS = [
    *unsorted("Sum", [*NARROW, "uint32", "int64"]),
    *unsorted("Prod", NARROW),
    *unsorted("Max", NARROW),
    *unsorted("Min", NARROW),
    row(
        "UnsortedSegmentMax",
        tf.math.unsorted_segment_max,
        ints(4, dtype="int64"),
        UNSORTED,
        3,
        refused="int64",
    ),
    *map(in_order, ["Sum", "Mean", "Prod", "Max", "Min"]),
    in_order("Mean", ints),
    sparse("Sum", tf.sparse.segment_sum),
    sparse("Mean", tf.sparse.segment_mean),
    sparse("SqrtN", tf.sparse.segment_sqrt_n),
    row(
        "Bincount",
        lambda x, n, w: raw.Bincount(arr=x, size=n, weights=w),
        [[1, 5], [1, 0]],
        3,
        floats(2, 2),
    ),
    row("Bincount", lambda x: raw.Bincount(arr=x, size=3, weights=np.int64([])), [1, 5, 1]),
    row("DenseBincount", dense_bincount(False), ints(2, 5, low=0, high=6), floats(2, 5)),
    row("DenseBincount", dense_bincount(True), ints(2, 5, low=0, high=6, dtype="int64"), floats(0)),
    row("DenseBincount", lambda x: tf.math.bincount(x, axis=-1), ints(7, low=0)),
    row(
        "RaggedBincount",
        lambda x, s: tf.math.bincount(Ragged.from_row_splits(x, s), axis=-1),
        ints(5, low=0),
        SPLITS,
    ),
    ragged("RaggedTensorToTensor", lambda x: x.to_tensor(-1), ints),
    ragged(
        "RaggedTensorToTensor", lambda x: x.to_tensor([7.0, 8.0], shape=[4, 2, None]), inner=[2]
    ),
    ragged("RaggedTensorToTensor", lambda x: x.to_tensor(shape=tf.stack([-1, x.nrows() + 1]))),
    ragged("RaggedTensorToTensor", lambda x: x.to_tensor(), words, refused="string"),
    row(
        "RaggedTensorToTensor",
        lambda *xs: nested(*xs).to_tensor(),
        floats(5),
        SPLITS,
        np.int64([0, 0, 2, 3]),
        folds=True,
    ),
    row(
        "RaggedTensorToTensor", from_ids, floats(4), np.int64([0, 2, 2, 3]), np.int64([0, 0, 0, 2])
    ),
    ragged("UnsortedSegmentSum", lambda x: tf.reduce_sum(x, 1), inner=[2]),
    ragged("RaggedTensorToSparse", lambda x: parts(x.to_sparse()), inner=[2]),
    row(
        "RaggedTensorToSparse",
        lambda *xs: parts(nested(*xs).to_sparse()),
        words(5),
        SPLITS,
        np.int64([0, 0, 2, 3]),
    ),
    row("RaggedRange", lambda *xs: parts(tf.ragged.range(*xs)), [0, 5, 9], [4, 5, 2], [3, 1, -2]),
    row(
        "RaggedRange",
        lambda n: parts(tf.ragged.range(n, row_splits_dtype=tf.int32)),
        np.int64([2, -1, 3]),
    ),
    row("RaggedRange", lambda n: parts(tf.ragged.range(0.5, n, 0.75)), 3.0),
    row(
        "RaggedGather",
        lambda x, s, i: parts(tf.gather(Ragged.from_row_splits(x, s), i)),
        words(5),
        SPLITS,
        [2, 1, 0, 2],
    ),
    row(
        "RaggedGather",
        lambda i, *xs: parts(tf.gather(nested(*xs), i)),
        [[2, 1], [0, 1]],
        floats(5, 2),
        SPLITS,
        np.int64([0, 0, 2, 3]),
    ),
]
