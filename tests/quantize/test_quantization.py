"""`--quantize fp16` and `dynamic-int8`, which make only the weights smaller."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import runtime
from harness import check, convert, export, floats, ints, spec, tensorflow_outputs
from quantized import constants, relative_error, stack, worst_error
from subcases import subtest

L = keras.layers
TYPES = {"fp16": runtime.schema.TensorType.FLOAT16, "dynamic-int8": runtime.schema.TensorType.INT8}
ERRORS = {"fp16": 0.002, "dynamic-int8": 0.04}
modes = pytest.mark.parametrize("mode", TYPES)


def assert_near(converted, model, calls, error):
    """Every call is within `error` of the largest output, with XNNPACK on and off."""
    expected = tensorflow_outputs(model, calls)
    for xnnpack in (False, True):
        with subtest(f"{xnnpack=}"):
            for actual, wanted in zip(converted.run(calls, xnnpack), expected, strict=True):
                for name, value in wanted.items():
                    np.testing.assert_allclose(actual[name], value, 0, error * np.abs(value).max())


def check_quantized(model, calls, mode, *flags):
    converted = convert(model, "--quantize", mode, *flags)
    assert_near(converted, model, calls, ERRORS[mode])
    sizes = constants(converted)
    narrow = sum(size for tensor, size in sizes if tensor.type == TYPES[mode])
    assert narrow > 0.6 * sum(size for _, size in sizes)
    return converted


@modes
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((70,), lambda: L.Dense(90, "relu")),
        ((3, 70), lambda: L.Dense(90, use_bias=False)),
        ((3, 4, 30), lambda: L.EinsumDense("abcd,cde->abce", (3, 4, 20))),
        ((9, 9, 12), lambda: L.Conv2D(20, 3, padding="same", dilation_rate=2)),
        ((9, 9, 24), lambda: L.Conv2D(20, 3, strides=2, groups=2)),
        ((9, 9, 24), lambda: L.DepthwiseConv2D(7, depth_multiplier=2)),
        ((5, 5, 12), lambda: L.Conv2DTranspose(20, 3, strides=2)),
        ((4, 4, 4, 6), lambda: L.Conv3D(10, 3)),
        ((3, 3, 3, 6), lambda: L.Conv3DTranspose(10, 3)),
    ],
)
def test_layers(shape, layer, mode):
    check_quantized(stack(shape, layer()), [floats(n, *shape) for n in (1, 3, 1)], mode)


@modes
def test_each_row_of_an_embedding_keeps_its_precision(mode):
    table = tf.Variable(floats(50, 40) * np.logspace(-3, 1, 50, dtype=np.float32)[:, None])
    model = export(lambda ids: tf.gather(table, ids), spec(None, None, dtype=tf.int64), track=table)
    check_quantized(model, [np.int64([[0]]), ints(2, 5, low=0, high=50, dtype=np.int64)], mode)


def test_each_output_channel_has_its_own_scale():
    weights = floats(70, 40) * np.logspace(-4, 2, 40, dtype=np.float32)
    weights[:, 7] = 0
    model = export(lambda x: tf.unstack(x @ weights, axis=1), spec(50, 70))
    converted = check_quantized(model, [floats(50, 70)], "dynamic-int8")
    codes = runtime.read_model(converted.path).operatorCodes
    assert [c.version for c in codes if runtime.BUILTINS[c.builtinCode] == "FULLY_CONNECTED"] == [
        12
    ]


@modes
@pytest.mark.parametrize("layer", ["LSTM", "SimpleRNN", "GRU"])
def test_recurrent_layers(layer, mode):
    recurrent = getattr(tf_keras.layers, layer)(40, return_sequences=True)
    model = stack((4, 36), recurrent, api=tf_keras, batch=2)
    calls = [floats(2, 4, 36) for _ in range(3)]
    for form in ("fused", "loop", "unrolled"):
        with subtest(form):
            converted = check_quantized(model, calls, mode, "--rnn", form)
            fused = any(name.startswith("UNIDIRECTIONAL") for name in converted.operators)
            assert fused == (form == "fused" and layer != "GRU")


@modes
def test_weights_survive_a_resized_state(mode):
    layers = tf_keras.layers
    front = [layers.DepthwiseConv1D(30, padding="same"), layers.Conv1D(36, 3, padding="same")]
    back = [layers.Conv1D(24, 3, padding="same"), layers.Dense(50)]
    model = stack((None, 36), *front, layers.LSTM(40, return_sequences=True), *back, api=tf_keras)
    calls = [floats(batch, time, 36) for batch, time in [(1, 3), (9, 5), (2, 4), (40, 2), (1, 3)]]
    check_quantized(model, calls, mode)


@pytest.mark.parametrize(
    ("mode", "weights"),
    [
        ("fp16", lambda: floats(40, 40, scale=1e5)),
        ("fp16", lambda: floats(40, 40, scale=1e-8)),
        ("dynamic-int8", lambda: np.where(np.eye(40), np.float32(np.inf), floats(40, 40))),
        ("dynamic-int8", lambda: floats(40, 25)),
    ],
    ids=["huge", "tiny", "infinite", "few"],
)
def test_weights_that_do_not_fit_stay_float(mode, weights):
    weights = weights()
    model = export(lambda ids: tf.gather(weights, ids), spec(2, dtype=tf.int32))
    converted = check(model, [np.int32([0, 39])], "--quantize", mode, tolerance=0)
    assert TYPES[mode] not in [tensor.type for tensor, _ in constants(converted)]


def test_keep_float_leaves_a_layer_alone():
    first, second = floats(40, 40), floats(40, 40)
    model = export(lambda x: tf.matmul(tf.matmul(x, first, name="front"), second), spec(1, 40))
    for mode, narrow in TYPES.items():
        with subtest(mode):
            converted = convert(model, "--quantize", mode, "--keep-float", "FRONT")
            large = [tensor.type for tensor, size in constants(converted) if size >= 1600]
            assert sorted(large) == [runtime.schema.TensorType.FLOAT32, narrow]


def test_another_quantizer_reads_our_float_files(monkeypatch, tmp_path):
    from ai_edge_quantizer import quantizer, recipe

    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    image = keras.Input((12, 12, 3), batch_size=1, name="image")
    x = L.ReLU()(L.BatchNormalization()(L.Conv2D(8, 3)(image)))
    model = keras.Model(image, L.Dense(10)(L.Flatten()(L.MaxPool2D()(L.DepthwiseConv2D(3)(x)))))
    path = convert(export(model, spec(1, 12, 12, 3, name="image"))).path
    samples = [{"image": x} for x in np.random.default_rng(0).random((50, 1, 12, 12, 3), "f")]
    tool = quantizer.Quantizer(str(path), recipe.static_wi8_ai8())
    tool.quantize(tool.calibrate({"serving_default": samples})).export_model("int8.tflite")

    (graph,) = runtime.read_model("int8.tflite").subgraphs
    assert runtime.schema.TensorType.FLOAT32 not in {tensor.type for tensor in graph.tensors}
    source, target = (graph.tensors[at[0]].quantization for at in (graph.inputs, graph.outputs))
    image = samples[0]["image"]
    rounded = np.round(image / source.scale + source.zeroPoint).clip(-128, 127).astype(np.int8)
    call = "serving_default", {"image": rounded}
    (actual,) = runtime.run(tmp_path / "int8.tflite", [call])[0].values()
    limits = (np.array([-128, 127]) - target.zeroPoint) * target.scale
    expected = model(image).numpy().clip(*limits)
    error = np.abs((actual - target.zeroPoint) * target.scale - expected).max()
    assert error < 0.08 * np.abs(expected).max()


def test_equal_channel_scales_are_right_on_every_runtime():
    filters = np.sign(floats(3, 3, 16, 16))
    model = export(lambda x: tf.nn.conv2d(x, filters, 1, "SAME"), spec(1, 5, 5, 16))
    check(
        model,
        [np.sign(floats(1, 5, 5, 16))],
        "--quantize",
        "dynamic-int8",
        tolerance=0.5,
        interpreted=False,
    )


def test_the_report_names_large_weights_that_stay_float():
    added, kept, other = floats(80, 70), floats(70, 90), floats(90, 60)
    model = export(
        lambda x: tf.matmul(tf.add(x, added, name="shift"), kept, name="front") @ other,
        spec(80, 70),
    )
    converted = convert(model, "--quantize", "dynamic-int8", "--keep-float", "front")
    first, second = converted.report["float_weights"]
    assert (first["origin"]["node"], first["bytes"]) == ("front", kept.nbytes)
    assert "--keep-float" in first["reason"]
    assert (second["origin"]["node"], second["shape"][-2:]) == ("shift", [80, 70])
    assert "ADD reads it" in second["reason"]
    assert f"float weights: {kept.nbytes} bytes at `front`" in converted.summary
    assert "float_weights" not in convert(model).report


def test_the_report_names_a_column_of_the_source_but_not_the_scales_of_a_table():
    table, column = tf.Variable(floats(5000, 16)), tf.Variable(floats(4500, 1))
    model = export(
        lambda ids, x: (tf.gather(table, ids), x * tf.gather(column, ids)),
        spec(3, dtype=tf.int32),
        spec(3, 2),
        track=[table, column],
    )
    found = convert(model, "--quantize", "dynamic-int8").report["float_weights"]
    assert [x["shape"] for x in found] == [[4500, 1]]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_the_report_leaves_out_the_scales_of_weights_that_keras_quantized(mode):
    source = keras.Sequential([keras.Input((512,)), L.Dense(4200, use_bias=False)])
    source.quantize(mode)
    assert "float_weights" not in convert(export(source)).report


def test_the_report_calls_a_bias_a_bias():
    converted = convert(stack((8,), L.Dense(4200)), "--quantize", "dynamic-int8")
    assert ["is a bias" in x["reason"] for x in converted.report["float_weights"]] == [True]


@pytest.mark.parametrize("mode", ["dynamic-int8", "dynamic-int4"])
def test_a_filterbank_in_front_of_a_logarithm_stays_float(mode):
    bank = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000).numpy()
    head = floats(40, 64)

    def log_mel(x):
        mel = tf.math.log(tf.matmul(tf.abs(tf.signal.stft(x, 400, 160)) ** 2, bank) + 1e-6)
        return mel, mel @ head

    model = export(log_mel, spec(1, 4000))
    tone = np.sin(np.arange(4000, dtype=np.float32) / 3)[None] + floats(1, 4000, scale=0.01)
    converted = convert(model, "--quantize", mode)
    (actual,), (expected,) = converted.run([tone]), tensorflow_outputs(model, [tone])
    assert relative_error(actual["y0"], expected["y0"].numpy()) < 1e-3
    assert ["logarithm" in x["reason"] for x in converted.report["float_weights"]] == [True]
    assert converted.report["size"] < bank.nbytes + head.nbytes
    assert worst_error(converted, model, [tone]) < 0.15
