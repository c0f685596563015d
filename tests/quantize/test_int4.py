"""`--quantize dynamic-int4`, which stores weights in blocks of 4-bit values."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import runtime
from harness import attempt, check, convert, export, floats, ints, refused, spec
from quantized import constants, relative_error, stack, worst_error

L = keras.layers
INT4 = ("--quantize", "dynamic-int4")
TYPES = runtime.schema.TensorType

# Normally distributed weights lose about 9% in 4 bits.
ERROR = 0.13


def share_in_blocks(converted):
    sizes = constants(converted)
    return sum(n for tensor, n in sizes if tensor.type == TYPES.INT4) / sum(n for _, n in sizes)


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((128,), lambda: L.Dense(96)),
        ((128,), lambda: L.Dense(97, "relu")),
        ((784,), lambda: L.Dense(10, "relu6")),
        ((3, 70), lambda: L.Dense(90, use_bias=False)),
        ((2, 3, 64), lambda: L.Dense(90)),
        ((3, 4, 32), lambda: L.EinsumDense("abcd,cde->abe", (3, 80))),
    ],
)
def test_dense_layers(shape, layer):
    model = stack(shape, layer())
    converted = convert(model, *INT4)
    assert share_in_blocks(converted) > 0.7
    assert worst_error(converted, model, [floats(n, *shape) for n in (8, 21, 8)]) < ERROR


def test_an_empty_batch_needs_xnnpack():
    converted = convert(stack((64,), L.Dense(40)), *INT4)
    (outputs,) = converted.run([floats(0, 64)])
    assert [y.shape for y in outputs.values()] == [(0, 40)]
    with pytest.raises(runtime.Failure, match="blockwise"):
        converted.run([floats(0, 64)], xnnpack=False)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_embeddings_whose_rows_differ_in_size(dtype):
    table = tf.Variable(floats(50, 64) * np.logspace(-2, 1, 50, dtype=np.float32)[:, None])
    model = export(lambda ids: tf.gather(table, ids), spec(None, None, dtype=dtype), track=table)
    converted = convert(model, *INT4)
    assert share_in_blocks(converted) > 0.8
    calls = [np.array([[0]], dtype), ints(2, 5, low=0, high=50, dtype=dtype)]
    assert worst_error(converted, model, calls) < ERROR


def test_layers_without_such_a_kernel_get_int8():
    model = stack((9, 9, 32), L.Conv2D(32, 3), L.Flatten(), L.Dense(3))
    converted = convert(model, *INT4)
    assert {tensor.type for tensor, size in constants(converted) if size > 1000} == {TYPES.INT8}
    assert worst_error(converted, model, [floats(8, 9, 9, 32)]) < 0.04


def language_model(table, head, front=lambda x: x):
    """Gives the model and some calls."""
    width = table.shape[1]
    middle, gain = floats(width, width, scale=width**-0.5), 1 + floats(width, scale=0.1)

    def logits(ids):
        x = tf.gather(table, ids)
        return tf.matmul(front(x + 0.05 * (x @ middle)) * gain, head, transpose_b=True)

    calls = [ints(2, 9, low=0, high=table.shape[0])]
    return export(logits, spec(2, 9, dtype=tf.int32), track=[table, head]), calls


def large_types(converted, shape):
    return {t.type for t, _ in constants(converted) if np.prod(t.shape) == np.prod(shape)}


@pytest.mark.parametrize("target", ["interpreter", "gpu"])
@pytest.mark.parametrize("width", [64, 72])
def test_a_tied_embedding_gets_8_bits_and_is_stored_once(width, target):
    table = tf.Variable(floats(900, width))
    model, calls = language_model(table, table, tf.tanh)
    converted = convert(model, *INT4, "--target", target)
    assert large_types(converted, table.shape) == {TYPES.INT8}
    assert TYPES.INT4 in {tensor.type for tensor, _ in constants(converted)}
    assert converted.report["size"] < 1.6 * 900 * width
    assert worst_error(converted, model, calls) < 0.02


@pytest.mark.parametrize("words", [300, 1200])
def test_the_layer_that_gives_logits_gets_8_bits(words):
    table, head = tf.Variable(floats(300, 96)), tf.Variable(floats(words, 96))
    model, calls = language_model(table, head)
    converted = convert(model, *INT4)
    assert TYPES.INT8 in large_types(converted, head.shape)
    assert TYPES.INT4 in large_types(converted, table.shape)
    assert worst_error(converted, model, calls) < ERROR


def test_a_wide_layer_in_front_of_another_keeps_4_bits():
    converted = convert(stack((64,), L.Dense(1024, "relu"), L.Dense(64)), *INT4)
    assert large_types(converted, (64, 1024)) == {TYPES.INT4}


def test_xnnpack_runs_the_layer():
    lite = runtime.interpreter(convert(stack((64,), L.Dense(40), batch=1), *INT4).path)
    lite.allocate_tensors()
    assert "DELEGATE" in [op["op_name"] for op in lite._get_ops_details()]


@pytest.mark.parametrize("size", [32, 64, 128, 256])
@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_the_error_is_no_higher_than_that_of_another_quantizer(size, tails, tmp_path):
    from ai_edge_quantizer import quantizer, recipe

    weights = floats(512, 96) * (np.exp(floats(512, 96)) if tails == "heavy" else 1)
    model, x = export(lambda x: x @ weights, spec(64, 512)), floats(64, 512)
    theirs = recipe.dynamic_wi4b32_afp32()
    for rule in theirs:
        rule["op_config"]["weight_tensor_config"]["granularity"] = f"BLOCKWISE_{size}"
    other = tmp_path / "other.tflite"
    quantizer.Quantizer(str(convert(model).path), theirs).quantize().export_model(str(other))
    ours = convert(model, *INT4, "--block-size", size)
    errors = [
        relative_error(runtime.run(path, ours.named([x]))[0]["y0"], x @ weights)
        for path in (ours.path, other)
    ]
    assert errors[0] <= errors[1]
    assert ours.report["size"] < weights.size * (0.5 + 2 / size) + 1500


@pytest.mark.parametrize("target", ["compiled", "gpu"])
def test_targets(target):
    front = L.Embedding(100, 64)
    model = stack((6,), front, L.Dense(70, "relu"), L.Dense(48), dtype="int32", batch=2)
    converted = convert(model, *INT4, "--target", target)
    calls = [ints(2, 6, low=0, high=100) for _ in range(2)]
    assert worst_error(converted, model, calls) < 2 * ERROR
    converted.matches_on(target, calls, converted.run(calls), 0.05)
    plain = convert(model, *INT4)
    assert target in plain.report["runs_on"]
    plain.matches_on(target, calls, plain.run(calls), 0.05)


def test_a_runtime_that_would_misread_blocks_refuses_them():
    converted = convert(stack((64,), L.Dense(40)), *INT4)
    assert converted.report["min_runtime_version"] == "2.21.0"
    if runtime.HAS_OLD:
        with pytest.raises(runtime.Failure, match="version '14'"):
            converted.run([floats(1, 64)], lite=runtime.OLD)


def test_micro_refuses_it():
    refused(stack((64,), L.Dense(40)), "--quantize int8", *INT4, "--target", "micro")


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_weights_past_the_range_of_the_scales_get_int8(scale):
    weights = floats(64, 40, scale=scale)
    model = export(lambda x: x @ weights, spec(4, 64))
    assert worst_error(convert(model, *INT4), model, [floats(4, 64)]) < 0.03


def test_blocks_of_zeros_stay_zero():
    weights = floats(64, 40)
    weights[:32], weights[:, 5] = 0, 0
    model = export(lambda x: x @ weights, spec(4, 64))
    converted, x = convert(model, *INT4), floats(4, 64)
    assert worst_error(converted, model, [x]) < ERROR
    assert not converted.run([x])[0]["y0"][:, 5].any()


def test_keep_float():
    check(stack((64,), L.Dense(40)), [floats(2, 64)], *INT4, "--keep-float", "MatMul")


def test_wrong_block_sizes():
    model = stack((64,), L.Dense(40))
    assert "32, 64, 128 or 256" in attempt(model, *INT4, "--block-size", 48)
    assert "only for --quantize dynamic-int4" in attempt(model, "--block-size", 32)
