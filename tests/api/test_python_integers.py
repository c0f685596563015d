"""Integer models from Python: `convert`, `TFLiteConverter` and `verify`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import integers
import targets
import tflite_fuse
from harness import export, floats, spec
from subcases import subtest
from tflite_fuse import TFLiteConverter, UnsupportedSettingError

INT8, INT16 = (
    tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
    tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
)


@pytest.fixture(scope="module")
def model():
    weights = np.random.default_rng(0).standard_normal((6, 4), np.float32)
    return export(lambda x: tf.tanh(x @ weights / 3), spec(1, 6, name="x"))


def tensors(report):
    (signature,) = report["signatures"]
    return [tensor["dtype"] for tensor in signature["inputs"] + signature["outputs"]]


def test_every_way_to_give_samples_gives_the_same_file(model):
    x = floats(20, 6)
    wanted = integers.quantize(model, {"x": x}).path.read_bytes()
    ways = {
        "path": integers.saved({"x": x}),
        "array": x,
        "tensor": tf.constant(x),
        "dict": {"x": x.tolist()},
        "list of rows": list(x),
        "generator of lists": ([row[None]] for row in x),
        "function": lambda: ({"x": row[None]} for row in x),
        "signatures": (("serving_default", {"x": row[None]}) for row in x),
        "dataset": tf.data.Dataset.from_tensor_slices(x).batch(1),
    }
    for how, samples in ways.items():
        with subtest(how, samples):
            assert (
                tflite_fuse.convert(model, quantize="int8", calibration=samples).model == wanted
            ), how
    batches = tflite_fuse.convert(model, quantize="int8", calibration=np.split(x, 4))
    assert batches.report["quantization"]["samples"] == 20


def test_faults_in_samples_reach_the_caller(model):
    def broken():
        yield floats(1, 6)
        raise KeyError("the camera is off")

    with pytest.raises(KeyError, match="camera"):
        tflite_fuse.convert(model, quantize="int8", calibration=broken)
    with pytest.raises(tflite_fuse.ConversionError, match="sample 1: `x` has shape"):
        tflite_fuse.convert(model, quantize="int8", calibration=[floats(1, 6), floats(1, 7)])
    with pytest.raises(tflite_fuse.ConversionError, match="no samples"):
        tflite_fuse.convert(model, quantize="int8", calibration=[])


def test_positions_are_those_of_the_keras_model():
    loud, quiet = keras.Input((3,), name="z_loud"), keras.Input((3,), name="a_quiet")
    network = keras.Model([loud, quiet], loud + quiet)
    samples = [[floats(1, 3, scale=100), floats(1, 3)] for _ in range(10)]
    report = tflite_fuse.convert(
        network, quantize="int8", calibration=samples, io_type="int8"
    ).report
    scales = {tensor["name"]: tensor["scale"] for tensor in report["signatures"][0]["inputs"]}
    assert scales["z_loud"] > 20 * scales["a_quiet"]


def test_a_poor_model_is_remedied_or_refused_or_a_warning():
    model, rows = export(lambda x: x[:, 1:] * 2, spec(1, 4)), floats(20, 4) + [1e3, 0, 0, 0]
    # A generator is read once, though the remedy takes a second attempt.
    once = ([row[None]] for row in np.float32(rows))
    assert tflite_fuse.convert(model, quantize="int8", calibration=once).report["quantization"][
        "lifted"
    ]
    with pytest.raises(tflite_fuse.ConversionError, match="too-noisy"):
        tflite_fuse.convert(model, quantize="int8", calibration=rows, io_type="int8")
    with pytest.warns(tflite_fuse.ConversionWarning, match="signal-to-noise"):
        tflite_fuse.convert(model, quantize="int8", calibration=rows, min_snr=0)


@pytest.mark.parametrize(
    ("ops", "given", "taken", "mode"),
    [
        (None, tf.float32, tf.float32, "int8"),
        (INT8, tf.uint8, tf.int8, "int8"),
        (INT16, tf.int16, tf.float32, "int16x8"),
    ],
)
def test_the_converter_takes_the_settings_of_tf_lite(model, ops, given, taken, mode):
    rows, converter = floats(20, 6), TFLiteConverter.from_saved_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = tf.lite.RepresentativeDataset(
        lambda: ([x[None]] for x in rows)
    )
    if ops:
        converter.target_spec.supported_ops = [ops]
    converter.inference_input_type, converter.inference_output_type = given, taken
    same = tflite_fuse.convert(
        model, quantize=mode, calibration=rows, io_type=(given.name, taken.name)
    )
    assert converter.convert() == same.model and tensors(converter.report) == [
        given.name,
        taken.name,
    ]


def test_integer_operators_alone_allow_no_island():
    converter = TFLiteConverter.from_saved_model(export(tf.floor, spec(1, 4)))
    converter.optimizations, converter.representative_dataset = (
        ["DEFAULT"],
        lambda: [[floats(1, 4)]],
    )
    assert converter.convert()
    converter.target_spec.supported_ops = [tflite_fuse.OpsSet.TFLITE_BUILTINS_INT8]
    with pytest.raises(UnsupportedSettingError, match="FLOOR must stay float"):
        converter.convert()


def test_the_default_optimization_makes_a_trained_model_int8():
    def converter(last):
        fake, weights = tf.quantization.fake_quant_with_min_max_args, floats(4, 4)
        made = TFLiteConverter.from_saved_model(
            export(lambda x: last(fake(x) @ weights), spec(1, 4))
        )
        made.optimizations = [tflite_fuse.Optimize.DEFAULT]
        return made

    whole = converter(tf.quantization.fake_quant_with_min_max_args)
    assert whole.convert() and set(whole.report["operators"]) == {
        "QUANTIZE",
        "RESHAPE",
        "CONV_2D",
        "DEQUANTIZE",
    }
    partial = converter(tf.identity)
    with pytest.warns(tflite_fuse.ConversionWarning, match="no range"):
        assert partial.convert() and "quantization" not in partial.report


@pytest.mark.parametrize("tensor", ["float32", "uint8"])
def test_verify_reports_decibels(model, tensor):
    data = integers.saved({"x": floats(60, 6)})
    made = tflite_fuse.convert(model, quantize="int8", calibration=data, io_type=tensor)
    (estimate,) = made.report["quantization"]["outputs"]
    for target in ["interpreter", "npu", *({"micro", "compiled"} & set(targets.present()))]:
        with subtest(target):
            result = tflite_fuse.verify(model, made.model, data=data, target=target)
            assert result and result.outputs[0].decibels == pytest.approx(estimate["snr_db"], abs=2)
            assert " dB" in str(result.outputs[0])
    assert tflite_fuse.verify(model, made.model)
    assert not tflite_fuse.verify(model, made.model, data=data, min_snr=60)
    assert not tflite_fuse.verify(model, made.model, data=data, tolerance=1e-4)
    other = export(lambda x: tf.tanh(x[:, :4]), spec(1, 6, name="x"))
    assert not tflite_fuse.verify(other, made.model)
