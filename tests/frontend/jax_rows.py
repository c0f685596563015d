"""The sweep of StableHLO's ops, as `test_jax_ops.py` runs it.

A row names the ops that its module must hold, without `stablehlo.`, and gives a function and inputs.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.scipy import special

import harness
from harness import bools, complexes, floats, ints, uniform


@dataclass
class Row:
    ops: list[str]
    function: object
    inputs: tuple
    shapes: list | None = None
    more: tuple = ()
    tolerance: float = harness.TOLERANCE
    operators: dict | None = None
    text: str | None = None
    """The body of `main`, from `%x0`, `%x1`, ... to `%0`, for ops that JAX does not write."""


def row(ops, function, *inputs, **options):
    def full(op):
        if op.startswith("@"):
            return f"custom_call {op}"
        return op if "." in op else f"stablehlo.{op}"

    return Row(list(map(full, ops.split())), function, inputs, **options)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def conv(layout, strides, padding, **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **options
    )


def with_weights(function, *shape):
    weights = floats(*shape)
    return lambda x: function(x, weights)


def window(first, combine, size, strides, padding, **options):
    return lambda x: lax.reduce_window(x, first, combine, size, strides, padding, **options)


def mean_pool(size, strides):
    total = window(0.0, lax.add, size, strides, "SAME")
    return lambda x: total(x) / total(jnp.ones((1, *x.shape[1:-1], 1)))


def gather(offsets, collapsed, mapped, sizes):
    numbers = lax.GatherDimensionNumbers(offsets, collapsed, mapped)
    return lambda x, i: lax.gather(x, i, numbers, sizes, mode="clip")


def scatter_add(in_updates, inserted, mapped):
    numbers = lax.ScatterDimensionNumbers(in_updates, inserted, mapped)
    return lambda x, i, u: lax.scatter_add(x, i, u, numbers, mode="drop")


def resize(method, *shape):
    return lambda x: jax.image.resize(x, (x.shape[0], *shape), method)


def sharded(x):
    mesh = jax.sharding.Mesh(jax.devices()[:1], "d")
    return lax.with_sharding_constraint(x + 1, jax.NamedSharding(mesh, jax.P("d")))


def past_the_last_row(x):
    read = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return lax.fori_loop(0, 6, lambda i, total: total + read(x, i), x[0])


harness.reseed(13)
NHWC = ("NHWC", "HWIO", "NHWC")
ties = np.float32([[2, 0, 2, -1, 0, 2], [1, 1, -3, 5, 5, -3]])
shifts = np.int32([0, 1, 7, 31, 32, 33, -1, 100])
bitwise = each(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda x, _: ~x)

ELEMENTWISE = [
    row(
        "abs ceil floor negate sign",
        each(jnp.abs, jnp.ceil, jnp.floor, jnp.negative, lax.sign),
        floats(2, 5, scale=3),
    ),
    row(
        "sine cosine tan tanh cbrt",
        each(jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.cbrt),
        uniform(9, low=-1.4, high=1.4),
    ),
    row("exponential exponential_minus_one", each(jnp.exp, jnp.expm1, jnp.exp2), floats(7)),
    row(
        "log log_plus_one sqrt rsqrt",
        each(jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt),
        uniform(7, low=0.1, high=9),
    ),
    row(
        "chlo.acos chlo.asin chlo.atanh chlo.erf_inv",
        each(lax.acos, lax.asin, lax.atanh, lax.erf_inv),
        uniform(9, low=-0.95, high=0.95),
    ),
    row(
        "chlo.asinh chlo.sinh chlo.cosh chlo.erf chlo.square",
        each(lax.asinh, lax.sinh, lax.cosh, lax.erf, lax.square, lax.atan),
        floats(9),
    ),
    row("chlo.acosh chlo.lgamma", each(lax.acosh, lax.lgamma), uniform(9, low=2.5, high=9)),
    row("chlo.erfc", special.erfc, floats(9, scale=2)),
    row(
        "add subtract multiply divide",
        each(jnp.add, jnp.subtract, jnp.multiply, jnp.divide),
        floats(2, 1, 4),
        floats(3, 1),
        operators={"ADD": 1, "SUB": 1, "MUL": 1, "DIV": 1},
    ),
    row(
        "maximum minimum atan2 remainder",
        each(jnp.maximum, jnp.minimum, jnp.arctan2, jnp.fmod, jnp.mod),
        floats(3, 4),
        floats(4),
    ),
    row(
        "divide remainder",
        each(lax.div, lax.rem, jnp.floor_divide, jnp.mod),
        ints(12),
        np.int32([-3, 4, 7] * 4),
    ),
    *(
        row(
            "divide remainder",
            each(lax.div, lax.rem, jnp.floor_divide, jnp.mod),
            np.array([np.iinfo(t).min, np.iinfo(t).max, 7, 0] * 3, t),
            np.repeat([-1, 0, 3], 4).astype(t),
        )
        for t in ("int8", "int32", "uint8", "uint32")
    ),
    row("divide remainder", lambda x: [lax.div(x, -1), lax.rem(x, -1)], np.int32([-(2**31), 5])),
    row(
        "power",
        each(jnp.power, lambda x, _: x**3, lambda x, _: x**-2),
        uniform(5, low=0.2, high=3),
        floats(5),
    ),
    row("maximum", each(jnp.add, jnp.multiply, jnp.maximum, jnp.less), bools(9), bools(9)),
    row("and or xor not", bitwise, bools(9), bools(9)),
    row("and or xor not", bitwise, ints(9, low=-999, high=999), ints(9)),
    row(
        "shift_left shift_right_arithmetic shift_right_logical",
        each(lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical),
        np.int32([-77, 5] * 4),
        shifts,
    ),
    row(
        "shift_left shift_right_arithmetic negate not",
        each(lax.shift_left, lax.shift_right_arithmetic, lambda x, _: -x + ~x),
        np.uint32([4_000_000_000, 5] * 4),
        shifts.astype(np.uint32),
    ),
    row("compare", each(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge), ties[0], ties[1]),
    row(
        "compare",
        partial(jnp.searchsorted, method="compare_all"),
        np.float32([-1, 0, 2, np.nan]),
        np.float32([np.nan, 0, 5, -4]),
    ),
    row(
        "select clamp",
        lambda c, x: (jnp.where(c, x, 2.0), lax.clamp(-0.5, x, 0.7)),
        bools(3, 1),
        floats(3, 4),
    ),
    row(
        "convert",
        lambda x: [x.astype(t) for t in (np.int32, bool, np.uint8, np.float16)],
        uniform(8, high=9),
    ),
    row(
        "convert",
        lambda x: (x.astype(jnp.bfloat16) * 2).astype(np.float32),
        floats(8),
        tolerance=4e-3,
    ),
    row("bitcast_convert", lambda x: lax.bitcast_convert_type(x, np.int32), floats(4)),
    row(
        "is_finite",
        each(jnp.isfinite, jnp.isnan, jnp.isinf),
        np.float32([1, np.inf, -np.inf, np.nan]),
    ),
    row(
        "round_nearest_afz round_nearest_even",
        each(lax.round, jnp.round),
        np.float32([0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 7.2]),
    ),
    row(
        "reduce_precision",
        lambda x: [lax.reduce_precision(x, *bits) for bits in [(5, 10), (8, 23)]],
        np.float32([1.0001, 3e-6, -700.3]),
        tolerance=0,
    ),
    row(
        "complex real imag abs",
        lambda x, y: [f(lax.complex(x, y) * 2j) for f in (jnp.real, jnp.imag, jnp.abs)],
        floats(5),
        floats(5),
    ),
    row("logistic", nn.sigmoid, floats(4), text="%0 = stablehlo.logistic %x0 : tensor<4xf32>"),
    row(
        "chlo.atan @mhlo.erf @mhlo.tan",
        lambda x: jnp.tan(lax.erf(jnp.arctan(x))),
        floats(4),
        text="""%a = chlo.atan %x0 : tensor<4xf32> -> tensor<4xf32>
        %b = stablehlo.custom_call @mhlo.erf(%a) : (tensor<4xf32>) -> tensor<4xf32>
        %0 = stablehlo.custom_call @mhlo.tan(%b) : (tensor<4xf32>) -> tensor<4xf32>""",
    ),
]

SPELLED = [
    row("divide", nn.sigmoid, floats(2, 3), operators={"LOGISTIC": 1}),
    row("tanh", nn.gelu, floats(2, 3), operators={"GELU": 1}),
    row(
        "chlo.erfc",
        partial(nn.gelu, approximate=False),
        floats(2, 9, scale=2),
        operators={"GELU": 1},
    ),
    row("select", each(nn.leaky_relu, nn.elu), floats(2, 3), operators={"LEAKY_RELU": 1, "ELU": 1}),
    row(
        "select",
        with_weights(lambda x, a: jnp.where(x >= 0, x, a * x), 3),
        floats(2, 3),
        operators={"PRELU": 1},
    ),
    row(
        "maximum",
        each(nn.relu6, nn.hard_swish),
        floats(2, 9, scale=4),
        operators={"RELU6": 1, "HARD_SWISH": 1},
    ),
    row(
        "select",
        each(nn.softplus, nn.selu, nn.celu, nn.silu, nn.mish, nn.hard_tanh),
        floats(2, 9, scale=4),
    ),
    row(
        "reduce",
        each(nn.softmax, nn.log_softmax),
        floats(2, 3, 4),
        operators={"SOFTMAX": 1, "LOG_SOFTMAX": 1},
    ),
    row("reduce", nn.softmax, floats(1, 4), operators={"SOFTMAX": 1}),
    row(
        "reduce",
        nn.softmax,
        floats(2, 3, 4),
        shapes=["b, n, 4"],
        more=[floats(1, 5, 4)],
        operators={"SOFTMAX": 1},
    ),
    row("reduce", partial(nn.softmax, axis=0), floats(3, 4)),
    row(
        "reduce",
        lambda x: x.mean(1),
        floats(2, 3, 4),
        shapes=["b, n, 4"],
        more=[floats(1, 5, 4)],
        operators={"MEAN": 1},
    ),
    row(
        "reduce",
        lambda x: x.sum(1) / 4,
        floats(2, 3, 4),
        operators={"SUM": 1, "DIV": 1, "RESHAPE": 1},
    ),
    row(
        "dot_general",
        resize("bilinear", 7, 10, 3),
        floats(2, 4, 5, 3),
        shapes=["b, ..."],
        more=[floats(1, 4, 5, 3)],
        operators={"RESIZE_BILINEAR": 1},
    ),
    row(
        "gather",
        resize("nearest", 8, 13, 3),
        floats(1, 4, 5, 3),
        operators={"RESIZE_NEAREST_NEIGHBOR": 1},
    ),
    row(
        "reshape",
        lambda x: x.repeat(2, 1).repeat(3, 2),
        floats(2, 4, 5, 3),
        operators={"RESIZE_NEAREST_NEIGHBOR": 1},
    ),
    row(
        "dot_general",
        each(resize("bilinear", 3, 2, 3), resize("cubic", 9, 9, 3), resize("nearest", 2, 3, 3)),
        floats(1, 6, 5, 3),
    ),
]

LAYOUT = [
    row("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x, (2, 3, 5, 4), (1, 3)), floats(3, 1)),
    row(
        "broadcast_in_dim",
        lambda x: jnp.broadcast_to(x.T[:, None], (3, 4, 2)),
        floats(2, 3),
        text="%0 = stablehlo.broadcast_in_dim %x0, dims = [2, 0] : (tensor<2x3xf32>) -> tensor<3x4x2xf32>",
    ),
    row(
        "broadcast",
        lambda x: jnp.stack([x, x]),
        floats(3),
        text="%0 = stablehlo.broadcast %x0, sizes = [2] : (tensor<3xf32>) -> tensor<2x3xf32>",
    ),
    row("broadcast_in_dim", lambda x: -jnp.broadcast_to(x, (4, 3)) + 1, floats(3)),
    row(
        "concatenate",
        lambda x, y: (jnp.stack([x, y], 1), jnp.concatenate([x, y])),
        floats(2, 3),
        floats(2, 3),
        operators={"PACK": 1, "CONCATENATION": 1},
    ),
    row(
        "reshape transpose reverse constant", lambda x: x.reshape(4, 6).T[::-1] * 2, floats(2, 3, 4)
    ),
    row("iota", lambda x: jnp.tril(x) + jnp.arange(4), floats(3, 4)),
    row(
        "dynamic_iota dynamic_broadcast_in_dim get_dimension_size @shape_assertion",
        lambda x: jnp.tril(x) * x.shape[0],
        floats(3, 4),
        shapes=["b, n"],
        more=[floats(1, 1), floats(5, 2)],
    ),
    row(
        "dynamic_reshape",
        lambda x: (x.reshape(-1, 2) + 1).reshape(x.shape[0], -1),
        floats(3, 2, 4),
        shapes=["b, n, 4"],
        more=[floats(1, 5, 4)],
    ),
    row(
        "dynamic_broadcast_in_dim",
        lambda x, y: jnp.concatenate([x * y[:, None], jnp.zeros_like(x)], 0),
        floats(3, 4),
        floats(3),
        shapes=["b, 4", "b"],
        more=[(floats(1, 4), floats(1))],
    ),
    row("slice", lambda x: (lax.slice(x, (1, 0), (4, 5), (2, 3)), x[2], x[:, :0]), floats(4, 5)),
    row(
        "real_dynamic_slice",
        lambda x: (
            x[:, 1:],
            x[:, -1],
            x[:, ::2],
            x[:1, :-1],
            lax.slice(x, (0, 1), x.shape, (1, 2)),
        ),
        floats(2, 5),
        shapes=["b, n + 2"],
        more=[floats(1, 3)],
    ),
    row(
        "dynamic_slice",
        lambda x, i: lax.dynamic_slice(x, (i[0], i[1], 1), (1, 3, 2)),
        floats(4, 5, 4),
        np.int32([2, 1]),
        more=[(floats(4, 5, 4), np.int32([9, 4])), (floats(4, 5, 4), np.int32([-9, -1]))],
    ),
    row(
        "dynamic_update_slice",
        lambda x, u, i: lax.dynamic_update_slice(x, u, (i, 1)),
        floats(4, 5),
        floats(2, 3),
        np.int32(1),
        more=[(floats(4, 5), floats(2, 3), np.int32(7))],
    ),
    row("pad", lambda x: lax.pad(x, 7.0, [(1, -1, 2), (-2, 3, 0), (0, 1, 1)]), floats(3, 4, 2)),
    row(
        "pad",
        lambda x: [jnp.pad(x, 2, mode) for mode in ("constant", "reflect", "edge", "wrap")],
        floats(3, 4),
    ),
    row(
        "dynamic_pad",
        lambda x: (lax.pad(x, 1.0, [(0, 0, 0), (x.shape[0] - 3, 1, 1)]), jnp.pad(x, 1)),
        floats(2, 4),
        shapes=["b, n + 3"],
        more=[floats(5, 6)],
    ),
    row("fft", lambda x: (jnp.fft.irfft(jnp.fft.rfft(x) * 2), jnp.fft.rfft2(x)), floats(4, 12)),
    row("fft", each(jnp.fft.fft, jnp.fft.ifft2), complexes(3, 8)),
]

PRODUCTS = [
    row(
        "dot_general",
        with_weights(jnp.matmul, 4, 5),
        floats(2, 3, 4),
        shapes=["b, n, 4"],
        more=[floats(1, 2, 4)],
        operators={"FULLY_CONNECTED": 1},
    ),
    row("dot_general", jnp.matmul, floats(2, 3, 4), floats(2, 4, 5), operators={"BATCH_MATMUL": 1}),
    row(
        "dot_general",
        lambda x, y: lax.dot_general(x, y, (((0, 3), (2, 0)), ((1,), (3,)))),
        floats(2, 3, 4, 5),
        floats(5, 6, 2, 3),
    ),
    row(
        "dot_general", each(jnp.dot, lambda x, y: jnp.einsum("i,j->ji", x, y)), floats(4), floats(4)
    ),
    row(
        "dot_general",
        partial(jnp.dot, preferred_element_type=np.int32),
        ints(2, 3, dtype=np.int8) * 9,
        ints(3, 4, dtype=np.int8) * 9,
    ),
    row(
        "dot",
        jnp.dot,
        floats(2, 3),
        floats(3),
        text="%0 = stablehlo.dot %x0, %x1, precision = [DEFAULT, DEFAULT] : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>",
    ),
    row(
        "batch_norm_inference",
        lambda x, v: ((x.T - v) / jnp.sqrt(v + 0.5) * v + v).T,
        floats(2, 3),
        uniform(2),
        text="""%0 = "stablehlo.batch_norm_inference"(%x0, %x1, %x1, %x1, %x1)
        <{epsilon = 0.5 : f32, feature_index = 0 : i64}>
        : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>)
        -> tensor<2x3xf32>""",
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (2, 2), "SAME"), 3, 2, 3, 4),
        floats(2, 8, 7, 3),
        operators={"CONV_2D": 1},
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (1, 2), [(2, -1), (0, 3)], rhs_dilation=(2, 1)), 3, 2, 3, 4),
        floats(1, 8, 7, 3),
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (1, 1), "SAME", feature_group_count=3), 3, 3, 1, 6),
        floats(1, 5, 5, 3),
        operators={"DEPTHWISE_CONV_2D": 1},
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (1, 1), "VALID", feature_group_count=2), 2, 2, 2, 6),
        floats(1, 5, 5, 4),
    ),
    row(
        "convolution",
        conv(("CWHN", "IWOH", "HNCW"), (2, 1), "SAME"),
        floats(3, 6, 5, 2),
        floats(3, 2, 4, 3),
    ),
    row(
        "convolution",
        with_weights(conv(("NCW", "OIW", "NCW"), (2,), [(3, 0)]), 4, 3, 3),
        floats(2, 3, 9),
    ),
    row(
        "convolution",
        with_weights(conv(("NDHWC", "DHWIO", "NDHWC"), (1, 2, 1), "SAME"), 2, 3, 2, 3, 4),
        floats(1, 4, 5, 3, 3),
        operators={"CONV_3D": 1},
    ),
    row("convolution", conv(("NC", "IO", "NC"), (), "VALID"), floats(2, 3), floats(3, 4)),
    row(
        "convolution",
        with_weights(partial(lax.conv_transpose, strides=(2, 2), padding="SAME"), 4, 4, 3, 2),
        floats(2, 4, 5, 3),
        shapes=["b, ..."],
        more=[floats(1, 4, 5, 3)],
    ),
    row(
        "convolution",
        with_weights(partial(lax.conv_transpose, strides=(2, 2), padding="SAME"), 3, 3, 3, 2),
        floats(1, 4, 5, 3),
        operators={"TRANSPOSE_CONV": 1, "STRIDED_SLICE": 1},
    ),
    row(
        "convolution",
        with_weights(partial(lax.conv_transpose, strides=(3,), padding="VALID"), 2, 3, 2),
        floats(1, 4, 3),
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (2, 1), [(1, 2), (4, 0)], lhs_dilation=(3, 2)), 2, 3, 3, 2),
        floats(1, 4, 3, 3),
    ),
    row(
        "convolution",
        with_weights(conv(NHWC, (1, 1), [(1, 2), (4, 0)], lhs_dilation=(3, 2)), 2, 3, 3, 2),
        floats(1, 4, 3, 3),
    ),
    row(
        "dynamic_conv",
        with_weights(conv(NHWC, (2, 2), "SAME"), 3, 3, 3, 2),
        floats(1, 6, 7, 3),
        shapes=["b, h, w, 3"],
        more=[floats(2, 5, 4, 3)],
    ),
]

REDUCTIONS = [
    row(
        "reduce",
        lambda x: (x.sum((0, 2)), x.max(), x.min(1), x.prod(0), x.var(-1)),
        floats(2, 3, 4),
    ),
    row("reduce", lambda x: (x.sum(0), x.max(1), x.min(), x.max(0, initial=3)), ints(3, 4)),
    row("reduce", lambda x: (x.any(0), x.all(1), x.argmax(1), x.sum()), bools(3, 4)),
    row("reduce", lambda x: x.sum(0), complexes(3, 4)),
    row(
        "reduce",
        lambda x: (x.argmax(1), x.argmin(0)),
        ties,
        operators={"ARG_MAX": 1, "ARG_MIN": 1, "CAST": 1},
    ),
    row(
        "reduce",
        lambda x: x.argmax(1),
        ties,
        shapes=["b, n"],
        more=[floats(3, 2)],
        operators={"ARG_MAX": 1, "CAST": 1},
    ),
    row("reduce", lambda x: lax.reduce(x, 0, lax.bitwise_xor, (0, 2)), ints(3, 2, 5, high=99)),
    row(
        "reduce",
        lambda x, i: lax.reduce(
            (x, i), (-np.inf, 0), lambda a, b: (lax.max(a[0], b[0]), a[1] + b[1]), (1,)
        ),
        floats(2, 5),
        ints(2, 5),
    ),
    row(
        "map",
        jnp.multiply,
        floats(3),
        floats(3),
        text="""%0 = "stablehlo.map"(%x0, %x1) <{dimensions = array<i64: 0>}> ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.multiply %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>""",
    ),
    row(
        "reduce_window",
        window(-np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        floats(2, 6, 7, 3),
        operators={"MAX_POOL_2D": 1},
    ),
    row(
        "reduce_window",
        window(-np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]),
        floats(2, 3, 6, 6),
    ),
    row("reduce_window", window(np.inf, lax.min, (2, 2, 3), (1, 2, 1), "SAME"), floats(4, 5, 6)),
    row(
        "reduce_window",
        lambda x: window(0.0, lax.add, (1, 2, 3, 1), (1, 2, 2, 1), "VALID")(x) / 6,
        floats(1, 6, 7, 3),
        operators={"AVERAGE_POOL_2D": 1},
    ),
    row(
        "reduce_window",
        mean_pool((1, 3, 2, 1), (1, 2, 1, 1)),
        floats(2, 6, 5, 3),
        operators={"AVERAGE_POOL_2D": 1},
    ),
    row(
        "reduce_window",
        mean_pool((1, 3, 1), (1, 1, 1)),
        floats(2, 6, 3),
        operators={"AVERAGE_POOL_2D": 1, "RESHAPE": 2},
    ),
    row("reduce_window", window(0.0, lax.add, (3,), (1,), "SAME"), floats(6)),
    row(
        "reduce_window",
        window(
            0,
            lax.add,
            (2, 3),
            (2, 1),
            [(1, 0), (2, 2)],
            window_dilation=(1, 2),
            base_dilation=(2, 1),
        ),
        ints(4, 6),
    ),
    row("reduce_window", window(1.0, lax.mul, (2, 2), (1, 1), "VALID"), floats(3, 4)),
    row(
        "reduce_window",
        lambda x: (lax.cumsum(x, 1), lax.cumsum(x, 0, reverse=True)),
        floats(3, 5),
        operators={"CUMSUM": 2, "RESHAPE": 3, "REVERSE_V2": 2},
    ),
    row(
        "reduce_window",
        lambda x: (
            lax.cummax(x, 1),
            lax.cummin(x, 1, True),
            lax.cumprod(x, 0),
            lax.cumlogsumexp(x, 1),
        ),
        floats(3, 7),
    ),
    row(
        "@stablehlo.dynamic_reduce_window",
        lambda x: (lax.cumsum(x, 1), lax.cumprod(x, 1, True)),
        floats(3, 5),
        shapes=["b, n"],
        more=[floats(1, 1), floats(2, 9)],
    ),
    row(
        "sort",
        lambda x: (jnp.sort(x), jnp.argsort(x), jnp.argsort(x, 0), jnp.argsort(x, descending=True)),
        ties,
    ),
    row(
        "sort",
        lambda x: (jnp.sort(x), jnp.argsort(x)),
        np.int32([2**31 - 1, -(2**31), 0, 5, 0]),
        shapes=["n"],
        more=[ints(9)],
    ),
    row(
        "sort",
        lambda a, b, c: lax.sort((a, b, c), num_keys=2),
        bools(2, 9),
        ints(2, 9, low=0, high=3, dtype=np.uint8),
        floats(2, 9),
    ),
    row("sort", each(jnp.median, partial(jnp.unique, size=4)), ties),
    row("chlo.top_k", lambda x: lax.top_k(x, 3), ties, operators={"TOPK_V2": 1}),
    row(
        "@stablehlo.dynamic_top_k",
        lambda x: lax.top_k(x, x.shape[0]),
        floats(2, 5),
        shapes=["b, b + n"],
        more=[floats(3, 4)],
    ),
    row("@ApproxTopK", lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, 2, 0)), floats(4, 6)),
    row(
        "@stablehlo.dynamic_approx_top_k",
        lambda x: lax.approx_max_k(x, x.shape[0]),
        floats(2, 6),
        shapes=["b, b + n"],
    ),
    row(
        "@mhlo.topk",
        lambda x: lax.top_k(x, 2)[0],
        floats(5),
        text="""%0, %i = stablehlo.custom_call @mhlo.topk(%x0) {mhlo.attributes = {k = 2 : i64}}
        : (tensor<5xf32>) -> (tensor<2xf32>, tensor<2xi32>)""",
    ),
]

INDEXING = [
    row(
        "gather",
        lambda x, i: (x[i], x[:, i], jnp.take(x, i, 0, mode="fill", fill_value=7.0)),
        floats(5, 4),
        np.int32([[0, -1], [9, 2]]),
    ),
    row(
        "gather",
        lambda x, i, j: (x[i, j], x[i, :, j], x[1:3, i]),
        floats(4, 4, 4),
        ints(2, 3, low=-5, high=6),
        ints(3, low=0, high=4),
    ),
    row(
        "gather",
        lambda x, i: jnp.take_along_axis(x, i, 1, mode="clip"),
        floats(2, 5, 3),
        ints(2, 4, 3, low=0, high=5),
    ),
    row(
        "gather",
        jax.vmap(lambda x, i: x[i]),
        floats(3, 5, 2),
        ints(3, 4, low=0, high=5),
        shapes=["b, ...", "b, ..."],
        more=[(floats(1, 5, 2), ints(1, 4, low=0, high=5))],
    ),
    row(
        "gather",
        gather((0, 3), (1,), (2, 0), (2, 1, 3)),
        floats(4, 3, 5),
        ints(2, 3, 2, low=-1, high=5),
    ),
    row("gather", gather((1, 2), (), (0,), (4, 2)), floats(4, 3), ints(3, 1)),
    row(
        "dynamic_gather",
        lambda x, i: (x[:, i], x[i]),
        floats(4, 5),
        ints(3, low=0, high=7, dtype=np.uint8),
        shapes=["b, n", "k"],
        more=[(floats(2, 3), np.uint8([1]))],
    ),
    row(
        "scatter",
        lambda x, i, u: [
            getattr(x.at[i], kind)(u) for kind in ("add", "subtract", "multiply", "max", "min")
        ],
        floats(5, 3),
        np.int32([0, 4, 0, 9, -2]),
        floats(5, 3),
    ),
    row(
        "scatter",
        lambda x, i, u: x.at[:, i].set(u),
        floats(2, 5),
        np.int32([3, 7, 0]),
        floats(2, 3),
        shapes=["b, 5", None, "b, 3"],
        more=[(floats(4, 5), np.int32([1, 2, -1]), floats(4, 3))],
    ),
    row("scatter", lambda x, u: x.at[1:3, 2].set(u), floats(4, 5), floats(2)),
    row(
        "scatter",
        scatter_add((1, 2), (), (1, 0)),
        floats(4, 5),
        np.int32([[0, 0], [1, 1], [4, 0], [2, 2], [0, -1]]),
        floats(5, 2, 3),
    ),
    row("scatter", jax.vmap(lambda x, i: x.at[i].set(True)), bools(3, 5), ints(3, low=0, high=6)),
    row(
        "scatter",
        lambda x, i: (jax.ops.segment_sum(x, i, 4), jnp.bincount(i, length=3)),
        floats(6, 2),
        ints(6, low=0, high=5),
    ),
]

FLOW = [
    row(
        "while",
        lambda x: lax.while_loop(lambda v: abs(v).max() > 0.1, lambda v: v * x[0, 0] / 9, x),
        floats(2, 3),
        shapes=["b, 3"],
        more=[floats(4, 3, scale=0.01)],
    ),
    row(
        "while func.call",
        lambda x: lax.scan(lambda h, x: (h + x, (h, x.sum())), x[0], x, reverse=True),
        floats(4, 3),
        shapes=["n, b"],
        more=[floats(1, 2), floats(40, 2)],
    ),
    row("while", lambda x: lax.scan(lambda h, x: (h + x, h), x[0], x, reverse=True), floats(37, 3)),
    row("while", past_the_last_row, floats(4, 3)),
    row(
        "case",
        lambda i, x: lax.switch(i, [jnp.sin, jnp.cos, lambda v: v * x.sum()], x),
        np.int32(1),
        floats(3),
        more=[(np.int32(n), floats(3)) for n in (-1, 0, 2, 9)],
    ),
    row(
        "if",
        lambda c, x: jnp.where(c, x, -x),
        np.bool_(True),
        floats(3),
        more=[(np.bool_(False), floats(3))],
        text="""%0 = "stablehlo.if"(%x0) ({
          stablehlo.return %x1 : tensor<3xf32>
        }, {
          %n = stablehlo.negate %x1 : tensor<3xf32>
          stablehlo.return %n : tensor<3xf32>
        }) : (tensor<i1>) -> tensor<3xf32>""",
    ),
    row("optimization_barrier", lambda x: lax.optimization_barrier((x, x > 0)), floats(3)),
    row("sdy.sharding_constraint", sharded, floats(3)),
    row(
        "create_token after_all @Sharding builtin.unrealized_conversion_cast",
        lambda x: x,
        floats(3),
        text="""%t = stablehlo.create_token : !stablehlo.token
        %u = stablehlo.after_all %t, %t : !stablehlo.token
        %s = "builtin.unrealized_conversion_cast"(%x0) : (tensor<3xf32>) -> tensor<3xf32>
        %0 = stablehlo.custom_call @Sharding(%s) : (tensor<3xf32>) -> tensor<3xf32>""",
    ),
    row("composite", partial(lax.composite(lambda x, k: x * k, "test.scale"), k=2.0), floats(3)),
    row(
        "xor",
        lambda seed: jax.random.uniform(jax.random.wrap_key_data(seed), (5,)),
        np.uint32([7, 4_000_000_000]),
    ),
]

ROWS = [*ELEMENTWISE, *SPELLED, *LAYOUT, *PRODUCTS, *REDUCTIONS, *INDEXING, *FLOW]
