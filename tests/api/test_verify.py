"""`tflite_fuse.verify` and the package's `verify` command."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import harness
import layers
import targets
import tflite_fuse
from harness import LSTM, convert, export, floats, spec
from tflite_fuse import VerificationError, verify
from tflite_fuse.__main__ import main


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["tflite-fuse", "verify", *map(str, arguments)])
        return main(), "".join(capsys.readouterr())

    return run


def against(source, other, *specs, **options):
    """Verifies the conversion of `other` as if it were that of `source`."""
    return verify(export(source, *specs), convert(export(other, *specs)).path, **options)


def test_a_faithful_model_passes(command):
    code, text = command(LSTM, convert(LSTM).path)
    assert code == 0
    assert "ok       serving_default/scores: error" in text


def test_catches_an_annotation_that_lies(command):
    @tf.function(experimental_implements="embedding_matmul")
    def lookup(table, ids):
        return tf.gather(table, ids) * 2

    table = floats(10, 4)
    model = export(lambda ids: lookup(tf.constant(table), ids), spec(3, dtype=tf.int32))
    converted = convert(model, "--require-fusion", "--trust-annotations")
    code, text = command(model, converted.path)
    assert code == 1
    assert "MISMATCH serving_default/y0: error 0.5" in text


def test_catches_the_state_leak_of_tensorflows_converter():
    x = tf_keras.Input((5, 3), batch_size=1)
    model = export(harness.shake(tf_keras.Model(x, tf_keras.layers.LSTM(4)(x))))
    result = verify(model, tf.lite.TFLiteConverter.from_saved_model(str(model)).convert())
    assert not result
    assert "in call 1," not in result.outputs[0].detail
    assert verify(model, convert(model).path)


def test_state_that_the_source_keeps_is_no_leak():
    total = tf.Variable(tf.zeros(3))
    model = export(lambda x: total.assign_add(x) + 0.0, spec(3), track=total)
    assert verify(model, convert(model).path)


def test_indices_stay_in_range_and_reach_past_the_first_rows():
    words, kinds = floats(50, 4), floats(2, 4)
    damaged = np.concatenate([words[:2], -words[2:]])

    def embed(table):
        return lambda word, kind: tf.gather(table, word) + tf.gather(kinds, kind)

    specs = [spec(None, None, dtype=tf.int32)] * 2
    assert against(embed(words), embed(words), *specs)
    assert not against(embed(words), embed(damaged), *specs)


def test_sizes_vary_and_grow_until_the_model_takes_them():
    assert not against(lambda x: x * 2.0, lambda x: x * tf.cast(tf.size(x), tf.float32), spec(None))

    def blocks(x):
        return tf.nn.space_to_depth(x, 32)

    assert against(blocks, blocks, spec(None, None, None, 1))


def test_row_splits_are_valid():
    def pool(values, splits):
        return tf.reduce_sum(tf.RaggedTensor.from_row_splits(values, splits), 1)

    assert against(pool, pool, spec(None), spec(None, dtype=tf.int64))


def test_a_logarithm_gets_positive_inputs():
    def log_of_product(scale):
        return lambda x: tf.reduce_sum(tf.math.log(x * scale))

    assert not against(log_of_product(2.0), log_of_product(3.0), spec(40))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda x: x[:1], "the shape is (1,), not (3,)"),
        (lambda x: tf.cast(x, tf.int32), "the type is int32, not float32"),
        (lambda x: x * np.nan, "NaNs or infinities differ"),
        (lambda x: {"other": x}, "only one of the models has this output"),
    ],
)
def test_says_what_differs(other, cause):
    result = against(lambda x: x, other, spec(3))
    assert not result.ok
    assert cause in str(result)


def test_strings():
    model = export(lambda x: (x, tf.equal(x, "the")), spec(None, dtype=tf.string))
    assert verify(model, convert(model).path)


def test_given_data_and_tolerance(command, tmp_path):
    source = export(lambda x: x + 0.0, spec(None))
    clipped = convert(export(lambda x: tf.minimum(x, 99.0), spec(None))).path
    data = tmp_path / "data.npz"
    assert command(source, clipped)[0] == 0
    np.savez(data, **{"0/x0": [1.0], "1/x0": [100.0, 2.0]})
    code, text = command(source, clipped, "--data", data)
    assert (code, "error 0.01, 40.0 dB in call 2" in text) == (1, True)
    assert command(source, clipped, "--data", data, "--tolerance", 0.02)[0] == 0
    np.savez(data, wrong=[1.0])
    code, text = command(source, clipped, "--data", data)
    assert (code, "serving_default takes ['x0']" in text) == (1, True)


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_frozen_graph(name, tmp_path):
    function = harness.trace(lambda a, b: tf.tanh(a) - b, spec(None, 3), spec(3))
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    tf.io.write_graph(graph, str(tmp_path), name, as_text=name.endswith("txt"))
    assert verify(tmp_path / name, tflite_fuse.convert(tmp_path / name).model)


def test_tf1_saved_model(tmp_path):
    v1, path = tf.compat.v1, tmp_path / "model"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2])
        y = x * v1.Variable([2.0, 3.0])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), {"x": x}, {"y": y})
    assert verify(path, convert(path).path, tags="serve")


def test_what_cannot_be_compared_is_an_error(tmp_path):
    converted = convert(LSTM).path
    with pytest.raises(VerificationError, match="LiteRT cannot load"):
        verify(LSTM, tmp_path / "absent.tflite")
    with pytest.raises(VerificationError, match="TensorFlow cannot load"):
        verify(tmp_path, converted)
    with pytest.raises(VerificationError, match=r"takes \['x0'\]"):
        verify(export(tf.tanh, spec(2)), converted)
    with pytest.raises(VerificationError, match="cannot read"):
        verify(LSTM, converted, data=converted)

    picky = export(lambda x: tf.reshape(x, [11, 13]), spec(None))
    with pytest.raises(VerificationError, match="--data"):
        verify(picky, convert(picky).path)

    custom = export(tf.linalg.svd, spec(2, 2))
    with pytest.raises(VerificationError, match="lacks a kernel"):
        verify(custom, convert(custom, "--allow-custom-ops").path)


@pytest.mark.parametrize("target", targets.ALL)
def test_a_file_is_verified_on_its_target(target):
    targets.need(target)
    made = harness.convert(harness.LSTM, "--target", target, "--input-shape", "frames=-1,6,8")
    command = [
        sys.executable,
        "-m",
        "tflite_fuse",
        "verify",
        harness.LSTM,
        made.path,
        "--target",
        target,
    ]
    environment = os.environ | {"PYTHONPATH": str(harness.ROOT / "target/python")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0 and "the model matches" in done.stdout, done.stderr


def test_the_gpu_runs_with_its_default_options():
    targets.need("gpu")
    model = export(lambda x: tf.abs(x + 3000) - 3000, spec(2, 4))
    assert not verify(model, convert(model).path, target="gpu")
    assert verify(model, convert(model, "--target", "gpu").path, target="gpu")


def test_the_target_is_what_runs_the_file():
    targets.need("micro")
    model, _ = layers.build(
        layers.keras, lambda layers, x: layers.LSTM(4, activation="relu")(x), (1, 6, 3)
    )
    path = harness.convert(model).path
    assert tflite_fuse.verify(model, path)
    with pytest.raises(tflite_fuse.VerificationError, match="convert it with --target micro"):
        tflite_fuse.verify(model, path, target="micro")
    other = harness.convert(harness.export(lambda x: x * 2, harness.spec(3)), "--target", "micro")
    result = tflite_fuse.verify(
        harness.export(lambda x: x * 3, harness.spec(3)), other.path, target="micro"
    )
    assert not result and "on micro" in str(result)
    with pytest.raises(tflite_fuse.VerificationError, match="convert it with --target compiled"):
        tflite_fuse.verify(model, path, target="compiled")
    with pytest.raises(ValueError, match="target must be one of"):
        tflite_fuse.verify(model, path, target="tpu")
