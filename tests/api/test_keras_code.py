"""A Keras file runs no code of its own unless it is trusted."""

import json
import sys
import zipfile

import h5py
import keras
import pytest
import tensorflow as tf
import tf_keras

import tflite_fuse
from tflite_fuse.__main__ import main

both_keras = pytest.mark.parametrize("k", [tf_keras, keras], ids=["keras2", "keras3"])
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])


def saved(k, layer, path):
    x = k.Input((3,))
    k.Model(x, layer(x)).save(str(path))
    return path


def with_marker(k, path):
    """A model whose Lambda creates a file whenever it is traced, and that file's path."""
    marker = path.with_name("marker")
    name = str(marker)
    saved(k, k.layers.Lambda(lambda x: (open(name, "w").close(), 2 * x)[1]), path)
    marker.unlink()
    return marker


def change_last_layer(path, change):
    def changed(text):
        config = json.loads(text)
        change(config["config"]["layers"][-1])
        return json.dumps(config)

    if not zipfile.is_zipfile(path):
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = changed(file.attrs["model_config"])
        return
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, changed(content) if name == "config.json" else content)


@both_keras
@both_formats
def test_a_lambda_runs_only_if_it_is_trusted(k, suffix, tmp_path):
    marker = with_marker(k, path := tmp_path / f"model{suffix}")
    with pytest.raises(ValueError, match="has a Lambda layer.*--trust-code"):
        tflite_fuse.convert(path)
    with pytest.raises(ValueError, match="has a Lambda layer"):
        tflite_fuse.verify(path, tflite_fuse.convert("fixtures/keras_lstm").model)
    assert not marker.exists()
    assert tflite_fuse.convert(path, trust_code=True).report["operators"] == {"MUL": 1}
    assert marker.exists()


def test_the_command_has_the_flag(tmp_path, monkeypatch, capfd):
    marker, out = with_marker(tf_keras, path := tmp_path / "model.h5"), tmp_path / "out.tflite"
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tflite-fuse", *map(str, arguments)])
        return main()

    assert run("inspect", path) == run("convert", path, "-o", out) == 1
    assert "--trust-code" in capfd.readouterr().err and not marker.exists()
    assert run("inspect", path, "--trust-code") == 0
    tflite_fuse.convert(path, out, trust_code=True)
    assert (run("verify", path, out), run("verify", path, out, "--trust-code")) == (1, 0)


def function(module, name, registered="function"):
    return {
        "class_name": "function",
        "module": module,
        "config": name,
        "registered_name": registered,
    }


@pytest.mark.parametrize(
    "activation",
    [
        function("this", "s"),
        function("builtins", "print"),
        function("builtins", "relu_", "print"),
        function("keras.utils", "set_random_seed"),
        function("keras.activations", "tf.abs"),
        {"class_name": "set_random_seed", "module": "keras.utils", "config": {}},
        {"class_name": "Fraction", "module": "fractions", "config": {}},
        {"class_name": "__typespec__", "spec_name": "s", "module": "this", "config": []},
    ],
)
def test_a_file_names_only_parts_of_models(activation, tmp_path):
    path = saved(tf_keras, tf_keras.layers.Activation("relu"), tmp_path / "model.keras")
    change_last_layer(path, lambda layer: layer["config"].update(activation=activation))
    with pytest.raises(ValueError, match="of the module .* is not safe"):
        tflite_fuse.convert(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("TFOpLambda", {"function": "io.gfile.exists"}),
        ("TFOpLambda", {"function": "random.set_seed"}),
        ("TFOpLambda", {"function": "io.read_file"}),
        ("ClassMethod", {"cls_symbol": "TensorShape", "method_name": "mro"}),
        ("InstanceProperty", {"attr_name": "__class__"}),
        ("StringLookup", {"vocabulary": "words.txt"}),
        ("TFSMLayer", {"filepath": "model"}),
        ("DropoutWrapper", {"dropout_fn_type": "lambda"}),
    ],
)
def test_layers_that_reach_past_the_model_are_refused(kind, config, tmp_path):
    path = saved(tf_keras, tf.abs, tmp_path / "model.h5")
    change_last_layer(path, lambda layer: layer.update(class_name=kind, config=config))
    with pytest.raises(ValueError, match="is not safe"):
        tflite_fuse.convert(path)


@both_keras
@both_formats
def test_ordinary_models_need_no_trust(k, suffix, tmp_path):
    @k.utils.register_keras_serializable("tests")
    class Twice(k.layers.Layer):
        def call(self, x):
            return 2 * x

    def layers(x):
        x = k.layers.Dense(4, k.activations.gelu, kernel_regularizer="l2")(x)
        x = Twice()(k.layers.Activation(k.activations.swish)(x))
        if k is tf_keras:
            return tf.concat([tf.reshape(x + 1, [-1, 4])[:, :2], tf.nn.relu(x)], 1)
        # Keras 3 cannot read its own ops from an `.h5` file.
        return keras.ops.abs(x + 1)[:, :2] if suffix == ".keras" else x

    path = saved(k, layers, tmp_path / f"model{suffix}")
    assert "FULLY_CONNECTED" in tflite_fuse.convert(path).report["operators"]
