"""Each clean-up rule fires where it should, and near misses keep TensorFlow's numbers."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from harness import assert_close, check, convert, export, floats, ints, reseed, spec, uniform
from subcases import subtest

nn = tf.nn
random = np.random.default_rng(0)


def weights(*shape):
    return random.standard_normal(shape).astype(np.float32)


K, DEPTHWISE, K1D, K3D = (
    weights(3, 3, 4, 4),
    weights(3, 3, 4, 2),
    weights(3, 4, 4),
    weights(2, 2, 2, 4, 4),
)
W, HEADS, C, C8 = weights(4, 4), weights(4, 2, 4), weights(4), weights(8)
PER_ROW, PER_HEAD, FLAT = weights(6, 1, 1), weights(2, 4), weights(24, 3)
IMAGE, ANY_IMAGE = (1, 6, 6, 4), (None, None, None, 4)
ROWS, ANY_ROWS = (2, 6, 4), (None, None, 4)
CONV, DENSE = "CONV_2D", "FULLY_CONNECTED"


def conv(x, strides=1, padding="SAME"):
    return nn.conv2d(x, K, strides, padding)


def pad(x, before, after, value=0.0):
    return tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]], constant_values=value)


def norm(x, c=C):
    return nn.batch_normalization(x, c, c * c + 0.5, c[::-1], c + 2, 1e-3)


def read_twice(x):
    y = conv(x)
    return y, nn.relu(y + C)


def scaled_square(x):
    y = x @ W
    return tf.matmul(y, y, transpose_b=True) / 2


def first(x):
    return tf.transpose(x, [0, 3, 1, 2])


def last(x):
    return tf.transpose(x, [0, 2, 3, 1])


def tanh_gelu(x, cubic=0.044715):
    return x * (0.5 * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + cubic * x * x * x))))


def softmax(x, axis):
    powers = tf.exp(x - tf.reduce_max(x, axis, keepdims=True))
    return powers / tf.reduce_sum(powers, axis, keepdims=True)


def layer_norm(x):
    mean = tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), -1, keepdims=True)
    return nn.batch_normalization(x, mean, variance, C, C + 2, 1e-3)


def dilated(x, crop):
    batches = tf.space_to_batch(x, [2, 2], [[2, 2], [0, 0]])
    return tf.batch_to_space(conv(batches, padding="VALID"), [2, 2], [[0, 0], [0, crop]])


def heads(x, factor):
    return tf.einsum("abc,cde->abde", x, HEADS * factor) + PER_HEAD


def upsample(x):
    return nn.relu(norm(nn.conv2d_transpose(x, K, tf.shape(x) * [1, 2, 2, 1], 2)))


def residual_channels_first(x):
    y = nn.silu(first(conv(x)) * C[:, None, None] + 1)
    y = tf.pad(y, [[0, 0], [0, 0], [1, 1], [1, 1]])
    y = first(conv(last(y), padding="VALID")) + first(x)
    return tf.reduce_mean(tf.concat([nn.relu(y), first(tf.tanh(x))], 1), [2, 3])


def in_a_loop(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y) > 1e9, lambda y: [nn.relu(conv(y) + C)], [x])


# Each case: the function, the input's shape, and all the operators, or `+NAME` and `-NAME` for some
# that must and must not be there. The quirks add some: a PAD and a slice around a VALID window over a
# dynamic dimension, a RESHAPE behind a dynamic number of images, and one between a product's equal operands.
CASES = {
    "batch norm": (lambda x: nn.relu6(norm(conv(x) + C)), ANY_IMAGE, CONV),
    "depthwise norm": (
        lambda x: norm(nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME"), C8),
        IMAGE,
        "DEPTHWISE_CONV_2D",
    ),
    "dense norm": (lambda x: nn.relu((x @ W - C) / (C * C + 1)), ANY_ROWS, DENSE),
    "transposed norm": (upsample, IMAGE, "TRANSPOSE_CONV"),
    "transposed norm at any size": (upsample, ANY_IMAGE, "-ADD -RELU"),
    "3-D norm": (
        lambda x: nn.relu(norm(nn.conv3d(x, K3D, [1] * 5, "SAME"))),
        (1, 3, 3, 3, 4),
        "CONV_3D",
    ),
    "3-D transposed norm": (
        lambda x: norm(nn.conv3d_transpose(x, K3D, [1, 4, 4, 4, 4], 2)),
        (1, 2, 2, 2, 4),
        "CONV_3D_TRANSPOSE",
    ),
    "1-D layers": (
        lambda x: nn.conv1d(nn.silu(norm(nn.conv1d(x, K1D, 1, "SAME"))), K1D, 1, "SAME"),
        ROWS,
        f"RESHAPE {CONV} LOGISTIC MUL {CONV} RESHAPE",
    ),
    "bias for each head": (
        lambda x: (tf.einsum("abc,cde->abde", x, HEADS) + PER_HEAD) * C,
        ROWS,
        f"{DENSE} RESHAPE",
    ),
    "scaled input": (lambda x: conv(x / 255), IMAGE, CONV),
    "scaled gate": (lambda x: (x * (tf.sin(x) / 6)) @ W, ROWS, f"SIN MUL {DENSE}"),
    "input scaled by channel": (lambda x: conv(x * C), IMAGE, f"MUL {CONV}"),
    "scaled scores": (
        lambda x: tf.einsum("aehd,abhd->ahbe", heads(x, 1), heads(x, 2)) / 2,
        (1, None, 4),
        "-DIV -MUL",
    ),
    "scaled square": (
        scaled_square,
        ROWS,
        f"{DENSE} RESHAPE BATCH_MATMUL DIV",
    ),
    "dilation and norm": (
        lambda x: norm(nn.atrous_conv2d(x, K, 2, "SAME")),
        (None, 6, 6, 4),
        f"{CONV} RESHAPE",
    ),
    "shifted input": (lambda x: conv(x + C), IMAGE, f"ADD {CONV}"),
    "scale by row": (lambda x: conv(x) * PER_ROW, IMAGE, f"{CONV} MUL"),
    "bias that adds an axis": (lambda x: x @ W + C[None, None, None], ROWS, "+ADD"),
    "constant over a layer": (lambda x: C / (x @ W), ROWS, f"{DENSE} DIV"),
    "constant minus a layer": (lambda x: C - x @ W, ROWS, f"{DENSE} SUB"),
    "scale after activation": (lambda x: nn.relu(conv(x)) * C, IMAGE, f"{CONV} MUL"),
    "layer read twice": (read_twice, IMAGE, f"{CONV} ADD STRIDED_SLICE"),
    "clip to 6": (lambda x: tf.clip_by_value(conv(x), 0, 6), IMAGE, CONV),
    "clip to 1": (lambda x: tf.minimum(tf.maximum(x, -1), 1), ROWS, "RELU_N1_TO_1"),
    "clip to 5": (lambda x: tf.clip_by_value(conv(x), 0, 5), IMAGE, "+MINIMUM"),
    "clips that disagree": (
        lambda x: tf.clip_by_value(nn.relu(x + C), -1, 1),
        ROWS,
        "ADD RELU_N1_TO_1",
    ),
    "clip after a pool": (
        lambda x: nn.relu(nn.avg_pool2d(x, 2, 1, "SAME")),
        IMAGE,
        "AVERAGE_POOL_2D",
    ),
    "clip of integers": (lambda x: nn.relu(tf.cast(x, tf.int32) + 1), ROWS, "CAST ADD MAXIMUM"),
    "pad": (lambda x: conv(pad(x, 1, 1), 1, "VALID"), ANY_IMAGE, CONV),
    "pad with a stride": (lambda x: conv(pad(x, 0, 1), 2, "VALID"), IMAGE, CONV),
    "pad that starts early": (lambda x: conv(pad(x, 1, 1), 2, "VALID"), IMAGE, f"PAD {CONV}"),
    "pad with a stride at any size": (
        lambda x: conv(pad(x, 0, 1), 2, "VALID"),
        ANY_IMAGE,
        f"PAD {CONV} STRIDED_SLICE",
    ),
    "pad with ones": (lambda x: conv(pad(x, 1, 1, 1.0), 1, "VALID"), IMAGE, f"PADV2 {CONV}"),
    "gelu": (nn.gelu, ANY_ROWS, "GELU"),
    "gelu by erf": (lambda x: x * 0.5 * (1 + tf.math.erf(x / math.sqrt(2))), ROWS, "GELU"),
    "gelu by halves": (lambda x: x * (0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))), ROWS, "GELU"),
    "gelu by tanh": (lambda x: nn.gelu(x, approximate=True), ROWS, "GELU"),
    "gelu by products": (tanh_gelu, ROWS, "GELU"),
    "gelu with another cubic": (lambda x: tanh_gelu(x, 0.05), ROWS, "-GELU"),
    "gelu with another slope": (lambda x: x * 0.5 * (1 + tf.math.erf(x)), ROWS, "-GELU"),
    "hard swish": (lambda x: x * nn.relu6(x + 3) / 6, ROWS, "HARD_SWISH"),
    "hard swish by clip": (lambda x: tf.clip_by_value(x / 6 + 0.5, 0, 1) * x, ROWS, "HARD_SWISH"),
    "hard swish with another slope": (
        lambda x: tf.clip_by_value(x / 5 + 0.5, 0, 1) * x,
        ROWS,
        "-HARD_SWISH",
    ),
    "hard gate of another tensor": (lambda x: x * nn.relu6(tf.sin(x) + 3) / 6, ROWS, "-HARD_SWISH"),
    "prelu": (lambda x: nn.relu(x) + -C * nn.relu(-x), ANY_IMAGE, "PRELU"),
    "prelu by row": (lambda x: PER_ROW * tf.minimum(x, 0) + tf.maximum(x, 0), IMAGE, "PRELU"),
    "prelu that broadcasts": (lambda x: nn.relu(x) - PER_ROW * nn.relu(-x), (1, 4), "-PRELU"),
    "leaky sum": (lambda x: nn.relu(x) - 0.3 * nn.relu(-x), ROWS, "LEAKY_RELU"),
    "leaky maximum": (lambda x: tf.maximum(0.1 * x, x), ROWS, "LEAKY_RELU"),
    "steep maximum": (lambda x: tf.maximum(2 * x, x), ROWS, "MUL MAXIMUM"),
    "l2": (lambda x: nn.l2_normalize(x, -1), ANY_ROWS, "L2_NORMALIZATION"),
    "l2 on another axis": (lambda x: nn.l2_normalize(x, 1), ROWS, "-L2_NORMALIZATION"),
    "l2 with another epsilon": (lambda x: nn.l2_normalize(x, -1, 30.0), ROWS, "-L2_NORMALIZATION"),
    "softmax": (lambda x: softmax(x, -1), ANY_ROWS, "SOFTMAX"),
    "softmax on another axis": (lambda x: softmax(x, 1), ROWS, "-SOFTMAX"),
    "layer norm": (layer_norm, ROWS, "MEAN SQUARED_DIFFERENCE MEAN ADD RSQRT MUL SUB MUL ADD"),
    "dilation": (lambda x: nn.relu(nn.atrous_conv2d(x, K, 2, "SAME") + C), IMAGE, CONV),
    "dilation at any size": (lambda x: nn.atrous_conv2d(x, K, 3, "SAME"), ANY_IMAGE, CONV),
    "valid dilation at any size": (
        lambda x: nn.atrous_conv2d(x, K, 2, "VALID"),
        ANY_IMAGE,
        f"PAD {CONV} STRIDED_SLICE",
    ),
    "depthwise dilation": (
        lambda x: nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME", dilations=[2, 3]),
        ANY_IMAGE,
        "DEPTHWISE_CONV_2D",
    ),
    "1-D dilation": (
        lambda x: nn.convolution(x, K1D, padding="SAME", dilations=4),
        (1, None, 4),
        f"RESHAPE {CONV} RESHAPE",
    ),
    "dilation cropped further": (lambda x: dilated(x, 1), IMAGE, "+BATCH_TO_SPACE_ND"),
    "dilation padded unevenly": (lambda x: dilated(x, 0), IMAGE, f"PAD {CONV}"),
    "tensordot": (lambda x: nn.relu(tf.tensordot(x, W, 1) + C), ANY_ROWS, DENSE),
    "flatten": (lambda x: tf.reshape(x, [-1, 24]) @ FLAT, (None, 6, 4), f"RESHAPE {DENSE}"),
    "mean and reshape": (lambda x: tf.reduce_mean(x, [1, 2])[:, None, None], IMAGE, "MEAN"),
    "mean and another reshape": (
        lambda x: tf.reduce_mean(x, [1, 2])[..., None, None],
        IMAGE,
        "MEAN RESHAPE",
    ),
    "transposed operand": (
        lambda x: x @ tf.transpose(tf.sin(x), [0, 2, 1]),
        ROWS,
        "SIN BATCH_MATMUL",
    ),
    "transposed product": (
        lambda x: tf.transpose(tf.matmul(x, tf.sin(x), True), [0, 2, 1]),
        ROWS,
        "SIN BATCH_MATMUL",
    ),
    "transposed batch": (
        lambda x: tf.transpose(x, [1, 0, 2]) @ x,
        (4, 4, 4),
        "TRANSPOSE BATCH_MATMUL",
    ),
    "channels first": (
        residual_channels_first,
        IMAGE,
        f"{CONV} LOGISTIC MUL {CONV} ADD TANH CONCATENATION MEAN",
    ),
    "transposes that differ": (
        lambda x: first(x) + last(x),
        (1, 4, 4, 4),
        "TRANSPOSE TRANSPOSE ADD",
    ),
    "sum across a transpose": (lambda x: tf.reduce_sum(first(x), 2), (2, 3, 5, 4), "SUM TRANSPOSE"),
    "constant across a reshape": (lambda x: tf.reshape(x, [4, 6, 2]) + C[:2], ROWS, "RESHAPE ADD"),
    "loop body": (in_a_loop, IMAGE, "+WHILE -ADD -RELU"),
}


def inputs_for(shape):
    """Dynamic dimensions are odd in one call and even in the next."""
    return [floats(*(size or free for size in shape), scale=3) for free in (7, 6)]


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    function, shape, expected = CASES[name]
    operators = check(export(function, spec(*shape)), inputs_for(shape), tolerance=3e-4).operators
    if expected[0] in "+-":
        for word in expected.split():
            with subtest(word):
                assert (word[1:] in operators) == (word[0] == "+"), operators
    else:
        assert operators == Counter(expected.split())


def test_a_layer_whose_shape_is_measured_still_folds_and_runs_once():
    model = export(lambda x: nn.relu(norm(nn.conv1d(x, K1D, 2, "VALID"))), spec(*ANY_ROWS))
    operators = check(model, inputs_for(ANY_ROWS)).operators
    assert operators[CONV] == 1
    assert not {"MUL", "ADD", "RELU"} & set(operators)


def test_tied_weights_are_not_copied_to_be_scaled():
    table = tf.Variable(weights(512, 32))

    def logits(tokens):
        return tf.matmul(tf.gather(table, tokens) / 4, table, transpose_b=True) * 3

    converted = check(export(logits, spec(3, dtype=tf.int32), track=table), [ints(3, low=0)])
    assert converted.path.stat().st_size < 1.2 * table.numpy().nbytes


def test_l2_normalization_of_tiny_vectors():
    model = export(lambda x: nn.l2_normalize(x, -1), spec(3, 4))
    check(model, [uniform(3, 4) * np.float32([[0], [1e-8], [1e-5]])])


def test_a_transposed_tensor_times_itself():
    """XNNPACK rewrites a transpose that feeds a right operand, even if it is the left one too."""

    def products(x):
        orders = [0, 2, 1, 3], [0, 3, 1, 2], [0, 1, 3, 2]
        cases = itertools.product(orders, [False, True], [False, True])
        for index, (order, *flags) in enumerate(cases):
            moved = tf.transpose(x + index + 1, order)
            yield tf.matmul(moved, moved, *flags)

    check(export(lambda x: list(products(x)), spec(2, 4, 4, 4)), [floats(2, 4, 4, 4)])


def transposed(y, _):
    return tf.transpose(
        y, [[0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 3, 2], [0, 2, 1, 3]][ints(low=0, high=4)]
    )


def vector_on_some_axis():
    return uniform(4, *[1] * int(ints(low=0, high=3)), low=0.5, high=1.5)


# Each takes two tensors of shape [batch, 4, 4, 4] and gives another.
STEPS = [
    transposed,
    transposed,
    lambda y, _: conv(y) / 6,
    lambda y, _: conv(pad(y, 1, 1), 1, "VALID") / 6,
    lambda y, _: nn.atrous_conv2d(y, K / 6, 2, "SAME"),
    lambda y, _: tf.tensordot(y, W / 2, 1),
    lambda y, _: tf.reshape(nn.relu(tf.reshape(y, [-1, 16, 4]) + C), [-1, 4, 4, 4]),
    lambda y, _: tf.reshape(tf.reshape(y, [-1, 4]) @ W, tf.shape(y)),
    lambda y, _: y * vector_on_some_axis(),
    lambda y, _: y - vector_on_some_axis(),
    lambda y, _: y / -2,
    lambda y, _: nn.relu(y),
    lambda y, _: nn.silu(y),
    lambda y, _: tf.minimum(y, 1.0),
    lambda y, _: tf.maximum(-1.0, y),
    lambda y, _: nn.relu(y) - vector_on_some_axis() * nn.relu(-y),
    lambda y, z: y - z,
    lambda y, z: tf.tanh(y @ z / 4),
    lambda y, z: y * tf.sigmoid(tf.reduce_mean(z, [2, 3], keepdims=True)),
    lambda y, z: y + tf.reduce_max(z, 1)[:, None],
    lambda y, z: tf.concat([y, z], 2)[:, :, 2:6],
]


def random_networks(x, seed):
    """Chains of random steps, some of which also read an earlier step."""
    reseed(seed)
    outputs = {}
    for index in range(40):
        values = [x]
        for step in ints(8, low=0, high=len(STEPS)):
            values.append(STEPS[step](values[-1], values[ints(low=0, high=len(values))]))
        outputs[f"y{index}"] = values[-1]
    return outputs


@pytest.mark.parametrize("seed, batch", enumerate([1, 2, None]))
def test_random_networks(seed, batch):
    """The reference runs eagerly, because TensorFlow's graph optimizer aborts on some of them."""
    shape = batch, 4, 4, 4
    calls = inputs_for(shape)
    model = export(lambda x: random_networks(x, seed), spec(*shape))
    convert(model).matches(calls, [random_networks(tf.constant(x), seed) for x in calls], 1e-3)


