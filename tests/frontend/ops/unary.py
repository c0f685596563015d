"""Functions of one real or integer operand, and activations."""

import inspect

import numpy as np
import tensorflow as tf

from harness import bools, floats, ints, uniform
from sweep import row

raw = tf.raw_ops
TINY = np.float32([1e-30, -1e-12, 1e-7, -1e-5, 1e-3, -0.05, 0.3, -0.34, 0.49, -0.51, 0.9])
HUGE = np.float32([0, 1, -1, 9, -20, 80, -80, 8191, -8193, 1e10, -1e20, 1e30])
SPECIAL = np.float32([0, -1.5, np.inf, -np.inf, np.nan, np.finfo(np.float32).max])
SIGNED = ["int8", "int16", "int32", "int64"]


def each(names):
    """Applies every op to every input."""
    ops = [getattr(raw, name) for name in names.split()]
    return lambda *xs: [op(**{first_argument(op): x}) for op in ops for x in xs]


def first_argument(op):
    return next(iter(inspect.signature(op).parameters))


def rows(names, *inputs, **options):
    return row(names, each(names), *inputs, **options)


def relative(names, x):
    """Divides by `x`, so that the tolerance is relative to each result."""
    return row(names, lambda x: [y / x for y in each(names)(x)], x, tolerance=5e-6)


ANYWHERE = "Abs Neg Sign Square Exp Sin Cos Tan Floor Ceil Round Rint Tanh Sigmoid Atan Sinh Cosh"
ANYWHERE += " Asinh Erf Erfc Expm1 Relu Relu6 Elu Selu Softplus Softsign LeakyRelu"
POSITIVE = "Sqrt Rsqrt Log Log1p Reciprocal Inv Acosh"
WITHIN_ONE = "Asin Acos Atanh"

ROWS = [
    rows(ANYWHERE, floats(3, 20, scale=3), floats(), folds=True),
    rows(ANYWHERE, floats(2, 3), shapes=[[None, None]], more=[floats(5, 1), floats(0, 2)]),
    rows("Abs Exp Relu Sign Erf LeakyRelu", floats(2, 1, 2, 1, 2, 1, 2, 1, 3)),
    rows(ANYWHERE.replace(" Rint", ""), floats(9, dtype="float16"), tolerance=4e-3, folds=True),
    rows(POSITIVE, uniform(30, low=1, high=50), np.float32([1, 1.0001, 8191, 8193, 1e30])),
    rows(POSITIVE, uniform(9, low=1, high=9, dtype="float16"), tolerance=2e-3, folds=True),
    rows(WITHIN_ONE, uniform(30, low=-1), np.float32([0, 0.99999, -0.99999, 2]), folds=True),
    rows("Asin Acos", np.float32([1, -1])),
    # XNNPACK's logarithm of NaN depends on the CPU, as docs/limits.md says.
    rows("Log Log1p Sqrt Acosh", np.float32([0, -1, -2])),
    rows("Sqrt", np.float32([np.nan, np.inf])),
    rows("Round Rint", np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 8388609])),
    rows("Erf Erfc Asinh Atan Softplus Softsign Selu Tanh", HUGE),
    rows("Sigmoid", HUGE[:-1]),
    rows("Sinh Cosh Expm1", np.float32([30, -30, 87, -87])),
    rows("Erf Erfc Atan Sign", np.float32([np.inf, -np.inf, np.nan])),
    relative("Expm1 Log1p Erf Sinh Asinh Atanh Asin Atan Tan", TINY),
    row("Erf Erfc", each("Erf Erfc"), np.linspace(-5, 5, 999, dtype="float32"), tolerance=1e-6),
    row("Erfc", lambda x: tf.math.log(tf.math.erfc(x)), uniform(99, high=9), tolerance=5e-6),
    row("Softplus", lambda x: tf.math.log(tf.nn.softplus(x)), -uniform(99, high=80)),
    rows("IsNan IsInf IsFinite", SPECIAL, SPECIAL[:5].astype("float16"), folds=True),
    row("IsFinite IsInf", lambda x: each("IsFinite IsInf")(3 / x), np.float32([0, 2])),
    rows("Abs Neg Sign Square Relu Relu6", *(ints(20, dtype=t) for t in SIGNED), folds=True),
    rows("Abs Neg Sign Square", np.int8([-128, 127]), np.int64([-(2**62) - 1, 2**40])),
    rows("Relu Relu6", ints(9, low=0, high=256, dtype="uint8")),
    rows("Invert", *(ints(9, low=0, dtype=t) for t in [*SIGNED, "uint8", "uint16", "uint32"])),
    rows("Erfinv", np.float32([*TINY, 0, 0.99, -0.999, 1 - 1e-7, 2]), tolerance=1e-5, folds=True),
    rows("Ndtri", np.float32([1e-37, 1e-9, 1e-3, 0.3, 0.5, 0.999, 1 - 1e-7]), tolerance=1e-5),
    rows("Lgamma", floats(99, scale=5), np.float32([1e-20, 1, 2, 4, 1e20]), tolerance=1e-5),
    rows("Lgamma Ndtri", np.float32([0, -1, 1])),
    row(
        "SoftmaxCrossEntropyWithLogits",
        lambda x, y: list(raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y)),
        floats(3, 4),
        uniform(3, 4),
        folds=True,
    ),
    rows("LogicalNot", bools(2, 3), bools(), folds=True),
    rows("Exp Erf Softplus", floats(3, dtype="float64"), refused="float64", tolerance=1e-12),
    rows("Sign", floats(5, dtype="float64")),
    row("LeakyRelu", lambda x: [tf.nn.leaky_relu(x, a) for a in (0.0, -0.5, 3.0)], floats(9)),
    row(
        "Exp Tanh Relu",
        lambda x: [tf.cast(y, "float32") for y in each("Exp Tanh Relu")(tf.cast(x, "bfloat16"))],
        floats(9),
        tolerance=1e-2,
    ),
    rows("Softmax LogSoftmax", floats(5), floats(2, 3, 4, scale=50), folds=True),
    rows("Softmax LogSoftmax", floats(2, 5, dtype="float16"), tolerance=3e-3),
    rows("Softmax LogSoftmax", np.float32([[1, -np.inf, 2]])),
    rows(
        "Softmax LogSoftmax",
        floats(2, 1, 2, 1, 2, 1, 3),
        shapes=[[None, 1, 2, 1, 2, 1, None]],
        more=[floats(1, 1, 2, 1, 2, 1, 5)],
    ),
    row("Softmax", tf.nn.softmax, floats(2, 3), operators={"SOFTMAX": 1}),
    row(
        "SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad",
        lambda y, dy: [
            op(y=y, dy=dy)
            for op in (
                raw.SigmoidGrad,
                raw.TanhGrad,
                raw.SqrtGrad,
                raw.RsqrtGrad,
                raw.ReciprocalGrad,
            )
        ],
        floats(2, 5),
        floats(2, 5),
        folds=True,
    ),
    row(
        "ReluGrad Relu6Grad SoftplusGrad EluGrad",
        lambda dy, x: [
            *(
                op(gradients=dy, features=x)
                for op in (raw.ReluGrad, raw.Relu6Grad, raw.SoftplusGrad)
            ),
            raw.EluGrad(gradients=dy, outputs=x),
        ],
        floats(6),
        np.float32([-2, -0.5, 0, 3, 6, 7]),
        folds=True,
    ),
]
