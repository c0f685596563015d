"""An integer model's outputs are usable in each part, or conversion stops."""

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import export, floats, refused, spec, tensorflow_outputs, uniform
from integers import flags_for, holds, quantize
from layers import APIS, define
from subcases import subtest
from tflite_fuse import verify

WEIGHTS = np.float32(np.random.default_rng(0).standard_normal((16, 16)) / 4)

# How a detector may join its pixels and scores, and how to get the scores back.
JOINS = {
    "concat": (lambda a, b: tf.concat([a, b], -1), lambda y: y[..., 8:]),
    "stack": (lambda a, b: tf.stack([a, b], 1), lambda y: y[:, 1]),
    "transposed": (lambda a, b: tf.transpose(tf.concat([a, b], -1)), lambda y: y[8:]),
    "gathered": (lambda a, b: tf.gather(tf.concat([a, b], -1), [3, 0]), lambda y: y[..., 8:]),
}


def detector(join):
    def serve(x):
        boxes = tf.multiply(tf.sigmoid(x @ WEIGHTS[:, :8]), 640, "pixels")
        return join(boxes, tf.sigmoid(x @ WEIGHTS[:, 8:], "scores"))

    return export(serve, spec(4, 16)), {"x0": floats(60, 4, 16)}


def worst_on_runtimes(converted, model, calls, pick):
    expected = [{"y": pick(y["y0"].numpy())} for y in tensorflow_outputs(model, calls)]
    runs = integers.runs(converted, calls).values()
    return min(
        integers.decibels([{"y": pick(y["y0"])} for y in one], expected)["y"] for one in runs
    )


@pytest.mark.parametrize("target", ["interpreter", "micro"])
@pytest.mark.parametrize("name", JOINS)
def test_a_float_output_is_joined_after_its_parts_are_dequantized(name, target):
    (model, samples), pick = detector(JOINS[name][0]), JOINS[name][1]
    converted = quantize(model, samples, "--target", target)
    figure = worst_on_runtimes(converted, model, list(floats(30, 4, 16)), pick)
    parts = {x["origin"]["node"]: x["snr_db"] for x in converted.report["quantization"]["parts"]}
    assert sorted(parts) == ["pixels", "scores"] and "noisiest part" in converted.summary
    assert figure > 38 and abs(figure - parts["scores"]) < 2
    assert not converted.report["quantization"]["lifted"]


@pytest.mark.parametrize("name", JOINS)
def test_one_integer_scale_that_cannot_serve_is_refused_and_fails_verify(name):
    model, samples = detector(JOINS[name][0])
    flags = *flags_for(samples), "--io-type", "int8"
    error = refused(model, "error[too-noisy]", *flags)
    assert "`scores`" in error and "`pixels`" in error and "--io-type int8,float32" in error
    forced = harness.convert(model, *flags, "--min-snr", 0)
    (output,) = verify(model, forced.path, data=integers.saved(samples)).outputs
    assert output.decibels > 30 and not output.ok
    assert "scores" in output.noisiest_part[0] and output.noisiest_part[1] < 5
    advised = harness.convert(model, *flags[:-1], "int8,float32")
    assert verify(model, advised.path, data=integers.saved(samples))


def test_a_part_is_judged_through_arithmetic_after_the_join():
    model, samples = detector(lambda a, b: tf.concat([a, b], -1) * np.float32([0.5] * 8 + [1] * 8))
    converted = quantize(model, samples)
    assert converted.report["quantization"]["lifted"]
    assert worst_on_runtimes(converted, model, list(floats(30, 4, 16)), JOINS["concat"][1]) > 25


@pytest.mark.parametrize("io_type", ["float32", "int8"])
def test_class_numbers_stay_whole(io_type):
    def serve(x):
        scores = x @ WEIGHTS[:, :11]
        number = tf.cast(tf.argmax(scores, -1, tf.int32), tf.float32)
        return (
            tf.stack([number, tf.reduce_max(scores, -1) * 4], -1)
            if io_type == "float32"
            else number
        )

    model, calls = export(serve, spec(4, 16)), list(floats(20, 4, 16))
    converted = quantize(model, {"x0": np.stack(calls)}, "--io-type", io_type, "--min-snr", 0)
    for label, results in integers.runs(converted, calls).items():
        with subtest(label):
            numbers = np.stack(
                [y["y0"][:, 0] if io_type == "float32" else y["y0"] for y in results]
            )
            assert (numbers == np.round(numbers)).all() and len(np.unique(numbers)) > 8


def test_noise_is_not_written():
    model, samples = export(lambda x: tf.sin(5e4 * x), spec(1, 16)), {"x0": floats(40, 16)}
    error = refused(model, "error[too-noisy]", *flags_for(samples))
    assert "dynamic-int8" in error and "--min-snr 0" in error
    assert "dynamic-int8" not in refused(
        model, "too-noisy", *flags_for(samples), "--target", "micro"
    )
    assert "signal-to-noise ratio of only" in quantize(model, samples, "--min-snr", 0).summary


