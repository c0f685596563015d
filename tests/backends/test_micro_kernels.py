"""Files for Micro avoid what CMSIS-NN, ESP-NN and older releases get wrong, or do not load there."""

import re
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
import micro_forms
import old_micro
import runtime
import targets
from harness import export, floats, shake, spec, tensorflow_outputs
from layers import APIS, LSTM, SEQUENCES, define
from subcases import subtest

MICRO, OLDEST = ("--target", "micro"), "2023-10-10"
GUARD = b"not for TFLite Micro"


WEIGHTS = np.float32(np.random.default_rng(1).uniform(-1, 1, (64, 8)))


def unequal_dense(x):
    """One channel has a huge weight for an input that is always 0, so one scale cannot serve."""
    weights, shifts = WEIGHTS.copy(), np.zeros(64, np.float32)
    weights[:, 0], weights[0, 0], shifts[0] = 0, 100, 10
    return tf.nn.relu(x - shifts) @ weights


def upsample(taps, stride, padding, activation=None):
    return lambda L, x: L.Conv2DTranspose(3, taps, stride, padding, activation=activation)(x)


def plain(function):
    return lambda L, x: L.Lambda(function)(x)


# Each is ordinary, so it loads on every release.
LAYERS = {
    "per-channel dense": (plain(unequal_dense), (2, 64)),
    "dense on steps": (lambda L, x: L.Dense(7, "softmax")(L.Dense(6, "relu")(x)), (1, 3, 5)),
    "groups": (lambda L, x: L.Conv2D(6, 3, groups=3, padding="same")(x), (1, 5, 5, 6)),
    "uneven padding": (lambda L, x: L.Conv2D(4, 3, 2, "same")(x), (1, 6, 8, 3)),
    "strided 1d": (lambda L, x: L.Conv1D(4, 3, 2)(x), (1, 12, 4)),
    "batch": (lambda L, x: L.MaxPool2D()(L.DepthwiseConv2D(3)(x)), (3, 6, 6, 2)),
    "cropped upsample": (upsample(4, 2, "same"), (1, 4, 5, 3)),
    "upsample with relu": (upsample(2, 2, "valid", "relu"), (1, 4, 5, 3)),
    "sparse upsample": (upsample(2, 3, "valid"), (1, 3, 4, 2)),
    "pad": (lambda L, x: L.ZeroPadding1D((2, 1))(x), (1, 5, 3)),
    "maximum": (plain(lambda x: tf.maximum(x, np.float32([-1, 0.5, 0]))), (4, 3)),
    "nearest": (plain(lambda x: tf.image.resize(x, (7, 4), "nearest")), (1, 5, 6, 2)),
    "gru": (lambda L, x: L.GRU(6, go_backwards=True, **SEQUENCES)(x), (1, 37, 4)),
    "bidirectional": (lambda L, x: L.Bidirectional(L.LSTM(5, **SEQUENCES))(x), (2, 6, 4)),
    "cell state": (lambda L, x: L.LSTM(5, return_state=True)(x)[2], (1, 6, 4)),
}


def build(function, shape, count=24):
    model = export(shake(define(APIS["keras2"], function, shape)))
    return model, [(floats(*[size or 1 for size in shape]),) for _ in range(count)]


@pytest.mark.parametrize("name", LAYERS)
def test_an_ordinary_layer_is_right_everywhere(name):
    model, calls = build(*LAYERS[name])
    samples, expected = integers.one_by_one(calls), tensorflow_outputs(model, calls)
    for mode in ("int8", "int16x8"):
        with subtest(mode):
            converted = integers.quantize(model, samples, *MICRO, mode=mode)
            assert converted.report["min_micro_release"] == OLDEST or mode != "int8"
            assert integers.holds(converted, calls, expected, slack=3) > 25


