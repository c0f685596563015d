"""Compares the converter's tables of kernels with the runtimes: each builtin, type and rank.

A probe is a function that becomes one builtin. With no target, the report's `runs_on` is what the
tables say of it. With `--target gpu`, `cpu_operators` is.
"""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import graphs
import harness
import targets
from subcases import failing, subtest

REAL, TRUTH = ["float32"], ["bool"]
INTEGERS = ["int32", "int64", "int8", "uint8"]
NUMBERS = REAL + INTEGERS
ANY = NUMBERS + TRUTH
SIZES = (2, 4, 2, 6, 2, 2)
ALL, AXES, MATRICES, IMAGES = range(7), range(1, 7), range(2, 7), [4]


def weights(*shape):
    return np.linspace(-1, 1, int(np.prod(shape)), dtype=np.float32).reshape(shape)


def column(x):
    """Its last axis has size 1, so it broadcasts."""
    return x[..., :1] if x.shape.rank else x


def border(x):
    return [[1, 1]] * x.shape.rank


def indices(y):
    """Computed int32 zeros and ones, one for each entry of the first axis."""
    return tf.cast(tf.cast(tf.reshape(y, [y.shape[0], -1])[:, 0], tf.float32) > 2, tf.int32)


def unary(function, types=REAL, ranks=ALL):
    return lambda x, y: function(x), types, ranks


def binary(function, types=NUMBERS):
    return lambda x, y: [function(x, y), function(x, column(y))], types, ALL


def reduction(function, types=NUMBERS):
    return lambda x, y: [function(x, 0), function(x, -1, keepdims=True)], types, AXES


def segments(function):
    return lambda x, y: function(x, indices(y), 2), ["float32", "int32"], AXES