def test_a_long_chain_of_scales_and_moves():
    """Each step folds until the weights' recipe is full. No rule may recurse along the chain."""

    def chain(x):
        y = conv(x)
        for step in range(1000):
            y = last(first(y * (1.01 if step % 2 else 0.99)) + 0.01)
        return y

    x = floats(*IMAGE)
    converted = convert(export(chain, spec(*IMAGE)))
    converted.matches([x], [{"y0": chain(x)}], 1e-3)
    assert "TRANSPOSE" not in converted.operators


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_scale_is_not_folded_into_weights_that_it_would_spoil(size):
    weights = floats(4, 3, scale=size)
    model = export(lambda x: x @ weights * size, spec(2, 4))
    assert "MUL" in check(model, [floats(2, 4, scale=1 / size)]).operators


@pytest.mark.parametrize("small", [slice(None), slice(5, 6)], ids=["all", "one channel"])
def test_a_moderate_scale_does_not_underflow_large_weights(small):
    weights, factors = floats(200, 100), np.full(100, 0.5, np.float32)
    weights[:, small] *= 1e-25 if small.start else 1e-33
    factors[small] = 1e-16 if small.start else 1e-7
    model = export(lambda x: x @ weights * factors, spec(2, 200))
    x = floats(2, 200, scale=1e30)
    converted = check(model, [x], tolerance=1e-2)
    (result,) = converted.run([x])
    assert_close(result["y0"][:, 5] * 1e10, (x @ weights * factors)[:, 5] * 1e10, 1e-3)


def test_a_scale_is_folded_past_pruned_weights_and_a_dead_channel():
    weights = floats(200, 100)
    weights[:50], weights[:, 7] = 0, 1e-36
    model = export(lambda x: x @ weights * 0.001, spec(2, 200))
    assert check(model, [floats(2, 200)]).operators == {"FULLY_CONNECTED": 1}


def test_a_masked_sigmoid_is_no_nan():
    def serve(x):
        dropped = tf.cast(x < 0, tf.float32)
        return [tf.sigmoid(y) for y in (tf.where(x > 0, x, -1e30), (x - dropped * 1e30) / 8)]

    check(export(serve, spec(2, 9)), [floats(2, 9)])
