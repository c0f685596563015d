"""Arithmetic, comparisons and bitwise ops of two operands, and the choice between two."""

import numpy as np
import tensorflow as tf

from harness import bools, floats, ints, uniform
from sweep import row

raw = tf.raw_ops
RING = "AddV2 Sub Mul Maximum Minimum"
DIVISION = "Div FloorDiv FloorMod TruncateDiv"
ORDER = "Less LessEqual Greater GreaterEqual Equal NotEqual"
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
REAL = f"{RING} {ORDER} Add RealDiv SquaredDifference Atan2"
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]


def rows(names, x, y, **options):
    ops = [getattr(raw, name) for name in names.split()]

    def apply(x, y):
        return [op(y=x, x=y) if op is raw.Atan2 else op(x=x, y=y) for op in ops]

    return row(names, apply, x, y, **options)


def any_size(dtype, *shape):
    """Integers of every magnitude that the type holds, none of them 0."""
    limits = np.iinfo(dtype)
    x = ints(*shape, low=limits.min, high=limits.max, dtype=dtype)
    x >>= ints(*shape, low=0, high=limits.bits, dtype=dtype)
    return np.where(x == 0, 3, x).astype(dtype)


def sizes(x):
    """Arithmetic on a shape that has a dynamic dimension, none of which is left to do at run time."""
    shape = tf.shape(x, tf.int64)
    same = tf.cast(tf.maximum(shape * [1, 2] + [0, 1], 0) // 1, tf.int32)
    fixed = tf.stack([same[1], same[0] - tf.shape(x)[0], tf.reduce_prod(same[1:])])
    return tf.where(tf.logical_and(same[0] >= 0, tf.equal(shape[0], shape[0])), fixed, -1)


def rounded_quotients(x, y):
    """`/` on integers gives float64."""
    forms = [x / y, x / 2, tf.floor(x / y), tf.math.ceil(x / y)]
    return [tf.cast(form, dtype) for form in forms for dtype in (tf.int32, tf.float32)]


HIGH_RANK = (2, 1, 2, 1, 2, 1, 2, 1, 3)
ZEROS = np.float32([0, 0, 2, -3, np.inf, np.nan]), np.float32([0, 2, 0, 4, 0, 0])

ROWS = [
    rows(f"{REAL} {DIVISION} Mod TruncateMod", floats(3, 1, 4, scale=9), floats(5, 1), folds=True),
    rows(REAL, floats(), floats(), folds=True),
    rows(REAL, floats(2, 0), floats(1)),
    rows(
        f"{REAL} FloorMod",
        floats(2, 3),
        floats(2, 3),
        shapes=[[None, 3], [None, None]],
        more=[
            (floats(1, 3), floats(4, 1)),
            (floats(4, 3), floats(1, 3)),
            (floats(0, 3), floats(1, 1)),
        ],
    ),
    *(rows(f"{REAL} FloorMod Pow", uniform(*HIGH_RANK[-n:]), uniform(2, 1)) for n in (5, 7, 8)),
    rows(f"{RING} {ORDER} FloorMod Pow", uniform(*HIGH_RANK), uniform(2, 1)),
    row(
        "AddV2 Less",
        lambda x, y: [x + y, x * 2, x < y],
        floats(*HIGH_RANK),
        floats(2, 1),
        shapes=[[None, *HIGH_RANK[1:]], [None, None]],
        more=[(floats(1, *HIGH_RANK[1:]), floats(1, 3))],
    ),
    rows(REAL, floats(2, 5, dtype="float16"), floats(5, dtype="float16"), tolerance=2e-3),
    rows(ORDER, np.float32([np.nan, 1, np.inf, 2]), np.float32([np.nan, np.nan, np.inf, 2])),
    rows("FloorDiv", np.float32([1, -1, 6]), np.float32([0.1, 0.1, 2])),
    rows("Mod FloorMod", np.float32([1e-9, -1e-9, 4, -4]), np.float32([[2], [-2]])),
    rows("AddV2 Mul", floats(3, dtype="float64"), floats(3, dtype="float64"), refused="float64"),
    rows("AddV2 Less", np.uint64([2**63, 1]), np.uint64([5]), refused="uint64"),
    rows("Add", np.array([b"a"]), np.array([b"b"]), refused="string"),
    *(
        rows(f"{RING} {ORDER} {BITWISE}", any_size(t, 30, 1), any_size(t, 30), folds=True)
        for t in INTEGERS
    ),
    *(rows(DIVISION, any_size(t, 90, 1), any_size(t, 90), folds=True) for t in INTEGERS),
    *(
        rows("Mod TruncateMod SquaredDifference", any_size(t, 30, 1), any_size(t, 30), folds=True)
        for t in ("int32", "int64")
    ),
    rows(
        DIVISION,
        np.int64([[2**63 - 1], [-(2**63) + 1], [0]]),
        np.int64([1, -1, 2, 3, -7, 2**63 - 1]),
    ),
    rows(DIVISION, np.int64([-(2**63)]), np.int64([1, 2, 3, -7, 2**63 - 1, -(2**63)])),
    *(
        rows(DIVISION, np.array([[np.iinfo(t).min], [-7]], t), np.array([-1, 1, -2], t))
        for t in ("int8", "int32", "int64")
    ),
    *(
        rows("LeftShift RightShift", any_size(t, 9, 1), np.arange(-2, 67, dtype=t))
        for t in ("int8", "int32", "int64")
    ),
    *(
        row("Pow", lambda x: [x**1, x**20, x**131], np.array([-3, 2, 7], t))
        for t in ("int32", "int64")
    ),
    row("FloorDiv", lambda x: tf.cast(x, tf.int64) // 7, any_size("int32", 9)),
    row("RealDiv Floor Ceil", rounded_quotients, any_size("int32", 20, 1), any_size("int32", 20)),
    row("RealDiv", lambda x: x / 2, ints(3), tolerance=0),
    rows("Pow", uniform(2, 3, high=4), floats(3), folds=True),
    rows("Pow", floats(4, 1), np.float32([0, 1, 2, 3, -1, 0.5])),
    rows("Pow", ints(9, 1), np.int32([0, 1, 2, 9]), folds=True),
    rows("Pow", ints(9, 1, dtype="int64"), np.int64([0, 1, 2, 19, 40]), folds=True),
    rows("Pow", np.int64([[-1], [0], [1]]), np.int64([64, 65, 1000, 1001])),
    row("Pow", lambda x: [x**2, x**0.5], uniform(4), operators={"SQUARE": 1, "SQRT": 1}),
    rows("LogicalAnd LogicalOr Equal NotEqual", bools(4, 1), bools(5), folds=True),
    rows("Equal NotEqual", np.array([[b"a"], [b""]]), np.array([b"a", b"", b"ab"]), folds=True),
    rows("Equal", np.array([b"a", b"b"]).reshape(2, 1, 1, 1, 1), np.array([b"a", b"c"])),
    row("Equal NotEqual", lambda x, y: [x == y, x != y], floats(2), floats(3)),
    rows("DivNoNan MulNoNan", *ZEROS, folds=True),
    rows(
        "Xdivy Xlogy Xlog1py", np.float32([0, 0, 2, -3]), np.float32([0, -1, 1e-3, 4]), folds=True
    ),
    rows("ApproximateEqual", np.float32([1, 1, 1]), np.float32([1, 1.000001, 1.001]), folds=True),
    row(
        "AddN AccumulateNV2",
        lambda x, y: [tf.add_n([x, y, x]), raw.AccumulateNV2(inputs=[x, y], shape=[2, 3])],
        floats(2, 3),
        floats(2, 3),
        folds=True,
    ),
    row(
        "BiasAdd BiasAddV1",
        lambda x, last, first: [
            tf.nn.bias_add(x, last),
            tf.nn.bias_add(x, first, "NCHW"),
            raw.BiasAddV1(value=x, bias=last),
        ],
        floats(2, 3, 4, 5),
        floats(5),
        floats(3),
        folds=True,
    ),
    row(
        "ClipByValue",
        lambda x, low, high: raw.ClipByValue(t=x, clip_value_min=low, clip_value_max=high),
        floats(9),
        np.float32(-0.5),
        np.float32(0.2),
        folds=True,
    ),
    row(
        "Bucketize",
        lambda *xs: [
            raw.Bucketize(input=x, boundaries=b) for x in xs for b in ([-1, 0, 0, 2.5], [])
        ],
        np.float32([-2, -1, 0, 2.5, 9, np.nan]),
        ints(2, 5),
        ints(5, dtype="int64"),
        floats(5, dtype="float64"),
        folds=True,
    ),
    row(
        "Mul AddV2 SelectV2",
        lambda x: tf.tanh(tf.where(True, (x * tf.ones_like(x) + tf.zeros([3])) / 1, -x)),
        floats(2, 3),
        shapes=[[None, 3]],
        operators={"TANH": 1},
    ),
    row("Mul", lambda x: x * tf.ones([4]), floats(1), shapes=[[None]], more=[floats(4)]),
    row("Maximum Prod", sizes, floats(2, 3), shapes=[[None, 3]], operators={}),
    row(
        "Less Sub",
        lambda x: [tf.shape(x) < 3, tf.shape(x) > 0, tf.maximum(tf.shape(x) - 3, 0)],
        floats(2, 3),
        shapes=[[None, 3]],
        more=[floats(0, 3), floats(5, 3)],
    ),
    *(
        row(
            "SelectV2",
            tf.where,
            bools(3, 1),
            ints(4, low=0, dtype=t),
            ints(low=0, dtype=t),
            folds=True,
        )
        for t in ("float16", "float32", "float64", "int8", "int64", "uint64", "bool", "complex64")
    ),
    row(
        "SelectV2",
        tf.where,
        bools(1),
        floats(1),
        floats(1, 1),
        shapes=[[None], [None], [None, 1]],
        more=[(bools(4), floats(4), floats(2, 1)), (bools(0), floats(0), floats(1, 1))],
    ),
    row("SelectV2", tf.where, bools(2), np.array([b"a", b"bc"]), np.array(b""), refused="string"),
    row(
        "Select",
        lambda x, y, *conditions: [raw.Select(condition=c, x=x, y=y) for c in conditions],
        floats(3, 2, 3),
        floats(3, 2, 3),
        np.array([True, False, False]),
        bools(),
        bools(3, 2, 3),
        folds=True,
    ),
]
