"""Functions and norms that Arm's compiler must put on the NPU whole."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import floats, uniform
from subcases import subtest

SHAPE = (1, 6, 5, 8)
LEAST_DECIBELS = {"int8": 30, "int16x8": 65}


def normal(shape=SHAPE):
    return lambda: floats(*shape, scale=2)


def between(low, high):
    return lambda: uniform(*SHAPE, low=low, high=high)


def away_from_zero():
    return between(1, 4)() * np.sign(floats(*SHAPE))


def instance_norm(x):
    mean, variance = tf.nn.moments(x, [1, 2], keepdims=True)
    return (x - mean) / tf.sqrt(variance + 1e-5)


def group_norm(groups):
    layer = keras.layers.GroupNormalization(groups, center=False, scale=False)
    return lambda x: layer(x)


def by_deviation(x):
    return x / (tf.math.reduce_std(x, [1, 2], keepdims=True) + 1e-3)


CASES = {
    "mish": (keras.activations.mish, normal()),
    "softplus": (tf.nn.softplus, normal()),
    "instance norm": (instance_norm, normal()),
    "instance norm of a batch": (instance_norm, normal((2, 64, 72, 2))),
    "instance norm of Keras": (group_norm(-1), normal((1, 64, 64, 3))),
    "group norm": (group_norm(2), normal()),
    "deviation": (by_deviation, normal()),
    "log": (tf.math.log, between(0.2, 5)),
    "log1p": (tf.math.log1p, between(-0.5, 5)),
    "sqrt": (tf.sqrt, between(0.1, 9)),
    "sqrt of zeros": (lambda x: tf.sqrt(tf.nn.relu(x)), normal()),
    "root": (lambda x: x**0.3, between(0.1, 9)),
    "cube": (lambda x: x**3.0, between(-2, 2)),
    "fifth power": (lambda x: x**5.0, between(-2, 2)),
    "inverse square": (lambda x: x**-2.0, away_from_zero),
    "inverse cube": (lambda x: x**-3.0, away_from_zero),
    "power of two": (lambda x: 2.0**x, between(-2, 2)),
    "computed power": (lambda x, y: (tf.abs(x) + 0.5) ** y, between(-2, 2), between(-1, 1)),
    "quotient": (lambda x, y: x / y, between(-2, 2), away_from_zero),
    "reciprocal": (tf.math.reciprocal, between(1, 4)),
    "softsign": (tf.nn.softsign, normal()),
}


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_left_to_the_cpu(name):
    source, *inputs = CASES[name]
    calls = [tuple(draw() for draw in inputs) for _ in range(24)]
    function = harness.trace(source, *calls[0])
    model = harness.save_stateless(function)
    expected = [function(*map(tf.constant, x)) for x in calls]
    for mode, least in LEAST_DECIBELS.items():
        with subtest(mode):
            flags = "--target", "npu", "--io-type", mode.removesuffix("x8")
            converted = integers.quantize(model, integers.one_by_one(calls), *flags, mode=mode)
            assert integers.left_by_vela(converted) == 0, (mode, converted.operators)
            # Near 0 a root is steeper than the 16-bit kernel's table can follow.
            floor = LEAST_DECIBELS["int8"] if name == "sqrt of zeros" else least
            assert integers.holds(converted, calls, expected) > floor, mode
