"""`verify --layers`, which compares inner tensors."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.util import deprecation

import tflite_fuse
from harness import ROOT, convert, export, floats, scratch, shake, spec
from subcases import subtest


def network(api):
    L = api.layers
    layers = [
        L.Conv2D(8, 3, name="first"),
        L.BatchNormalization(),
        L.ReLU(name="rectified"),
        L.Conv2D(8, 3, activation="tanh", name="second"),
        L.Reshape((16, 8)),
        L.LSTM(8, name="memory"),
        L.Dense(6, name="third"),
        L.Softmax(),
    ]
    return shake(api.Sequential([api.Input((8, 8, 3), 1), *layers]))


@pytest.mark.parametrize("api", [keras, tf_keras], ids=["keras3", "keras2"])
def test_the_first_wrong_layer_is_named(api):
    model = network(api)
    file = convert(source := export(model)).path
    result = tflite_fuse.verify(source, file, layers=True)
    assert result.ok and result.layers.first_wrong is None
    assert len(result.layers.compared) >= 5
    for name in ("third", "second"):
        with subtest(name):
            shake(model.get_layer(name))
            result = tflite_fuse.verify(export(model), file, layers=True)
            assert not result.ok and f"/{name}/" in result.layers.first_wrong.name
            assert f"first wrong layer: serving_default/{result.layers.first_wrong.name}" in str(
                result
            )


def chain(weights):
    """Layers in functions of their own, with a running total between them."""
    total = tf.Variable(tf.zeros([32, 40]))
    layer = tf.function(lambda x, w: tf.matmul(x, w, name="product"), autograph=False)

    def serve(x):
        for number, w in enumerate(weights):
            with tf.name_scope(f"layer{number}"):
                x = tf.sin(layer(x, w))
        return total.assign_add(x) * 2

    return export(serve, spec(32, 40), track=total)


def test_layers_in_functions_of_a_model_with_state():
    weights = [floats(40, 40, scale=0.1) for _ in range(3)]
    file = convert(chain(weights)).path
    assert tflite_fuse.verify(chain(weights), file, layers=True).layers.first_wrong is None
    weights[1][3, 4] += 0.1
    wrong = tflite_fuse.verify(chain(weights), file, layers=True).layers.first_wrong
    assert (wrong.name, wrong.operator) == ("layer1/product", "FULLY_CONNECTED")
    assert wrong.input_decibels > 100 > wrong.decibels


def test_tensorflow_logs_no_warning(caplog, monkeypatch):
    # It gives each notice of a deprecation only once in a process.
    monkeypatch.setattr(deprecation, "_PRINTED_WARNING", {})
    source = chain([floats(40, 40)])
    file = convert(source).path
    monkeypatch.setattr(tf.get_logger(), "handlers", [caplog.handler])
    caplog.clear()
    assert tflite_fuse.verify(source, file, layers=True).ok and not caplog.text


@pytest.mark.parametrize("mode", ["dynamic-int8", "int8"])
def test_the_layer_that_loses_most_is_named(mode):
    weights = [floats(40, 40, scale=0.1) for _ in range(3)]
    # The second layer gets an input that is always 0, whose huge weights leave few quantized values to the others.
    weights[0][:, 0], weights[1][0] = 0, 8
    data, source = scratch() / "samples.npz", chain(weights)
    np.savez(data, **{f"{n}/x0": floats(32, 40) for n in range(16)})
    flags = ["--calibration", data] if mode == "int8" else []
    file = convert(source, "--quantize", mode, *flags).path
    worst = tflite_fuse.verify(source, file, data=data, layers=True).layers.lossiest[0]
    assert worst.name == "layer1/product" and worst.decibels < worst.input_decibels - 6


@pytest.mark.parametrize("factor", [1, 0.5, 2])
def test_equalized_channels_are_no_fault_and_a_wrong_scale_is(factor):
    filters = floats(3, 3, 2, 6) * np.float32([1, 0.3, 0.1, 0.05, 0.02, 0.01])
    mix = floats(1, 1, 6, 4) / np.float32([1, 0.3, 0.1, 0.05, 0.02, 0.01])[:, None]

    def source(factor):
        def serve(x):
            x = tf.nn.relu(tf.nn.conv2d(x, filters * factor, 1, "SAME"), name="first")
            return tf.sin(tf.nn.conv2d(x, mix, 1, "SAME", name="second") * 0.1)

        return export(serve, spec(1, 8, 8, 2))

    np.savez(
        data := scratch() / "samples.npz", **{f"{n}/x0": floats(1, 8, 8, 2) for n in range(32)}
    )
    converted = convert(source(factor), "--quantize", "int8", "--calibration", data)
    assert "equalized channels" in converted.report["quantization"]["refinements"]
    layers = tflite_fuse.verify(source(1), converted.path, data=data, layers=True).layers
    (first,) = (layer for layer in layers.compared if layer.name == "first")
    assert first.decibels > 25 if factor == 1 else layers.lossiest[0] is first


def test_the_command_on_a_frozen_graph():
    def frozen(scale):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [1, 4], "x")
            tf.exp(tf.sin(tf.multiply(tf.cos(x), scale, "scaled")), "y")
        (path := scratch() / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return path

    command = ["-m", "tflite_fuse", "verify", frozen(3.0), convert(frozen(2.0)).path, "--layers"]
    done = subprocess.run(
        [sys.executable, *command],
        capture_output=True,
        text=True,
        check=False,
        cwd=ROOT / "target/python",
    )
    assert done.returncode == 1 and "first wrong layer: serving_default/scaled (MUL)" in done.stdout