def test_the_search_for_faulty_forms_finds_them():
    model, calls = build(
        lambda L, x: L.MaxPool2D()(L.Conv2D(4, 3, 2, "same", groups=2)(x)), (2, 8, 8, 4)
    )
    converted = integers.quantize(model, integers.one_by_one(calls), "--target", "compiled")
    assert micro_forms.faulty(converted.path) == {
        "CONV_2D with groups",
        "CONV_2D with uneven padding",
        "MAX_POOL_2D of a batch",
    }
    assert "micro" not in converted.report["runs_on"]
    verdicts = {one["target"]: one["verdict"] for one in harness.inspect(converted.path)["targets"]}
    assert verdicts["micro"] == "unknown"


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: tf.cast(x > 0, tf.float32) + tf.cast(x > 1, tf.float32), (3, 4)),
        (lambda x: tf.where(tf.cast(tf.floor(x), tf.bool), x, -x), (3, 4)),
        (lambda x: tf.matmul(x, x[:1], transpose_a=True), (3, 4, 5)),
        (lambda x: tf.transpose(x, (0, 2, 1, 4, 3)), (1, 3, 4, 2, 5)),
        (lambda x: tf.reverse(x, [1]), (3, 4)),
        (lambda x: tf.reduce_mean(x, [0, 1, 3]), (2, 3, 4, 5)),
        (lambda x: tf.reduce_sum(x, [0, 2, 4], keepdims=True), (2, 3, 4, 2, 3)),
    ],
)
def test_a_float_model_is_right_on_older_releases(function, shape):
    harness.check(export(function, spec(*shape)), [floats(*shape)], *MICRO)


def test_the_report_names_the_oldest_release():
    targets.need("micro")
    call = [floats(3, 4)]
    for function, release in [(tf.tanh, OLDEST), (lambda x: tf.reduce_min(x, 1), "2025-08-06")]:
        with subtest(release):
            converted = harness.check(export(function, spec(3, 4)), call, *MICRO)
            assert converted.report["min_micro_release"] == release and release in converted.summary
            later = [day for day in old_micro.RELEASES if str(day) >= release]
            assert len(old_micro.runs(converted, converted.named(call))) == len(later)


def test_one_scale_serves_a_dense_layer_where_it_costs_nothing():
    model, calls = build(plain(lambda x: x @ WEIGHTS), (1, 64))
    assert "CONV_2D" not in integers.quantize(model, integers.one_by_one(calls), *MICRO).operators
    model, calls = build(*LAYERS["per-channel dense"])
    assert "CONV_2D" in integers.quantize(model, integers.one_by_one(calls), *MICRO).operators


def test_a_dense_model_without_a_target_is_right_on_older_releases():
    targets.need("micro")
    function = lambda L, x: L.Dense(4)(L.Dense(16, "relu")(L.Flatten()(L.Conv1D(8, 4, 2)(x))))
    model, calls = build(function, (None, 13, 4))
    converted = integers.quantize(model, integers.one_by_one(calls))
    assert not micro_forms.faulty(converted.path) and "micro" in converted.report["runs_on"]
    results = old_micro.runs(converted, converted.named(calls))
    assert len(results) == len(old_micro.RELEASES)
    for label, found in results.items():
        with subtest(label):
            assert integers.decibels(found, tensorflow_outputs(model, calls))["y0"] > 30


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda L, x: L.LSTM(5, activation="relu")(x), (1, 6, 4)),
        (plain(lambda x: tf.image.resize(x, (7, 4), "nearest")), (1, 5, 6, 2)),
    ],
)
def test_a_file_without_a_target_does_not_load_where_it_may_be_wrong(function, shape):
    targets.need("micro")
    model, calls = build(function, shape, 2)
    converted = harness.check(model, calls)
    assert GUARD in converted.path.read_bytes() and "micro" not in converted.report["runs_on"]
    assert not targets.run("micro", converted.path, []).loaded
    assert not old_micro.runs(converted, converted.named(calls))
    inspection = harness.inspect(converted.path)
    assert {one["target"]: one["verdict"] for one in inspection["targets"]}["micro"] == "fails"
    assert inspection["warnings"] == []
    for target in {"compiled", "gpu"} & set(converted.report["runs_on"]):
        converted.matches_on(target, calls, tensorflow_outputs(model, calls))
    assert GUARD not in harness.check(model, calls, *MICRO).path.read_bytes()


def test_an_int8_lstm_with_state_is_not_fused_for_micro_even_if_asked():
    model, calls = build(lambda L, x: L.LSTM(5, stateful=True)(x), (1, 6, 4))
    flags = *integers.flags_for(integers.one_by_one(calls)), "--rnn", "fused"
    harness.refused(model, "CMSIS-NN", *flags, *MICRO)
    converted = harness.convert(model, *flags)
    assert converted.operators[LSTM] == 1 and GUARD in converted.path.read_bytes()


