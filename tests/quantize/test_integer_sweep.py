"""Compares each integer operator with its float twin in TensorFlow, on every runtime."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
import sweep
from harness import floats, uniform
from subcases import subtest

IMAGE, ROWS, STEPS = (1, 6, 6, 4), (4, 24), (2, 6, 8)
CALLS = 24

# What rounding the inputs, the weights and the result leaves.
LEAST_DECIBELS = {"int8": 29, "int16x8": 42}


@dataclass
class Row:
    function: object
    inputs: tuple
    operator: str
    """One that the int8 file for the Interpreter has."""
    less: float
    """How many decibels the function itself costs, by magnifying the rounding of its input."""


def row(operator, function, *inputs, less=0):
    """An input is a shape, or a function that makes one."""
    return Row(function, inputs, operator, less)


def constant(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def positive():
    return uniform(*ROWS, low=0.5, high=4)


def loop(x):
    step = lambda i, h: (i + 1, tf.tanh(h @ constant(24, 24) / 8 + x))
    return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]


nn, image = tf.nn, tf.image
TABLE = {
    "add": row("ADD", tf.add, ROWS, ROWS),
    "add a constant": row("ADD", lambda x: nn.relu(x + constant(24)), ROWS),
    "add at rank 5": row("ADD", tf.add, (2, 1, 3, 2, 4), (2, 3, 1, 2, 1)),
    "sub": row("SUB", tf.subtract, ROWS, (24,)),
    "mul": row("MUL", tf.multiply, ROWS, (4, 1)),
    "div": row("MUL", tf.divide, ROWS, positive),
    "div by a constant": row("MUL", lambda x: x / (abs(constant(24)) + 1), ROWS),
    "maximum": row("MAXIMUM", tf.maximum, ROWS, ROWS),
    "minimum": row("MINIMUM", lambda x: tf.minimum(x, 0.7), ROWS),
    "squared difference": row("SQUARED_DIFFERENCE", tf.math.squared_difference, ROWS, ROWS),
    "square": row("MUL", tf.square, ROWS),
    "neg": row("MUL", tf.negative, ROWS),
    "abs": row("ABS", tf.abs, ROWS),
    "rsqrt": row("RSQRT", tf.math.rsqrt, positive),
    "sqrt": row("GATHER", tf.sqrt, positive),
    "exp": row("EXP", lambda x: tf.exp(x / 2), ROWS),
    "log": row("LOG", tf.math.log, positive),
    "pow": row("GATHER", lambda x: x**1.7, positive),
    "sin": row("GATHER", tf.sin, ROWS),
    "erf": row("GATHER", tf.math.erf, ROWS),
    "softplus": row("GATHER", nn.softplus, ROWS),
    "tanh": row("TANH", tf.tanh, ROWS),
    "sigmoid": row("LOGISTIC", tf.sigmoid, ROWS),
    "relu": row("RELU", nn.relu, ROWS),
    "relu6": row("RELU6", nn.relu6, lambda: floats(*ROWS, scale=4)),
    "clip": row("RELU_N1_TO_1", lambda x: tf.clip_by_value(x, -1, 1), ROWS),
    "leaky relu": row("LEAKY_RELU", nn.leaky_relu, ROWS),
    "prelu": row("PRELU", lambda x: nn.relu(x) - constant(24) * nn.relu(-x), ROWS),
    "elu": row("ELU", nn.elu, ROWS),
    "gelu": row("GELU", nn.gelu, ROWS),
    "gelu by tanh": row("GELU", lambda x: nn.gelu(x, True), ROWS),
    "swish": row("LOGISTIC", nn.silu, ROWS),
    "hard swish": row("HARD_SWISH", lambda x: x * nn.relu6(x + 3) / 6, ROWS),
    "softmax": row("SOFTMAX", nn.softmax, ROWS),
    "log softmax": row("LOG_SOFTMAX", nn.log_softmax, ROWS),
    "l2 norm": row("L2_NORMALIZATION", lambda x: tf.math.l2_normalize(x, -1), ROWS),
    "layer norm": row("RSQRT", lambda x: nn.batch_normalization(x, *nn.moments(x, -1, keepdims=True), constant(24), None, 1e-3), ROWS),
    "dense": row("FULLY_CONNECTED", lambda x: nn.relu(x @ constant(24, 9) + constant(9)), ROWS),
    "dense on steps": row("FULLY_CONNECTED", lambda x: x @ constant(8, 9), STEPS),
    "product": row("BATCH_MATMUL", lambda x, y: tf.matmul(x, y, transpose_b=True), STEPS, STEPS),
    "product of matrices": row("BATCH_MATMUL", tf.matmul, ROWS, (24, 5)),
    "conv": row("CONV_2D", lambda x: nn.relu6(nn.conv2d(x, constant(3, 3, 4, 5), 2, "SAME")), IMAGE),
    "dilated conv": row("CONV_2D", lambda x: nn.conv2d(x, constant(2, 2, 4, 5), 1, "VALID", dilations=2), IMAGE),
    "grouped conv": row("CONV_2D", lambda x: nn.conv2d(x, constant(3, 3, 2, 6), 1, "SAME"), IMAGE),
    "depthwise conv": row("DEPTHWISE_CONV_2D", lambda x: nn.depthwise_conv2d(x, constant(3, 3, 4, 2), [1] * 4, "SAME"), IMAGE),
    "transposed conv": row("TRANSPOSE_CONV", lambda x: nn.conv2d_transpose(x, constant(3, 3, 5, 4), (1, 12, 12, 5), 2) + constant(5), IMAGE),
    "max pool": row("MAX_POOL_2D", lambda x: nn.max_pool2d(x, 2, 2, "SAME"), IMAGE),
    "average pool": row("AVERAGE_POOL_2D", lambda x: nn.avg_pool2d(x, 3, 1, "SAME"), IMAGE, less=3),
    "mean": row("MEAN", lambda x: tf.reduce_mean(x, [1, 2]), (1, 3, 3, 64)),
    "mean of channels": row("MEAN", lambda x: tf.reduce_mean(x, -1), IMAGE),
    "sum": row("SUM", lambda x: tf.reduce_sum(x, 0), ROWS),
    "max": row("REDUCE_MAX", lambda x: tf.reduce_max(x, 0), ROWS),
    "min": row("REDUCE_MIN", lambda x: tf.reduce_min(x, 1), STEPS),
    "product along an axis": row("MUL", lambda x: tf.reduce_prod(x, 0), positive),
    "cumsum": row("ADD", tf.cumsum, ROWS),
    "argmax": row("ARG_MAX", lambda x: tf.argmax(x, -1, tf.int32), (64, 4)),
    "argmin": row("ARG_MIN", lambda x: tf.argmin(x, -1, tf.int32), (64, 4)),
    "compare": row("GREATER", tf.greater, ROWS, lambda: floats(*ROWS, scale=400)),
    "select": row("SELECT_V2", tf.where, lambda: harness.bools(*ROWS), ROWS, ROWS),
    "cast": row("CAST", lambda n, x: tf.cast(n, tf.float32) * x, lambda: harness.ints(*ROWS), ROWS),
    "bilinear": row("RESIZE_BILINEAR", lambda x: image.resize(x, (12, 12)), IMAGE),
    "nearest": row("RESIZE_NEAREST_NEIGHBOR", lambda x: image.resize(x, (12, 12), "nearest"), IMAGE),
    "concat": row("CONCATENATION", lambda x, y: tf.concat([x, tf.sigmoid(y), x * 9], 1), ROWS, ROWS),
    "stack": row("PACK", lambda x, y: tf.stack([x, y], 1), ROWS, ROWS),
    "unstack": row("UNPACK", tf.unstack, STEPS),
    "split": row("SPLIT", lambda x: tf.split(x, 2, 1), ROWS),
    "split by sizes": row("SPLIT_V", lambda x: tf.split(x, [9, 15], 1), ROWS),
    "transpose": row("TRANSPOSE", lambda x: tf.transpose(x, (0, 3, 1, 2)), IMAGE),
    "reverse": row("REVERSE_V2", lambda x: tf.reverse(x, [1]), STEPS),
    "slice": row("STRIDED_SLICE", lambda x: x[:, 1:, ::2], STEPS),
    "pad": row("PAD", lambda x: tf.pad(x, [[1, 0], [2, 3]]), positive),
    "pad with a number": row("PADV2", lambda x: tf.pad(x, [[1, 0], [2, 3]], constant_values=9), ROWS),
    "mirror": row("MIRROR_PAD", lambda x: tf.pad(x, [[1, 0], [2, 3]], "REFLECT"), ROWS),
    "tile": row("TILE", lambda x: tf.tile(x, [2, 3]), ROWS),
    "broadcast": row("BROADCAST_TO", lambda x: tf.broadcast_to(x, (3, *ROWS)), ROWS),
    "space to depth": row("SPACE_TO_DEPTH", lambda x: nn.space_to_depth(x, 2), IMAGE),
    "depth to space": row("DEPTH_TO_SPACE", lambda x: nn.depth_to_space(x, 2), IMAGE),
    "space to batch": row("SPACE_TO_BATCH_ND", lambda x: tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]]), lambda: uniform(*IMAGE)),
    "batch to space": row("BATCH_TO_SPACE_ND", lambda x: tf.batch_to_space(x, [2, 2], [[0, 1], [0, 0]]), (4, 3, 3, 4)),
    "embedding": row("GATHER", lambda n: tf.gather(constant(50, 16), n), lambda: harness.ints(2, 5, low=0, high=50)),
    "gather": row("GATHER_ND", lambda x: tf.gather_nd(x, [[0, 1], [1, 5]]), (2, 6, 32)),
    "top k": row("TOPK_V2", lambda x: tf.math.top_k(x, 9)[0], ROWS),
    "loop": row("WHILE", loop, ROWS),
    "branch": row("IF", lambda n, x: tf.cond(n > 0, lambda: tf.tanh(x), lambda: x * 0.5), lambda: harness.ints(), ROWS),
}  # fmt: skip

# What must stay float, or has no kernel at all.
REFUSED = {"micro": {"top k"}, "npu": {"top k", "compare", "select"}}


@pytest.mark.parametrize("name", TABLE)
def test_row(name):
    case = TABLE[name]
    calls = [tuple(x() if callable(x) else floats(*x) for x in case.inputs) for _ in range(CALLS)]
    function = harness.trace(case.function, *calls[0])
    model = harness.save_stateless(function)
    expected = [function(*map(tf.constant, x)) for x in calls]
    samples = integers.one_by_one(calls)
    for mode, least in LEAST_DECIBELS.items():
        for target in ("interpreter", "micro", "npu"):
            with subtest(mode, target):
                flags = *integers.flags_for(samples, mode), "--target", target
                if name in REFUSED.get(target, ()):
                    harness.refused(model, "error[unsupported-by-target]", *flags)
                    continue
                io_type = "float32" if target == "interpreter" else mode.removesuffix("x8")
                converted = harness.convert(model, *flags, "--io-type", io_type)
                # The parts of a float output that one scale would not serve are joined in float.
                assert bool(integers.float_tensors(converted)) == (
                    name == "concat" and io_type == "float32"
                )
                if (mode, target) == ("int8", "interpreter"):
                    compiled = (
                        harness.convert(model, *flags[:-1], "compiled") if "dense" in name else None
                    )
                    # Without a target, a dense layer is the convolution that every Micro gets right.
                    assert case.operator in (compiled or converted).operators, converted.operators
                # `inspect` names the NPU only if that takes all operators.
                if not converted.report.get("cpu_operators"):
                    sweep.check_inspected(converted)
                figure = integers.holds(converted, calls, expected)
                # Micro has only 8-bit kernels for some, which the estimate knows.
                floor = least if target == "interpreter" else LEAST_DECIBELS["int8"]
                assert figure >= floor - case.less, (mode, target)
