"""Seeded programs that chain ops, loops and branches with dynamic shapes, compared with TensorFlow.

The sweep tests ops one at a time. This finds what goes wrong between them. Elements stay small whole
numbers, so that results are exact. `PROGRAMS=1000:3000` runs other seeds than the usual few.
"""

import os
import random

import numpy as np
import pytest
import tensorflow as tf

from harness import check, export, spec

STEPS = 9
MAX_RANK = 5
MAX_ELEMENTS = 5000


def small(x):
    return x % 7 - 3


def size(x, axis):
    return tf.shape(x)[axis]


def cut(axis, *bounds):
    return (slice(None),) * axis + (slice(*bounds),)


def weights(*shape):
    return np.float32(np.arange(np.prod(shape)).reshape(shape) * 5 % 3 - 1)


def widened(x, width=4):
    """Any tensor as `[n, m, width]`."""
    return tf.reshape(x, [size(x, 0), -1, 1]) * weights(width) + 1


def moved(x, axis):
    return tf.transpose(x, [axis, *(k for k in range(x.shape.rank) if k != axis)])


def collect(x, y, n):
    def step(i, rows):
        return i + 1, rows.write(i, x[i % size(x, 0)] + tf.reduce_sum(y))

    rows = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    return small(tf.while_loop(lambda i, _: i < size(y, 0) + n, step, (0, rows))[1].stack())


def grow(x, axis, n):
    dynamic = [None] * x.shape.rank
    return tf.while_loop(
        lambda i, _: i < n,
        lambda i, y: (i + 1, tf.concat([y, y[cut(axis, 1)] + 1], axis)),
        (0, x),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape(dynamic)),
    )[1]


def recur(x, y):
    """A simple RNN, which fuses. Its state comes from another tensor."""

    def step(h, row):
        return tf.nn.relu6(row @ weights(4, 3) + h @ weights(3, 3))

    rows = widened(x)
    return tf.scan(step, rows, tf.zeros([size(rows, 1), 3]) + tf.reduce_sum(y) % 2)


