"""Builtins, options and constants that only other converters write, as the source of a conversion.

LiteRT runs the source file and the converted one.
"""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as S

import runtime
from foreign import Sketch, verdicts
from harness import DEFAULT, assert_outputs, convert, floats, inspect, refused

A = S.ActivationFunctionType
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def weights(m, *shape):
    return m.constant(floats(*shape, scale=0.5))


def whole(*shape, dtype="int32", scale=4):
    return floats(*shape, scale=scale).round().astype(dtype)


@case
def squeeze_and_expand(m):
    x = m.op("SQUEEZE", [m.input(floats(1, 3, 1))], [1, 3], options=S.SqueezeOptionsT([-1]))
    x = m.op("EXPAND_DIMS", [x, m.constant(-2)], [1, 1, 3])
    m.op("SQUEEZE", [x], [3], options=S.SqueezeOptionsT())


@case
def reshape_by_option(m):
    x = m.op("RESHAPE", [m.input(floats(2, 3))], [3, 2], options=S.ReshapeOptionsT([3, -1]))
    m.op("RESHAPE", [x, m.constant([1, 6])], [1, 6], options=S.ReshapeOptionsT([6, 1]))


@case
def add_n_and_zeros(m):
    x = m.input(floats(2, 3))
    m.op("ADD_N", [x, m.op("ZEROS_LIKE", [x], [2, 3]), m.input(floats(2, 3))], [2, 3])


@case
def select_rows(m):
    rows = m.input(np.array([True, False, True]))
    m.op("SELECT", [rows, m.input(floats(3, 3)), m.input(floats(3, 3))], [3, 3])


@case
def shape_and_rank(m):
    x = m.input(floats(2, 3))
    rank = m.op("RANK", [x], m.tensor([], "int32"))
    wide = m.op("CAST", [rank], m.tensor([], "int64"), options=S.CastOptionsT(2, 4))
    shape = m.op("SHAPE", [x], m.tensor([2], "int64"), options=S.ShapeOptionsT(S.TensorType.INT64))
    m.op("MUL", [shape, wide], m.tensor([2], "int64"), options=S.MulOptionsT())


@case
def ellipsis_and_new_axis(m):
    bounds = [m.constant(x) for x in ([0, 0, 1, -1], [0, 0, 4, 0], [1, 1, 2, 1])]
    options = S.StridedSliceOptionsT(ellipsisMask=1, newAxisMask=2, shrinkAxisMask=8)
    m.op("STRIDED_SLICE", [m.input(floats(2, 5, 3)), *bounds], [2, 1, 2], options=options)


@case
def slice_of_the_first_axes(m):
    bounds = [m.constant([x]) for x in (0, 0, -1)]
    options = S.StridedSliceOptionsT(beginMask=1, endMask=1)
    m.op("STRIDED_SLICE", [m.input(floats(3, 2)), *bounds], [3, 2], options=options)


@case
def slice_by_offset(m):
    operands = [m.input(floats(5, 6)), m.input(np.int32([1, -4])), m.constant([2, 3])]
    options = S.StridedSliceOptionsT(offset=True)
    m.op("STRIDED_SLICE", [*operands, m.constant([1, 1])], [2, 3], options=options)


@case
def axes_from_the_back(m):
    x = m.input(floats(2, 3))
    x = m.op("CONCATENATION", [x, x], [2, 6], options=S.ConcatenationOptionsT(-1))
    x = m.op("PACK", [x, x], [2, 2, 6], options=S.PackOptionsT(2, -2))
    x = m.op("GATHER", [x, m.constant([4, 0, 1])], [2, 2, 3], options=S.GatherOptionsT(-1))
    x = m.op("CUMSUM", [x, m.constant(-1)], [2, 2, 3], options=S.CumsumOptionsT(True, True))
    x = m.op("TRANSPOSE", [x, m.constant([-1, 0, 1])], [3, 2, 2])
    x = m.op("REVERSE_V2", [x, m.constant([0, 1])], [3, 2, 2])
    m.op("UNPACK", [x], [2, 2], [2, 2], [2, 2], options=S.UnpackOptionsT(3, -3))