PROBES = {
    "ABS": unary(tf.abs),
    "ADD": binary(tf.add),
    "ARG_MAX": unary(lambda x: [tf.argmax(x, a, tf.int32) for a in (0, -1)], NUMBERS, AXES),
    "ARG_MIN": unary(lambda x: tf.argmin(x, -1, tf.int32), NUMBERS, AXES),
    "ATAN2": binary(tf.atan2, REAL),
    "AVERAGE_POOL_2D": unary(lambda x: tf.nn.avg_pool2d(x, 2, 2, "SAME"), REAL, IMAGES),
    "BATCH_MATMUL": (
        lambda x, y: [tf.matmul(x, y, False, True), tf.matmul(x, x, True)],
        REAL,
        MATRICES,
    ),
    "BATCH_TO_SPACE_ND": unary(
        lambda x: tf.batch_to_space(x, [2, 1], [[0, 0]] * 2), NUMBERS, IMAGES
    ),
    "BITCAST": unary(lambda x: tf.bitcast(x, tf.int32)),
    "BITWISE_XOR": binary(tf.bitwise.bitwise_xor, INTEGERS),
    "BROADCAST_TO": unary(lambda x: tf.broadcast_to(column(x), x.shape), ANY, MATRICES),
    "BUCKETIZE": unary(lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[2.0, 3.5])),
    "CAST": unary(lambda x: [tf.cast(x, to) for to in ("float32", "int32", "int8", "bool")], ANY),
    "CEIL": unary(tf.math.ceil),
    "COMPLEX_ABS": unary(lambda x: tf.abs(tf.signal.rfft(x, [8])), REAL, AXES),
    "CONCATENATION": (
        lambda x, y: [tf.concat([x, y], -1), tf.concat([x, tf.ones(x.shape, x.dtype)], 0)],
        ANY,
        AXES,
    ),
    "CONV_2D": unary(lambda x: tf.nn.conv2d(x, weights(3, 2, 6, 5), 2, "SAME"), REAL, IMAGES),
    "CONV_3D": unary(lambda x: tf.nn.conv3d(x, weights(2, 2, 2, 2, 3), [1] * 5, "SAME"), REAL, [5]),
    "CONV_3D_TRANSPOSE": unary(
        lambda x: tf.nn.conv3d_transpose(x, weights(2, 2, 2, 2, 2), x.shape, 1), REAL, [5]
    ),
    "COS": unary(tf.cos),
    "CUMSUM": unary(lambda x: [tf.cumsum(x, 0), tf.cumsum(x, -1, True, True)], NUMBERS, AXES),
    "DEPTHWISE_CONV_2D": unary(
        lambda x: tf.nn.depthwise_conv2d(x, weights(3, 2, 6, 2), [1] * 4, "SAME"), REAL, IMAGES
    ),
    "DEPTH_TO_SPACE": unary(lambda x: tf.nn.depth_to_space(x[..., :4], 2), NUMBERS, IMAGES),
    "DIV": binary(tf.truncatediv),
    "DYNAMIC_UPDATE_SLICE": (
        lambda x, y: xla.dynamic_update_slice(
            x, column(y), tf.tile(indices(y)[:1], [x.shape.rank])
        ),
        ANY,
        AXES,
    ),
    "ELU": unary(lambda x: tf.nn.elu(x - 3)),
    "EQUAL": binary(tf.equal, ANY),
    "EXP": unary(tf.exp),
    "FILL": unary(lambda x: tf.fill([2, 3], x), ANY, [0]),
    "FLOOR": unary(tf.floor),
    "FLOOR_DIV": binary(tf.math.floordiv, INTEGERS),
    "FLOOR_MOD": binary(tf.math.floormod),
    "FULLY_CONNECTED": unary(lambda x: tf.tensordot(x, weights(x.shape[-1], 3), 1), REAL, AXES),
    "GATHER": (
        lambda x, y: [
            tf.gather(x, indices(y), axis=-1),
            tf.gather(tf.ones(x.shape, x.dtype), indices(y)),
        ],
        ANY,
        AXES,
    ),
    "GATHER_ND": (lambda x, y: tf.gather_nd(x, tf.stack([indices(y)] * 2, 1)), ANY, MATRICES),
    "GELU": (lambda x, y: [tf.nn.gelu(x), tf.nn.gelu(y, True)], REAL, ALL),
    "GREATER": binary(tf.greater),
    "GREATER_EQUAL": binary(tf.greater_equal),
    "HARD_SWISH": unary(lambda x: x * tf.nn.relu6(x + 3) / 6),
    "IF": (lambda x, y: tf.cond(indices(y)[0] > 0, lambda: x[::-1], lambda: y), ANY, AXES),
    "IMAG": unary(lambda x: tf.math.imag(tf.signal.rfft(x, [128])), REAL, AXES),
    "L2_NORMALIZATION": unary(lambda x: tf.math.l2_normalize(x, -1), REAL, AXES),
    "LEAKY_RELU": unary(lambda x: [tf.nn.leaky_relu(x - 3, slope) for slope in (0.2, 1.5)]),
    "LESS": binary(tf.less),
    "LESS_EQUAL": binary(tf.less_equal),
    "LOCAL_RESPONSE_NORMALIZATION": unary(tf.nn.lrn, REAL, IMAGES),
    "LOG": unary(tf.math.log),
    "LOGICAL_AND": binary(tf.logical_and, TRUTH),
    "LOGICAL_NOT": unary(tf.logical_not, TRUTH),
    "LOGICAL_OR": binary(tf.logical_or, TRUTH),
    "LOGISTIC": unary(tf.sigmoid),
    "LOG_SOFTMAX": unary(tf.nn.log_softmax, REAL, AXES),
    "MATRIX_DIAG": unary(tf.linalg.diag, NUMBERS, range(1, 4)),
    "MATRIX_SET_DIAG": (lambda x, y: tf.linalg.set_diag(x, y[..., 0, :2]), NUMBERS, [2, 4]),
    "MAXIMUM": binary(tf.maximum),
    "MAX_POOL_2D": unary(lambda x: tf.nn.max_pool2d(x, 2, 1, "VALID"), REAL, IMAGES),
    "MEAN": reduction(tf.reduce_mean),
    "MINIMUM": binary(tf.minimum),
    "MIRROR_PAD": unary(
        lambda x: [tf.pad(x, border(x), mode) for mode in ("REFLECT", "SYMMETRIC")],
        NUMBERS,
        range(1, 6),
    ),
    "MUL": binary(tf.multiply),
    "NEG": unary(tf.negative, ["float32", "int32", "int64"]),
    "NON_MAX_SUPPRESSION_V4": (
        lambda x, y: tf.raw_ops.NonMaxSuppressionV4(
            boxes=x,
            scores=y[:, 0],
            max_output_size=2,
            iou_threshold=0.5,
            score_threshold=0.0,
            pad_to_max_output_size=True,
        ),
        REAL,
        [2],
    ),
    "NON_MAX_SUPPRESSION_V5": (
        lambda x, y: tf.image.combined_non_max_suppression(x[None, :, None], y[None], 2, 3),
        REAL,
        [2],
    ),
    "NOT_EQUAL": binary(tf.not_equal, ANY),
    "ONE_HOT": unary(lambda x: tf.one_hot(x, 5), ["int32", "int64"], range(5)),
    "PACK": (lambda x, y: [tf.stack([x, y], 0), tf.stack([x, y], -1)], ANY, range(6)),
    "PAD": unary(lambda x: tf.pad(x, border(x)), ANY, AXES),
    "PADV2": unary(lambda x: tf.pad(x, border(x), constant_values=tf.ones([], x.dtype)), ANY, AXES),
    "POW": binary(tf.pow, ["float32", "int32"]),
    "PRELU": unary(
        lambda x: tf.nn.relu(x - 3) + weights(x.shape[-1]) * tf.nn.relu(-(x - 3)), REAL, AXES
    ),
    "RANGE": unary(tf.range, ["int32"], [0]),
    "REAL": unary(lambda x: tf.math.real(tf.signal.rfft2d(x, [4, 4])), REAL, MATRICES),
    "REDUCE_ALL": reduction(tf.reduce_all, TRUTH),
    "REDUCE_ANY": reduction(tf.reduce_any, TRUTH),
    "REDUCE_MAX": reduction(tf.reduce_max),
    "REDUCE_MIN": reduction(tf.reduce_min),
    "REDUCE_PROD": reduction(tf.reduce_prod),
    "RELU": unary(tf.nn.relu),
    "RELU6": unary(tf.nn.relu6),
    "RELU_N1_TO_1": unary(lambda x: tf.clip_by_value(x, -1, 1)),
    "RESHAPE": unary(lambda x: tf.reshape(x, [-1, 1]), ANY),
    "RESIZE_BILINEAR": unary(lambda x: tf.image.resize(x, [7, 3]), REAL, IMAGES),
    "RESIZE_NEAREST_NEIGHBOR": unary(lambda x: tf.image.resize(x, [7, 3], "nearest"), REAL, IMAGES),
    "REVERSE_SEQUENCE": (
        lambda x, y: tf.reverse_sequence(x, indices(y) + 2, 1),
        NUMBERS,
        range(2, 6),
    ),
    "REVERSE_V2": unary(lambda x: [tf.reverse(x, [0]), tf.reverse(x, [-1])], ANY, AXES),
    "RFFT2D": unary(lambda x: tf.abs(tf.signal.rfft(x, [512])), REAL, [2]),
    "RIGHT_SHIFT": binary(tf.bitwise.right_shift, INTEGERS),
    "ROUND": unary(tf.round),
    "RSQRT": unary(tf.math.rsqrt),
    "SCATTER_ND": (lambda x, y: tf.scatter_nd(indices(y)[:, None], x, x.shape), NUMBERS, AXES),
    "SELECT_V2": (
        lambda x, y: [
            tf.where(tf.not_equal(column(x), column(y)), x, y),
            tf.where(tf.equal(x, y), x, column(y)),
        ],
        ANY,
        ALL,
    ),
    "SIGN": unary(lambda x: tf.sign(x - 3)),
    "SIN": unary(tf.sin),
    "SLICE": (
        lambda x, y: tf.slice(x, tf.tile(indices(y)[:1], [x.shape.rank]), [1] * x.shape.rank),
        ANY,
        AXES,
    ),
    "SOFTMAX": unary(tf.nn.softmax, REAL, AXES),
    "SPACE_TO_BATCH_ND": unary(
        lambda x: tf.space_to_batch(x, [2, 2], [[1, 1]] * 2), NUMBERS, IMAGES
    ),
    "SPACE_TO_DEPTH": unary(lambda x: tf.nn.space_to_depth(x, 2), NUMBERS, IMAGES),
    "SPLIT": unary(lambda x: tf.split(x, 2, -1), ANY, AXES),
    "SPLIT_V": unary(lambda x: tf.split(x, [1, 3], 1), ANY, MATRICES),
    "SQRT": unary(tf.sqrt),
    "SQUARE": unary(tf.square),
    "SQUARED_DIFFERENCE": binary(tf.math.squared_difference, ["float32", "int32"]),
    "STRIDED_SLICE": unary(lambda x: [x[1:], x[..., 0], x[..., ::-2]], ANY, AXES),
    "SUB": binary(tf.subtract),
    "SUM": reduction(tf.reduce_sum),
    "TANH": unary(tf.tanh),
    "TILE": unary(lambda x: tf.tile(x, [2] * x.shape.rank), ANY, AXES),
    "TOPK_V2": unary(lambda x: tf.math.top_k(x, 2), NUMBERS, AXES),
    "TRANSPOSE": unary(tf.transpose, ANY, MATRICES),
    "TRANSPOSE_CONV": unary(
        lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 5, 6), [2, 8, 4, 5], 2), REAL, IMAGES
    ),
    "UNIQUE": unary(tf.unique, NUMBERS, [1]),
    "UNPACK": unary(tf.unstack, ANY, AXES),
    "UNSORTED_SEGMENT_MAX": segments(tf.math.unsorted_segment_max),
    "UNSORTED_SEGMENT_MIN": segments(tf.math.unsorted_segment_min),
    "UNSORTED_SEGMENT_PROD": segments(tf.math.unsorted_segment_prod),
    "UNSORTED_SEGMENT_SUM": segments(tf.math.unsorted_segment_sum),
    "WHERE": unary(tf.where, TRUTH, [2]),
    "WHILE": (
        lambda x, y: tf.while_loop(
            lambda i, x: i < indices(y)[0] + 2, lambda i, x: (i + 1, x[::-1]), (0, x)
        )[1],
        ANY,
        AXES,
    ),
}

