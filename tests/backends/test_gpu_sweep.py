"""Seeded pairs of operators and random graphs on the GPU accelerator, with 1 to 8 channels.

The accelerator merges nodes and pads channels, so a probe of one operator misses its faults. Each
model holds several cases side by side. `GPU_SWEEP=0:160` runs other seeds than the usual few.
Those reach each pair of operators, and three times as many reach it with each use of its first result.
"""

import itertools
import os
import random
import zlib

import numpy as np
import pytest
import tensorflow as tf

import harness
import targets
from gpu_checks import share_off, wrong_outputs
from subcases import subtest

SEEDS = range(*map(int, os.environ.get("GPU_SWEEP", "0:8").split(":")))
PAIRS_PER_MODEL, GRAPHS_PER_MODEL, STEPS = 32, 4, 7
LAYOUTS = [(1, 4, 6), (1, 4, 6), (2, 4, 2), (1, 1, 1), (1, 6), (3, 2), (1,), (3,), ()]


def weights(*shape):
    return np.float32(np.random.default_rng(zlib.crc32(bytes(shape))).normal(0.2, 0.5, shape))


def row(x):
    return np.abs(weights(x.shape[-1])) + 0.5


def image(function, least=1):
    """Tensors of a lower rank get axes of size 1, which the accelerator may drop again."""

    def apply(x, y):
        x = tf.reshape(x, [x.shape[0], *[1] * (4 - x.shape.rank), *x.shape[1:]])
        if min(x.shape[1:3]) < least:
            raise ValueError("the window does not fit")
        return function(x)

    return apply


def conv(size, outputs, padding="SAME"):
    def apply(x):
        return tf.nn.conv2d(x, weights(size, size, x.shape[3], outputs), 1, padding)

    return image(apply, size if padding == "VALID" else 1)


def depthwise(size, multiplier, padding="SAME"):
    def apply(x):
        return tf.nn.depthwise_conv2d(
            x, weights(size, size, x.shape[3], multiplier), [1] * 4, padding
        )

    return image(apply, size if padding == "VALID" else 1)


def border(x, axes, **options):
    sizes = [[1, 1] if axis - x.shape.rank in axes else [0, 0] for axis in range(x.shape.rank)]
    return tf.pad(x, sizes, **options)


def mean(x):
    return tf.reduce_mean(x, -1, keepdims=True)


def rms_norm(x):
    return x * tf.math.rsqrt(mean(tf.square(x)) + 0.1)


# Each takes a tensor, and another of the same shape.
OPS = {
    "dense": lambda x, y: tf.tensordot(x, weights(x.shape[-1], 5), 1) + weights(5),
    "dense to 1": lambda x, y: tf.tensordot(x, weights(x.shape[-1], 1), 1),
    "dense relu": lambda x, y: tf.nn.relu(tf.tensordot(x, weights(x.shape[-1], 4), 1)),
    "conv": conv(3, 3),
    "valid conv": conv(2, 4, "VALID"),
    "pointwise": conv(1, 1),
    "grouped": image(lambda x: tf.nn.conv2d(x, weights(1, 1, x.shape[3] // 2, 8), 1, "SAME")),
    "depthwise": depthwise(3, 1),
    "scale channels": depthwise(1, 1),
    "depthwise twice": depthwise(1, 2),
    "valid depthwise": depthwise(2, 3, "VALID"),
    "transposed": image(
        lambda x: tf.nn.conv2d_transpose(
            x, weights(2, 2, 3, x.shape[3]), [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 3], 2
        )
    ),
    "max pool": image(lambda x: tf.nn.max_pool2d(x, 2, 1, "VALID"), 2),
    "average pool": image(lambda x: tf.nn.avg_pool2d(x, 2, 2, "SAME")),
    "resize": image(lambda x: tf.image.resize(x, [3, 5])),
    "product": lambda x, y: tf.matmul(x, y, transpose_b=True),
    "gram": lambda x, y: tf.matmul(x, y, transpose_a=True),
    "add number": lambda x, y: x + 0.7,
    "add row": lambda x, y: x + row(x),
    "add wider": lambda x, y: x + weights(6),
    "add table": lambda x, y: x + weights(*x.shape),
    "add": lambda x, y: x + y,
    "subtract row": lambda x, y: x - 3 * row(x),
    "from number": lambda x, y: 0.3 - x,
    "times number": lambda x, y: x * -0.6,
    "times row": lambda x, y: x * row(x),
    "times wider": lambda x, y: x * weights(3),
    "times": lambda x, y: x * y,
    "over": lambda x, y: x / y,
    "over row": lambda x, y: x / row(x),
    "over mean": lambda x, y: x / mean(y),
    "inverse": lambda x, y: 1 / x,
    "power": lambda x, y: tf.pow(x, y),
    "cube": lambda x, y: x**3,
    "maximum": lambda x, y: tf.maximum(x, y),
    "distance": tf.math.squared_difference,
    "select": lambda x, y: tf.where(weights(*x.shape) > 0.2, x, y),
    "log": lambda x, y: tf.math.log(x),
    "rsqrt": lambda x, y: tf.math.rsqrt(x),
    "sqrt": lambda x, y: tf.sqrt(x),
    "exp": lambda x, y: tf.exp(x),
    "square": lambda x, y: tf.square(x),
    "tanh": lambda x, y: tf.tanh(x),
    "relu": lambda x, y: tf.nn.relu(x),
    "mish": lambda x, y: x * tf.tanh(tf.math.log(tf.exp(x) + 1)),
    "softmax": lambda x, y: tf.nn.softmax(x),
    "log softmax": lambda x, y: tf.nn.log_softmax(x),
    "centre": lambda x, y: x - mean(x),
    "rms norm": lambda x, y: rms_norm(x),
    "layer norm": lambda x, y: rms_norm(x - mean(x)),
    "l2 norm": lambda x, y: tf.math.l2_normalize(x, -1),
    "sum": lambda x, y: tf.reduce_sum(x, -1, keepdims=True),
    "mean of rows": lambda x, y: tf.reduce_mean(x, -2),
    "largest": lambda x, y: tf.reduce_max(x, -1),
    "cumsum": lambda x, y: tf.cumsum(x, -1),
    "pad": lambda x, y: border(x, [-3, -2]),
    "pad with ones": lambda x, y: border(x, [-3, -2], constant_values=1.0),
    "mirror": lambda x, y: border(x, [-2], mode="REFLECT"),
    "pad channels": lambda x, y: tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, 2]]),
    "join zeros": lambda x, y: tf.concat([tf.zeros_like(x), x], -2),
    "join": lambda x, y: tf.concat([x, y], -1),
    "unstack": lambda x, y: tf.concat(tf.unstack(x, axis=1), 0),
    "restack": lambda x, y: tf.stack(tf.unstack(x, axis=1), -1),
    "split": lambda x, y: tf.concat(tf.split(x, 2, 1), -1),
    "swap halves": lambda x, y: tf.concat(tf.split(x, [1, x.shape[-1] - 1], -1)[::-1], -1),
    "slice": lambda x, y: x[..., :-1],
    "gather": lambda x, y: tf.gather(x, [0, x.shape[-1] - 1, 0], axis=-1),
    "transpose": lambda x, y: tf.linalg.matrix_transpose(x),
    "expand": lambda x, y: x[:, None],
    "flatten": lambda x, y: tf.reshape(x, [x.shape[0], -1]),
    "tile": lambda x, y: tf.tile(x, [1] * (x.shape.rank - 1) + [2]),
}

