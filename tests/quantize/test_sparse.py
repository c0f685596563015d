"""`--sparse`, which stores pruned weights without their zeros."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import integers
import runtime
import tflite_fuse
import web
from gpu_checks import share_off
from harness import (
    call,
    check,
    convert,
    export,
    floats,
    inspect,
    refused,
    save,
    scratch,
    shake,
    spec,
    tensorflow_outputs,
    trace,
)
from quantized import worst_error

L = keras.layers


def pruned(values, kept=0.2):
    """Masking leaves -0 in place of each negative weight."""
    return values * (np.abs(values) > np.quantile(np.abs(values), 1 - kept))


def network(batch=None, kept=0.2):
    x = keras.Input((8, 8, 32), batch)
    y = L.DepthwiseConv2D(3)(L.Conv2D(96, 1, activation="relu")(x))
    y = L.Conv2D(32, 3)(L.Conv2DTranspose(16, 2, 2)(y))
    model = shake(keras.Model(x, L.Dense(40)(L.Dense(40, "relu")(L.Flatten()(y)))))
    for kernel in (weight for weight in model.weights if weight.ndim > 1):
        kernel.assign(pruned(kernel.numpy(), kept))
    return export(model)


def test_a_third_of_the_size_at_any_batch_size():
    model = network()
    converted = check(model, [floats(n, 8, 8, 32) for n in (1, 5, 2, 9)], "--sparse")
    assert converted.operators["DENSIFY"] == 6
    assert converted.report["size"] < 0.34 * convert(model).report["size"]
    assert inspect(converted.path)["runs_on"] == converted.report["runs_on"]


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_an_integer_model_gives_what_its_dense_file_does(mode):
    model, calls = network(), [floats(n, 8, 8, 32) for n in (1, 3)]
    flags = integers.flags_for({"arr_0": floats(20, 8, 8, 32)}, mode)
    dense, sparse = convert(model, *flags), convert(model, *flags, "--sparse")
    assert sparse.operators["DENSIFY"] == 3 and sparse.report["size"] < dense.report["size"]
    found, wanted = integers.runs(sparse, calls), integers.runs(dense, calls)
    assert found.keys() == wanted.keys()
    for label, results in found.items():
        assert min(integers.decibels(results, wanted[label]).values()) > 90, label


@pytest.mark.parametrize(
    ("mode", "kept", "is_smaller"),
    [("fp16", 0.2, True), ("dynamic-int8", 0.2, False), ("dynamic-int8", 0.1, True)],
)
def test_a_layer_stays_float32_if_that_is_smaller(mode, kept, is_smaller):
    model = network(kept=kept)
    dense, sparse = (convert(model, "--quantize", mode, *more) for more in ([], ["--sparse"]))
    assert (sparse.report["size"] < 0.9 * dense.report["size"]) == is_smaller
    assert worst_error(sparse, model, [floats(n, 8, 8, 32) for n in (1, 3)]) < 0.04


def test_groups_stay_dense_for_the_gpu():
    model = shake(
        keras.Sequential(
            [
                keras.Input((8, 8, 32), 1),
                L.Conv2D(32, 3, groups=2),
                L.DepthwiseConv2D(3, depth_multiplier=2),
            ]
        )
    )
    for kernel in (weight for weight in model.weights if weight.ndim > 1):
        kernel.assign(pruned(kernel.numpy()))
    assert "DENSIFY" not in convert(export(model), "--sparse").operators


@pytest.mark.parametrize("mode", [(), ("--quantize", "fp16")])
@pytest.mark.parametrize("target", ["compiled", "gpu", "web"])
def test_targets(target, mode):
    model, calls = network(1), [floats(1, 8, 8, 32)]
    converted, (wanted,) = (
        convert(model, "--target", target, "--sparse", *mode),
        tensorflow_outputs(model, calls),
    )
    assert converted.operators["DENSIFY"] and "micro" not in converted.report["runs_on"]
    if target == "web":
        web.need()
        for accelerator in web.ACCELERATORS:
            (found,) = web.run(accelerator, converted.path, converted.named(calls)).results()
            assert all(share_off(found[name], y) < 0.04 for name, y in wanted.items())
    else:
        converted.matches_on(target, calls, [wanted], 2e-3 if mode else 1e-4)
        converted.matches_on("gpu", calls, [wanted], 2e-3)


def test_wide_rows_and_signatures_that_share_them():
    kernel = tf.Variable(pruned(floats(70_000, 3)))
    signatures = {
        key: trace(lambda x: x @ kernel, spec(n, 70_000)) for key, n in (("a", 1), ("b", 2))
    }
    calls = [call(key, x0=floats(n, 70_000, scale=0.01)) for key, n in (("a", 1), ("b", 2))]
    converted = check(save(signatures, kernel), calls, "--sparse", interpreted=False)
    assert converted.report["size"] < 0.42 * kernel.numpy().nbytes


def test_dense_weights_stay_and_micro_has_no_such_kernel():
    kernel = floats(64, 64)
    model = export(lambda x: x @ kernel, spec(1, 64))
    converted = convert(model, "--sparse")
    assert converted.path.read_bytes() == convert(model).path.read_bytes()
    assert "No layer has enough zeros" in converted.summary
    refused(model, "--sparse is only for", "--sparse", "--target", "micro")


def test_a_sparse_source_stays_sparse_and_tf_lite_can_ask():
    model, path = network(1), scratch() / "sparse.tflite"
    converter = tflite_fuse.TFLiteConverter.from_saved_model(model)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    path.write_bytes(converter.convert())
    assert path.read_bytes() == convert(model, "--sparse").path.read_bytes()
    again = check(path, [floats(1, 8, 8, 32)], reference=model)
    assert again.operators == runtime.operators(path)
    assert "DENSIFY" not in convert(path, "--target", "micro").operators