# No function of two tensors of fixed shapes gives these.
ELSEWHERE = {
    "test_targets.py": {
        *(
            "LSTM",
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            "EMBEDDING_LOOKUP",
        ),
        *("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "DEQUANTIZE", "CUSTOM"),
        *("HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "SHAPE", "BROADCAST_ARGS"),
        *("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"),
    },
    "test_composites.py": {"STABLEHLO_COMPOSITE"},
    "test_integer_sweep.py": {"QUANTIZE"},
    "test_ops.py": {"SPARSE_TO_DENSE"},
    # Only a `.tflite` source has these.
    "test_builtins.py": {
        *("ADD_N", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "DENSIFY"),
        *("EXPAND_DIMS", "FAKE_QUANT", "L2_POOL_2D", "RANK", "RELU_0_TO_1", "RNN", "SEGMENT_SUM"),
        *("SELECT", "SQUEEZE", "SVDF", "ZEROS_LIKE"),
    },
}


def test_every_builtin_has_a_probe():
    schema = (harness.ROOT / "schema/tflite.fbs").read_text()
    written = re.findall(r"(\w+) =", re.search(r"enum BuiltinOperator.*?}", schema, re.DOTALL)[0])
    assert set(written) == set(PROBES).union(*ELSEWHERE.values())


class Probe:
    """One graph with a pair of inputs, and their results, for each rank."""

    def __init__(self, function, dtype, ranks):
        self.feeds, self.names, self.expected = {}, {}, {}
        draw = functools.partial(harness.uniform, low=1, high=6, dtype=dtype)
        draw = harness.bools if dtype == "bool" else draw
        with tf.Graph().as_default() as graph:
            for rank in ranks:
                feed = self.feeds[rank] = {f"{name}{rank}": draw(*SIZES[:rank]) for name in "ab"}
                inputs = [tf.compat.v1.placeholder(dtype, SIZES[:rank], name) for name in feed]
                results = enumerate(tf.nest.flatten(function(*inputs)))
                self.names[rank] = [tf.identity(y, f"y{rank}_{at}").op.name for at, y in results]
        self.model = graphs.write(graph.as_graph_def())
        compiled = function is PROBES["DYNAMIC_UPDATE_SLICE"][0]
        for rank, feed in self.feeds.items():
            run = tf.function(function, jit_compile=True, autograph=False) if compiled else function
            try:
                results = tf.nest.flatten(run(*map(tf.constant, feed.values())))
            except (
                tf.errors.UnimplementedError,
                tf.errors.NotFoundError,
                tf.errors.InvalidArgumentError,
            ):
                continue  # TensorFlow has no kernel for this type or rank.
            self.expected[rank] = dict(zip(self.names[rank], results, strict=True))

    def attempt(self, ranks, *flags):
        """The conversion of these ranks, its calls and their results."""
        feed = {name: x for rank in ranks for name, x in self.feeds[rank].items()}
        expected = {name: y for rank in ranks for name, y in self.expected[rank].items()}
        converted = harness.attempt(self.model, "--outputs", ",".join(expected), *flags)
        if not isinstance(converted, str):
            feed = {x["name"]: feed[x["name"]] for x in converted.report["signatures"][0]["inputs"]}
        return converted, [feed], [expected]


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, probe in PROBES.items() for dtype in probe[1]]
)
def test_probe(name, dtype):
    function, types, ranks = PROBES[name]
    probe = Probe(function, dtype, ranks)
    written, listed, made = (
        set(),
        {target: [] for target in targets.ALL},
        {target: [] for target in targets.ALL},
    )
    for rank in probe.expected:
        with subtest(rank):
            plain, calls, expected = probe.attempt([rank])
            if isinstance(plain, str):
                continue
            written.update(plain.operators)
            for target in targets.ALL:
                if target in plain.report["runs_on"]:
                    listed[target].append(rank)
                if target in plain.report["runs_on"] or not isinstance(
                    probe.attempt([rank], "--target", target)[0], str
                ):
                    made[target].append(rank)
            # Above rank 4 the table is cautious, since few kernels check their limit.
            if rank not in listed["micro"] and rank <= 4 and "micro" in targets.present():
                with failing():
                    plain.matches_on("micro", calls, expected)
    assert name in written or dtype != types[0]
    for target in targets.present():
        for ranks, flags in [(listed[target], []), (made[target], ["--target", target])]:
            with subtest(target, ranks, flags):
                if ranks:
                    converted, calls, expected = probe.attempt(ranks, *flags)
                    converted.matches_on(target, calls, expected)
