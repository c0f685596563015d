"""Linear algebra. Up to 8 rows the steps are unrolled, and beyond that or at a dynamic dimension they loop."""

import numpy as np
import tensorflow as tf

from harness import floats
from sweep import row

raw, linalg = tf.raw_ops, tf.linalg


def regular(*batch, size):
    """Well conditioned, but with a zero in the corner, so that it needs pivoting."""
    matrices = floats(*batch, size, size, scale=0.2) + 2 * np.eye(size, dtype="float32")[::-1]
    matrices[..., 0, 0] = 0
    return matrices


def eliminations(x, y):
    return [
        linalg.inv(x),
        linalg.solve(x, y, adjoint=True),
        linalg.det(x),
        *raw.LogMatrixDeterminant(input=x),
    ]


def triangles(x, y):
    """Only one triangle of each operand may be read."""
    heavy = x + 4 * tf.eye(tf.shape(x)[-1])
    return [
        linalg.cholesky(heavy),
        linalg.triangular_solve(heavy, y),
        linalg.triangular_solve(heavy, y, lower=False, adjoint=True),
    ]


def least_squares(x, y):
    wide, penalty = linalg.matrix_transpose(x), np.float64(0.1)
    return [
        raw.MatrixSolveLs(matrix=matrix, rhs=sides, l2_regularizer=penalty, fast=fast)
        for matrix, sides in [(x, y), (wide, y[:, :3])]
        for fast in (True, False)
    ]


ELIMINATED = "MatrixInverse MatrixSolve MatrixDeterminant LogMatrixDeterminant"
SINGULAR = np.float32([[[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]]])
DEFICIENT = np.float32([[1, 0, 1, 2], [2, 0, 2, 0], [3, 0, 3, 1], [0, 0, 0, 4], [1, 0, 1, 1]])

ROWS = [
    row(
        ELIMINATED,
        eliminations,
        *(regular(2, 1, size=3), floats(2, 1, 3, 2)),
        shapes=[[None, 1, None, None], [None, 1, None, 2]],
        more=[(regular(3, 1, size=12), floats(3, 1, 12, 2))],
        folds=True,
    ),
    row("MatrixDeterminant", linalg.det, SINGULAR, folds=True),
    row("MatrixDeterminant", linalg.det, np.diag(np.float32([1e12] * 4 + [1e-12] * 4))),
    row(
        "Cholesky MatrixTriangularSolve",
        triangles,
        *(floats(2, 4, 4, scale=0.5), floats(3, 1, 4, 2)),
        shapes=[[None, 4, 4], None],
        more=[(floats(1, 4, 4, scale=0.5), floats(3, 1, 4, 2))],
        folds=True,
    ),
    row("MatrixSolveLs", least_squares, floats(2, 6, 3), floats(2, 6, 2), folds=True),
    row("MatrixSolveLs", lambda x, y: linalg.lstsq(x, y, fast=False), DEFICIENT, floats(5, 1)),
    row(
        "MatrixInverse",
        linalg.inv,
        regular(size=3).astype("float64"),
        refused="--float64-as-float32",
    ),
]