@case
def sizes_in_int64(m):
    def wide(values):
        return m.constant(np.int64(values))

    x = m.op("PADV2", [m.input(floats(2, 3)), wide([[0, 1], [2, 0]]), weights(m)], [3, 5])
    x = m.op("SLICE", [x, wide([1, 1]), wide([-1, 3])], [2, 3])
    x = m.op("TILE", [x, wide([2, 1])], [4, 3])
    x = m.op("MIRROR_PAD", [x, wide([[1, 0], [0, 1]])], [5, 4], options=S.MirrorPadOptionsT(1))
    operands = [x, m.constant([1, -1]), m.constant(-1)]
    m.op("SPLIT_V", operands, [5, 1], [5, 3], options=S.SplitVOptionsT(2))


@case
def fill_that_is_a_vector(m):
    m.op("PADV2", [m.input(floats(2, 3)), m.constant([[0, 1], [2, 0]]), weights(m, 1)], [3, 5])


@case
def integers_with_an_activation(m):
    operands = [m.input(whole(9)), m.input(whole(9))]
    m.op("ADD", operands, m.tensor([9], "int32"), options=S.AddOptionsT(A.RELU6))


@case
def dense_on_an_image(m):
    operands = [m.input(floats(2, 2, 3, 2)), weights(m, 5, 12), weights(m, 1, 5)]
    x = m.op("FULLY_CONNECTED", operands, [2, 5], options=S.FullyConnectedOptionsT(A.RELU))
    m.op("SOFTMAX", [x], [2, 5], options=S.SoftmaxOptionsT(0.25))


@case
def l2_pool_and_unit_relu(m):
    options = S.Pool2DOptionsT(S.Padding.SAME, 2, 1, 3, 2, A.RELU6)
    x = m.op("L2_POOL_2D", [m.input(floats(1, 4, 5, 2))], [1, 4, 3, 2], options=options)
    m.op("RELU_0_TO_1", [x], [1, 4, 3, 2])


@case
def fake_quant(m):
    m.op("FAKE_QUANT", [m.input(floats(40))], [40], options=S.FakeQuantOptionsT(-1.1, 0.7, 4))


@case
def real_range(m):
    m.op("RANGE", [m.input(np.float32(x)) for x in (0.5, 3, 0.75)], [4])


@case
def where_nonzero(m):
    m.op(
        "WHERE", [m.input(whole(3, 4, scale=1))], m.tensor([1, 2], "int64", shapeSignature=[-1, 2])
    )


@case
def unique_in_int64(m):
    results = m.tensor([1], "int32", shapeSignature=[-1]), m.tensor([9], "int64")
    m.op("UNIQUE", [m.input(whole(9))], *results, options=S.UniqueOptionsT(S.TensorType.INT64))


@case
def segment_sum(m):
    m.op("SEGMENT_SUM", [m.input(floats(4, 2)), m.constant([0, 0, 1, 2])], [3, 2])


@case
def sparse_to_a_matrix(m):
    operands = [m.constant([[0, 1], [2, 0]]), m.constant([3, 2]), m.input(floats(2)), weights(m)]
    m.op("SPARSE_TO_DENSE", operands, [3, 2], options=S.SparseToDenseOptionsT(True))


@case
def single_rnn_step(m):
    operands = [m.input(floats(2, 3)), weights(m, 4, 3), weights(m, 4, 4), weights(m, 4)]
    m.op("RNN", [*operands, m.state(2, 4)], [2, 4], options=S.RNNOptionsT(A.TANH))


@case
def svdf(m):
    operands = [m.input(floats(2, 3)), weights(m, 4, 3), weights(m, 4, 5), weights(m, 2)]
    m.op("SVDF", [*operands, m.state(2, 20)], [2, 2], options=S.SVDFOptionsT(2, A.RELU))