def test_an_axis_that_16_bits_cannot_count():
    model, calls = build(lambda L, x: L.Dense(2)(x), (1, 70_001), 8)
    converted = integers.quantize(model, integers.one_by_one(calls), *MICRO)
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=4) > 25
    (graph,) = runtime.read_model(converted.path).subgraphs
    layers = [op for op in graph.operators if hasattr(op.builtinOptions, "keepNumDims")]
    assert all(max(graph.tensors[op.inputs[1]].shape) < 2**16 for op in layers)
    model, calls = build(lambda L, x: L.Conv1D(1, 3)(x), (1, 70_001, 1), 2)
    harness.refused(model, "65,535", *integers.flags_for(integers.one_by_one(calls)), *MICRO)


def elements_written(path, steps):
    """By all operators in one call, given that loops nest and their counts multiply to `steps`."""
    model, written = runtime.read_model(path), Counter()
    for number, graph in enumerate(model.subgraphs):
        results = [graph.tensors[index] for op in graph.operators or [] for index in op.outputs]
        written[number] = sum(int(np.prod(y.shape)) for y in results if y.shape is not None)
    is_step = lambda graph: any(
        hasattr(op.builtinOptions, "strideW") or hasattr(op.builtinOptions, "keepNumDims")
        for op in graph.operators or []
    )
    return steps * sum(written[at] for at, graph in enumerate(model.subgraphs) if is_step(graph))


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_step_of_an_integer_loop_does_not_copy_the_whole_sequence(mode):
    work = []
    for steps in (64, 512):
        with subtest(steps):
            model, calls = build(lambda L, x: L.GRU(8, **SEQUENCES)(x), (1, steps, 8), 4)
            converted = integers.quantize(model, integers.one_by_one(calls), *MICRO, mode=mode)
            assert "DYNAMIC_UPDATE_SLICE" not in converted.operators
            work.append(elements_written(converted.path, steps) / steps)
            figure = integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=4)
            # Rounding the input to 8 bits would leave about 40 dB.
            assert figure > (28 if mode == "int8" else 43)
    assert work[1] < 1.25 * work[0]


def arenas(model, *flags):
    """The header's figures, by the macros that choose them."""
    source = harness.scratch() / "m.cc"
    assert harness.cli("convert", model, "-o", source, "--format", "c", *flags).returncode == 0
    pairs = re.findall(
        r"#(?:if|elif|else)(.*)\n#define M_ARENA_BYTES (\d+)", source.with_suffix(".h").read_text()
    )
    pick = lambda macro: next(int(size) for condition, size in pairs if macro in condition)
    return {
        "cmsis-nn": pick("(CMSIS_NN)"),
        "esp-nn": pick("(ESP_NN)"),
        "reference": int(pairs[-1][1]),
    }


def twice(layer):
    return lambda L, x: layer(L)(layer(L)(x))


# The least arenas with CMSIS-NN were measured on an emulated Cortex-M4. That of the ESP32-S3 follows
# from ESP-NN's source.
@pytest.mark.parametrize(
    ("function", "shape", "kernels", "least"),
    [
        (lambda L, x: L.LSTM(128)(x), (1, 10, 4), "cmsis-nn", 8384),
        (twice(lambda L: L.Conv2D(64, 3, padding="same")), (1, 6, 6, 64), "cmsis-nn", 8544),
        (lambda L, x: L.DepthwiseConv2D(12)(x), (1, 12, 12, 64), "cmsis-nn", 28672),
        (twice(lambda L: L.Conv1D(64, 5)), (1, 16, 64), "esp-nn", 41280),
    ],
)
def test_the_arena_has_room_for_each_library(function, shape, kernels, least):
    model, calls = build(function, shape, 4)
    flags = *integers.flags_for(integers.one_by_one(calls)), *MICRO, "--io-type", "int8"
    found = arenas(model, *flags)
    assert least <= found[kernels] < 1.1 * least
    for name, size in found.items():
        with subtest(name):
            planned = harness.convert(model, *flags, "--kernels", name).report["arena_bytes"]
            assert planned == arenas(model, *flags, "--kernels", name)[name] <= size
    assert harness.convert(model, *flags).report["arena_bytes"] == found["cmsis-nn"]