# What else becomes of a pair's first result.
USES = {
    "output": lambda x: x,
    "read on the CPU": lambda x: tf.math.top_k(x, x.shape[-1]).values,
    "nothing": None,
}
PAIRS = random.Random(0).sample([*itertools.product(OPS, OPS)], len(OPS) ** 2)


def run_steps(steps, x):
    """Each step names its operator and the earlier result that it takes. Gives all results."""
    pool = [x]
    for name, source in steps:
        alike = [y for y in pool if y.shape == pool[source].shape and y is not pool[source]]
        other = alike[0] if alike else tf.sin(pool[source]) + 2
        pool.append(OPS[name](pool[source], other))
    return pool


def is_sound(steps, x):
    """Whether TensorFlow takes the steps, and rounding hardly changes their results."""
    try:
        noise = np.random.default_rng(0).choice(np.float32([0.999, 1.001]), x.shape)
        pools = [run_steps(steps, tf.constant(x * factor)) for factor in (np.float32(1), noise)]
    except (tf.errors.OpError, ValueError, IndexError):
        return False
    return all(
        0 < y.shape.rank <= 4
        and 0 < np.size(y) < 2000
        and 0.05 < np.abs(y).max() < 200
        and share_off(near.numpy(), y) < 0.012
        for y, near in zip(*pools, strict=True)
    )


def draw_input(rng):
    return harness.uniform(*rng.choice(LAYOUTS), rng.randint(1, 8), low=0.5, high=2)


def check_cases(cases):
    """Each case is an input, steps, and the further uses of their results by position."""

    def serve(*inputs):
        outputs = {}
        for number, (x, (_, steps, uses)) in enumerate(zip(inputs, cases, strict=True)):
            pool = run_steps(steps, x)
            outputs |= {f"y{number}_{at}": USES[use](pool[at]) for at, use in uses if USES[use]}
        return outputs

    call = tuple(x for x, *_ in cases)
    model = harness.save_stateless(harness.trace(serve, *call))
    expected, wrong = [serve(*map(tf.constant, call))], []
    for flags in [], ["--no-optimize"], ["--target", "gpu"]:
        with subtest(flags):
            made = harness.convert(model, *flags)
            assert made.report["warnings"] == []
            for half in {False, "gpu" in flags}:
                for name, error in wrong_outputs(made, [call], expected, half).items():
                    x, *case = cases[int(name[1:].split("_")[0])]
                    wrong.append(f"{name} is off by {error:.2g}: {x.shape} {case} {flags} {half=}")
    harness.assert_outputs(made.run([call]), expected, 1e-3, "the GPU's file on the CPU")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("seed", SEEDS)
def test_pairs(seed):
    targets.need("gpu")
    rng, cases = random.Random(seed), []
    for at in range(seed * PAIRS_PER_MODEL, (seed + 1) * PAIRS_PER_MODEL):
        passes, place = divmod(at, len(PAIRS))
        (first, second), use = PAIRS[place], [*USES][2 if passes % 3 == 2 else (place + passes) % 2]
        steps = [(first, 0), (second, 1)]
        inputs = (x for x in (draw_input(rng) for _ in range(12)) if is_sound(steps, x))
        cases += [(x, steps, [(1, use), (2, "output")]) for x in itertools.islice(inputs, 1)]
    check_cases(cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs(seed):
    targets.need("gpu")
    rng, cases = random.Random(seed), []
    for _ in range(GRAPHS_PER_MODEL):
        x, steps = draw_input(rng), []
        while len(steps) < STEPS:
            step = (
                rng.choice([*OPS]),
                len(steps) - min(rng.randrange(3), rng.randint(0, len(steps))),
            )
            steps += [step] * is_sound([*steps, step], x)
        read = {source for _, source in steps}
        uses = [
            (at, rng.choice([*USES, "nothing"]) if at in read else "output")
            for at in range(1, STEPS + 1)
        ]
        cases.append((x, steps, uses))
    check_cases(cases)
