"""float64 that comes from integers, which must have TensorFlow's bits, and `--float64-as-float32`."""

import numpy as np
import tensorflow as tf

from harness import floats, ints
from sweep import row

NARROW = {"flags": ("--float64-as-float32",)}


def arithmetic(x, y):
    """Each result shows as its bits. The tiny term hides the sign of a zero."""
    p, q = x / y, tf.cast(y, tf.float64) * 0.1
    reals = [p, q, p + q, p - q, p * q, p // q, -tf.sqrt(abs(p)), tf.minimum(p, q), q**2]
    reals += [tf.round(p), tf.floor(q), tf.math.ceil(q), tf.reduce_mean([p, q], 0)]
    return [
        *(tf.bitcast(r + 1e-300, tf.int64) for r in reals),
        p < q,
        p * tf.cast(y, tf.float64) == tf.cast(x, tf.float64),
    ]


def crop_and_shrink(x):
    x = tf.image.central_crop(x, 0.7)
    size = tf.shape(x)[1:3]
    scale = tf.cond(size[0] > size[1], lambda: 7 / size[0], lambda: 7 / size[1])
    return tf.image.resize(x, tf.cast(tf.cast(size, tf.float64) * scale, tf.int32))


def layer(x):
    # 49 * (1 / 49) is just below 1 in float64, and 1 in float32.
    count = tf.maximum(tf.shape(x)[0], 1) * 49
    y = tf.nn.softmax(tf.nn.softplus(x @ WEIGHTS)) / tf.cast(count, tf.float64) ** 0.5
    return [y, tf.argmax(y, 1), tf.cast(1 / count * tf.cast(count, tf.float64), tf.int32)]


WEIGHTS = floats(3, 4, dtype="float64")
NUMERATORS, DIVISORS = (
    np.concatenate([ints(300, low=-limit, high=limit) for limit in limits])
    for limits in ([60, 2**31, 60, 2**31], [60, 60, 2**31, 2**31])
)

ROWS = [
    row("RealDiv Sqrt Round", arithmetic, NUMERATORS, np.where(DIVISORS, DIVISORS, 2)),
    row(
        "RealDiv Cast",
        crop_and_shrink,
        floats(1, 10, 20, 1),
        shapes=[[1, None, None, 1]],
        more=[floats(1, 69, 30, 1), floats(1, 40, 11, 1)],
    ),
    row(
        "MatMul Softplus",
        layer,
        floats(1, 3, dtype="float64"),
        shapes=[[None, 3]],
        more=[floats(5, 3, dtype="float64")],
        **NARROW,
    ),
]