def test_a_front_end_that_16_bits_cannot_carry_stays_float():
    def serve(x):
        spectrum = tf.math.log(tf.square(x @ WEIGHTS) + 1e-12)
        return tf.matmul(tf.nn.relu(spectrum @ WEIGHTS), WEIGHTS, name="head")

    loudness = lambda count: np.float32(10 ** uniform(count, 1, low=-5, high=0))
    model, samples = export(serve, spec(1, 16)), {"x0": floats(100, 16) * loudness(100)}
    converted = quantize(model, samples)
    kept = converted.report["quantization"]["float_operators"]
    assert "LOG" in {one["operator"] for one in kept}
    assert "head" not in {one["origin"]["node"] for one in kept}
    calls = list((floats(100, 16) * loudness(100))[:, None])
    assert holds(converted, calls, tensorflow_outputs(model, calls), slack=3) > 25
    refused(model, "error[too-noisy]", *flags_for(samples), "--target", "micro")


def test_many_products_in_16_bits_are_warned_of():
    weights = floats(512, 512, scale=0.05)
    model, samples = export(lambda x: x @ weights, spec(256, 512)), {"x0": floats(16, 256, 512)}
    assert "dynamic-int8 is faster" in quantize(model, samples, mode="int16x8").summary
    assert "dynamic-int8" not in quantize(model, samples).summary


@pytest.mark.parametrize("names", [("h_in", "h_out"), ("memory", "output_1")])
@pytest.mark.parametrize("first", [0, 0.2])
def test_state_that_is_fed_back_has_one_scale(names, first):
    def serve(x, h):
        h = tf.nn.relu(x @ WEIGHTS + h @ WEIGHTS.T / 2)
        return {"y": h @ WEIGHTS[:, :3], names[1]: h}

    model = export(serve, spec(1, 16, name="x"), spec(1, 16, name=names[0]))
    samples = {"x": floats(60, 16), names[0]: floats(60, 16) * np.float32(first)}
    (signature,) = quantize(model, samples, "--io-type", "int8").report["signatures"]
    specs = signature["inputs"] + signature["outputs"]
    scales = {x["name"]: (x["scale"], x["zero_point"]) for x in specs}
    assert scales[names[0]] == scales[names[1]] != scales["y"]
    assert scales["x"] != scales[names[1]] or names[0] == "memory"


def stored_weights(converted):
    model = harness.runtime.read_model(converted.path)
    tensors = [x for x in model.subgraphs[0].tensors if x.type == integers.TYPES.INT8]
    data = [(x, model.buffers[x.buffer].data) for x in tensors]
    return [
        quantized.view(np.int8).reshape(x.shape[0], -1)
        for x, quantized in data
        if quantized is not None
    ]


def two_layers(change):
    first, second = (change(floats(32, 32, scale=0.2)) for _ in range(2))
    mixing = floats(6, 32)
    model = export(lambda x: tf.nn.relu(x @ first) @ second, spec(1, 32))
    return (
        quantize(
            model, {"x0": floats(200, 6) @ mixing + floats(200, 32, scale=0.1)}, mode="int16x8"
        ),
        first,
        second,
    )


def test_clustered_weights_keep_their_count_of_values():
    centres = np.float32([-0.43, -0.21, -0.07, 0.02, 0.11, 0.19, 0.3, 0.47])
    converted, *_ = two_layers(lambda w: centres[abs(w[..., None] - centres).argmin(-1)])
    assert [len(np.unique(quantized)) for quantized in stored_weights(converted)] == [8, 8]


def test_pruned_weights_keep_their_zeros():
    converted, *matrices = two_layers(lambda w: w * (abs(w) > 0.15))
    assert (
        "GPTQ-style rounding and bias correction" in converted.report["quantization"]["refinements"]
    )
    for quantized, weights in zip(stored_weights(converted), matrices, strict=True):
        assert not quantized[weights.T == 0].any()


def test_a_wide_range_leaves_more_room_for_a_long_tail():
    model, rows = export(lambda x: x * 2, spec(1, 4)), np.exp(floats(4000, 4))
    converted = quantize(model, {"x0": rows[:32]}, "--io-type", "int16", mode="int16x8")
    reach = 32767 * converted.report["signatures"][0]["inputs"][0]["scale"]
    assert reach > 2 * rows[:32].max() and np.mean(rows > reach) < 2e-3


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("kind", ["Attention", "MultiHeadAttention"])
def test_the_causal_attention_of_keras(api, kind):
    def attend(L, x):
        if kind == "Attention":
            return L.Attention()([x, x], use_causal_mask=True)
        return L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)

    model, calls = export(define(APIS[api], attend, (1, 8, 4))), list(floats(40, 1, 8, 4))
    converted = quantize(model, {"x0": np.concatenate(calls)}, "--min-snr", 0)
    assert holds(converted, calls, tensorflow_outputs(model, calls)) > 26
