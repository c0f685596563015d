"""`--stream`: windows and sequences, layer by layer and in random networks."""

import numpy as np
import pytest
import tensorflow as tf

import streams
import targets
from harness import call, convert, export, floats, refused, rng, shake, spec, tensorflow_outputs
from layers import APIS, SEQUENCES, define
from subcases import subtest

IO = "--stream-state", "io"


def keras_model(function, *shape, api="keras2"):
    return export(shake(define(APIS[api], function, shape)))


def pick(*choices):
    return choices[rng.integers(len(choices))]


def random_network(L, x, is_window):
    """Its strides divide 12."""
    strides = [2, 3, 2]

    def stride():
        return strides.pop() if strides and pick(True, False) else 1

    def convolution(x):
        step = stride()
        padding, dilation = pick("same", "valid", "causal"), pick(1, 2) if step == 1 else 1
        return L.Conv1D(
            6, pick(1, 2, 3, 5), step, padding, dilation_rate=dilation, activation="tanh"
        )(x)

    def pool(x):
        return pick(L.MaxPool1D, L.AveragePooling1D)(pick(2, 3), stride(), pick("same", "valid"))(x)

    def residual(x):
        y = L.SeparableConv1D(x.shape[-1], pick(3, 4), padding="same")(x)
        return L.ReLU()(x + L.BatchNormalization()(y))

    def branches(x):
        y = L.DepthwiseConv1D(3, padding="same", dilation_rate=2)(x)
        return L.LayerNormalization()(L.Concatenate()([x, y]))

    def recurrent(x):
        return pick(L.LSTM, L.GRU, L.SimpleRNN)(5, **SEQUENCES)(x)

    def enlarged(x):
        return L.Conv1DTranspose(4, pick(2, 3, 4), 2, pick("same", "valid"))(x)

    def attention(x):
        return x + L.MultiHeadAttention(2, 4)(x, x)

    for _ in range(4):
        x = pick(convolution, convolution, pool, residual, branches, recurrent, enlarged)(x)
    if is_window:
        x = pick(attention, L.Bidirectional(L.LSTM(3, **SEQUENCES)), L.Dense(4))(x)
        x = pick(L.Flatten, L.GlobalAveragePooling1D, L.GlobalMaxPool1D)()(x)
    return L.Dense(3)(x)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("window", [None, 100])
def test_random_networks(seed, window):
    shape = None, window, 3
    model = keras_model(lambda L, x: random_network(L, x, window), *shape, api=pick(*APIS))
    signal = floats(1, 216, 3)
    streams.check(model, signal, 12)
    streams.check(
        model, signal, 12, *[IO, ("--target", "compiled"), ("--target", "micro")][seed % 3]
    )


def spectrogram(x):
    magnitudes = tf.abs(tf.signal.stft(x, 32, 8))
    return tf.math.log(magnitudes @ np.abs(floats(17, 5)) + 0.1)


def resynthesis(x):
    frames = tf.signal.frame(x, 32, 8)
    return tf.signal.overlap_and_add(tf.tanh(frames @ floats(32, 32, scale=0.2)), 8)


def two_rates(x):
    y = tf.nn.conv1d(x[..., None], floats(5, 1, 2), 1, "SAME")
    return y, tf.nn.max_pool1d(y, 4, 4, "VALID")


def masked(x):
    spectrum = tf.signal.stft(x, 32, 8)
    return tf.signal.inverse_stft(
        spectrum * tf.cast(tf.sigmoid(tf.abs(spectrum)), tf.complex64), 32, 8
    )


@pytest.mark.parametrize("length", [None, 96])
@pytest.mark.parametrize(
    "function",
    [
        spectrogram,
        resynthesis,
        masked,
        two_rates,
        lambda x: tf.cumsum(x, 1),
        lambda x: x[:, 1:] - 0.97 * x[:, :-1],
        lambda x: tf.concat([tf.ones([1, 3]), x[:, ::2]], 1),
        lambda x: tf.reshape(x, [1, -1, 4]) @ floats(4, 2),
        lambda x: tf.repeat(x, 3, 1),
    ],
)
def test_signal_processing(function, length):
    model, signal = export(function, spec(1, length)), floats(1, 192)
    for hop in (8, 24):
        with subtest(hop):
            streams.check(model, signal, hop)


def spotter(L, x):
    x = L.Conv2D(8, 3, padding="same", activation="relu")(L.Reshape((48, 6, 1))(x))
    x = L.Conv2D(8, 3, 2, activation="relu")(x + L.DepthwiseConv2D(3, padding="same")(x))
    return L.Dense(4)(L.GlobalAveragePooling2D()(x))


