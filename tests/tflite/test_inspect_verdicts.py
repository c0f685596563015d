"""Where `inspect` says that a `.tflite` file runs, against what the runtimes do with it."""

import contextlib
import re

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import integers
import runtime
import targets
import tflite_fuse
from foreign import (
    by_tensorflow,
    integers_by_tensorflow,
    packed,
    saved,
    small_network,
    smallest,
    verdicts,
)
from harness import (
    DEFAULT,
    ROOT,
    assert_close,
    cli,
    convert,
    export,
    floats,
    inspect,
    scratch,
    spec,
)
from subcases import subtest


def test_tensorflows_float_file_runs_where_it_is_said_to():
    path = by_tensorflow(small_network, spec(1, 8, 8, 3))
    described, x = inspect(path), floats(1, 8, 8, 3)
    assert described["operators"] == runtime.operators(path)
    assert described["runs_on"] == ["interpreter", "compiled", "gpu", "web", "micro"]
    for target in targets.present():
        with subtest(target):
            (result,) = targets.run(target, path, [(DEFAULT, {"x0": x})]).results()
            assert_close(result["y0"], small_network(x), targets.GPU_TOLERANCE)


def test_a_foreign_file_lacks_the_workarounds_for_the_gpu():
    def serve(x):
        padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return tf.nn.avg_pool2d(padded, 3, 1, "VALID")

    x = floats(1, 4, 4, 4)
    theirs, ours = by_tensorflow(serve, x), convert(export(serve, x)).path
    assert [verdicts(inspect(path))["gpu"] for path in (theirs, ours)] == ["unknown", "runs"]
    assert "it may merge PAD" in cli("inspect", theirs).stdout


def test_only_a_dynamic_dimension_that_is_the_batch_counts_as_one():
    def serve(x):
        return {"padded": tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])}

    path = convert(export(serve, spec(None, 2, 2, 4))).path
    assert inspect(path)["runs_on"] == ["interpreter", *targets.ALL]
    others = [
        lambda x: tf.pad(x, [[1, 0], [0, 0]]),
        lambda x: tf.reshape(x, [-1, 2]),
        lambda x: tf.concat([x, -x], 0),
    ]
    for function in others:
        with subtest(function):
            path = convert(export(function, spec(None, 4))).path
            assert inspect(path)["runs_on"] == ["interpreter", "compiled"]


