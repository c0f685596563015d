"""Annotated functions as TensorFlow exports them, and `--allow-custom-ops`."""

import struct

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text
from ai_edge_litert.interpreter import InterpreterWithCustomOps
from flatbuffers import flexbuffers

import runtime
import targets
from annotated import DETECTION, NGRAMS, STRINGS, detector, implements, warp
from graphs import write
from harness import assert_close, check, convert, export, floats, refused, spec, uniform
from subcases import subtest


def custom_options(converted):
    """The options of each custom operator, by its name."""
    model = runtime.read_model(converted.path)
    operators = [op for subgraph in model.subgraphs for op in subgraph.operators]
    named = ((model.operatorCodes[op.opcodeIndex].customCode, op.customOptions) for op in operators)
    return {name.decode(): b"" if raw is None else bytes(raw) for name, raw in named if name}


def test_warp_is_one_custom_operator_unless_portable():
    model = export(implements("addons:DenseImageWarp", warp), spec(2, 3, 4, 5), spec(2, 3, 4, 2))
    converted = convert(model)
    assert converted.operators == {"DenseImageWarp": 1}
    assert custom_options(converted) == {"DenseImageWarp": b""}
    assert "kernels/perception" in converted.summary
    calls = [(floats(2, 3, 4, 5), floats(2, 3, 4, 2))]
    assert not custom_options(check(model, calls, "--portable", "--require-fusion"))


def test_a_declined_function_is_lowered_or_fails_if_fusion_is_required():
    model = export(implements("addons:DenseImageWarp", lambda x, y: x + y), spec(2, 3), spec(2, 3))
    reason = "argument `image` must have rank 4, not float32[2,3]"
    assert reason in check(model, [(floats(2, 3), floats(2, 3))]).summary
    refused(model, reason, "--require-fusion")


def test_unknown_annotation_is_reported_and_lowered():
    converted = check(export(implements("acme.Squash", lambda x: tf.tanh(x)), spec(3)), [floats(3)])
    (fusion,) = converted.report["fusions"]
    assert (fusion["annotation"], fusion["fused"]) == ("acme.Squash", False)


def test_unpooling_options_put_width_before_height():
    attrs = {"pool_size": [3, 2], "strides": [5, 4], "padding": "VALID"}
    unpool = implements("addons:MaxUnpooling2D", lambda x, i: tf.zeros([1, 8, 10, 2]), **attrs)
    converted = convert(export(unpool, spec(1, 2, 3, 2), spec(1, 2, 3, 2, dtype=tf.int64)))
    assert converted.operators == {"CAST": 1, "MaxUnpooling2D": 1}
    options = struct.unpack("<10i", custom_options(converted)["MaxUnpooling2D"])
    assert options == (2, 4, 5, 2, 3, 0, 0, 0, 0, 0)


def test_unpooling_says_same_where_xnnpack_would_take_valid_for_its_own():
    attrs = {"pool_size": [2, 2], "strides": [2, 2], "padding": "VALID"}
    unpool = implements("addons:MaxUnpooling2D", lambda x, i: tf.zeros([1, 4, 6, 2]), **attrs)
    converted = convert(export(unpool, spec(1, 2, 3, 2), spec(1, 2, 3, 2, dtype=tf.int32)))
    assert struct.unpack("<10i", custom_options(converted)["MaxUnpooling2D"])[:5] == (1, 2, 2, 2, 2)


def test_text_fusions_chain_through_ragged_tensors():
    def parts(ragged):
        return ragged.values, ragged.row_splits

    def ngrams(*ragged):
        return parts(tf.strings.ngrams(tf.RaggedTensor.from_row_splits(*ragged), 2, "|"))

    sgnn = {"buckets": 2**31 - 1, "hash_seed": [19028, -14757, 3]}
    tokenize = implements("tftext:WhitespaceTokenizer", lambda x: parts(tf.strings.split(x)))
    ngrams = implements("tftext:Ngrams", ngrams, **NGRAMS)
    project = implements(
        "tftext:custom:SgnnProjection", lambda _, splits: tf.zeros([tf.size(splits) - 1, 3]), **sgnn
    )
    model = export(lambda lines: project(*ngrams(*tokenize(lines))), STRINGS)
    converted = convert(model, "--require-fusion")
    options = custom_options(converted)
    assert converted.operators.total() == len(options) == 3
    assert options["tftext:WhitespaceTokenizer"] == b""
    assert flexbuffers.Loads(options["tftext:Ngrams"]) == NGRAMS
    projection = flexbuffers.GetRoot(options["tftext:custom:SgnnProjection"])
    assert projection.Value == sgnn
    assert projection.AsMap["hash_seed"].IsTypedVector
    refused(model, "StringSplitV2", "--portable")


