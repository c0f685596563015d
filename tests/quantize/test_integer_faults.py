"""Where an integer kernel is wrong, aborts or is missing, the file has another form."""

import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
import jax_harness
from harness import export, floats, ints, spec, tensorflow_outputs, uniform
from integers import holds
from subcases import subtest
from tflite_fuse import verify

L = keras.layers


def converted_on(model, calls, mode="int8", target="interpreter"):
    """The file for these samples, and its worst figure on them."""
    calls = [call if isinstance(call, tuple) else (call,) for call in calls]
    io_type = ["--io-type", mode.removesuffix("x8")] * (target == "npu")
    samples = integers.one_by_one(calls)
    converted = integers.quantize(model, samples, "--target", target, *io_type, mode=mode)
    return converted, holds(converted, calls, tensorflow_outputs(model, calls))


# A sum of 16-bit values near 20,000 overflows after about 107,000 of them.
SUMS = {
    "mean of an image": (lambda x: tf.reduce_mean(x, [1, 2]), (1, 340, 340, 1), None),
    "dynamic shape": (lambda x: tf.reduce_mean(x, [1, 2]), (1, 340, 340, 1), (1, None, None, 1)),
    "mean of a prime count": (lambda x: tf.reduce_mean(x, 1, True), (1, 115_001), None),
    "sum": (lambda x: tf.reduce_sum(x, 0), (115_200, 1), None),
    "window": (lambda x: tf.nn.avg_pool2d(x, 340, 2, "VALID"), (1, 340, 342, 1), None),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_does_not_overflow(name):
    function, shape, declared = SUMS[name]
    model = export(function, spec(*declared or shape))
    assert converted_on(model, [uniform(*shape, low=0.95)], "int16x8")[1] > 70


def test_an_overflow_on_one_dynamic_dimension_stops_the_conversion():
    model = export(lambda x: tf.reduce_mean(x, 1), spec(1, None))
    samples = integers.one_by_one([(uniform(1, 115_000, low=0.95),)])
    harness.refused(model, "error[too-noisy]", *integers.flags_for(samples, "int16x8"))


def peaked(*shape):
    """Two scores stand far above the others of their row."""
    scores = floats(*shape)
    scores[..., :2] += 20
    return scores


@pytest.mark.parametrize(
    ("shape", "declared", "target"),
    [
        ((2, 65), None, "interpreter"),
        ((1, 9000), None, "interpreter"),
        ((2, 3, 700), (None, 3, 700), "interpreter"),
        ((2, 700), (2, None), "interpreter"),
        ((2, 1, 2, 1, 700), None, "micro"),
        ((2, 700), None, "npu"),
    ],
)
def test_low_scores_take_no_share_of_a_long_16_bit_softmax(shape, declared, target):
    model = export(tf.nn.softmax, spec(*declared or shape))
    converted, figure = converted_on(model, [peaked(*shape) for _ in range(4)], "int16x8", target)
    assert figure > 60
    assert not converted.report.get("cpu_operators")


def test_the_estimate_has_the_floor_of_a_short_16_bit_softmax():
    model, calls = export(tf.nn.softmax, spec(4, 64)), [peaked(4, 64) for _ in range(4)]
    converted, figure = converted_on(model, calls, "int16x8")
    assert set(converted.operators) == {"QUANTIZE", "SOFTMAX", "DEQUANTIZE"}
    assert abs(converted.report["quantization"]["outputs"][0]["snr_db"] - figure) < 2


def test_a_flat_row_does_not_abort_micro():
    model = export(tf.nn.softmax, spec(1, 512))
    calls = [floats(1, 512, scale=4) for _ in range(7)] + [np.zeros((1, 512), "f")]
    for target in ("micro", "npu"):
        with subtest(target):
            assert converted_on(model, calls, "int8", target)[1] > 22
    assert "micro" not in converted_on(model, calls)[0].report["runs_on"]


def resize(**sampling):
    return lambda x, size: tf.raw_ops.ResizeBilinear(images=x, size=size, **sampling)


@pytest.mark.parametrize(
    ("sampling", "shape", "size"),
    [
        ({"half_pixel_centers": True}, (1, 3, 33, 2), (7, 513)),
        ({"align_corners": True}, (None, 200, 4, 1), (700, 4)),
        ({}, (1, 640, 5, 1), (224, 3)),
    ],
)
def test_resizing_does_not_shift_the_image(sampling, shape, size):
    model = export(lambda x: resize(**sampling)(x, size), spec(*shape))
    calls = [uniform(shape[0] or 2, *shape[1:], low=-1) for _ in range(2)]
    assert converted_on(model, calls, "int16x8")[1] > 65
    for target in ("interpreter", "micro", "npu") if shape[0] else ("interpreter",):
        with subtest(target):
            converted, figure = converted_on(model, calls, "int8", target)
            assert figure > 39 and not integers.float_tensors(converted)


def test_resizing_from_a_dynamic_dimension_stays_float():
    model = export(lambda x: tf.image.resize(x, (3, 224)), spec(1, None, None, 1))
    converted, figure = converted_on(model, [uniform(1, 4, size, 1) for size in (640, 99)])
    assert figure > 45 and "stays float: RESIZE_BILINEAR" in converted.summary


@pytest.mark.parametrize("target", ["micro", "npu"])
def test_an_embedding_of_keras_3_stays_in_integers(target):
    tokens = keras.Input((6,), 1, "int32")
    model = export(keras.Model(tokens, L.Dense(4)(L.Embedding(50, 8)(tokens))))
    calls = [ints(1, 6, low=-50, high=50) for _ in range(16)]
    converted, figure = converted_on(model, calls, "int8", target)
    assert figure > 35 and not integers.float_tensors(converted)


def test_micro_moves_any_int32_without_floats():
    def moves(x, n):
        table = tf.constant([[-129, 128], [32_767, 70_000]])
        picked = tf.gather(table, tf.cast(n[0] > 0, tf.int32))
        return x * 2, tf.where(n > 0, n, n[::-1]), tf.transpose(n), tf.gather(n, [2, 0, 0], axis=1), picked  # fmt: skip

    model = export(moves, spec(8), spec(2, 3, dtype=tf.int32))
    extremes = np.int32([[2**31 - 1, -(2**31), 2**24 + 1], [-1, 32_768, -32_769]])
    calls = [
        (floats(8), n) for n in (extremes, extremes[::-1], ints(2, 3, low=-(2**31), high=2**31))
    ]
    converted, _ = converted_on(model, calls, "int8", "micro")
    assert not integers.float_tensors(converted)
    for label, results in integers.runs(converted, calls).items():
        with subtest(label):
            figures = integers.decibels(results, tensorflow_outputs(model, calls))
            assert [figures[f"y{at}"] for at in range(1, 5)] == [100] * 4


@pytest.mark.parametrize("target", ["micro", "npu"])
def test_the_clamped_indices_of_jax_stay_in_integers(target):
    table = jnp.asarray(floats(20, 8))
    calls = [(ints(5, low=-25, high=25),) for _ in range(16)]
    model = jax_harness.write(jax_harness.export(lambda n: table[n], calls[0]).mlir_module_serialized)  # fmt: skip
    converted = integers.quantize(model, integers.one_by_one(calls), "--target", target)
    assert not integers.float_tensors(converted)
    name = converted.report["signatures"][0]["outputs"][0]["name"]
    assert holds(converted, calls, [{name: table[n]} for (n,) in calls]) > 38


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("target", ["micro", "npu"])
def test_an_image_of_bytes_is_quantized_already(mode, target):
    model = export(lambda x: tf.cast(x[None], tf.float32), spec(8, 8, 3, dtype=tf.uint8))
    calls = [ints(8, 8, 3, low=0, high=256, dtype=np.uint8) for _ in range(4)]
    converted, figure = converted_on(model, calls, mode, target)
    assert figure > 80 and "CAST" not in converted.operators
    assert converted.report["signatures"][0]["inputs"][0]["dtype"] == "uint8"


def test_verify_takes_an_image_of_bytes():
    image = keras.Input((8, 8, 3), 1, "uint8")
    model = export(keras.Model(image, L.Conv2D(4, 3)(L.Rescaling(1 / 255)(image))))
    samples = integers.saved({"x0": ints(16, 8, 8, 3, low=0, high=256, dtype=np.uint8)})
    flags = "--quantize", "int8", "--calibration", samples, "--target", "npu", "--io-type", "uint8"
    converted = harness.convert(model, *flags)
    assert "wholly on the NPU" in converted.summary
    for data in (samples, None):
        with subtest(data):
            assert verify(model, converted.path, data=data, target="npu", min_snr=30)
