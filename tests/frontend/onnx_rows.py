"""The sweep of ONNX's ops. See `onnx_harness.py` for how a row is written."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from onnx import TensorProto as T
from onnx import numpy_helper

import harness
from harness import bools, floats, ints, uniform
from onnx_harness import graph

harness.reseed(0)
F32, I64 = np.float32, np.int64
ROWS = []


@dataclass
class Row:
    name: str
    function: object
    inputs: tuple
    opset: int = 22
    # The axes that are dynamic in a second conversion.
    free: tuple = (0, 1, 2, 3, 4)
    tolerance: float = 1e-4


def row(name, function, *inputs, **options):
    ROWS.append(Row(name, function, inputs, **options))


def one(op, *inputs, constants=(), opset=22, free=Row.free, tolerance=1e-4, **attributes):
    """A single node, whose `constants` follow its inputs."""

    def function(o, *names):
        ops = o.ms if op.startswith("ms.") else o
        return getattr(ops, op.removeprefix("ms."))(*names, *constants, **attributes)

    row(op, function, *inputs, opset=opset, free=free, tolerance=tolerance)


def longs(*shape, **limits):
    return ints(*shape, dtype=I64, **limits)


def octets(*shape, dtype=np.uint8):
    return ints(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, dtype=dtype)


X, IMAGE, ROW, VOLUME = floats(2, 3, 4), floats(2, 4, 7, 8), floats(2, 4, 11), floats(1, 4, 5, 6, 4)
SPATIAL = 0, 2, 3, 4

for op in """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Hardmax IsNaN LeakyRelu
    LogSoftmax Mish Neg NonZero Reciprocal Relu Round Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus
    Softsign Tan Tanh ThresholdedRelu Transpose Flatten Trilu Dropout LpNormalization""".split():  # noqa: SIM905
    one(op, X)
for op in ("Acos", "Asin", "Atanh", "Log", "Sqrt"):
    one(op, uniform(2, 5, low=0.1, high=0.9))
one("Acosh", uniform(5, low=1.1, high=9))
one("Swish", X, alpha=0.7, opset=24)
one("Elu", X, alpha=0.3)
one("Gelu", X, approximate="tanh")
one("IsInf", F32([1, np.inf, -np.inf]), detect_negative=0)
for op in (
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Max",
    "Min",
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
):
    one(op, X, floats(3, 1))
    one(op, longs(3, 4), longs(4, low=1))
for op in ("Sum", "Mean"):
    one(op, X, floats(4), floats(3, 1))
for op in ("And", "Or", "Xor"):
    one(op, bools(3, 4), bools(4))
for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"):
    one(op, ints(3, 4), ints(4, low=1))
one("Not", bools(5))
one("BitwiseNot", ints(5))
one("Mod", X, floats(4), fmod=1)
for direction in ("LEFT", "RIGHT"):
    one("BitShift", octets(6), ints(6, low=0, high=7, dtype=np.uint8), direction=direction)
one("Pow", np.abs(X), floats(4))
one("Pow", X, constants=[I64(3)])
one("PRelu", IMAGE, constants=[floats(4, 1, 1)])
one("PRelu", X, floats(4))
one("Where", bools(3, 1), X, floats(4))
one("Clip", X, constants=[None, F32(0.5)])
one("Clip", X, min=-0.5, opset=9)
one("Cast", X * 9, to=T.INT64)
one("Cast", ints(7), to=T.BOOL)
one("CastLike", ints(5), X)

for op in "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare".split():  # noqa: SIM905
    one(f"Reduce{op}", X, constants=[[-1, 0]], keepdims=0)
    one(f"Reduce{op}", X, opset=11)
one("ReduceLogSum", np.abs(X), constants=[[1]])
one("ReduceSum", X, noop_with_empty_axes=1)
for op, last in product(("ArgMax", "ArgMin"), (0, 1)):
    one(op, F32(ints(3, 9, low=0, high=3)), axis=1, select_last_index=last, keepdims=last)
for op in ("Softmax", "LogSoftmax", "Hardmax"):
    one(op, X, axis=1)
    one(op, X, axis=1, opset=11)
one("CumSum", X, constants=[I64(1)], exclusive=1, reverse=1)
for largest in (0, 1):
    one("TopK", floats(3, 9, 2), constants=[[4]], axis=1, largest=largest, results=2)
    one("Unique", F32(ints(12, low=0, high=5)), sorted=largest, results=4)

one("Reshape", X, constants=[[0, -1, 2]])
one("Flatten", IMAGE, axis=2)
one("Squeeze", floats(2, 1, 3), constants=[[1]])
one("Squeeze", floats(2, 1, 3), free=())
one("Unsqueeze", X, constants=[[-1, 0]])
one("Unsqueeze", X, axes=[1], opset=11)
one("Expand", floats(3, 1), constants=[[2, 1, 4]])
one("Tile", X, constants=[[2, 1, 3]])
one("Concat", X, X + 1, axis=-2)
for mode in ("DCR", "CRD"):
    one("DepthToSpace", floats(2, 12, 3, 2), blocksize=2, mode=mode, free=SPATIAL)
one("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2, free=SPATIAL)
one("Slice", IMAGE, constants=[[1, -1], [2**63 - 1, -(2**63)], [2, 3], [2, -3]])
one("Slice", X, starts=[1], ends=[-1], axes=[2], opset=9)
one("Slice", IMAGE, I64([1, -5]), I64([2**62, -1]), constants=[[2, 3]], free=())
one("Split", ROW, constants=[[4, 2, 5]], axis=2, results=3)
one("Split", ROW, axis=2, num_outputs=3, results=3)
one("Split", IMAGE, axis=1, results=2, opset=11)
for mode in ("constant", "reflect", "edge", "wrap"):
    one("Pad", IMAGE, constants=[[0, 0, 2, 1, 0, 0, 0, 3], F32(1.5)], mode=mode)
    one("Pad", IMAGE, I64([0, 0, 1, 1, 0, 0, 1, 0]), mode=mode, free=())
one("Pad", X, constants=[[-1, 2], None, [-1]])
one("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=2.0, opset=9)
one("CenterCropPad", IMAGE, constants=[[4, 11]], axes=[2, 3])
one("Trilu", X, constants=[I64(-1)], upper=0)
one("ReverseSequence", X, constants=[[1, 2, 2]])
one("EyeLike", floats(3, 4), k=1)
one("Range", F32(1), F32(4.2), F32(0.5))
one("Range", I64(5), I64(-3), I64(-2))
one("Range", I64(5), I64(3), I64(1))
row(
    "Constant",
    lambda o, x: o.Mul(
        o.Add(x, o.Constant(value_floats=[1.0, 2, 3, 4])),
        o.Constant(value=numpy_helper.from_array(F32(2))),
    ),
    X,
)
row(
    "ConstantOfShape",
    lambda o, x: o.ConstantOfShape(o.Shape(x, start=1), value=numpy_helper.from_array(I64([7]))),
    X,
)


def sizes(o, x):
    """What PyTorch writes for `x.view(b * c, -1)[:, : w // 2 + 1]`, and for positions."""
    batch, channels, width = (o.Gather(o.Shape(x), [axis]) for axis in (0, 1, -1))
    rows = o.Reshape(x, o.Concat(o.Mul(batch, channels), [-1], axis=0))
    positions = o.Range(I64(0), o.Squeeze(width, [0]), I64(1))
    return o.Slice(rows, [0], o.Add(o.Div(width, [2]), [1]), [1]), o.Mul(positions, I64(2**40))


row("sizes", sizes, X)

one("Gather", X, longs(2, 5, low=-3, high=3), axis=1)
one("Gather", X, constants=[[-1, 0, 2]], axis=2)
one("Gather", X, constants=[I64(-1)], axis=1)
one("GatherElements", X, longs(2, 5, 3, low=-3, high=3), axis=1)
one("GatherND", X, longs(5, 2, low=-2, high=2), free=(0,))
one("GatherND", X, longs(2, 5, 2, low=-3, high=3), batch_dims=1, free=(0,))
for reduction in ("none", "add", "mul", "max", "min"):
    one(
        "ScatterElements",
        X,
        I64([[[0, -1, 1]], [[2, 2, -3]]]),
        floats(2, 1, 3),
        axis=1,
        reduction=reduction,
    )
    one("ScatterND", X, I64([[1, -1], [0, 1]]), floats(2, 4), reduction=reduction, free=(0,))
one("Scatter", floats(3, 3), I64([[1, 0, 2]]), floats(1, 3), opset=9)
for mode, batch in product(("linear", "circular"), (1, 2)):
    one(
        "TensorScatter",
        floats(batch, 2, 6, 3),
        floats(batch, 2, 2, 3),
        I64([3, 1])[:batch],
        mode=mode,
        opset=24,
    )
one("OneHot", longs(2, 3, low=-5, high=7), constants=[I64(5), F32([-1, 2])], axis=1)
one("Compress", X, bools(3), axis=1)

for left, right in [((3,), (3, 2)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2))]:
    one("MatMul", floats(*left), floats(*right))
one(
    "Gemm",
    floats(3, 2),
    constants=[floats(4, 3), floats(4)],
    transA=1,
    transB=1,
    alpha=0.5,
    beta=2.0,
)
one("Det", floats(2, 3, 3), free=(0,))
one("Einsum", X, floats(4, 5), floats(5, 3), equation="...ij, jk, ki -> ...i")
one("Einsum", floats(3, 4), floats(2, 4), equation="ba,ca")

for x, groups in product((ROW, IMAGE, VOLUME), (1, 2, 4)):
    n = x.ndim - 2
    filters = [floats(8, 4 // groups, *[3] * n), floats(8)]
    one(
        "Conv",
        x,
        constants=filters,
        group=groups,
        pads=[1] * n + [2] * n,
        strides=[2] * n,
        free=SPATIAL,
    )
    filters = [floats(4, 3, *[3] * n), floats(3 * groups)]
    one(
        "ConvTranspose",
        x,
        constants=filters,
        group=groups,
        pads=[1] * 2 * n,
        strides=[2] * n,
        output_padding=[1] * n,
        free=SPATIAL,
    )
one("Conv", IMAGE, floats(2, 4, 2, 3), auto_pad="SAME_LOWER", free=())
one("Conv", IMAGE, constants=[floats(2, 4, 2, 3)], strides=[2, 3], auto_pad="SAME_UPPER")
one(
    "ConvTranspose",
    IMAGE,
    constants=[floats(4, 2, 4, 4)],
    strides=[2, 2],
    pads=[1] * 4,
    free=SPATIAL,
)
one(
    "ConvTranspose",
    IMAGE,
    constants=[floats(4, 2, 3, 2)],
    strides=[2, 3],
    dilations=[2, 1],
    output_padding=[1, 2],
    free=SPATIAL,
)
one(
    "ConvTranspose",
    IMAGE,
    constants=[floats(4, 2, 3, 3)],
    strides=[2, 2],
    auto_pad="SAME_UPPER",
    free=SPATIAL,
)
one(
    "Col2Im",
    floats(2, 12, 12),
    constants=[[5, 6], [2, 3]],
    strides=[2, 1],
    pads=[1, 0, 0, 0],
    free=(0,),
)
one(
    "DeformConv",
    IMAGE,
    floats(6, 2, 2, 3),
    floats(2, 24, 6, 6),
    floats(6),
    uniform(2, 12, 6, 6),
    group=2,
    offset_group=2,
    free=(),
)
for x, ceil, pad in product((ROW, IMAGE, VOLUME), (0, 1), (0, 1)):
    n = x.ndim - 2
    window = {
        "kernel_shape": [3] * n,
        "strides": [2] * n,
        "pads": [pad] * 2 * n,
        "ceil_mode": ceil,
        "free": SPATIAL,
    }
    one("MaxPool", x, **window)
    for counts in range(1 + pad):
        one("AveragePool", x, count_include_pad=counts, **window)
one("MaxPool", IMAGE, kernel_shape=[2, 3], dilations=[2, 2], pads=[1, 1, 0, 1])
one("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 0, 1], results=2)
one("MaxPool", octets(1, 2, 5, 5), kernel_shape=[2, 2], auto_pad="SAME_UPPER")
one("AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 1, 1, 1])
one("LpPool", IMAGE, kernel_shape=[2, 3], pads=[1, 1, 0, 1], p=3)
for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
    one(op, IMAGE, opset=21)
WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}
row(
    "MaxUnpool",
    lambda o, x: o.MaxUnpool(*o.MaxPool(x, results=2, **WINDOW), **WINDOW),
    floats(2, 3, 4, 6),
)

for mode, coordinates in product(
    ("nearest", "linear", "cubic"),
    ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"),
):
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    one("Resize", IMAGE, constants=[None, F32([1, 1, 2, 3])], **attributes)
    one("Resize", IMAGE, constants=[None, None, [2, 4, 12, 5]], **attributes)
for rounding in ("floor", "ceil", "round_prefer_ceil"):
    one("Resize", ROW, constants=[None, F32([1, 1, 1.7])], nearest_mode=rounding)
one("Resize", ROW, constants=[None, F32([1, 1, 4])], mode="linear")
one("Resize", VOLUME, constants=[None, F32([1, 1, 2, 0.6, 1.5])], mode="linear")
one("Resize", IMAGE, constants=[None, F32([1, 2, 2, 1])], mode="linear")
one(
    "Resize",
    IMAGE,
    constants=[None, None, [3, 3]],
    axes=[2, 3],
    mode="linear",
    antialias=1,
    free=(0,),
)
one("Resize", IMAGE, constants=[F32([1, 1, 0.6, 2])], opset=10)
one("Upsample", IMAGE, constants=[F32([1, 1, 2, 2])], mode="linear", opset=9)
for mode, outside, aligned in product(
    ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
):
    one(
        "GridSample",
        IMAGE,
        floats(2, 3, 5, 2),
        mode=mode,
        padding_mode=outside,
        align_corners=aligned,
    )
one("GridSample", VOLUME, floats(1, 2, 3, 2, 3))
one("AffineGrid", floats(2, 2, 3), constants=[[2, 1, 4, 5]], free=(0,))
BOXES = uniform(5, 4, high=7) + F32([-1, -1, 7, 7])
for ratio, opset in product((0, 2), (10, 21)):
    one(
        "RoiAlign",
        IMAGE,
        BOXES,
        longs(5, low=0, high=2),
        output_height=2,
        output_width=3,
        spatial_scale=0.6,
        sampling_ratio=ratio,
        opset=opset,
    )
for images, centred in product((1, 2), (0, 1)):
    limits = [[3], F32([0.3]), F32([0.2])]
    one(
        "NonMaxSuppression",
        uniform(images, 12, 4),
        uniform(images, 2 * images - 1, 12),
        constants=limits,
        center_point_box=centred,
    )

CHANNELS = [floats(4), floats(4)]
one("BatchNormalization", IMAGE, constants=[*CHANNELS, floats(4), uniform(4)])
one("InstanceNormalization", ROW, constants=CHANNELS)
one("GroupNormalization", IMAGE, constants=CHANNELS, num_groups=2, free=SPATIAL)
one("LayerNormalization", X, constants=[floats(3, 4), floats(3, 4)], axis=1, results=3)
one("RMSNormalization", X, constants=CHANNELS[:1], opset=23)
one("SimplifiedLayerNormalization", X, constants=CHANNELS[:1])
one("MeanVarianceNormalization", IMAGE)
one("LRN", IMAGE, size=3, alpha=0.2)
for op, reduction in product(
    ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), ("mean", "none")
):
    one(
        op, X, longs(2, 4, low=0, high=3), uniform(3), ignore_index=1, reduction=reduction, opset=13
    )

for (op, gates), direction in product(
    {"LSTM": 4, "GRU": 3, "RNN": 1}.items(), ("forward", "reverse", "bidirectional")
):
    n, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    weights = [floats(n, gates * 5, 4), floats(n, gates * 5, 5, scale=0.4), floats(n, gates * 10)]
    layer = {"hidden_size": 5, "direction": direction, "results": 1 + states}
    one(op, X, constants=weights, free=(0, 1), **layer)
    first = [floats(n, 3, 5) for _ in range(states)]
    one(op, floats(6, 3, 4), *weights, np.int32([6, 2, 4]), *first, free=(), **layer)
one(
    "GRU",
    X,
    constants=[floats(1, 15, 4), floats(1, 15, 5), floats(1, 30)],
    hidden_size=5,
    linear_before_reset=1,
    free=(0, 1),
)
one(
    "LSTM",
    X,
    constants=[floats(1, 20, 4), floats(1, 20, 5), *[None] * 4, floats(1, 15)],
    hidden_size=5,
    clip=1.0,
    free=(0, 1),
)
one(
    "RNN",
    X,
    constants=[floats(1, 5, 4), floats(1, 5, 5)],
    hidden_size=5,
    activations=["LeakyRelu"],
    activation_alpha=[0.3],
    free=(0, 1),
)

QUERIES, KEYS, PAST = floats(2, 4, 3, 8), floats(2, 2, 3, 8), floats(2, 2, 5, 8)
one("Attention", QUERIES, KEYS, KEYS + 1, is_causal=1, opset=23, free=(0, 2))
one(
    "Attention",
    QUERIES,
    KEYS,
    KEYS + 1,
    floats(3, 8),
    PAST,
    -PAST,
    softcap=2.0,
    results=3,
    opset=23,
    free=(0, 2),
)
one("Attention", QUERIES, KEYS, KEYS + 1, np.tri(3, k=-1, dtype=bool), opset=23, free=(0, 2))
one(
    "Attention",
    floats(2, 3, 16),
    floats(2, 5, 8),
    floats(2, 5, 6),
    q_num_heads=4,
    kv_num_heads=2,
    opset=23,
    free=(0, 1),
)
TABLES = [floats(9, 4), floats(9, 4)]
for interleaved in (0, 1):
    row(
        "RotaryEmbedding",
        lambda o, x, at, it=interleaved: o.RotaryEmbedding(x, *TABLES, at, interleaved=it),
        QUERIES,
        longs(2, 3, low=0, high=9),
        opset=23,
        free=(0, 2),
    )
    one(
        "ms.RotaryEmbedding",
        floats(2, 3, 16),
        I64([2]),
        constants=TABLES,
        interleaved=interleaved,
        free=(1,),
    )

for length, (inverse, onesided) in product((8, 6), [(0, 0), (0, 1), (1, 0)]):
    one("DFT", floats(2, length, 2 - onesided), inverse=inverse, onesided=onesided, free=(0,))
one("STFT", floats(2, 40, 1), constants=[I64(4), uniform(16)], free=(0, 1))
for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
    one(op, I64(9), periodic=int(op < "H"))


def sequences(o, x):
    parts = o.SequenceErase(o.SplitToSequence(x, axis=2), I64(1))
    parts = o.SequenceInsert(parts, o.Neg(o.SequenceAt(parts, I64(-1))), I64(0))
    pair = o.SequenceInsert(
        o.SequenceEmpty(), o.SequenceAt(o.SequenceConstruct(x, o.Abs(x)), I64(1))
    )
    return (
        o.ConcatFromSequence(parts, axis=2),
        o.SequenceLength(parts),
        o.ConcatFromSequence(pair, axis=1, new_axis=1),
    )


row("sequences", sequences, X, free=(0, 1))
row(
    "optionals",
    lambda o, x: [o.OptionalHasElement(o.Optional(x)), o.OptionalGetElement(o.Optional(x))],
    X,
)


def branch(o, x):
    sides = graph(lambda o: o.Neg(x)), graph(lambda o: o.Concat(x, o.Mul(x, F32(2)), axis=1))
    return o.If(o.Greater(o.ReduceSum(x), F32(0)), then_branch=sides[0], else_branch=sides[1])


def loop(o, x, count, stops):
    def step(o, at, goes_on, total):
        total = o.Add(total, o.Mul(x, o.Cast(at, to=T.FLOAT)))
        return o.Less(at, I64(2)) if stops else goes_on, total, o.Tanh(total)

    body = graph(step, (I64, []), (bool, []), (F32, None))
    return o.Loop(count, np.bool_(True) if stops else None, x, body=body, results=2)


def scan(o, x):
    body = graph(
        lambda o, total, item: [o.Add(total, item), o.Mul(total, item)], (F32, None), (F32, None)
    )
    ends = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    return o.Scan(
        o.ReduceMax(x, [1], keepdims=0), x, body=body, num_scan_inputs=1, results=2, **ends
    )


for sign in (1, -1):
    row("If", branch, sign * np.abs(X))
    row("Loop", lambda o, x, count, stops=sign > 0: loop(o, x, count, stops), X, I64(5))
row("Scan", scan, X)

BYTES, SCALE, ZERO = octets(2, 4, 5, 5), F32(0.02), np.uint8(120)
UNIT, WEIGHTS = (
    [SCALE, ZERO],
    [octets(3, 4, 2, 2, dtype=np.int8), uniform(3, low=0.001, high=0.004), np.int8([0] * 3)],
)
MATRIX = [octets(5, 3, dtype=np.int8), F32(0.004), np.int8(3)]
for prefix in ("", "ms."):
    one(f"{prefix}QuantizeLinear", X, constants=UNIT)
    one(f"{prefix}DequantizeLinear", BYTES, constants=[uniform(4), octets(4)])
one(
    "QuantizeLinear",
    X,
    constants=[uniform(2, 3, 2, low=0.01, high=0.1), octets(2, 3, 2, dtype=np.int8)],
    axis=2,
    block_size=2,
)
row(
    "QDQ",
    lambda o, x: o.DequantizeLinear(o.QuantizeLinear(x, F32(0.5), ZERO), F32(0.5), ZERO),
    F32(range(-300, 300)) / 4,
)
one("DynamicQuantizeLinear", X, results=3)
one("ConvInteger", BYTES, constants=[octets(3, 4, 2, 2), ZERO, ZERO], pads=[1] * 4, free=SPATIAL)
one("MatMulInteger", BYTES, constants=[octets(5, 3), ZERO, ZERO])


def in_reals(name, function, *inputs, **options):
    """A result may be off by one step, where ONNX Runtime rounds in integers."""
    row(
        name,
        lambda o, *x: o.DequantizeLinear(function(o, *x), *UNIT),
        *inputs,
        tolerance=0.021,
        **options,
    )


in_reals(
    "QLinearConv",
    lambda o, x: o.MaxPool(o.QLinearConv(x, *UNIT, *WEIGHTS, *UNIT, ints(3) * 900), **WINDOW),
    BYTES,
    free=SPATIAL,
)
in_reals("QLinearMatMul", lambda o, x: o.QLinearMatMul(x, *UNIT, *MATRIX, *UNIT), BYTES)
in_reals("QGemm", lambda o, x: o.ms.QGemm(x, *UNIT, *MATRIX, ints(3) * 900, *UNIT), octets(2, 5))
in_reals(
    "QLinearAdd",
    lambda o, x: o.ms.QLinearMul(
        o.ms.QLinearAdd(x, *UNIT, x, SCALE / 2, ZERO, *UNIT), *UNIT, np.uint8([150]), *UNIT, *UNIT
    ),
    BYTES,
)
in_reals(
    "QLinearSigmoid",
    lambda o, x: o.ms.QLinearSigmoid(
        o.ms.QLinearLeakyRelu(x, *UNIT, *UNIT, alpha=0.2), *UNIT, *UNIT
    ),
    BYTES,
)
in_reals(
    "QLinearAveragePool",
    lambda o, x: o.ms.QLinearGlobalAveragePool(
        o.ms.QLinearAveragePool(x, *UNIT, *UNIT, **WINDOW), *UNIT, *UNIT
    ),
    BYTES,
)
in_reals(
    "QLinearConcat",
    lambda o, x: o.ms.QLinearConcat(*UNIT, x, *UNIT, x, SCALE / 2, ZERO, axis=1),
    BYTES,
)
one("ms.DynamicQuantizeMatMul", floats(2, 5), constants=[*MATRIX, floats(3)])
one(
    "ms.MatMulIntegerToFloat",
    BYTES,
    constants=[MATRIX[0], SCALE, uniform(3), ZERO, None, floats(3)],
)
for zeros in (None, octets(3, 2)):
    one(
        "ms.MatMulNBits",
        floats(2, 40),
        constants=[octets(3, 3, 8), uniform(3, 3), zeros],
        K=40,
        N=3,
        bits=4,
        block_size=16,
        tolerance=1e-3,
    )

for op in ("Gelu", "QuickGelu"):
    one(f"ms.{op}", X)
for op in ("BiasGelu", "FastGelu"):
    one(f"ms.{op}", X, constants=CHANNELS[:1])
one("ms.FusedMatMul", X, floats(2, 5, 4), transB=1, alpha=0.3)
one("ms.SkipLayerNormalization", X, X * X, constants=[*CHANNELS, floats(4)])
one("ms.SkipSimplifiedLayerNormalization", X, X * X, constants=CHANNELS)
TOKENS, MASK = floats(2, 3, 16), np.int32([[1, 1, 1], [1, 1, 0]])
EMBEDDINGS = [floats(9, 4), floats(5, 4), floats(2, 4), *CHANNELS]
row(
    "EmbedLayerNormalization",
    lambda o, ids, mask: o.ms.EmbedLayerNormalization(ids, mask, *EMBEDDINGS, mask, results=2),
    ints(2, 3, low=0, high=9),
    MASK,
)
PACKED = [floats(16, 48, scale=0.2), floats(48)]
for mask, causal in product((MASK, np.int32([3, 2])), (0, 1)):
    row(
        "ms.Attention",
        lambda o, x, mask, it=causal: o.ms.Attention(
            x, *PACKED, mask, num_heads=2, unidirectional=it
        ),
        TOKENS,
        mask,
        free=(0, 1),
    )
row(
    "ms.Attention",
    lambda o, x, past: o.ms.Attention(
        x, *PACKED, None, past, num_heads=2, unidirectional=1, results=2
    ),
    TOKENS,
    floats(2, 2, 2, 5, 8),
    free=(3,),
)
one("ms.MultiHeadAttention", TOKENS, -TOKENS, TOKENS + 1, floats(48), MASK, num_heads=2, free=(1,))
row(
    "ms.MultiHeadAttention",
    lambda o, x, past: o.ms.MultiHeadAttention(
        x, x, x, None, None, None, past, past, num_heads=2, unidirectional=1, results=3
    ),
    TOKENS,
    PAST,
    free=(0,),
)
ANGLES = floats(9, 8)
for steps, past, last in [(1, 5, [5, 5]), (1, 5, [5, 3]), (3, 0, [2, 2]), (1, 8, [4, 4])]:
    caches = floats(2, 2, past, 16), floats(2, 2, past, 16)
    one(
        "ms.GroupQueryAttention",
        floats(2, steps, 64),
        floats(2, steps, 32),
        floats(2, steps, 32),
        *caches,
        np.int32(last),
        np.int32(last[0] + 1),
        constants=[np.cos(ANGLES), np.sin(ANGLES)],
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        results=3,
        free=(0, 1) if past else (),
    )