def test_the_report_tells_what_a_call_costs():
    converted = streams.check(keras_model(spotter, 1, 48, 6), floats(1, 64, 6), 2)
    stream = converted.report["stream"]
    assert stream["inputs"] == [{"name": "x0", "axis": 1, "hop": 2, "window": 48}]
    assert stream["delay"] == 0 and 0 < stream["state_bytes"] < 3 * 48 * 6 * 8 * 4
    assert 2 * stream["work"] < stream["window_work"]
    assert "stream" in converted.summary


def test_a_hop_off_the_strides_is_still_exact_in_a_window():
    converted = streams.check(keras_model(spotter, 1, 48, 6), floats(1, 60, 6), 3)
    assert "A multiple of 2 would stream further" in converted.summary


def test_several_inputs_stream_together():
    def function(sound, motion, gain):
        y = (
            tf.nn.conv1d(sound, floats(5, 1, 2), 4, "SAME")
            + tf.pad(motion, [[0, 0], [1, 0], [0, 0]])[:, :-1]
        )
        return tf.nn.conv1d(y * gain, floats(3, 2, 2), 1, "VALID")

    model = export(function, spec(1, None, 1), spec(1, None, 2), spec(2))
    sound, motion, gain = floats(1, 96, 1), floats(1, 24, 2), floats(2)
    converted = convert(model, "--stream", "x0=1,8", "--stream", "x1=1,2")
    calls = [
        (*pair, gain) for pair in zip(streams.hops(sound, 8), streams.hops(motion, 2), strict=True)
    ]
    found = streams.joined(converted, converted.run(calls))["y0"]
    (wanted,) = tensorflow_outputs(model, [(sound, motion, gain)])
    assert found.shape[1] >= 20
    np.testing.assert_allclose(found, wanted["y0"][:, : found.shape[1]], atol=1e-4)
    refused(model, "hops must be in proportion", "--stream", "x0=1,8", "--stream", "x1=1,3")


def denoiser(L, x):
    x = L.Conv1D(8, 3, padding="same", activation="relu")(x)
    return L.Conv1D(2, 3, padding="causal")(L.LSTM(8, **SEQUENCES)(x))


@pytest.mark.parametrize("model, length", [(spotter, 48), (denoiser, None)])
def test_the_reset_signature_starts_a_new_signal(model, length):
    converted = convert(keras_model(model, 1, length, 6), "--stream", "x0=1,2")
    calls, reset = streams.hops(floats(1, 12, 6), 2), call(converted.report["stream"]["reset"])
    for xnnpack in (False, True):
        found = [
            y["y0"] for y in converted.run([*calls, *calls, reset, *calls], xnnpack) if "y0" in y
        ]
        assert np.array_equal(found[:6], found[12:]) and not np.array_equal(found[:6], found[6:12])


def test_a_file_is_a_source_too():
    model = keras_model(spotter, 1, 48, 6)
    converted, signal = convert(convert(model).path, "--stream", "x0=1,4"), floats(1, 64, 6)
    streams.assert_streams(model, converted, signal, converted.run(streams.hops(signal, 4)))


def test_the_gpu_takes_the_state_as_inputs():
    targets.need("gpu")
    model = keras_model(spotter, 1, 48, 6)
    converted = streams.check(model, floats(1, 64, 6), 4, *IO, "--target", "gpu")
    assert not converted.report["cpu_operators"]


@pytest.mark.parametrize(
    "function, text",
    [
        (lambda L, x: L.LSTM(4, go_backwards=True, **SEQUENCES, name="back")(x), "back"),
        (lambda L, x: L.Bidirectional(L.GRU(4, **SEQUENCES))(x), "whole future"),
        (lambda L, x: L.LSTM(4)(x), "--stream"),
        (lambda L, x: x - L.GlobalAveragePooling1D(keepdims=True)(x), "whole signal"),
        (lambda L, x: L.MultiHeadAttention(1, 4)(x, x), "--stream"),
        (lambda L, x: x / tf.cast(tf.shape(x)[1], tf.float32), "depends on the length"),
        (lambda L, x: L.MaxPool1D(3)(L.MaxPool1D(4)(x)), "the hops that work are 12, 24, 36"),
    ],
)
def test_what_cannot_stream_is_named(function, text):
    refused(keras_model(function, 1, None, 3), text, "--stream", "x0=1,4")


def test_the_flag_is_checked():
    model = export(tf.tanh, spec(1, 8, None))
    for flag, text in [
        ("y=1,2", "no input `y`; it has `x0`"),
        ("x0=3,2", "no axis 3"),
        ("x0=1,9", "from 1 to 8"),
        ("x0=1,2", "pin its other dimensions"),
    ]:
        with subtest(flag):
            refused(model, text, "--stream", flag)