# Each takes two tensors, an axis of the first, and a number from 1 to 3.
OPS = [
    lambda x, y, a, n: small(x + y),
    lambda x, y, a, n: small(x * y),
    lambda x, y, a, n: tf.maximum(x, y) - n,
    lambda x, y, a, n: tf.where(x > y, x, y * 2),
    lambda x, y, a, n: tf.nn.relu(x * 2 - n),
    lambda x, y, a, n: tf.cast(tf.cast(x, tf.int64) // n, tf.float32),
    lambda x, y, a, n: x + tf.cast(size(y, -1) - size(x, a), tf.float32),
    lambda x, y, a, n: tf.zeros_like(x) + n,
    lambda x, y, a, n: tf.fill([size(x, a), n, size(y, 0)], 2.0),
    lambda x, y, a, n: tf.cast(tf.range(size(x, a) - n + 3), tf.float32),
    lambda x, y, a, n: tf.broadcast_to(x, tf.shape(y)),
    lambda x, y, a, n: tf.reshape(x, tf.shape(y)),
    lambda x, y, a, n: tf.reshape(x, [size(x, a), -1]),
    lambda x, y, a, n: tf.reshape(x, [-1, size(x, a), 1]),
    lambda x, y, a, n: tf.reshape(x, [size(x, 0) * size(x, 1), -1]),
    lambda x, y, a, n: tf.expand_dims(x, a),
    lambda x, y, a, n: tf.squeeze(x, a),
    lambda x, y, a, n: moved(x, a),
    lambda x, y, a, n: tf.transpose(x),
    lambda x, y, a, n: tf.reverse(x, [a]),
    lambda x, y, a, n: tf.roll(x, n, a),
    lambda x, y, a, n: x[cut(a, n, None)],
    lambda x, y, a, n: x[cut(a, None, -n)],
    lambda x, y, a, n: x[cut(a, None, None, n)],
    lambda x, y, a, n: x[cut(a, size(y, 0))],
    lambda x, y, a, n: x[..., -1],
    lambda x, y, a, n: tf.gather(x, tf.cast(y, tf.int32) % size(x, a), axis=a),
    lambda x, y, a, n: tf.concat([x, y, x], a),
    lambda x, y, a, n: tf.stack([x, y], a),
    lambda x, y, a, n: tf.split(tf.concat([x, x + 1], a), 2, a)[n % 2],
    lambda x, y, a, n: tf.unstack(tf.stack([x, -x], a), axis=a)[n % 2],
    lambda x, y, a, n: tf.tile(x, [n if k == a else 1 for k in range(x.shape.rank)]),
    lambda x, y, a, n: tf.pad(x, [[n, 1] if k == a else [0, 0] for k in range(x.shape.rank)]),
    lambda x, y, a, n: tf.repeat(x, n, a),
    lambda x, y, a, n: small(tf.reduce_sum(x, a, keepdims=n > 1)),
    lambda x, y, a, n: tf.maximum(tf.reduce_max(x, a, keepdims=n > 1), -9),
    lambda x, y, a, n: small(tf.cumsum(x, a, exclusive=n == 1, reverse=n == 2)),
    lambda x, y, a, n: tf.cast(tf.argmax(x, a), tf.float32),
    lambda x, y, a, n: tf.sort(x, a),
    lambda x, y, a, n: tf.one_hot(tf.cast(x, tf.int32), n + 1, axis=a),
    lambda x, y, a, n: tf.boolean_mask(x, tf.range(size(x, a)) % 3 != n, axis=a),
    lambda x, y, a, n: tf.cast(tf.where(x > n - 2), tf.float32),
    lambda x, y, a, n: tf.sequence_mask(tf.abs(tf.cast(x, tf.int32)), n + 1, tf.float32),
    lambda x, y, a, n: small(tf.matmul(x, y, transpose_b=n > 1)),
    lambda x, y, a, n: small(tf.matmul(x, x, transpose_a=n == 1, transpose_b=n > 1)),
    lambda x, y, a, n: small(tf.einsum("abc,dec->adbe", widened(x), widened(y))),
    lambda x, y, a, n: small(tf.tensordot(widened(x), weights(4, n), 1) * 2 + weights(n)),
    lambda x, y, a, n: small(tf.reduce_sum(widened(x)[:, None] @ weights(n + 1, 4, 4), 1)),
    lambda x, y, a, n: small(tf.nn.conv1d(widened(x), weights(3, 4, 2), n, "SAME")),
    lambda x, y, a, n: tf.nn.max_pool1d(widened(x), 2, n, "SAME"),
    lambda x, y, a, n: tf.cond(tf.reduce_sum(y) > 0, lambda: x, lambda: x[cut(a, 1)] - n),
    lambda x, y, a, n: tf.cond(size(y, 0) > n, lambda: x + 1, lambda: tf.zeros_like(x)),
    lambda x, y, a, n: tf.map_fn(lambda row: small(row * tf.reduce_sum(y)), moved(x, a)),
    lambda x, y, a, n: tf.map_fn(lambda row: small(row + y), x),
    lambda x, y, a, n: tf.scan(lambda h, row: small(h * 2 + row), x, reverse=n == 1),
    lambda x, y, a, n: tf.foldl(lambda h, row: small(h - row), moved(x, a)),
    lambda x, y, a, n: collect(x, y, n),
    lambda x, y, a, n: grow(x, a, n),
    lambda x, y, a, n: recur(x, y),
]


def fits(y):
    return 0 < y.shape.rank <= MAX_RANK and 0 < y.shape.num_elements() <= MAX_ELEMENTS


def draw_steps(rng, pools):
    """Steps that TensorFlow accepts on each pool of tensors, to which their results are added."""
    steps = []
    while len(steps) < STEPS:
        count = len(pools[0])
        x, y = count - 1 - min(rng.randrange(count), rng.randrange(3)), rng.randrange(count)
        op, axis, n = rng.choice(OPS), rng.randrange(pools[0][x].shape.rank), rng.randint(1, 3)
        try:
            results = [op(pool[x], pool[y], axis, n) for pool in pools]
        except (tf.errors.OpError, ValueError, IndexError):
            continue
        if all(map(fits, results)):
            steps.append((op, x, y, axis, n))
            for pool, result in zip(pools, results, strict=True):
                pool.append(result)
    return steps


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("PROGRAMS", "0:60").split(":"))))
def test_program(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes = [dict(zip("btc", row, strict=True)) for row in [(2, 5, 4), (1, 3, 4), (3, 6, 4)]]
    if seed % 4 == 0:
        sizes = sizes[:1] * 2
    if seed % 4 == 1:  # The runtime first prepares a model with every dynamic dimension at 1.
        sizes = [dict.fromkeys("btc", 1)] * 2 + sizes
    layouts = ["btc", rng.choice(["btc", "bc", "tc", "bt", "c"])]
    calls = [
        tuple(np.float32(numbers.integers(-3, 4, [size[k] for k in axes])) for axes in layouts)
        for size in sizes
    ]
    steps = draw_steps(rng, [list(map(tf.constant, call)) for call in calls])

    def serve(*inputs):
        pool = list(inputs)
        for op, x, y, axis, n in steps:
            pool.append(op(pool[x], pool[y], axis, n))
        return pool[-1], pool[-3], pool[4]

    dynamic = {k: sizes[0][k] if sizes[0][k] == sizes[-1][k] else None for k in "btc"}
    try:
        model = export(serve, *(spec(*(dynamic[k] for k in axes)) for axes in layouts))
    except (ValueError, TypeError):
        pytest.skip("TensorFlow runs this program, but cannot trace it")
    check(model, calls, tolerance=0)
