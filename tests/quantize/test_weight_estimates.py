"""What `--calibration` says of the modes that narrow only the weights, against LiteRT."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import integers
from harness import convert, export, floats, ints, refused, spec, tensorflow_outputs
from quantized import stack
from subcases import subtest

L = keras.layers


def with_outlier():
    """The layer ignores the large input, so nearly all its error comes from rounding the others."""
    weights = floats(64, 40)
    weights[0] = 0
    loud = np.float32([100] + [0] * 63)
    return export(lambda x: x @ weights, spec(8, 64)), lambda: floats(8, 64) + loud


def dense():
    return stack((64,), L.Dense(96, "relu"), L.Dense(40), batch=8), lambda: floats(8, 64)


def convolutions():
    layers = L.Conv2D(48, 3, activation="relu"), L.DepthwiseConv2D(5), L.Conv2D(32, 1)
    levels = np.float32([0.1, 3]).reshape(2, 1, 1, 1)
    return stack((9, 9, 8), *layers, batch=2), lambda: floats(2, 9, 9, 8) * levels


def recurrent():
    return stack((8, 32), L.LSTM(32, return_sequences=True), batch=2), lambda: floats(2, 8, 32)


def words():
    layers = L.Embedding(200, 64), L.Dense(64, "tanh"), L.Dense(200)
    return stack((16,), *layers, dtype="int32", batch=1), lambda: ints(1, 16, low=0, high=200)


@pytest.mark.parametrize("make", [with_outlier, dense, convolutions, recurrent, words])
def test_the_estimate_is_what_the_runtime_gives(make):
    model, draw = make()
    calls = [(draw(),) for _ in range(40)]
    samples, expected = integers.one_by_one(calls), tensorflow_outputs(model, calls)
    for mode in ("fp16", "dynamic-int8", "dynamic-int4"):
        with subtest(mode):
            converted = integers.quantize(model, samples, mode=mode)
            assert (
                converted.path.read_bytes() == convert(model, "--quantize", mode).path.read_bytes()
            )
            assert converted.report["weights_only"]["samples"] == len(calls)
            (output,) = converted.report["weights_only"]["outputs"]
            name, top1 = output["name"], output["top1_agreement"]
            assert f"{output['snr_db']:.1f} dB, {100 * top1:.1f}% top-1" in converted.summary
            for xnnpack, slack in [(False, 0.1), (True, 1)]:
                results = converted.run(calls, xnnpack)
                figure = integers.decibels(results, expected)[name]
                found, wanted = (
                    np.argmax([y[name] for y in all], -1) for all in (results, expected)
                )
                assert figure == pytest.approx(output["snr_db"], abs=slack), (mode, xnnpack)
                assert np.mean(found == wanted) == pytest.approx(top1, abs=0.02), (mode, xnnpack)


def test_classes_have_an_agreement_and_a_lone_score_no_winner():
    weights = floats(64, 40)
    model = export(lambda x: (tf.argmax(x @ weights, 1), (x @ weights)[:, :1]), spec(300, 64))
    calls = [(floats(300, 64),)]
    converted = integers.quantize(model, integers.one_by_one(calls), mode="dynamic-int4")
    classes, score = converted.report["weights_only"]["outputs"]
    figure = integers.decibels(converted.run(calls), tensorflow_outputs(model, calls))["y0"]
    assert figure < 97
    assert 100 * classes["agreement"] == pytest.approx(figure, abs=1)
    assert set(score) == {"signature", "name", "snr_db"}


def test_the_gpu_does_not_round_the_input():
    model, draw = with_outlier()
    calls = [(draw(),) for _ in range(8)]
    flags = "--target", "gpu"
    converted = integers.quantize(model, integers.one_by_one(calls), *flags, mode="dynamic-int8")
    assert converted.report["float16"]["samples"] == len(calls)
    assert converted.report["weights_only"]["outputs"][0]["snr_db"] > 40


def test_wrong_samples_are_an_error():
    model, _ = dense()
    refused(model, "shape", *integers.flags_for({"arr_0": floats(8, 63)}, "dynamic-int8"))
    refused(model, "--calibration is only for", "--calibration", "samples.npz")
