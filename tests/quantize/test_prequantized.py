"""`.tflite` sources whose activations are quantized. The source on LiteRT's builtin kernels is the truth."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import integers
import runtime
import targets
from foreign import integers_by_tensorflow, packed, saved
from harness import Converted, convert, export, inspect, refused, scratch, spec
from subcases import subtest

TYPES = schema.TensorType
IMAGES = np.random.default_rng(0).uniform(-1, 1, (12, 1, 8, 8, 3)).astype(np.float32)
FRAMES = np.random.default_rng(1).uniform(-4, 4, (12, 1, 5, 4)).astype(np.float32)
INT8 = {"inference_input_type": tf.int8, "inference_output_type": tf.int8}


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 4


def network(x):
    x = tf.nn.relu6(tf.nn.conv2d(x, weights(3, 3, 3, 8), 1, "SAME") + weights(8))
    y = tf.nn.relu(tf.nn.depthwise_conv2d(x, weights(3, 3, 8, 1), [1] * 4, "SAME"))
    y = x + y * tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    y = tf.concat([tf.nn.max_pool2d(y, 4, 4, "VALID"), tf.nn.avg_pool2d(x, 4, 4, "VALID")], -1)
    logits = tf.reshape(y + weights(2, 2, 16), [-1, 64]) @ weights(64, 10) + weights(10)
    return tf.nn.softmax(logits / 4), logits


def with_a_float_part(x):
    x = tf.nn.conv2d(x, weights(3, 3, 3, 4), 2, "SAME")
    return tf.reshape(tf.sin(x), [1, 64]) @ weights(64, 6)


def unsigned():
    """As old converters wrote: uint8 throughout, and weights whose zero point is not the middle."""
    settings = {"_experimental_disable_per_channel": True, **INT8}
    model = runtime.read_model(integers_by_tensorflow(network, IMAGES, **settings))
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == TYPES.INT8:
            buffer, quantization = model.buffers[tensor.buffer], tensor.quantization
            shift = 110 if buffer.data is not None and not quantization.zeroPoint[0] else 128
            tensor.type, quantization.zeroPoint = TYPES.UINT8, quantization.zeroPoint + shift
            if buffer.data is not None:
                moved = buffer.data.view(np.int8).astype(int) + shift
                buffer.data = moved.clip(0, 255).astype(np.uint8)
    return saved(packed(model))


def wide():
    converter_ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    return integers_by_tensorflow(network, IMAGES, target_spec=tf.lite.TargetSpec([converter_ops]))


def recurrent(wrap):
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    lstm = wrap(layers.LSTM(8, return_sequences=True))
    model = tf_keras.Sequential([layers.Input((5, 4), batch_size=1), lstm, layers.Dense(3)])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x] for x in FRAMES)
    return saved(converter.convert())


def ours(function, mode):
    model = export(function, spec(1, 8, 8, 3))
    return integers.quantize(model, {"arr_0": IMAGES[:, 0]}, mode=mode).path


def mixed(x):
    x = tf.nn.gelu(tf.reshape(x, [1, 16, 12]) @ weights(12, 8))
    x = tf.sin(x) + tf.nn.softmax(x @ tf.transpose(x, [0, 2, 1])) @ x
    return x, tf.argmax(x, -1, tf.int32)


BYTES = {"inference_input_type": tf.uint8, "inference_output_type": tf.float32}
MAKERS = {
    "int8": lambda: integers_by_tensorflow(network, IMAGES, **INT8),
    "bytes to reals": lambda: integers_by_tensorflow(network, IMAGES, **BYTES),
    "float part": lambda: integers_by_tensorflow(with_a_float_part, IMAGES),
    "uint8": unsigned,
    "int16": wide,
    "our int8": lambda: ours(mixed, "int8"),
    "our int16": lambda: ours(mixed, "int16x8"),
    "lstm": lambda: recurrent(lambda layer: layer),
    "both ways": lambda: recurrent(tf_keras.layers.Bidirectional),
}


@functools.cache
def source(name):
    return MAKERS[name]()


def calls_for(path):
    (signature,) = inspect(path)["signatures"]
    (given,) = signature["inputs"]
    return [(x,) for x in (IMAGES if len(given["shape"]) == 4 else FRAMES)[:4]]


@functools.cache
def truth(path):
    report = inspect(path) | {"target": "interpreter", "runs_on": [], "min_runtime_version": "9.0"}
    return integers.runs(Converted(path, report, "", ()), calls_for(path))["LiteRT (xnnpack=False)"]


def scales(path):
    """Those of the 8-bit and 16-bit tensors."""
    tensors = [x for graph in runtime.read_model(path).subgraphs for x in graph.tensors]
    narrow = [x for x in tensors if x.type in (TYPES.INT8, TYPES.UINT8, TYPES.INT16)]
    return {tuple(x.quantization.scale) for x in narrow if x.quantization.scale is not None}


def assert_near(made, least, exact=()):
    """On the `exact` runtimes no integer differs. Others round a few the other way."""
    path = made.source[0]
    for label, results in integers.runs(made, calls_for(path)).items():
        with subtest(label):
            worst = min(integers.decibels(results, truth(path)).values())
            assert worst >= (100 if label in exact else least), made.summary


@pytest.mark.parametrize(
    "name", ["int8", "bytes to reals", "float part", "uint8", "lstm", "both ways"]
)
def test_a_file_keeps_its_scales_and_gives_the_same_integers(name):
    made = convert(source(name))
    assert scales(source(name)) <= scales(made.path)
    assert made.report["signatures"] == inspect(source(name))["signatures"]
    assert_near(made, 25, exact=["LiteRT (xnnpack=False)"])


@pytest.mark.parametrize("name", ["int16", "our int8", "our int16"])
def test_other_files_give_the_same_results(name):
    assert_near(convert(source(name)), 25 if name != "int16" else 55)


@pytest.mark.parametrize("target", ["compiled", "micro", "npu"])
@pytest.mark.parametrize("name", ["int8", "uint8", "int16"])
def test_another_target_needs_no_samples(name, target):
    made = convert(source(name), "--target", target)
    assert not made.report["quantization"]["float_operators"] or target == "npu"
    assert made.report["signatures"] == inspect(source(name))["signatures"]
    assert name != "int8" or scales(source(name)) <= scales(made.path)
    assert_near(made, 25)


@pytest.mark.parametrize("flags", [["--target", "gpu"], ["--quantize", "fp16"]])
@pytest.mark.parametrize("name", ["int8", "uint8", "our int8"])
def test_a_float_file_keeps_the_bounds_of_the_ranges(name, flags):
    made = convert(source(name), *flags)
    assert "computes in floats" in made.summary and "QUANTIZE" not in made.operators
    calls, expected = calls_for(source(name)), truth(source(name))
    results = made.run(calls)
    if "gpu" in flags:
        targets.need("gpu")
        results = targets.run("gpu", made.path, made.named(calls)).results()
    assert min(integers.decibels(results, expected).values()) > 22


def test_a_range_that_stands_for_an_activation_holds_in_floats():
    path = integers_by_tensorflow(lambda x: tf.nn.relu6(x * 9 + weights(3)), IMAGES)
    model = runtime.read_model(path)
    for operator in model.subgraphs[0].operators:
        if hasattr(operator.builtinOptions, "fusedActivationFunction"):
            operator.builtinOptions.fusedActivationFunction = 0
    ((y,),) = (
        y.values() for y in convert(saved(packed(model)), "--quantize", "fp16").run([IMAGES[0]])
    )
    assert y.min() == 0 and y.max() == pytest.approx(6, abs=0.03)


def cast_and_table(x):
    """Our file has a table that goes by quantized values, and a cast to quantized int32."""
    x = tf.reshape(x, [24, 8])
    return x * tf.sin(x) + tf.cast(tf.argmax(x, -1, tf.int32), tf.float32)[:, None] / 8


@pytest.mark.parametrize("flags", [[], ["--keep-float", "*"]])
@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_casts_of_quantized_values_keep_their_meaning(mode, flags):
    path = ours(cast_and_table, mode)
    assert "CAST" in runtime.operators(path)
    assert_near(convert(path, *flags), 25)


def test_other_types_for_the_inputs_and_outputs_and_a_cut():
    made = convert(source("int8"), "--io-type", "uint8,float32")
    (signature,) = made.report["signatures"]
    assert [signature[side][0]["dtype"] for side in ("inputs", "outputs")] == ["uint8", "float32"]
    assert_near(made, 25, exact=["LiteRT (xnnpack=False)"])

    (graph,) = runtime.read_model(source("int8")).subgraphs
    inner = graph.tensors[graph.operators[1].outputs[0]]
    (signature,) = convert(source("int8"), "--outputs", inner.name.decode()).report["signatures"]
    assert signature["outputs"][0]["dtype"] == "int8"
    assert signature["outputs"][0]["scale"] == pytest.approx(inner.quantization.scale[0])


def test_a_kept_state_on_micro_needs_samples_or_a_fresh_start():
    error = refused(source("lstm"), "--calibration", "--target", "micro")
    assert "--rnn fused" in error and error.count("error[") == 1
    samples = integers.saved({"arr_0": FRAMES[:, 0]})
    assert_near(convert(source("lstm"), "--target", "micro", "--calibration", samples), 22)
    fresh = convert(source("lstm"), "--target", "micro", "--rnn", "fused")
    assert fresh.operators["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1
    first = calls_for(source("lstm"))[:1]
    for label, results in integers.runs(fresh, first * 2).items():
        with subtest(label):
            assert min(integers.decibels(results, truth(source("lstm"))[:1] * 2).values()) > 22


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_our_stateful_loop_stays_in_integers(kind, mode):
    tf_keras.utils.set_random_seed(0)
    layer = getattr(tf_keras.layers, kind)(8, stateful=True)
    model = tf_keras.Sequential([tf_keras.Input((5, 4), batch_size=1), layer])
    model.export(str(folder := scratch() / "model"))
    samples, flags = {"arr_0": FRAMES[:, 0]}, ("--target", "micro")
    made = convert(integers.quantize(folder, samples, *flags, mode=mode).path, *flags)
    assert "WHILE" in made.operators and not integers.float_tensors(made)
    assert_near(made, 25)


def test_an_lstm_whose_kernel_ignores_its_scales_gets_no_other_form():
    refused(source("both ways"), "ignores some of its scales", "--target", "compiled")


def test_a_custom_operator_keeps_its_quantized_tensors():
    model = runtime.read_model(source("int8"))
    (code,) = (x for x in model.operatorCodes if x.builtinCode == schema.BuiltinOperator.LOGISTIC)
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    code.customCode = b"Gate"

    def tensors(model):
        (graph,) = model.subgraphs
        (gate,) = (x for x in graph.operators if model.operatorCodes[x.opcodeIndex].customCode)
        both = [graph.tensors[x] for x in (*gate.inputs, *gate.outputs)]
        return [(x.type, *x.quantization.scale, *x.quantization.zeroPoint) for x in both]

    path = saved(packed(model))
    assert tensors(runtime.read_model(convert(path).path)) == tensors(model)
    refused(path, "must keep its scales", "--quantize", "fp16")
