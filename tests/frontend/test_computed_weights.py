"""Weights that the source computes: merged adapters, and integers that Keras expands."""

import keras
import pytest
import tensorflow as tf

import targets
from harness import check, convert, export, floats, ints, refused, shake, spec
from quantized import worst_error
from subcases import subtest

L = keras.layers
INPUTS, UNITS = 2048, 1536


def keras_model(shape, *layers, dtype="float32", batch=None):
    return shake(keras.Sequential([keras.Input(shape, batch, dtype=dtype), *layers]), 0.05)


def with_lora(model):
    for layer in model.layers:
        layer.enable_lora(4)
    return export(shake(model, 0.05))


def quantized(model, mode):
    model.quantize(mode)
    return export(model)


def test_a_large_layer_with_lora_is_merged_and_quantized():
    model = with_lora(keras_model((INPUTS,), L.Dense(UNITS)))
    calls = [floats(4, INPUTS)]
    assert check(model, calls, interpreted=False).operators == {"FULLY_CONNECTED": 1}
    converted = convert(model, "--quantize", "dynamic-int8")
    assert converted.operators == {"FULLY_CONNECTED": 1}
    assert converted.report["size"] <= 1.05 * INPUTS * UNITS
    assert worst_error(converted, model, calls) < 0.03


@pytest.mark.parametrize(
    ("shape", "layer", "dtype"),
    [
        ((3,), lambda: L.Embedding(9000, 128), "int32"),
        ((3, 1100), lambda: L.EinsumDense("abc,cde->abde", (3, 8, 128)), "float32"),
        ((4, 4, 400), lambda: L.Conv2D(300, 3), "float32"),
    ],
    ids=["embedding", "einsum", "convolution"],
)
def test_other_layers_with_lora(shape, layer, dtype):
    model = with_lora(keras_model(shape, layer(), dtype=dtype))
    x = ints(2, *shape, low=0, high=9000) if dtype == "int32" else floats(2, *shape)
    converted = check(model, [x], interpreted=False)
    assert "MUL" not in converted.operators
    small = convert(model, "--quantize", "dynamic-int8")
    assert small.report["size"] < 0.27 * converted.report["size"]


def test_a_product_that_would_grow_the_file_is_not_merged():
    left, right = tf.Variable(floats(1500, 2)), tf.Variable(floats(2, 1500))
    model = export(lambda x: x @ (left @ right), spec(1, 1500), track=[left, right])
    assert check(model, [floats(1, 1500)], interpreted=False).report["size"] < 30_000


@pytest.mark.parametrize(("mode", "size"), [("int8", 1.05), ("int4", 0.55)])
def test_a_large_layer_keeps_the_width_that_keras_gave_it(mode, size):
    model = quantized(keras_model((INPUTS,), L.Dense(UNITS)), mode)
    converted = convert(model)
    assert converted.report["size"] <= size * INPUTS * UNITS
    assert worst_error(converted, model, [floats(4, INPUTS), floats(1, INPUTS)]) < 1e-4


LAYERS = {
    "dense": ((3, 200), lambda: L.Dense(130, "relu"), "float32"),
    "einsum": ((3, 256), lambda: L.EinsumDense("abc,cde->abde", (3, 4, 32)), "float32"),
    "einsum_back": ((3, 4, 64), lambda: L.EinsumDense("abcd,cde->abe", (3, 128)), "float32"),
    "embedding": ((5,), lambda: L.Embedding(300, 128), "int32"),
}


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_that_keras_quantized(kind, mode):
    shape, layer, dtype = LAYERS[kind]
    source = keras_model(shape, layer(), dtype=dtype)
    count = source.count_params()
    model = quantized(source, mode)
    for target in ["interpreter", *targets.present()]:
        with subtest(target):
            if (kind, mode, target) == ("embedding", "int4", "micro"):
                # Keras unpacks the rows that it has looked up with bitwise ops.
                refused(model, "TFLite Micro has no kernel", "--target", target)
                continue
            converted = convert(model, "--target", target)
            batch = 2 if target == "interpreter" else 1
            x = ints(batch, *shape, low=0, high=300) if dtype == "int32" else floats(batch, *shape)
            assert worst_error(converted, model, [x]) < targets.tolerance(target, 1e-4)
            is_small = converted.report["size"] < 1.5 * count
            assert is_small or target == "micro" and converted.report["float_weights"]


def beside_an_outlier(mode, **config):
    """One input is far larger than the others, and its weights are zero."""
    source, x = keras_model((300,), L.Dense(64)), floats(1, 300)
    kernel, bias = source.get_weights()
    kernel[0], kernel[128:256, :8], x[0, 0] = 0, 0, 1000
    source.set_weights([kernel, bias])
    source.quantize(
        mode, config=keras.quantizers.Int4QuantizationConfig(**config) if config else None
    )
    return export(source), [x, floats(1, 300)]


@pytest.mark.parametrize("config", [{}, {"block_size": 32}, {"block_size": None}], ids=str)
def test_weights_in_4_bits_give_the_source_s_result(config):
    converted = check(*beside_an_outlier("int4", **config))
    assert converted.report["size"] < 300 * 64 and not converted.report["warnings"]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_only_quantize_picks_the_kernel_that_rounds_its_input(mode):
    model, calls = beside_an_outlier(mode)
    exact = check(model, calls)
    assert "DEQUANTIZE" in exact.operators and "gpu" not in exact.report["runs_on"]
    assert "DEQUANTIZE" not in check(model, calls, "--keep-float", "*").operators
    assert "DEQUANTIZE" not in convert(model, "--quantize", "dynamic-int8").operators
    for target in targets.present():
        with subtest(target):
            error = worst_error(convert(model, "--target", target), model, calls)
            assert error < targets.tolerance(target, 1e-4), target
