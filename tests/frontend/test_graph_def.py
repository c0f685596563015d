"""Frozen GraphDefs: encodings, the choice of inputs and outputs, and constants."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.function import Defun

from graphs import check_graph, session_outputs, tf1_graph, v1, write
from harness import convert, floats, refused, scratch
from subcases import subtest


@pytest.fixture
def session():
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        v1.placeholder(tf.float32, [], "unused")
        hidden = tf.matmul(x, floats(3, 4), name="hidden")
        left, right = tf.split(hidden, 2, 1, name="halves")
        tf.add(tf.tanh(left), right, name="y")
        tf.math.top_k(hidden, 2, name="best")
        yield session


def matches_session(converted, session, outputs, calls):
    tensors = {name: name if ":" in name else f"{name}:0" for name in outputs}
    converted.matches(calls, session_outputs(session, tensors, calls))


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "MODEL.PB", "saved_model.pb", "graph"])
def test_inputs_and_outputs_are_inferred(session, name):
    converted = convert(write(session.graph_def, name))
    assert "inferred inputs: x " in converted.summary
    assert "inferred outputs: y, best, best:1 " in converted.summary
    matches_session(converted, session, ["y", "best", "best:1"], [{"x": floats(2, 3)}])


def test_every_spelling_of_text_gives_the_same_file(session):
    graph, expected = session.graph_def, convert(write(session.graph_def)).path.read_bytes()
    texts = {
        "crlf.PBTXT": "\ufeff# saved on Windows\r\n" + str(graph).replace("\n", "\r\n"),
        "line.pbtxt": text_format.MessageToString(graph, as_one_line=True, pointy_brackets=True),
        "short.pbtxt": text_format.MessageToString(graph, use_short_repeated_primitives=True),
        "written_as_text.pb": str(graph),
    }
    for name, text in texts.items():
        with subtest(name):
            path = scratch() / name
            path.write_bytes(text.encode())
            assert convert(path).path.read_bytes() == expected, name


def test_a_cut_in_the_middle(session):
    model = write(session.graph.as_graph_def(add_shapes=True))
    converted = convert(model, "--inputs", "halves:1,halves:0", "--outputs", "y:0")
    left, right = floats(5, 2), floats(5, 2)
    converted.matches([{"halves": left, "halves:1": right}], [{"y": np.tanh(left) + right}])
    assert "inferred" not in converted.summary


def test_a_cut_without_shapes_takes_them_from_the_user(session):
    flags = "--inputs", "hidden", "--outputs", "y"
    refused(write(session.graph_def), "--input-shape", *flags)
    converted = convert(write(session.graph_def), *flags, "--input-shape", "hidden=2,4")
    matches_session(converted, session, ["y"], [{"hidden": floats(2, 4)}])


def test_wrong_names_are_explained(session):
    model = write(session.graph_def)
    assert "likely outputs: y, best" in refused(model, "no node named `z`", "--outputs", "z")
    refused(model, "`x:0` is named twice", "--inputs", "x,x:0")
    refused(model, "--inputs", "--inputs", "unused", "--outputs", "y")
    refused(model, "--tags is for a SavedModel", "--tags", "serve")


def test_arguments_and_return_values():
    def node(name, op, index, *inputs):
        attrs = {"T": v1.AttrValue(type=1), "index": v1.AttrValue(i=index)}
        return v1.NodeDef(name=name, op=op, input=inputs, attr=attrs)

    nodes = [
        node("result", "_Retval", 0, "difference"),
        v1.NodeDef(name="difference", op="Sub", input=["a", "b"]),
        node("a", "_Arg", 1),
        node("b", "_Arg", 0),
    ]
    flags = "--input-shape", "a=3", "--input-shape", "b=3"
    converted = convert(write(v1.GraphDef(node=nodes)), *flags)
    assert "inferred inputs: b, a " in converted.summary
    a, b = floats(3), floats(3)
    converted.matches([{"a": a, "b": b}], [{"result": a - b}])


def test_a_default_is_an_input_only_when_named():
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [2], "x")
        y = x * v1.placeholder_with_default(2.0, [], "scale")
        check_graph(session, y, [{"x": floats(2)}])
        check_graph(session, y, [{"x": floats(2), "scale": np.float32(5)}], "--inputs", "x,scale")


def test_a_function_that_is_called_by_its_name():
    @Defun(tf.float32)
    def best(x):
        values, indices = tf.math.top_k(x, 2)
        return indices, values

    @Defun(tf.float32)
    def outer(x):
        indices, values = best(x)
        return values * 2, indices

    with tf1_graph() as session:
        check_graph(session, outer(v1.placeholder(tf.float32, [5], "x")), [{"x": floats(5)}])


def test_tables_are_filled():
    with tf1_graph() as session:
        pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([5, 6]))
        words = v1.placeholder(tf.string, [3], "words")
        tf.identity(v1.lookup.StaticHashTable(pairs, -1).lookup(words), "ids")
        v1.tables_initializer()
        converted = convert(write(session.graph_def))
    converted.matches([{"words": ["b", "?", "a"]}], [{"ids": np.int64([6, -1, 5])}])


def test_a_graph_with_variables_is_not_frozen():
    with tf1_graph() as session:
        tf.multiply(v1.placeholder(tf.float32, [2]), v1.get_variable("w", [2]), "y")
        v1.train.Saver()
        refused(write(session.graph_def), "not frozen: variable `w`")


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt"])
def test_every_form_of_constant(name):
    """TensorFlow itself says what each TensorProto means."""
    forms = [
        "dtype: DT_FLOAT float_val: [1.5, -inf]",
        "dtype: DT_FLOAT float_val: -2e-3",
        "dtype: DT_FLOAT",
        "dtype: DT_HALF half_val: [15360, 49152]",
        "dtype: DT_INT8 int_val: [-128, 127]",
        "dtype: DT_UINT8 int_val: [255, 1]",
        "dtype: DT_INT16 int_val: [-300, 2]",
        "dtype: DT_INT32 int_val: [1, 2, 3, 4, 5]",
        "dtype: DT_INT64 int64_val: [-9223372036854775808, 7]",
        "dtype: DT_BOOL bool_val: [false, true]",
        "dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]",
        r'dtype: DT_STRING string_val: ["a\"\303\251", "\n"]',
        r'dtype: DT_STRING tensor_content: "\001\000\002\001abcd"',
    ]
    graph, expected = v1.GraphDef(), {}
    for index, form in enumerate(forms):
        node = graph.node.add(name=f"c{index}", op="Const")
        proto = text_format.Parse(
            form + " tensor_shape { dim { size: 4 } }", node.attr["value"].tensor
        )
        node.attr["dtype"].type = proto.dtype
        expected[node.name] = tf.io.parse_tensor(proto.SerializeToString(), proto.dtype)
    convert(write(graph, name)).matches([{}], [expected], tolerance=0)


@pytest.mark.parametrize("samples", [2000, None])
def test_audio_features_use_the_stock_custom_kernels(samples):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [samples, 2], "x")
        spectrum = tf.raw_ops.AudioSpectrogram(input=x, window_size=480, stride=160)
        power = tf.raw_ops.AudioSpectrogram(
            input=x, window_size=256, stride=300, magnitude_squared=True
        )
        features = tf.raw_ops.Mfcc(spectrogram=power, sample_rate=16000, dct_coefficient_count=10)
        outputs = [spectrum, tf.shape(spectrum), tf.shape(features), features @ floats(10, 3)]
        calls = [{"x": floats(samples or n, 2)} for n in (900, 480, 1500)]
        # Only the runtimes have these kernels.
        converted = check_graph(session, outputs, calls, "--allow-custom-ops", interpreted=False)
        assert converted.report["custom_kernels"] == []
        refused(write(session.graph_def), "Pass --allow-custom-ops", "--outputs", "Mfcc")

        tf.raw_ops.Mfcc(spectrogram=power, sample_rate=1, upper_frequency_limit=99.5, name="odd")
        flags = "--outputs", "odd", "--allow-custom-ops"
        refused(write(session.graph_def), "round `upper_frequency_limit` down", *flags)


def test_a_custom_op_needs_the_types_of_its_results():
    with tf1_graph() as session:
        tf.linalg.sqrtm(v1.placeholder(tf.float32, [2, 2], "x"), name="y")
        graph = session.graph_def
    refused(write(graph), "`_output_types`", "--allow-custom-ops")
    graph.node[1].attr["_output_types"].list.type.append(tf.float32.as_datatype_enum)
    assert convert(write(graph), "--allow-custom-ops").operators == {"MatrixSquareRoot": 1}
