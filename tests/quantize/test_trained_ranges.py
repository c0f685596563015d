"""Ranges from quantization-aware training, and MLIR's quantized types."""

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import convert, export, floats, refused, spec, tensorflow_outputs
from subcases import subtest

Q = tf.quantization


def fake(x, low, high, **options):
    return Q.fake_quant_with_min_max_vars(x, low, high, **options)


def symmetric(x, reach, **options):
    return Q.quantize_and_dequantize_v2(x, -reach, reach, range_given=True, **options)


def trained_network(round_to=fake, last=lambda y: fake(y, -20.0, 24.0)):
    filters, weights, scale, shift = floats(3, 3, 2, 4), floats(36, 5), floats(4), floats(4)

    def network(x):
        reach = np.abs(filters).max((0, 1, 2)) * 1.3
        rounded = Q.fake_quant_with_min_max_vars_per_channel(
            filters, -reach, reach, narrow_range=True
        )
        x = tf.nn.conv2d(round_to(x, -2.0, 3.0), rounded, 1, "SAME") * scale + shift
        x = tf.nn.max_pool2d(round_to(tf.nn.relu(x), 0.0, 5.0), 2, 2, "VALID")
        return last(
            tf.matmul(
                tf.reshape(x, (1, 36)), fake(weights, -2.0, 2.0, narrow_range=True), name="head"
            )
        )

    return export(network, spec(1, 6, 6, 2))


def least_decibels(converted, model):
    calls = [floats(1, 6, 6, 2) for _ in range(30)]
    return integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=99)


@pytest.mark.parametrize("target", ["interpreter", "micro", "npu"])
def test_the_ranges_are_used_as_trained(target):
    model = trained_network()
    converted = convert(model, "--quantize", "int8", "--io-type", "int8", "--target", target)
    assert set(converted.operators) == {"CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED"}
    (signature,) = converted.report["signatures"]
    scales = [(x["scale"], x["zero_point"]) for x in signature["inputs"] + signature["outputs"]]
    assert scales == [(pytest.approx(5 / 255), -26), (pytest.approx(44 / 255), -12)]
    # Rounding the weights anew, or any tensor to another scale, gives under 42.
    assert least_decibels(converted, model) > 46


ROUNDINGS = {
    "4 bits": lambda x, low, high: fake(x, low, high, num_bits=4),
    "12 bits": lambda x, low, high: fake(x, low, high, num_bits=12),
    "arguments": lambda x, low, high: Q.fake_quant_with_min_max_args(x, low, high),
    "symmetric": lambda x, _, high: symmetric(x, high),
    "unsigned": lambda x, _, high: Q.quantize_and_dequantize_v2(
        x, 0.0, high, False, range_given=True
    ),
}


@pytest.mark.parametrize("how", ROUNDINGS)
def test_other_ways_to_round(how):
    model = trained_network(ROUNDINGS[how])
    converted = convert(model, "--quantize", "int8")
    assert not integers.float_tensors(converted)
    assert least_decibels(converted, model) > (20 if how == "4 bits" else 36)


def test_a_tensor_without_a_range_is_named_and_samples_give_it_one():
    model = trained_network(last=tf.identity)
    assert "node `head`" in refused(model, "has no range", "--quantize", "int8")
    assert least_decibels(convert(model, "--quantize", "int8", "--keep-float", "head"), model) > 46
    converted = integers.quantize(model, {"x0": floats(50, 6, 6, 2)}, "--io-type", "int8")
    assert converted.report["signatures"][0]["inputs"][0]["zero_point"] == -26
    assert least_decibels(converted, model) > 36


def test_a_float_file_says_that_it_could_be_int8():
    converted = convert(trained_network())
    assert converted.report["could_be_int8"] and "--quantize int8" in converted.summary
    assert "could_be_int8" not in convert(export(tf.tanh, spec(3))).report


MLIR = """
!in = tensor<1x2x!quant.uniform<i8:f32, 0.05:-8>>
!weights = tensor<2x2x!quant.uniform<i8<-127:127>:f32:AXIS, {2.0e-02, 1.0e-02:0}>>
!out = tensor<1x2x!quant.uniform<u8:f32, 1.0e-01:100>>
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32>
    attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
  %0 = quant.qcast %x : tensor<1x2xf32> to !in
  %1 = quant.dcast %0 : !in to tensor<1x2xf32>
  %2 = "tf.Const"() {value = dense<[[1.013, -0.507], [0.333, 1.204]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %3 = "quantfork.qcast"(%2) : (tensor<2x2xf32>) -> !weights
  %4 = "quantfork.dcast"(%3) : (!weights) -> tensor<2x2xf32>
  %5 = "tf.MatMul"(%1, %4) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %6 = "quant.qcast"(%5) : (tensor<1x2xf32>) -> !out
  %7 = "quant.dcast"(%6) : (!out) -> tensor<1x2xf32>
  return %7 : tensor<1x2xf32>
}
"""


def mlir(text):
    (path := harness.scratch() / "model.mlir").write_text(text)
    return path


@pytest.mark.parametrize("axis", [0, 1])
def test_mlir_with_quantized_types(axis):
    model, steps = mlir(MLIR.replace("AXIS", str(axis))), np.expand_dims([0.02, 0.01], 1 - axis)
    weights = np.round(np.array([[1.013, -0.507], [0.333, 1.204]]) / steps) * steps
    x = np.float32([[1.234, -9.0]])
    exact = (np.clip(np.round(x / 0.05), -120, 135) * 0.05) @ weights
    expected = np.clip(np.round(exact / 0.1), -100, 155) * 0.1
    for flags in ([], ["--quantize", "int8"]):
        with subtest(flags):
            converted = convert(model, *flags)
            interpreter = harness.runtime.interpreter(converted.path)
            interpreter.allocate_tensors()
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
            interpreter.invoke()
            actual = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
            np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert converted.operators == {"QUANTIZE": 1, "FULLY_CONNECTED": 1, "DEQUANTIZE": 1}


@pytest.mark.parametrize(
    ("good", "bad", "text"),
    [
        ("0.05:-8", "0.0:-8", "positive scales"),
        ("0.05:-8", "0.05:300", "zero points"),
        ("<-127:127>", "<-100:100>", "power of two"),
    ],
)
def test_mlir_with_unsound_types(good, bad, text):
    refused(mlir(MLIR.replace("AXIS", "1").replace(good, bad)), text)


def test_the_estimate_counts_the_values_that_round_the_other_way():
    model = export(lambda x: fake(tf.nn.avg_pool2d(fake(x, 0.0, 4.0), 2, 1, "VALID"), 0.0, 4.0), spec(1, 9, 9, 4))  # fmt: skip
    rows = harness.uniform(8, 1, 9, 9, 4, high=4)
    for mode in ("int8", "int16x8"):
        with subtest(mode):
            converted = integers.quantize(model, {"x0": rows}, mode=mode)
            assert integers.holds(converted, list(rows), tensorflow_outputs(model, list(rows))) > 45