def test_dense_ngrams_have_a_shape_that_later_ops_can_use():
    ngrams = implements("tftext:Ngrams", lambda x: tf.strings.ngrams(x, 2, "|"), **NGRAMS)
    converted = convert(export(lambda x: ngrams(x)[:, -1], spec(2, 5, dtype=tf.string)))
    shapes = [list(t.shape) for t in runtime.read_model(converted.path).subgraphs[0].tensors]
    assert converted.operators["tftext:Ngrams"] == 1
    assert [2, 4] in shapes


def test_fusable_op_carries_its_attributes():
    scalars = {"gain": 1.5, "mode": "fast", "taps": -3, "huge": 2**40, "on": True}
    lists = {"sizes": [1, 2], "gains": [0.5], "names": ["a", "bc"], "flags": [True, False]}
    mix = implements("mix", lambda a, b: (a + b, a - b), tfl_fusable_op=True, **scalars, **lists)
    model = export(lambda a, b: tf.multiply(*mix(a, b)), spec(None, 3), spec(3))
    converted = convert(model)
    assert converted.operators == {"mix": 1, "MUL": 1}
    assert flexbuffers.Loads(custom_options(converted)["mix"]) == scalars | lists
    check(model, [(floats(2, 3), floats(3))], "--portable")


@pytest.mark.parametrize(("shape", "dtype"), [((6,), "int32"), ((None, None), "int64")])
def test_embedding_gives_zeros_for_an_id_outside_the_table(shape, dtype):
    table = floats(7, 3)
    look_up = implements("embedding_matmul", lambda w, i: tf.tensordot(tf.one_hot(i, 7), w, 1))
    model = export(lambda ids: look_up(tf.constant(table), ids), spec(*shape, dtype=dtype))
    ids = np.array([0, 6, -1, 7, 3, np.iinfo(dtype).max // 2 + 2], dtype)
    converted = check(model, [ids if len(shape) == 1 else ids.reshape(2, 3)], "--require-fusion")
    assert converted.operators["EMBEDDING_LOOKUP"] == 1


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("normalized", [False, True])
def test_simple_cell_keeps_its_state(normalized, coupled):
    gates = 3 if coupled else 4
    weights = [floats(5 + 3, gates * 4), floats(gates * 4), floats(4, 3)]
    weights += [floats(gates * 4)] * normalized
    name = "LayerNormalized" * normalized + ("LstmCellSimple" if normalized else "LSTMCellSimple")
    cell = implements(name + ",CoupleInputForgetGates" * coupled, lambda x, *_: x[:, :3])
    model = export(lambda x: cell(x, *map(tf.constant, weights)), spec(2, 5))

    calls, expected = [floats(2, 5) for _ in range(4)], []
    h, c = np.zeros((2, 3), np.float32), np.zeros((2, 4), np.float32)
    for x in calls:
        z = (np.concatenate([x, h], 1) @ weights[0]).reshape(2, gates, 4)
        if normalized:
            z = (z - z.mean(2, keepdims=True)) / z.std(2, keepdims=True)
            z *= weights[3].reshape(gates, 4)
        candidate, *rest = (z + weights[1].reshape(gates, 4)).swapaxes(0, 1)
        *enter, forget, leave = tf.sigmoid(rest).numpy()
        c = forget * c + (1 - forget if coupled else enter[0]) * np.tanh(candidate)
        h = (leave * np.tanh(c)) @ weights[2]
        expected.append({"y0": h})
    assert convert(model).matches(calls, expected).operators == {"LSTM": 1}
    for target in targets.present():
        with subtest(target):
            plain = convert(model, "--target", target).matches(calls, expected)
            assert plain.operators["READ_VARIABLE"] == 2 and "LSTM" not in plain.operators


def test_detection_gives_boxes_classes_scores_and_count():
    anchors, encodings = uniform(3, 4, low=0.2) + np.float32([[0], [2], [4]]), floats(1, 3, 4)
    scores = np.float32([[[1, 0.5, 0.1], [1, 0.6, 0.2], [1, 0.1, 0.9]]])
    scaled = encodings[0] / np.float32([10, 8, 5, 4])
    centre = scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]
    half = np.exp(scaled[:, 2:]) * anchors[:, 2:] / 2
    corners = np.concatenate([centre - half, centre + half], 1)
    # `detections_per_class` drops the first anchor.
    expected = [[[corners[2], corners[1], np.zeros(4)]], [[1, 0, 0]], [[0.9, 0.6, 0]], [2]]
    named = {f"y{index}": np.float32(value) for index, value in enumerate(expected)}
    converted = convert(detector(anchors, **DETECTION), "--portable")
    assert converted.matches([(encodings, scores)], [named]).operators.total() == 1
    for target in targets.present():
        with subtest(target):
            made = convert(detector(anchors, **DETECTION), "--target", target)
            made.matches([(encodings, scores)], [named])


def test_detection_as_a_node_of_a_frozen_graph():
    anchors, call = uniform(3, 4, low=0.2), (floats(1, 3, 4), uniform(1, 3, 3, low=0.3))
    with tf.Graph().as_default() as graph:
        tf.compat.v1.placeholder(tf.float32, [1, 3, 4], "x0")
        tf.compat.v1.placeholder(tf.float32, [1, 3, 3], "x1")
        tf.constant(anchors, name="anchors")
    frozen = graph.as_graph_def()
    node = frozen.node.add(name="y", op="TFLite_Detection_PostProcess")
    node.input.extend(["x0", "x1", "anchors"])
    for name, value in DETECTION.items():
        setattr(node.attr[name], {bool: "b", int: "i", float: "f"}[type(value)], value)
    outputs = ["y", "y:1", "y:2", "y:3"]
    converted = convert(write(frozen), "--outputs", ",".join(outputs), "--allow-custom-ops")
    (fused,) = convert(detector(anchors, **DETECTION)).run([call])
    converted.matches([call], [{name: fused[f"y{n}"] for n, name in enumerate(outputs)}])


def test_detection_stub_is_never_lowered():
    refused(detector(uniform(3, 4), **DETECTION | {"num_classes": 7}), "must have 7 classes")


def test_tensorflow_text_ops_run_with_their_registrar():
    pieces = text.FastWordpieceTokenizer(["[UNK]", "one", "t", "##wo", "f", "##our", "a"])

    def serve(lines):
        words, starts, _ = text.WhitespaceTokenizer().tokenize_with_offsets(lines)
        pairs = text.ngrams(words, 2, reduction_type=text.Reduction.STRING_JOIN)
        return {
            "pairs": pairs.values,
            "pairs_per_line": pairs.row_lengths(),
            "starts": starts.to_tensor(-1),
            "pieces": pieces.tokenize(lines).to_tensor(),
        }

    model = export(serve, STRINGS)
    refused(model, "TFText>")
    converted = convert(model, "--allow-custom-ops")
    assert "tflite_registrar" in converted.summary
    interpreter = InterpreterWithCustomOps(
        model_path=str(converted.path),
        custom_op_registerers=text.tflite_registrar.SELECT_TFTEXT_OPS,
    )
    run = interpreter.get_signature_runner()
    for lines in ([b"one two three", b"", b" four  five"], [b"a b c d e"]):
        with subtest(lines):
            actual = run(x0=np.array(lines))
            for name, wanted in serve(tf.constant(lines)).items():
                assert_close(actual[name], wanted, label=name)
