"""Random numbers that a seed decides. Those of a stateful generator are in `test_random.py`."""

import numpy as np
import tensorflow as tf

from harness import floats
from sweep import row

SEED = np.int32([7, -3])


def uniform_at(counter):
    key = tf.constant([2**63 + 9], tf.uint64)
    algorithm = tf.raw_ops.StatelessRandomGetAlg()
    return tf.raw_ops.StatelessRandomUniformV2(shape=[11], key=key, counter=counter, alg=algorithm)


ROWS = [
    row(
        "StatelessRandomUniformV2 StatelessRandomGetKeyCounter",
        lambda seed: [tf.random.stateless_uniform(shape, seed) for shape in ([3, 5], [], [0])],
        SEED,
        more=[np.int32([0, 0])],
        tolerance=0,
        folds=True,
    ),
    row(
        "StatelessRandomNormalV2",
        lambda x, seed: x + tf.random.stateless_normal(tf.shape(x), seed),
        floats(2, 3),
        np.int64([2**40, 1]),
        shapes=[[None, 3], [2]],
        more=[(floats(999, 3), np.int64([-1, 5]))],
    ),
    row(
        "StatelessRandomUniformIntV2",
        lambda seed: tf.random.stateless_uniform([9], seed, -5, 2**31 - 1, tf.int32),
        SEED,
    ),
    row("StatelessRandomGetAlg", uniform_at, np.uint64([2**64 - 2, 5]), tolerance=0),
    row(
        "StatelessRandomUniformV2",
        lambda seed: tf.random.stateless_uniform([2], seed, dtype=tf.half),
        SEED,
        refused="float16",
    ),
]