def lstm_weights(m):
    matrices = [weights(m, 4, depth) for depth in [3] * 4 + [4] * 4]
    return [*matrices, -1, -1, -1, *(weights(m, 4) for _ in range(4)), -1, -1]


@case
def lstm_that_clips(m):
    operands = [m.input(floats(2, 5, 3, scale=3)), *lstm_weights(m), m.state(2, 4), m.state(2, 4)]
    options = S.UnidirectionalSequenceLSTMOptionsT(A.TANH, cellClip=0.3)
    m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [2, 5, 4], options=options)


@case
def bidirectional_lstm(m):
    layers = [*lstm_weights(m), *lstm_weights(m), *(m.state(2, 4) for _ in range(4))]
    options = S.BidirectionalSequenceLSTMOptionsT(A.TANH, 0.5, mergeOutputs=True)
    operands = [m.input(floats(5, 2, 3)), *layers, *[-1] * 9]
    m.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, [5, 2, 8], options=options)


@case
def bidirectional_rnn(m):
    def layer():
        return [weights(m, 4, 3), weights(m, 4, 4), weights(m, 4), m.state(2, 4)]

    operands = [m.input(floats(2, 5, 3)), *layer(), *layer(), -1, -1, -1]
    options = S.BidirectionalSequenceRNNOptionsT(False, A.TANH)
    m.op("BIDIRECTIONAL_SEQUENCE_RNN", operands, [2, 5, 4], [2, 5, 4], options=options)


@case
def composite(m):
    outer, m.graph = m.graph, S.SubGraphT([], [0], None, [])
    m.model.subgraphs.append(m.graph)
    m.op("MUL", [m.tensor([3]), weights(m, 3)], [3], options=S.MulOptionsT())
    m.graph = outer
    options = S.StableHLOCompositeOptionsT("app.scale", 1, [0, 0, 1, 0, 0, 36, 1], version=2)
    x = m.op("STABLEHLO_COMPOSITE", [m.input(floats(3))], [3], options=options)
    m.op("STABLEHLO_COMPOSITE", [x], [3], options=options)


def times_input(m, stored, shape):
    reals = m.op("DEQUANTIZE", [stored], shape)
    m.op("MUL", [m.input(floats(*shape)), reals], shape, options=S.MulOptionsT())


@case
def reshape_to_a_scalar_without_a_shape(m):
    m.op("SIN", [m.op("RESHAPE", [m.input(floats(1, 1))], [])], [])


@case
def float16_constant(m):
    times_input(m, m.constant(floats(2, 3).astype("float16")), [2, 3])


@case
def zero_point_for_each_channel(m):
    stored = whole(2, 3, dtype="int8", scale=30)
    times_input(m, m.constant(stored, scales=[0.5, 0.25, 2], zeros=[3, -7, 0], axis=1), [2, 3])


@case
def uint8_constant(m):
    times_input(m, m.constant(np.uint8([[0, 200, 7]]), scales=[0.5], zeros=[131]), [1, 3])


