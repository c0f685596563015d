"""Diagonals of matrices, and blocks of images."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from element_types import every_type, resized
from harness import floats, ints
from sweep import row

ALIGNMENTS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]
BANDS = [1, -2, (-1, 2), (1, 2), (-2, -1)]
BORDERS = [[1, 0], [0, 2]]


def parts(x):
    return [
        tf.linalg.diag_part(x, k=k, padding_value=9, align=a) for k in BANDS for a in ALIGNMENTS
    ]


def copied_bands(x, y):
    def copy(k, align):
        return tf.linalg.set_diag(x, tf.linalg.diag_part(y, k=k, align=align), k=k, align=align)

    return [copy(k, align) for k in BANDS for align in ALIGNMENTS]


def matrices(x):
    return [
        tf.linalg.diag(x, k=1, padding_value=7),
        tf.linalg.diag(x, k=-1, num_rows=4),
        tf.linalg.diag(x, k=1, num_rows=5, num_cols=4),
        tf.linalg.diag(x, k=(1, 2)),
        *(tf.linalg.diag(x, k=(-1, 0), num_cols=3, align=align) for align in ALIGNMENTS),
    ]


def one_diagonal(x, k):
    diagonal = tf.linalg.diag_part(x, k=k)
    return tf.linalg.diag(diagonal, k=k), tf.linalg.set_diag(x, -diagonal, k=k)


def older_versions(x):
    band = raw.MatrixDiagPartV2(input=x, k=[-1, 1], padding_value=5.0)
    main = raw.MatrixDiagPart(input=x)
    return [
        raw.MatrixDiag(diagonal=main),
        raw.MatrixSetDiag(input=-x, diagonal=main),
        raw.MatrixDiagV2(diagonal=band, k=[-1, 1], num_rows=-1, num_cols=-1, padding_value=2.0),
        raw.MatrixSetDiagV2(input=-x, diagonal=band, k=[-1, 1]),
    ]


def triangles(x):
    return [tf.linalg.band_part(x, *reach) for reach in [(-1, 0), (0, -1), (1, 2), (-1, -1)]]


def to_batch(block, borders):
    return lambda x: tf.space_to_batch(x, block, borders)


def to_space(block, borders):
    return lambda x: tf.batch_to_space(x, block, borders)


def round_trip(x):
    paddings, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1:3], [2, 3])
    blocks = tf.space_to_batch(x, [2, 3], paddings)
    return blocks, tf.batch_to_space(blocks, [2, 3], crops)


def channels_first(x):
    """Only XLA has this layout on a CPU."""
    return tf.nn.space_to_depth(x, 2, "NCHW"), tf.nn.depth_to_space(x, 2, "NCHW")


ROWS = [
    resized("MatrixBandPart", triangles, (2, 3, 4), (1, 5, 2), folds=True),
    row("MatrixBandPart", tf.linalg.band_part, ints(3, 3), *np.int64([1, -1])),
    every_type("MatrixDiagV3", tf.linalg.diag, 2, 3, without="string bool"),
    resized("MatrixDiagV3", tf.linalg.diag, (3,), (1,), (0,), operators={"MATRIX_DIAG": 1}),
    row("MatrixDiagV3", matrices, floats(2, 3), folds=True),
    resized("MatrixSetDiagV3", lambda x: tf.eye(tf.shape(x)[0], 3), (2,), (4,), folds=True),
    row("MatrixDiagPartV3", parts, floats(2, 3, 4), folds=True),
    resized("MatrixDiagPartV3", parts, (3, 4), (5, 3), make=ints),
    row("MatrixSetDiagV3", copied_bands, floats(2, 4, 3), floats(2, 4, 3), folds=True),
    row("MatrixSetDiagV3", tf.linalg.set_diag, ints(2, 4, 3), ints(2, 3)),
    row(
        "MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3",
        one_diagonal,
        floats(3, 4),
        1,
        more=[(floats(3, 4), -2)],
    ),
    row("MatrixSetDiagV3", tf.linalg.set_diag, floats(2, 3, 4), floats(2, 3), folds=True),
    row(
        "MatrixDiag MatrixDiagV2 MatrixDiagPart MatrixDiagPartV2 MatrixSetDiag MatrixSetDiagV2",
        older_versions,
        floats(2, 3, 4),
    ),
    row("Diag", tf.linalg.tensor_diag, floats(2, 3), folds=True),
    row("DiagPart", tf.linalg.tensor_diag_part, floats(2, 3, 2, 3), folds=True),
    every_type(
        "SpaceToBatchND", to_batch([2, 2], BORDERS), 2, 3, 2, 1, without="string bool complex64"
    ),
    row(
        "SpaceToBatchND",
        to_batch([3], [[1, 1]]),
        floats(2, 4, 2),
        operators={"SPACE_TO_BATCH_ND": 1},
        folds=True,
    ),
    resized(
        "SpaceToBatchND", to_batch([2, 1, 3], [*BORDERS, [1, 1]]), (2, 3, 2, 1, 2), (1, 5, 1, 4, 2)
    ),
    row("SpaceToBatchND", to_batch([2], [[1, 0]]), ints(2, 3)),
    resized("SpaceToBatchND BatchToSpaceND", round_trip, (1, 3, 4, 2), (2, 4, 2, 2)),
    resized("SpaceToBatchND BatchToSpaceND", round_trip, (1, 3, 4), (2, 4, 2)),
    every_type(
        "BatchToSpaceND", to_space([2, 2], BORDERS), 4, 2, 3, 1, without="string bool complex64"
    ),
    row(
        "BatchToSpaceND",
        to_space([3], [[1, 2]]),
        floats(6, 2, 2),
        operators={"BATCH_TO_SPACE_ND": 1},
        folds=True,
    ),
    row("BatchToSpaceND", to_space([2, 1, 2], [*BORDERS, [1, 1]]), floats(8, 2, 3, 2, 2)),
    row(
        "SpaceToBatch",
        lambda x: raw.SpaceToBatch(input=x, paddings=BORDERS, block_size=2),
        floats(1, 3, 2, 2),
    ),
    row(
        "BatchToSpace",
        lambda x: raw.BatchToSpace(input=x, crops=BORDERS, block_size=2),
        floats(4, 1, 2, 2),
    ),
    every_type("SpaceToDepth", lambda x: tf.nn.space_to_depth(x, 2), 1, 2, 4, 2),
    resized("SpaceToDepth", lambda x: tf.nn.space_to_depth(x, 3), (1, 3, 6, 2), (2, 6, 3, 2)),
    every_type("DepthToSpace", lambda x: tf.nn.depth_to_space(x, 2), 1, 2, 1, 8),
    resized("DepthToSpace", lambda x: tf.nn.depth_to_space(x, 2), (1, 3, 2, 4), (2, 1, 3, 4)),
    row(
        "SpaceToDepth DepthToSpace",
        tf.function(channels_first, jit_compile=True),
        floats(1, 8, 2, 4),
    ),
]
