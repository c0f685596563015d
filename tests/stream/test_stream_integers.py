"""`--stream` with `--quantize`, and `verify` of streaming files."""

import pytest
import tensorflow as tf

import integers
import streams
import targets
import tflite_fuse
from harness import convert, export, floats, shake, spec, tensorflow_outputs
from layers import APIS, SEQUENCES, define
from subcases import subtest


def spotter(L, x):
    x = L.Conv1D(12, 3, padding="same", activation="relu")(x)
    x = L.Conv1D(12, 3, 2, activation="relu")(x + L.DepthwiseConv1D(5, padding="same")(x))
    return L.Dense(4)(L.Flatten()(L.MaxPool1D(2, padding="same")(x)))


def denoiser(L, x):
    x = L.Conv1D(8, 3, padding="same", activation="relu")(x)
    return L.Conv1D(2, 3, padding="same")(L.LSTM(8, **SEQUENCES)(x))


def gated(L, x):
    return L.Dense(2)(L.GRU(8, **SEQUENCES)(L.AveragePooling1D(3, 2, "same")(x)))


KINDS = pytest.mark.parametrize(
    "function, window", [(spotter, 32), (denoiser, None), (gated, None)]
)


def made(function, window):
    model = export(shake(define(APIS["keras2"], function, (1, window, 4))))
    return model, [{"x0": floats(1, 32, 4)} for _ in range(16)]


@KINDS
@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_the_state_is_integer(function, window, mode):
    targets.need("micro")
    (model, samples), signal = made(function, window), floats(1, 64, 4)
    flags = "--stream", "x0=1,4", "--target", "micro"
    converted = convert(
        model, *flags, *integers.flags_for(integers.one_by_one([(x["x0"],) for x in samples]), mode)
    )
    assert (
        converted.report["stream"]["state_bytes"]
        < 0.6 * convert(model, *flags).report["stream"]["state_bytes"]
    )
    for label, found in integers.runs(converted, [(x,) for x in streams.hops(signal, 4)]).items():
        with subtest(label):
            wanted = tensorflow_outputs(
                model, streams.windows(signal, 4, window) if window else [signal]
            )
            if not window:
                found = [streams.joined(converted, found)]
                wanted = [{"y0": wanted[0]["y0"][:, : found[0]["y0"].shape[1]]}]
            assert integers.decibels(found, wanted)["y0"] > 26


@KINDS
@pytest.mark.parametrize("state", ["variables", "io"])
def test_verify_feeds_a_signal(function, window, state):
    (model, samples), (other, _) = made(function, window), made(function, window)
    options = {"stream": {"x0": (1, 4)}, "stream_state": state}
    floating = tflite_fuse.convert(model, **options).model
    assert tflite_fuse.verify(model, floating).ok and not tflite_fuse.verify(other, floating).ok
    assert tflite_fuse.verify(model, floating, data={"x0": floats(1, 50, 4)}).ok
    assert tflite_fuse.verify(tflite_fuse.convert(model).model, floating).ok
    for target in ("interpreter", "micro", "compiled"):
        with subtest(target):
            targets.need(target)
            integer = tflite_fuse.convert(
                model, quantize="int8", calibration=samples, target=target, **options
            )
            assert tflite_fuse.verify(
                model, integer.model, target=target, data=samples, min_snr=25
            ).ok


def test_an_integer_file_streams_with_its_own_scales():
    (model, samples), signal = made(spotter, 32), floats(1, 64, 4)
    flags = integers.flags_for(integers.one_by_one([(x["x0"],) for x in samples]))
    source = convert(model, *flags)
    wanted = source.run(streams.windows(signal, 4, 32), xnnpack=False)
    converted = convert(source.path, "--stream", "x0=1,4")
    assert converted.report["quantization"]["float_operators"] == [], converted.summary
    assert converted.operators["QUANTIZE"] == converted.operators["DEQUANTIZE"] == 1
    found = converted.run(streams.hops(signal, 4), xnnpack=False)
    assert integers.decibels(found, wanted)["y0"] > 35
    # Once the window is full, no frame is left that was computed at conversion.
    assert all((ours["y0"] == theirs["y0"]).all() for ours, theirs in zip(found[8:], wanted[8:]))


@pytest.mark.parametrize("window", [32, None])
def test_trained_ranges_need_no_samples(window):
    def function(x):
        for taps in (3, 4):
            x = tf.quantization.fake_quant_with_min_max_args(x, -4.0, 4.0)
            x = tf.nn.conv1d(x, floats(taps, 4, 4) / 4, 1, "SAME")
        return tf.quantization.fake_quant_with_min_max_args(x, -3.0, 3.0)

    model, signal = export(function, spec(1, window, 4)), floats(1, 64, 4)
    converted = convert(model, "--stream", "x0=1,4", "--quantize", "int8")
    assert converted.report["quantization"]["float_operators"] == []
    streams.assert_streams(model, converted, signal, converted.run(streams.hops(signal, 4)), 0.05)


def test_an_npu_gets_integer_state_as_inputs():
    model, samples = made(spotter, 32)
    options = {"stream": {"x0": (1, 4)}, "stream_state": "io", "io_type": "int8"}
    done = tflite_fuse.convert(model, quantize="int8", calibration=samples, target="npu", **options)
    assert {x["dtype"] for x in done.report["signatures"][0]["inputs"]} == {"int8"}
    assert not done.report["cpu_operators"]
    assert tflite_fuse.verify(model, done.model, target="npu", data=samples, min_snr=25).ok