@case
def int4_of_an_odd_count(m):
    pairs = np.random.default_rng(0).integers(0, 256, 67 * 71 // 2 + 1, np.uint8)
    times_input(m, m.tensor([67, 71], "int4", pairs, scales=[0.25]), [67, 71])


@case
def hybrid_weights_declared_as_uint8(m):
    # The kernel rounds its input to 8 bits, which loses nothing of these.
    x = m.input(np.float32([[127, -3, 40, 0]]))
    stored = m.tensor([3, 4], "uint8", whole(3, 4, dtype="int8", scale=30), scales=[0.01])
    m.op("FULLY_CONNECTED", [x, stored, weights(m, 3)], [1, 3], options=S.FullyConnectedOptionsT())


def sparse_blocks(m, shape, block):
    """A matrix of which every third block is stored."""
    rows, columns = (size // part for size, part in zip(shape, block, strict=True))
    kept = np.arange(rows * columns).reshape(rows, columns) % 3 == 1
    segments, indices = [0, *kept.sum(1).cumsum()], kept.nonzero()[1]
    vectors = S.SparseIndexVector
    compressed = S.DimensionMetadataT(
        S.DimensionType.SPARSE_CSR,
        0,
        vectors.Int32Vector,
        S.Int32VectorT(np.int32(segments)),
        vectors.Uint8Vector,
        S.Uint8VectorT(np.uint8(indices)),
    )
    outer, *inner = (S.DimensionMetadataT(denseSize=size) for size in [rows, *block])
    sparsity = S.SparsityParametersT([0, 1, 2, 3], [0, 1], [outer, compressed, *inner])
    return m.tensor(shape, data=floats(len(indices), *block), sparsity=sparsity)


@case
def densify(m):
    dense = m.op("DENSIFY", [sparse_blocks(m, [120, 90], [2, 3])], [120, 90])
    m.op("MUL", [m.input(floats(120, 90)), dense], [120, 90], options=S.MulOptionsT())


@pytest.mark.parametrize("name", CASES)
def test_it_converts(name):
    CASES[name](m := Sketch())
    source, calls = m.save(), [(DEFAULT, {k: np.asarray(x) for k, x in m.inputs.items()})] * 3
    expected = runtime.run(source, calls, xnnpack=False)
    assert verdicts(inspect(source))["interpreter"] != "fails"
    assert_outputs(runtime.run(convert(source).path, calls, xnnpack=False), expected, 1e-4, name)


@pytest.mark.parametrize("target", ["interpreter", "compiled", "gpu", "web", "micro"])
def test_layers_that_leave_out_their_last_operand(target):
    m, shape = Sketch(), [1, 4, 4, 3]
    operands = [m.constant(shape), weights(m, 3, 2, 2, 4), m.input(floats(1, 2, 2, 4))]
    x = m.op("TRANSPOSE_CONV", operands, shape, options=S.TransposeConvOptionsT(0, 2, 2))
    m.op("FULLY_CONNECTED", [x, weights(m, 5, 48)], [1, 5], options=S.FullyConnectedOptionsT())
    source, calls = m.save(), [(DEFAULT, m.inputs)]
    results = runtime.run(convert(source, "--target", target).path, calls)
    assert_outputs(results, runtime.run(source, calls, xnnpack=False), 1e-4, target)


def dense(m, **options):
    operands = [m.input(floats(1, 16)), weights(m, 4, 16), -1]
    m.op("FULLY_CONNECTED", operands, [1, 4], options=S.FullyConnectedOptionsT(**options))


def options_of_another_operator(m):
    m.op("ABS", [m.input(floats(2))], [2], options=S.LeakyReluOptionsT(0.5))


def constant_in_another_file(m):
    m.op("ADD", [m.input(floats(2)), m.tensor([2], externalBuffer=1)], [2])


UNKNOWN = "has options or operands that cannot be converted"


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda m: dense(m, weightsFormat=1), UNKNOWN),
        (lambda m: dense(m, fusedActivationFunction=A.SIGN_BIT), UNKNOWN),
        (lambda m: dense(m, fusedActivationFunction=A.TANH), UNKNOWN),
        (options_of_another_operator, UNKNOWN),
        (lambda m: m.op("SKIP_GRAM", [m.input(floats(2))], [2]), "cannot be converted"),
        (lambda m: m.op("ABS", [m.tensor([2])], [2]), "read before anything has computed it"),
        (constant_in_another_file, "is in another file"),
    ],
)
def test_what_is_not_understood_is_described_and_not_converted(build, text):
    build(m := Sketch())
    described = inspect(m.save())
    assert sum(described["operators"].values()) == 1 and described["runs_on"] == []
    refused(m.save(), text)


def test_a_subgraph_that_calls_itself():
    m = Sketch()
    m.op("WHILE", [m.input(floats(2))], [2], options=S.WhileOptionsT(0, 0))
    assert "error[corrupt]" in refused(m.save(), "it calls itself")
