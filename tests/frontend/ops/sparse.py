"""Sparse tensors."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from harness import floats, ints
from sweep import row

PLACES = np.int64([[2, 1], [0, 3], [2, 0]])
TABLE = floats(5, 2)


def sparse_to_dense(where, shape, values, default):
    return raw.SparseToDense(
        sparse_indices=where, output_shape=shape, sparse_values=values, default_value=default
    )


def sparse(ops, function, make=floats):
    """A row for a sparse matrix with entries out of order, which later is larger and has none."""

    def apply(*parts):
        return tf.nest.flatten(function(tf.SparseTensor(*parts)), expand_composites=True)

    return row(
        ops,
        apply,
        PLACES,
        make(3),
        np.int64([3, 4]),
        shapes=[[None, 2], [None], [2]],
        more=[(PLACES[:0], make(0), np.int64([6, 4]))],
    )


def products(x):
    multiply, table = tf.sparse.sparse_dense_matmul, TABLE[:4]
    return multiply(x, table), multiply(
        tf.sparse.transpose(x), table.T, adjoint_a=True, adjoint_b=True
    )


def ids(*shape):
    return ints(*shape, low=0, high=5, dtype=np.int64)


ROWS = [
    row(
        "SparseToDense",
        sparse_to_dense,
        np.int64([[0, 1], [2, 0]]),
        np.int64([3, 2]),
        floats(2),
        7.0,
        folds=True,
    ),
    row("SparseToDense", sparse_to_dense, [1, 3], [5], True, False),
    row("SparseToDense", sparse_to_dense, 1, [3], 4, -1),
    sparse("SparseReorder", lambda x: tf.sparse.to_dense(tf.sparse.reorder(x))),
    sparse(
        "SparseReshape", lambda x: [tf.sparse.reshape(x, [2, -1, 3]), tf.sparse.reshape(x, [-1])]
    ),
    sparse("SparseFillEmptyRows", lambda x: tf.sparse.fill_empty_rows(x, 7.0)),
    sparse("SparseTensorDenseMatMul", products),
    sparse("SparseTensorDenseAdd", lambda x: tf.sparse.add(x, tf.ones(x.dense_shape))),
    sparse("SparseBincount", lambda x: tf.math.bincount(x, minlength=5, axis=-1), ids),
    sparse(
        "SparseSegmentMean",
        lambda x: tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), x),
        ids,
    ),
]
