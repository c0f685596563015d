"""MLIR text as TensorFlow prints it, converted and compared with the model that it came from."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import runtime
from harness import (
    assert_close,
    bools,
    call,
    check,
    convert,
    covers,
    export,
    floats,
    inspect,
    ints,
    refused,
    save,
    scratch,
    shake,
    spec,
    trace,
)
from subcases import subtest

mlir = tf.mlir.experimental
PIPELINES = {
    "islands": "",
    "standard": "tf-standard-pipeline",
    "regions": "tf-standard-pipeline,tf-functional-control-flow-to-regions,inline",
}


def write(text, folder=None):
    path = (folder or scratch()) / "model.mlir"
    path.write_text(text)
    return path


def from_saved_model(model, lift_variables=True, in_initializers=False):
    text = mlir.convert_saved_model_v1(
        str(model), "serving_default", "serve", lift_variables, in_initializers
    )
    return write(text, model)


def assert_computes(converted, function, calls):
    """Runs a model that has no signature, whose inputs and outputs go by position."""
    for xnnpack in (False, True):
        with subtest(f"{xnnpack=}"):
            model = runtime.interpreter(converted.path, xnnpack)
            assert model.get_signature_list() == {}
            model.allocate_tensors()
            for inputs in calls:
                for detail, value in zip(model.get_input_details(), inputs, strict=True):
                    model.set_tensor(detail["index"], value)
                model.invoke()
                expected = tf.nest.flatten(function(*map(tf.constant, inputs)))
                for detail, value in zip(model.get_output_details(), expected, strict=True):
                    assert_close(model.get_tensor(detail["index"]), value, label=detail["name"])


def check_function(function, calls, pipeline="", debug=False):
    concrete = trace(function, *calls[0])
    converted = convert(write(mlir.convert_function(concrete, pipeline, debug)))
    assert_computes(converted, concrete, calls)
    return converted


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_control_flow(pipeline, debug):
    def function(x, n):
        def step(i, y):
            return i + 1, tf.cond(i % 2 == 0, lambda: y + x, lambda: y * 0.75)

        y = tf.while_loop(lambda i, _: i < n, step, [0, x])[1]
        rows = tf.map_fn(lambda row: row * tf.reduce_sum(x, 0), y)
        return tf.switch_case(n, [lambda: rows, lambda: -x, lambda: rows - y])

    calls = [(floats(2, 3), np.array(n, np.int32)) for n in (0, 1, 5)]
    check_function(function, calls, PIPELINES[pipeline], debug)


@pytest.mark.parametrize("pipeline", ["islands", "standard"])
def test_attributes_that_types_imply(pipeline):
    def function(x, i):
        return [
            tf.cast(x, tf.int32),
            tf.argmax(x, 1, tf.int32),
            tf.shape(x[: i[0]], tf.int64),
            tf.size(x[: i[0]], tf.int64),
            *tf.split(x, 2, 1),
            *tf.split(x, [1, 3], 1),
            *tf.unstack(x),
            *tf.unique(i, tf.int64),
            tf.bitcast(x, tf.int32),
            tf.abs(tf.signal.rfft(x)),
        ]

    calls = [(np.abs(floats(2, 4, scale=5)), ints(5, low=1, high=3))]
    check_function(function, calls, PIPELINES[pipeline])


def test_constants():
    """MLIR prints up to 100 elements as a list, and more in hexadecimal."""
    values = [floats(3), floats(11, 11), bools(5), bools(131), ints(101, dtype=np.int64)]
    values += [np.full((40, 3), 0.123456, np.float32), ints(3, low=200, high=256, dtype=np.uint8)]
    values += [np.array([np.inf, -np.inf, np.nan, 1e-30], np.float32), np.zeros((0, 2), np.int32)]
    values += [(floats(n) + 1j * floats(n)).astype(np.complex64) for n in (2, 101)]
    values += [np.array([b'"\\\n', b"\xff>", b""], object)]
    check_function(lambda x: [x, *map(tf.constant, values)], [(floats(1),)])


def test_inputs_and_outputs_keep_their_order():
    function = tf.function(lambda b, a: (b - a, a))
    concrete = function.get_concrete_function(spec(2, name="b"), spec(2, name="a"))
    converted = convert(write(mlir.convert_function(concrete)))
    assert_computes(converted, concrete, [(floats(2), floats(2))])
    details = runtime.interpreter(converted.path).get_input_details()
    assert [detail["name"] for detail in details] == ["b", "a"]


def test_a_function_must_be_frozen():
    weight = tf.Variable(floats(3))
    concrete = trace(lambda x: x * weight, spec(3))
    refused(write(mlir.convert_function(concrete)), "convert_variables_to_constants_v2")
    frozen = convert_variables_to_constants_v2(concrete)
    assert_computes(convert(write(mlir.convert_function(frozen))), concrete, [(floats(3),)])


def test_nms_fuses():
    def function(boxes, scores):
        return tf.image.non_max_suppression_padded(boxes, scores, 4, 0.4, 0.1, True)

    corners = np.abs(floats(12, 2)) + 0.1
    calls = [(np.concatenate([corners, corners + 1], 1), np.abs(floats(12)))]
    assert check_function(function, calls).operators["NON_MAX_SUPPRESSION_V4"] == 2


def test_lstm_fuses():
    layers = [tf_keras.Input((4, 3), 2), tf_keras.layers.LSTM(5)]
    model = export(shake(tf_keras.Sequential(layers)))
    converted = check(from_saved_model(model), [floats(2, 4, 3)] * 2, reference=model)
    assert converted.operators["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1


class Accumulator(tf.Module):
    def __init__(self):
        self.total, self.scale = tf.Variable(floats(2)), tf.constant(floats(2))

    @tf.function(input_signature=[spec(2, name="x")])
    def add(self, x):
        before = self.total + 0
        self.total.assign_add(x * self.scale)
        return {"before": before, "after": self.total + 0}


@pytest.mark.parametrize("lift_variables", [True, False])
def test_variables_keep_their_state(lift_variables):
    module = Accumulator()
    model = save(module.add.get_concrete_function(), module)
    check(from_saved_model(model, lift_variables), [floats(2), floats(2)], reference=model)


def test_exported_names_become_signatures():
    module, folder = Accumulator(), scratch()
    tf.saved_model.save(module, str(folder))
    converted = convert(write(mlir.convert_saved_model(str(folder), "add")))
    inputs = [floats(2), floats(2)]
    converted.matches([call("add", x=x) for x in inputs], [module.add(x) for x in inputs])


def test_tables_from_constants_and_assets():
    words = scratch() / "words.txt"
    words.write_text("a\nb\nc\n")
    initializers = [
        tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1),
        tf.lookup.KeyValueTensorInitializer(["b", "d"], np.array([10, 20], np.int64)),
    ]
    tables = [tf.lookup.StaticHashTable(initializer, -1) for initializer in initializers]
    strings = spec(3, dtype=tf.string)
    model = export(lambda x: [table.lookup(x) for table in tables], strings, track=tables)
    path = from_saved_model(model, in_initializers=True)
    check(path, [np.array([b"c", b"d", b"b"], object)], reference=model)


def test_a_graph_with_tf1_control_flow():
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [2], "x")
            start = tf.identity(tf.cond(x[0] > 0, lambda: x * 2, lambda: x + 1), "start")
            loop = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), [0, start])
            y = tf.identity(loop[1], "y")
    finally:
        v1.enable_control_flow_v2()
    path = write(mlir.convert_graph_def(graph.as_graph_def(), "", show_debug_info=True))
    calls = [(np.array([first, 3], np.float32),) for first in (2, -2)]
    session = v1.Session(graph=graph)

    inferred = convert(path)
    assert "inferred outputs: y " in inferred.summary
    assert_computes(inferred, lambda value: session.run(y, {x: value.numpy()}), calls)
    chosen = convert(path, "--inputs", "x", "--outputs", "start:0")
    assert_computes(chosen, lambda value: session.run(start, {x: value.numpy()}), calls)
    refused(path, "no node named `z`", "--outputs", "z")
    refused(path, "`x` is needed", "--inputs", "start")


@covers("ToBool")
def test_a_condition_of_any_type():
    text = """
    func.func @main(%n: tensor<i32>) -> tensor<i32> {
      %0 = "tf.ToBool"(%n) : (tensor<i32>) -> tensor<i1>
      %1 = "tf.IfRegion"(%0) ({
        %2 = "tf.Neg"(%n) : (tensor<i32>) -> tensor<i32>
        "tf.Yield"(%2) : (tensor<i32>) -> ()
      }, {
        %2 = arith.constant dense<7> : tensor<i32>
        "tf.Yield"(%2) : (tensor<i32>) -> ()
      }) {is_stateless = true} : (tensor<i1>) -> tensor<i32>
      return %1 : tensor<i32>
    }"""
    calls = [(np.array(n, np.int32),) for n in (0, 3)]
    assert_computes(convert(write(text)), lambda n: -n if n else 7, calls)


def test_a_declaration_gets_a_verdict_but_is_no_model():
    path = write("""
    func.func private @lookup(tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
        attributes {tf._implements = "embedding_matmul"}
    """)
    (verdict,) = inspect(path)["fusions"]
    assert (verdict["function"], verdict["operator"]) == ("lookup", "EMBEDDING_LOOKUP")
    refused(path, "no signature")


def test_a_syntax_error_shows_its_line():
    error = refused(write("func.func @main(%x: tensor<2xf32) {\n}"), "model.mlir:1:33: expected")
    assert "1 | func.func @main(%x: tensor<2xf32) {\n  |" + " " * 33 + "^" in error


def test_elided_weights_are_inspected_but_not_converted():
    path = write("""
    func.func @main() -> tensor<2xf32> {
      %0 = arith.constant dense_resource<__elided__> : tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    assert inspect(path)["fusions"] == []
    refused(path, "does not hold its elements")
