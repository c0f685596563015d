"""An integer model is never silently poor, and what stays float is named."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import export, floats, ints, refused, spec, tensorflow_outputs, uniform
from integers import holds, quantize
from subcases import subtest

L = keras.layers


def dense(x, weights, name):
    return tf.matmul(x, weights, name=name)


def found(converted):
    return converted.report["quantization"]


def measure(converted, model, rows, slack=2):
    calls = list(rows[:, None])
    return holds(converted, calls, tensorflow_outputs(model, calls), slack)


@pytest.fixture(scope="module")
def fragile():
    """One channel of the layer `spike` is huge, and means nothing."""
    harness.reseed(1)
    first, second, third, last = (floats(16, 16, scale=0.25) for _ in range(4))
    second[:, 0] *= 300
    third[0] = 0

    def network(x):
        spike = tf.abs(dense(tf.tanh(dense(x, first, "front")), second, "spike"), "spike_size")
        return dense(tf.tanh(dense(spike, third, "calm")), last, "back")

    return export(network, spec(1, 16)), {"x0": floats(100, 16)}


def test_a_poor_model_that_is_asked_for_is_warned_of_with_its_worst_layer(fragile):
    converted = quantize(*fragile, "--min-snr", 0)
    assert measure(converted, fragile[0], floats(100, 16)) < 15
    assert "warning: Output `y0` has a signal-to-noise ratio of only" in converted.summary
    assert "dynamic-int8" in converted.report["warnings"][0]
    assert found(converted)["worst_layers"][0]["origin"]["node"].startswith("spike")
    assert "loses most: `spike" in converted.summary


@pytest.mark.parametrize("target", ["interpreter", "micro", "npu"])
@pytest.mark.parametrize("flags", [(), ("--min-snr", 25)])
def test_only_the_layers_that_need_it_are_promoted(fragile, target, flags):
    converted = quantize(*fragile, *flags, "--target", target)
    assert measure(converted, fragile[0], floats(100, 16)) > 23
    assert {origin["node"] for origin in found(converted)["lifted"]} <= {"spike", "spike_size"}
    assert not converted.report["warnings"] and not integers.float_tensors(converted)


def test_min_snr_changes_nothing_that_reaches_it_and_stops_where_it_cannot(fragile):
    assert not found(quantize(*fragile, "--min-snr", -5))["lifted"]
    error = refused(
        fragile[0], "error[too-noisy]", *integers.flags_for(fragile[1]), "--min-snr", 90
    )
    assert 30 < float(error.split("reaches ")[1].split()[0]) < 60


def test_keep_float_makes_an_island(fragile):
    converted = quantize(
        *fragile, "--keep-float", "SPI*", "--keep-float", "calm", "--target", "micro"
    )
    islands = {one["origin"]["node"] for one in found(converted)["float_operators"]}
    assert islands == {"spike", "spike_size", "calm"}
    assert (converted.operators["DEQUANTIZE"], converted.operators["QUANTIZE"]) == (2, 2)
    assert measure(converted, fragile[0], floats(100, 16)) > 28


def test_what_has_no_kernel_is_an_island_and_an_error_on_micro():
    weights = floats(8, 8)
    model = export(lambda x: tf.floor(x @ weights * 30) @ weights, spec(1, 8))
    flags = integers.flags_for({"x0": floats(40, 8)})
    converted = harness.convert(model, *flags)
    assert "stays float: FLOOR of `Floor`, as it has no integer kernel" in converted.summary
    assert measure(converted, model, floats(40, 8), slack=3) > 28
    for target in ("micro", "npu"):
        with subtest(target):
            refused(model, "--keep-float Floor", *flags, "--target", target)
            kept = harness.convert(model, *flags, "--target", target, "--keep-float", "Floor")
            assert measure(kept, model, floats(40, 8), slack=3) > 28


@pytest.mark.parametrize("target", ["micro", "npu"])
def test_keep_float_is_not_advised_where_the_float_kernel_is_missing_too(target):
    flags = integers.flags_for({"x0": floats(40, 8)})
    model = export(lambda x: tf.math.top_k(x, 3)[0], spec(1, 8))
    error = refused(model, "has no kernel for TOPK_V2", *flags, "--target", target)
    assert "--keep-float" not in error


def test_in_a_large_model_the_search_ends_at_the_layer_that_explains_a_poor_output():
    weights = [floats(512, 512, scale=512**-0.5) for _ in range(20)]

    def serve(x):
        for matrix in weights:
            x += tf.tanh(x @ matrix) / 8
        # Each share is less than half a step of the 8-bit kernel's result.
        return tf.nn.softmax(tf.tile(x, [1, 2]) / 64)

    model, samples = export(serve, spec(32, 512)), {"x0": floats(8, 32, 512)}
    converted = integers.quantize(model, samples, "--min-snr", 0)
    (layer,) = converted.report["quantization"]["worst_layers"]
    assert (layer["origin"]["op"], layer["at_outputs"]) == ("Softmax", True) and layer["snr_db"] < 1


def test_a_detector_keeps_its_boxes_in_float():
    weights, corners = floats(8, 12), uniform(12, 2)
    boxes = np.concatenate([corners, corners + 0.3], 1)

    def detect(x):
        scores = tf.sigmoid(x @ weights)[0]
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 1, 0.5)), scores

    model = export(detect, spec(1, 8))
    converted = quantize(model, {"x0": floats(40, 8)})
    assert any("NON_MAX" in one["operator"] for one in found(converted)["float_operators"])
    assert "LOGISTIC" not in {one["operator"] for one in found(converted)["float_operators"]}
    assert measure(converted, model, floats(10, 8), slack=99) > 12


def test_arithmetic_that_counts_stays_exact():
    def half_and_loop(x):
        half = tf.cast(tf.cast(tf.shape(x)[1], tf.float32) * 0.5, tf.int32)
        end = tf.cast(half, tf.float32)
        return tf.while_loop(lambda t, _: t < end, lambda t, y: (t + 1, -y), (0.0, x[:, :half]))[1]

    model = export(half_and_loop, spec(1, None))
    converted = quantize(model, {"x0": uniform(20, 8, low=-1)})
    calls = [uniform(1, size, low=-0.9, high=0.9) for size in (6, 8, 250, 1001)]
    assert holds(converted, calls, tensorflow_outputs(model, calls), slack=99) > 38


def test_a_branch_that_no_sample_takes_is_named():
    model = export(lambda x: tf.cond(x[0, 0] > 9, lambda: tf.exp(x, "rare"), lambda: x), spec(1, 4))
    flags = integers.flags_for({"x0": floats(10, 4)})
    assert "cond/rare" in refused(model, "the result has no range", *flags)


def test_extreme_samples_are_named_and_can_be_resisted():
    first, second = floats(16, 32), floats(32, 16)
    model = export(lambda x: tf.nn.relu(x @ first) @ second, spec(1, 16))
    rows, unseen = floats(100, 16), floats(100, 16)
    clean = measure(quantize(model, {"x0": rows}), model, unseen)
    rows[[4, 57, 98]] *= np.float32([[30], [400], [60]])
    assert measure(quantize(model, {"x0": rows}), model, unseen) > 25
    ruined = quantize(model, {"x0": rows}, "--min-snr", 0)
    assert found(ruined)["extreme_samples"] == [4, 57, 98]
    assert "4, 57, 98" in ruined.summary and "--ranges robust" in ruined.summary
    assert measure(ruined, model, unseen) < clean - 20
    robust = quantize(model, {"x0": rows}, "--ranges", "robust")
    assert not robust.report["warnings"] and measure(robust, model, unseen) > clean - 2


def test_inputs_of_varying_loudness_are_not_clipped():
    weights = floats(16, 16, scale=0.25)
    model = export(lambda x: x @ weights, spec(1, 16))
    rows, unseen = (floats(200, 16) * 10 ** uniform(200, 1, low=-2, high=0) for _ in range(2))
    converted = quantize(model, {"x0": rows})
    assert not found(converted)["extreme_samples"]
    loudest = rows[np.abs(rows).max(1).argmax()][None]
    (result,) = converted.run([loudest])
    assert np.abs(result["y0"] - loudest @ weights).max() < 0.04 * np.abs(loudest @ weights).max()
    assert measure(converted, model, unseen, slack=4) > 26


def test_each_refinement_measures_better_on_unseen_rows():
    image = keras.Input((6, 6, 3), batch_size=1)
    first, second = L.Conv2D(12, 1, activation="relu"), L.DepthwiseConv2D(3)
    network = harness.shake(keras.Model(image, L.Dense(20)(L.Flatten()(second(first(image))))))
    loudness = np.float32(10) ** uniform(12, low=-1.2, high=0)
    first.set_weights([weights * loudness for weights in first.get_weights()])
    second.set_weights([second.get_weights()[0] / loudness[:, None], second.get_weights()[1]])
    model, rows, unseen = export(network), uniform(60, 6, 6, 3), uniform(40, 6, 6, 3)
    converted = quantize(model, {"x0": rows})
    assert "equalized channels" in found(converted)["refinements"]

    peer = tf.lite.TFLiteConverter.from_saved_model(str(model))
    peer.representative_dataset = lambda: ([x[None]] for x in rows)
    peer.optimizations = [tf.lite.Optimize.DEFAULT]
    (path := harness.scratch() / "peer.tflite").write_bytes(peer.convert())
    calls = converted.named(list(unseen[:, None]))
    (theirs,) = integers.decibels(
        harness.runtime.run(path, calls), tensorflow_outputs(model, calls)
    ).values()
    assert measure(converted, model, unseen) > theirs + 4


def test_gptq_style_rounding_gains_from_correlated_inputs():
    basis, weights = floats(4, 48), floats(48, 16)
    model = export(lambda x: x @ weights, spec(1, 48))
    rows, unseen = (floats(100, 4) @ basis + 1 for _ in range(2))
    converted = quantize(model, {"x0": rows}, mode="int16x8")
    assert found(converted)["refinements"] == ["GPTQ-style rounding and bias correction"]
    # Rounding each weight to the nearest integer gives about 45.
    assert measure(converted, model, unseen, slack=99) > 52


MASKS = {
    "added": lambda scores, mask: scores + (1 - tf.cast(mask, tf.float32)) * -1e9,
    "taken off": lambda scores, mask: scores - 1e4 * tf.cast(tf.equal(mask, 0), tf.float32),
    "selected": lambda scores, mask: tf.where(mask > 0, scores, np.finfo("f").min),
    "subtracted constant": lambda scores, _: scores - np.triu(np.full((8, 8), 1e9, "f"), 1),
    "multiplied in": lambda scores, mask: (
        scores * tf.cast(mask, tf.float32) + (tf.cast(mask, tf.float32) - 1) * 1e9
    ),
    "scaled afterwards": lambda scores, mask: (
        (scores * 4 - 1e9 * tf.cast(1 - mask, tf.float32)) / 4
    ),
    "constant scaled afterwards": lambda scores, _: (
        (scores + np.triu(np.full((8, 8), -1e9, "f"), 1)) * 0.5
    ),
    "causal": lambda scores, _: scores + np.triu(np.full((8, 8), -np.inf, "f"), 1),
}


@pytest.mark.parametrize("how", MASKS)
def test_an_attention_mask_does_not_swallow_the_scores(how):
    def attend(x, mask):
        return tf.nn.softmax(MASKS[how](tf.matmul(x, x[::-1], transpose_b=True), mask)) @ x

    model = export(attend, spec(8, 4), spec(1, 8, dtype=tf.int32))
    calls = [(floats(8, 4), np.int32([np.arange(8) <= n % 8])) for n in range(40)]
    converted = quantize(model, integers.one_by_one(calls), "--min-snr", 0)
    assert holds(converted, calls, tensorflow_outputs(model, calls), slack=3) > 26


def test_a_layer_norm_bears_one_huge_element():
    x = keras.Input((6, 256), batch_size=1)
    model, rows = export(keras.Model(x, L.LayerNormalization()(x))), floats(12, 6, 256)
    rows[:, 0, 7] = 400
    assert measure(quantize(model, {"x0": rows}, mode="int16x8"), model, rows) > 38


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_dead_channels_huge_biases_and_tiny_results(mode):
    weights, bias = floats(8, 6), floats(6)
    weights[:, 0], weights[:, 1], bias[:2] = 0, 1e-12, 3

    def network(x):
        return x @ weights + bias, (x * 1e-9) @ weights + bias, tf.nn.relu(-tf.abs(x)) + x

    model, rows = export(network, spec(1, 8)), floats(30, 8)
    for target in ("interpreter", "micro"):
        with subtest(target):
            converted = quantize(model, {"x0": rows}, "--target", target, mode=mode)
            assert measure(converted, model, rows, slack=3) > 33


def test_every_type_of_input_and_output():
    weights = floats(8, 8)
    model, rows = export(lambda x: [x @ weights, x, tf.ones(3)], spec(1, 8)), floats(160, 8)
    calls = list(rows[:, None])
    expected = tensorflow_outputs(model, calls)
    for mode, io_type in itertools.product(
        ["int8", "int16x8"], ["float32", "int8", "uint8", "int16"]
    ):
        for target in ("interpreter", "micro"):
            with subtest(mode, io_type, target):
                converted = quantize(
                    model, {"x0": rows}, "--io-type", io_type, "--target", target, mode=mode
                )
                (signature,) = converted.report["signatures"]
                for tensor in signature["inputs"] + signature["outputs"]:
                    assert tensor["dtype"] == io_type and ("scale" in tensor) == (
                        io_type != "float32"
                    )
                assert holds(converted, calls, expected) > 30


def test_a_table_keeps_the_rows_that_no_sample_reads():
    table = floats(30, 8)
    table[20:] *= 3
    model = export(lambda ids: tf.gather(table, ids), spec(1, 4, dtype=tf.int32))
    converted = quantize(model, {"x0": ints(20, 4, low=0, high=20)})
    assert measure(converted, model, ints(20, 4, low=20, high=30), slack=99) > 36


def test_a_spectrum_stays_float_around_an_integer_mask():
    weights = floats(17, 17, scale=0.1)

    def enhance(x):
        spectrum = tf.signal.rfft(x, name="front")
        size, phase = tf.abs(spectrum, "front_size"), tf.math.angle(spectrum, "front_phase")
        size *= tf.sigmoid(size @ weights)
        return tf.signal.irfft(
            tf.complex(size * tf.cos(phase), size * tf.sin(phase), "back"), name="back"
        )

    model, flags = export(enhance, spec(1, 32)), integers.flags_for({"x0": floats(60, 32)})
    refused(model, "complex numbers", *flags, "--target", "micro")
    for more in ([], ["--target", "micro", "--keep-float", "front", "--keep-float", "back"]):
        with subtest(more):
            converted = harness.convert(model, *flags, *more)
            islands = {one["origin"]["op"] for one in found(converted)["float_operators"]}
            assert {"Sin", "Cos"} <= islands and not {"MatMul", "Sigmoid"} & islands
            assert measure(converted, model, floats(40, 32)) > 38


def test_too_few_samples_are_warned_of():
    assert (
        "fewer than 16 samples"
        in quantize(export(tf.tanh, spec(1, 4)), {"x0": floats(3, 4)}).summary
    )


def test_the_estimate_compares_with_the_source():
    """A row that is masked as a whole is flat in the source, and not with a smaller mask."""

    def attend(x, mask):
        mask = tf.cast(mask, tf.float32)
        scores = tf.matmul(x, x, transpose_b=True) + (1 - mask * mask[0, :, None]) * -1e9
        return tf.nn.softmax(scores) @ x

    model = export(attend, spec(8, 4), spec(1, 8, dtype=tf.int32))
    calls = [(floats(8, 4), np.int32([np.arange(8) <= n % 7])) for n in range(24)]
    converted = quantize(model, integers.one_by_one(calls), "--min-snr", 20)
    assert holds(converted, calls, tensorflow_outputs(model, calls)) > 26


def test_the_estimate_has_the_bias_of_products_that_round_twice():
    def similarity(x, y):
        return tf.reduce_sum(tf.math.l2_normalize(x, -1) * tf.math.l2_normalize(y, -1), -1)

    model = export(similarity, spec(4, 512), spec(4, 512))
    calls = [(x, x + floats(4, 512, scale=0.3)) for x in floats(12, 4, 512)]
    converted = quantize(model, integers.one_by_one(calls), "--target", "micro")
    expected, estimate = tensorflow_outputs(model, calls), found(converted)["outputs"][0]["snr_db"]
    figures = [
        integers.decibels(y, expected)["y0"] for y in integers.runs(converted, calls).values()
    ]
    assert abs(min(figures) - estimate) < 1


def test_one_poor_sample_is_counted_and_warned_of_though_it_was_not_held_out():
    model, rows = export(tf.math.log, spec(1, 8)), uniform(24, 8, low=0.5, high=4)
    rows[:, 1], rows[1, 0] = 0.004, 1e-7
    converted = quantize(model, {"x0": rows}, "--min-snr", 0, mode="int16x8")
    assert measure(converted, model, rows) < 25 and not found(converted)["extreme_samples"]
    assert "One sample has most of the noise of output `y0`" in converted.summary


def test_room_to_spare_is_given_up_where_it_only_costs():
    """The inputs have a long tail, but the model cannot tell its far end from the near one."""
    model = export(tf.math.erf, spec(1, 16))
    rows, unseen = (floats(count, 16) ** 3 for count in (40, 200))
    auto, plain = (quantize(model, {"x0": rows}, "--ranges", how) for how in ("auto", "min-max"))
    assert measure(auto, model, unseen, slack=4) > measure(plain, model, unseen, slack=4) - 0.5


@pytest.mark.parametrize("target", ["interpreter", "micro"])
def test_a_skip_connection_gains_no_bias_on_its_way_to_a_coarser_scale(target):
    """The reference kernel of QUANTIZE would add a quarter of a step, which the sum adds up."""

    def serve(x):
        both = tf.concat([x, tf.abs(x) * 3], -1)
        return both @ np.float32(np.repeat([[1, 0.5], [-0.3, 0.2]], 256, 0))

    model, rows = export(serve, spec(1, 256)), uniform(60, 256)
    converted = quantize(model, {"x0": rows}, "--target", target)
    calls = list(rows[:, None])
    expected = np.stack([y["y0"] for y in tensorflow_outputs(model, calls)])
    for label, results in integers.runs(converted, calls).items():
        with subtest(label):
            assert abs(np.mean(np.stack([y["y0"] for y in results]) - expected)) < 0.15
