"""`--target gpu` with the accelerator's default options, with which it computes in float16."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import targets
from gpu_checks import check_half, on_cpu
from harness import export, floats, spec


def mean(x, axes=-1):
    return tf.reduce_mean(x, axes, keepdims=True)


def fast_variance(x):
    return tf.maximum(tf.reduce_mean(x * x, -1) - tf.square(tf.reduce_mean(x, -1)), 0)[..., None]


def grouped(x):
    x = tf.reshape(x, [1, 2, 3, 2, -1])
    centre, variance = tf.nn.moments(x, [2, 4], keepdims=True)
    return tf.nn.batch_normalization(x, centre, variance, None, None, 1e-5)


GAIN = np.linspace(0.5, 2, 30, dtype=np.float32)
LAYER_NORM = keras.layers.LayerNormalization(epsilon=1e-12)
NORMS = {
    "rms": lambda x: x * tf.math.rsqrt(mean(x**2) + 1e-6) * GAIN,
    "gain first": lambda x: GAIN * x / tf.sqrt(tf.reduce_sum(x * x, -1, True) / 30 + 1e-8),
    "layer": LAYER_NORM,
    "fast variance": lambda x: (x - mean(x)) * (tf.math.rsqrt(fast_variance(x) + 1e-6) * GAIN),
    "group": grouped,
    "l2": lambda x: tf.math.l2_normalize(x, -1),
    "l2 of columns": lambda x: tf.math.l2_normalize(x, 1, 1e-20),
    "over norm": lambda x: x / (tf.norm(x, axis=-1, keepdims=True) + 1e-9),
    "deviation": lambda x: tf.math.reduce_std(x, -1),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_takes_loud_quiet_and_silent_rows(name):
    x = floats(1, 6, 30) * np.float32([1, 1, 1, 3e-3, 0, 400])[:, None]
    x[0, :2, 0] = 300, 30000
    made = check_half(export(NORMS[name], x, track=LAYER_NORM), [x], tolerance=3e-4)
    assert name == "group" or not on_cpu(made)


CAUSAL = np.tril(np.ones((6, 6), np.float32))
LOWEST = np.finfo(np.float32).min
MASKS = {
    "added": lambda x, m: x + (1 - m[:, None]) * -1e9,
    "subtracted": lambda x, m: (x - 1e30 * (1 - m)[:, None]) / 8,
    "selected": lambda x, m: tf.where(m[:, None] > 0, x, LOWEST),
    "constant": lambda x, m: x * m[:, None] + (CAUSAL - 1) * 1e9,
    "two": lambda x, m: x + (CAUSAL - 1) * 1e9 + tf.where(m > 0, 0.0, -1e9)[:, None],
    "two sizes": lambda x, m: tf.where(CAUSAL > 0, x + (m[:, None] - 1) * 1e10, -1e20),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_may_be_beyond_float16_and_fill_a_row(name):
    call = floats(3, 6, 6, scale=2), np.float32([[1, 1, 1, 0, 1, 0], [0, 0, 1, 1, 1, 1], [0] * 6])
    made = check_half(export(lambda x, m: tf.nn.softmax(MASKS[name](x, m)), *call), [call])
    assert not on_cpu(made)


SILENCES = {
    "log": lambda x: tf.math.log(tf.nn.relu(x) + 1e-10),
    "clipped log": lambda x: tf.math.log(tf.clip_by_value(x, 1e-20, 30)),
    "quotient": lambda x: x / (tf.reduce_sum(tf.abs(x), -1, True) + 1e-12),
    "inverse root": lambda x: x * tf.math.rsqrt(tf.maximum(tf.abs(x), 1e-15)),
    "log of softmax": lambda x: tf.math.log(tf.nn.softmax(x) + 1e-12),
    "log of sigmoid": lambda x: tf.math.log(tf.sigmoid(x)),
    "softplus": lambda x: tf.math.log(1 + tf.exp(x)),
    "log of a sum": lambda x: tf.math.log(tf.reduce_sum(tf.exp(x), -1)),
    "softmax": lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x), -1, True),
}


@pytest.mark.parametrize("name", SILENCES)
def test_logarithms_and_epsilons_take_zeros_and_large_exponents(name):
    x = np.round(floats(4, 7, scale=15))
    x[0] = 0
    assert not on_cpu(check_half(export(SILENCES[name], x), [x]))


SUMS = {
    "product": lambda x: tf.nn.softmax(x[:, :2] * 0) @ tf.transpose(x, [0, 2, 1]),
    "dense": lambda x: tf.nn.relu(x[0] @ np.full((6000, 3), 0.01, np.float32) + 1),
    "conv": lambda x: tf.nn.conv2d(x[None], np.full((1, 2, 6000, 3), 0.01, "f"), 1, "VALID"),
    "running": lambda x: tf.cumsum(x / 100, -1),
    "mean": lambda x: tf.reduce_sum(x, [1, 2]) / 24000,
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sums_take_in_every_term(name):
    x = harness.uniform(1, 4, 6000, low=5, high=9)
    assert not on_cpu(check_half(export(SUMS[name], x), [x]))


def test_weights_that_took_in_a_small_factor_keep_their_digits():
    model = export(lambda x: x @ floats(16, 4, scale=2e-7) + floats(4, scale=0.002), spec(2, 16))
    assert not on_cpu(check_half(model, [floats(2, 16, scale=9000)]))


def test_a_model_that_seeded_inputs_say_nothing_about_stays_on_the_cpu():
    model = export(lambda x: x @ floats(2, 2, scale=1e20) * 1e20, spec(1, 2))
    calls = [floats(1, 2, scale=1e-30)]
    assert "FULLY_CONNECTED" in on_cpu(check_half(model, calls))
    harness.convert(model).matches_on("gpu", calls, harness.tensorflow_outputs(model, calls))


def test_indices_beyond_2048_stay_whole():
    x, ids = floats(2, 5000), np.float32([4099, 2049, 7])
    x[:, [4097, 4999]] = [[9, 8], [8, 9]]
    table = floats(5000, 4)

    def serve(x, ids):
        return tf.argmax(x, 1, tf.int32), tf.gather(table, tf.cast(ids, tf.int32)) @ floats(4, 3)

    made = check_half(export(serve, x, ids), [(x, ids)])
    assert "CAST" in on_cpu(made) and "FULLY_CONNECTED" not in on_cpu(made)


def test_angles_of_positions_are_computed_on_the_cpu():
    def serve(x, position):
        angles = tf.cast(position, tf.float32)[:, None] * np.float32([1, 0.31, 0.1, 0.03])
        return (x * tf.cos(angles)) @ floats(4, 4)

    call = floats(3, 4), np.int32([5, 1001, 7777])
    made = check_half(export(serve, *call), [call], tolerance=1e-3)
    assert "COS" in on_cpu(made) and "FULLY_CONNECTED" not in on_cpu(made)


def test_scores_are_ranked_in_float32():
    def serve(corners, logits):
        boxes = tf.concat([corners, corners + 0.3], 1)
        return tf.image.non_max_suppression_padded(boxes, tf.sigmoid(logits), 8, 0.5, 0.1, True)

    call = harness.uniform(40, 2), harness.uniform(40, low=7, high=9)
    assert "LOGISTIC" in on_cpu(check_half(export(serve, *call), [call]))


def test_the_layers_of_a_large_model_stay_on_the_gpu_in_front_of_a_ranking():
    def serve(x):
        logits = tf.nn.conv2d(x, floats(3, 3, 32, 32, scale=0.05), 1, "SAME")
        return tf.math.top_k(tf.sigmoid(tf.reshape(logits, [-1])), 20)

    left = on_cpu(harness.convert(export(serve, spec(1, 32, 32, 32)), "--target", "gpu"))
    assert "LOGISTIC" in left and "CONV_2D" not in left


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "stateful"])
def test_a_long_memory_stays_on_the_cpu(kind):
    steps = 1 if kind == "stateful" else 80
    options = {"return_sequences": True, "stateful": kind == "stateful"}
    layer = getattr(keras.layers, "GRU" if kind == "GRU" else "LSTM")(4, **options)
    x = keras.Input((steps, 1), batch_size=1)
    model = keras.Model(x, layer(x))
    if kind == "GRU":
        weights = [[0, 0, 3]], np.zeros((4, 3)), [[7.7, 0, 0], [0, 0, 0]]
    else:
        weights = [[0, 0, 3, 0]], np.zeros((4, 4)), [6, 6, 0, 1]
    layer.set_weights([np.repeat(np.float32(one), 4, -1) for one in weights])
    swing = np.repeat(np.float32([1, -1]), 40).reshape(-1, 1, steps, 1)
    assert "LOGISTIC" in on_cpu(check_half(export(model), list(swing), tolerance=1e-3))


def test_a_variable_is_updated_in_float32():
    total = tf.Variable([4000.0, 0.0])
    model = export(lambda x: total.assign_add(x) - [4000, 0], spec(2), track=total)
    assert "ADD" in on_cpu(check_half(model, [np.float32([0.5, 1])] * 3))


def test_only_the_end_that_float16_cannot_carry_leaves_the_gpu():
    def serve(x):
        x = tf.tanh(x @ floats(8, 8, scale=0.3)) @ floats(8, 8, scale=0.3)
        return tf.abs(tf.abs(x) + 1000) - 1000

    made = check_half(export(serve, spec(2, 8)), [floats(2, 8)], tolerance=1e-3)
    assert "ABS" in on_cpu(made) and "TANH" not in on_cpu(made)


def with_samples(samples):
    path = harness.scratch() / "samples.npz"
    np.savez(path, x0=np.stack(samples))
    return "--calibration", path


def residual(x):
    x += tf.nn.relu(x @ floats(8, 8, scale=300) + floats(8)) @ floats(8, 8)
    return NORMS["l2"](tf.concat([x, -x], 1))


LARGE = {
    "between layers": lambda x: tf.nn.relu(x @ floats(8, 8, scale=900)) @ floats(8, 3, scale=1e-3),
    "residual": residual,
    "scores": lambda x: tf.matmul(x, x, transpose_b=True) / 4096,
    "log of power": lambda x: tf.math.log(tf.square(x) @ harness.uniform(8, 4) + 1),
    "gate": lambda x: tf.sigmoid(x * tf.abs(x)) * x,
    "output": lambda x: x @ floats(8, 4, scale=1e3),
}


@pytest.mark.parametrize("name", LARGE)
def test_samples_show_which_tensors_to_rescale(name):
    samples = [floats(4, 8, scale=300) for _ in range(5)]
    made = check_half(export(LARGE[name], spec(4, 8)), samples[3:], *with_samples(samples[:4]))
    found = made.report["float16"]
    assert found["samples"] == 4 and found["rescaled"] and found["outputs"][0]["snr_db"] > 45
    assert on_cpu(made) == ({"MUL", "IF"} if name == "output" else set())
    assert "in float16: output y0, " in made.summary


def test_a_large_input_is_scaled_down_on_the_cpu():
    samples = [floats(4, 8, scale=1e6) for _ in range(3)]
    model = export(lambda x: NORMS["l2"](x @ floats(8, 4)), spec(4, 8))
    assert on_cpu(check_half(model, samples, *with_samples(samples))) == {"MUL", "IF"}


def test_a_tensor_that_cannot_be_rescaled_is_named():
    model = export(lambda x: tf.exp(x, name="growth") @ floats(8, 4), spec(4, 8))
    flags = "--target", "gpu", *with_samples([floats(4, 8, scale=10)])
    assert "at node `growth`" in harness.refused(model, "ends at 65504", *flags)


@pytest.mark.parametrize("rows", [1, 40])
def test_the_estimate_is_near_the_truth(rows):
    model = export(lambda x: tf.nn.gelu(x @ floats(256, 512)) @ floats(512, 64), spec(rows, 256))
    samples = [floats(rows, 256) for _ in range(2)]
    made = harness.convert(model, "--target", "gpu", *with_samples(samples))
    (wanted,) = harness.tensorflow_outputs(model, samples[:1])[0].values()
    targets.need("gpu")
    (actual,) = targets.run("gpu_half", made.path, made.named(samples)).results()[0].values()
    decibels = 10 * np.log10(np.sum(wanted**2) / np.sum((actual - wanted) ** 2))
    assert abs(made.report["float16"]["outputs"][0]["snr_db"] - decibels) < 3


def test_a_model_that_was_not_tried_says_so():
    weights = floats(3, 3, 64, 64)
    model = export(lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), spec(1, 128, 128, 64))
    assert "Pass --calibration" in harness.convert(model, "--target", "gpu").summary
    assert "--calibration" not in harness.convert(model).summary


@pytest.mark.parametrize("mode", ["fp16", "dynamic-int8", "dynamic-int4"])
def test_smaller_weights_go_with_pieces_and_with_nodes_on_the_cpu(mode):
    def serve(x):
        x = tf.tanh(x @ floats(512, 128, scale=0.02)) @ floats(128, 64, scale=0.1)
        return x, tf.math.top_k(x @ floats(64, 128), 2).values

    model, calls = export(serve, spec(20, 512)), [floats(20, 512)]
    made = harness.convert(model, "--target", "gpu", "--quantize", mode)
    tolerance = 0.6 if mode == "dynamic-int4" else 0.1
    made.matches(calls, harness.tensorflow_outputs(model, calls), tolerance, interpreted=False)
    assert made.operators["FULLY_CONNECTED"] == 6 and "float_weights" not in made.report