# Each has an argument that the kernel takes, and one that it refuses.
OPERANDS = {
    "RFFT2D": (lambda x, length: tf.abs(tf.signal.rfft(x, [length])), 8, 6),
    "REVERSE_V2": (tf.reverse, [-1, 1], [0, 2]),
    "SPACE_TO_BATCH_ND": (lambda x, n: tf.space_to_batch(x, [2] * n, [[0, 0]] * n), 1, 2),
    "QUANTIZE": (lambda x, n: tf.quantization.fake_quant_with_min_max_args(x, num_bits=n), 8, 16),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_operands_that_tensorflow_writes_and_the_kernel_refuses(name):
    (function, taken, refused), calls = OPERANDS[name], [(DEFAULT, {"x0": floats(2, 4, 6)})]
    path = by_tensorflow(lambda x: function(x, taken), spec(2, 4, 6))
    assert name in runtime.operators(path) and verdicts(inspect(path))["interpreter"] != "fails"
    runtime.run(path, calls)
    path = by_tensorflow(lambda x: function(x, refused), spec(2, 4, 6))
    assert f"fails on interpreter: {name} needs" in cli("inspect", path).stdout
    assert inspect(path)["runs_on"] == []
    with pytest.raises(runtime.Failure, match=name):
        runtime.run(path, calls)


def test_a_pad_of_int16_with_a_float_fill():
    path = integers_by_tensorflow(
        lambda x: tf.pad(x, [[0, 0], [1, 1]], constant_values=0.5),
        floats(4, 1, 8),
        target_spec=tf.lite.TargetSpec(
            [
                tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
                tf.lite.OpsSet.TFLITE_BUILTINS,
            ]
        ),
    )
    assert "fails on interpreter: PADV2 needs a fill" in cli("inspect", path).stdout
    with pytest.raises(runtime.Failure, match="PADV2"):
        runtime.run(path, [(DEFAULT, {"x0": floats(1, 8)})])


@pytest.mark.parametrize("is_ours", [True, False])
def test_relu6_on_micro_needs_one_scale_for_input_and_output(is_ours):
    samples = floats(4, 1, 64, scale=4)
    if is_ours:
        path = integers.quantize(export(tf.nn.relu6, samples[0]), {"x0": samples[:, 0]}).path
    else:
        path = integers_by_tensorflow(tf.nn.relu6, samples)
    assert verdicts(inspect(path))["micro"] == ("runs" if is_ours else "fails")
    targets.need("micro")
    (result,) = targets.run("micro", path, [(DEFAULT, {"x0": samples[0]})]).results()
    assert (np.abs(result["y0"] - samples[0].clip(0, 6)).max() < 0.2) == is_ours


def test_compiled_loses_an_output_that_shares_its_tensor():
    path = by_tensorflow(lambda x: [tf.round(x), tf.math.rint(x)], spec(4))
    assert verdicts(inspect(path))["compiled"] == "unknown"
    (result,) = targets.run("compiled", path, [(DEFAULT, {"x0": floats(4)})]).results()
    assert len(result) == 1


def test_tensorflows_int8_lstm_runs_on_micro_but_is_in_doubt_for_cmsis_nn():
    frames = tf_keras.Input((12, 5), batch_size=1)
    model = tf_keras.Model(frames, tf_keras.layers.LSTM(6)(frames))
    samples = floats(8, 1, 12, 5)
    path = integers_by_tensorflow(model, samples)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in runtime.operators(path)
    checked = cli("inspect", path, "--check", "--target", "micro")
    assert checked.returncode == 1 and verdicts(inspect(path))["micro"] == "unknown"
    assert "CMSIS-NN neither reads nor writes" in checked.stdout
    targets.need("micro")
    (result,) = targets.run("micro", path, [(DEFAULT, {"x0": samples[0]})]).results()
    assert_close(result["y0"], model(samples[0]), 0.1)


def test_every_builtin_has_its_name_and_its_versions():
    def resolves(model):
        try:
            runtime.interpreter(saved(packed(model)), xnnpack=False)
        except ValueError as error:
            return "Didn't find op" not in str(error)
        return True

    source = (ROOT / "src/backends/common/builtins.rs").read_text()
    table = re.findall(r'\("(\w+)", (\d+)\)', source)
    assert dict(enumerate(name for name, _ in table)) == runtime.BUILTINS
    model = smallest()
    (graph,), (code,) = model.subgraphs, model.operatorCodes
    graph.operators, graph.outputs = [], graph.inputs
    for code.builtinCode, (name, last) in enumerate(table):
        for code.version in {max(int(last), 1), int(last) + 1} if name != "CUSTOM" else ():
            with subtest(name, code.version):
                said = verdicts(tflite_fuse.inspect(packed(model)))["interpreter"]
                assert (said == "runs") == resolves(model), (name, code.version)


def test_scales_for_an_axis_that_is_not_there():
    model = smallest()
    quantization = model.subgraphs[0].tensors[0].quantization = schema.QuantizationParametersT()
    quantization.scale, quantization.zeroPoint = [1.0] * 4, [0] * 4
    quantization.quantizedDimension = 3
    path = saved(packed(model))
    assert verdicts(inspect(path))["interpreter"] == "fails"
    with pytest.raises(ValueError, match="quantized_dimension"):
        runtime.interpreter(path)


@pytest.mark.parametrize(
    ("function", "runs"), [(tf.add, True), (tf.math.squared_difference, False)]
)
def test_a_kernel_for_int8_need_not_take_int16(function, runs):
    np.savez(samples := scratch() / "samples.npz", x0=floats(9, 4), x1=floats(9, 4))
    flags = "--quantize", "int8", "--calibration", samples, "--io-type", "int8"
    model = runtime.read_model(convert(export(function, spec(1, 4), spec(1, 4)), *flags).path)
    for tensor in model.subgraphs[0].tensors:
        tensor.type, tensor.quantization.zeroPoint = schema.TensorType.INT16, [0]
    path, x = saved(packed(model)), np.ones((1, 4), np.int16)
    assert (verdicts(inspect(path))["interpreter"] == "runs") == runs
    with contextlib.nullcontext() if runs else pytest.raises(runtime.Failure):
        runtime.run(path, [(DEFAULT, {"x0": x, "x1": x})], xnnpack=False)
