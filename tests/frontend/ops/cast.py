"""Changes of type, and rounding to the values of a quantized one."""

import numpy as np
import tensorflow as tf

from harness import bools, floats, ints, uniform
from sweep import row

raw = tf.raw_ops
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
OTHERS = ["float16", "float32", "float64", "bool", "complex64"]

# Many of these lie exactly between two quantized values.
HALVES = np.arange(-96, 96, dtype="float32").reshape(-1, 2, 3) / 16


def cast_to(dtypes):
    return lambda *xs: [tf.cast(x, dtype) for x in xs for dtype in dtypes]


def requantize(op, x, low, high, **attributes):
    return op(input=x, input_min=low, input_max=high, **attributes)


ROWS = [
    row(
        "Cast",
        cast_to(INTEGERS + OTHERS),
        *(uniform(2, 3, high=99, dtype=t) for t in ("float16", "float32", "float64")),
        bools(4),
        folds=True,
    ),
    row(
        "Cast",
        cast_to([*INTEGERS, "uint64", "float32", "bool"]),
        *(ints(5, low=-(2**40), high=2**40, dtype="int64").astype(t) for t in INTEGERS),
        folds=True,
    ),
    row("Cast", cast_to(INTEGERS), np.uint64([2**63 + 5, 7]), folds=True),
    row("Cast", cast_to(["float32"]), np.uint64([2**63]), refused="uint64"),
    row("Cast", cast_to(["int32", "int8", "bool"]), np.float32([-1.9, -0.5, 0, 2.9])),
    row("Cast", cast_to(["float32", "int32", "bool"]), np.complex64([1.5 + 2j, 1j, 0])),
    row("Cast", lambda x: tf.cast(tf.cast(x, "bfloat16"), "float32"), floats(9), tolerance=0),
    row("Cast", lambda x: tf.cast(tf.cast(x, "int8"), "int32"), ints(9, high=999)),
    row("Cast", lambda x: tf.cast(tf.cast(x, "int64"), "float32"), ints(3), operators={"CAST": 1}),
    row("Cast", cast_to(["int32"]), floats(1, 2, 1, 2, 1, 2, 1, 2, 3, scale=9)),
    row(
        "Cast", lambda x: raw.Cast(x=x, DstT=tf.half, Truncate=True), floats(3), refused="truncate"
    ),
    row(
        "Bitcast",
        lambda x: [tf.bitcast(x, t) for t in ("int32", "uint8", "int64", "complex64")],
        floats(3, 2),
        shapes=[[None, 2]],
        more=[floats(1, 2)],
        folds=True,
    ),
    row(
        "FakeQuantWithMinMaxArgs",
        lambda x: [
            raw.FakeQuantWithMinMaxArgs(inputs=x),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=-0.1, max=3.3, num_bits=4, narrow_range=True),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=0.5, max=2, num_bits=16),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=-4, max=3.5, num_bits=4),
        ],
        HALVES,
        tolerance=1e-6,
        folds=True,
    ),
    row(
        "FakeQuantWithMinMaxVars",
        lambda x, low, high: raw.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high, num_bits=3),
        HALVES,
        np.float32(-1.3),
        np.float32(2),
        more=[(HALVES, 0.0, 0.0), (HALVES, -4.0, 3.0), (HALVES, -3.0, -1.0)],
        folds=True,
    ),
    row(
        "FakeQuantWithMinMaxVarsPerChannel",
        lambda x, low, high: raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high),
        HALVES,
        np.float32([-1, 0, -5]),
        np.float32([2, 0, 0.3]),
        folds=True,
    ),
    row(
        "QuantizeAndDequantizeV4 QuantizeAndDequantizeV2",
        lambda *xs: [
            requantize(op, *xs, range_given=given, **attributes)
            for op in (raw.QuantizeAndDequantizeV4, raw.QuantizeAndDequantizeV2)
            for given in (False, True)
            for attributes in (
                {},
                {"num_bits": 4},
                {"num_bits": 4, "round_mode": "HALF_UP"},
                {"num_bits": 3, "narrow_range": True},
                {"num_bits": 3, "signed_input": False},
            )
        ],
        HALVES,
        np.float32(-4),
        np.float32(3.5),
        more=[(floats(*HALVES.shape), -0.2, 1.7), (HALVES * 0, 0.0, 1.0)],
        folds=True,
    ),
    row(
        "QuantizeAndDequantizeV4 QuantizeAndDequantizeV3",
        lambda *xs: [
            requantize(raw.QuantizeAndDequantizeV4, *xs, axis=1, num_bits=5),
            requantize(raw.QuantizeAndDequantizeV3, *xs, axis=1, num_bits=4),
        ],
        floats(4, 2, 3),
        np.float32([-1, -0.1]),
        np.float32([0.5, 2]),
        folds=True,
    ),
]
