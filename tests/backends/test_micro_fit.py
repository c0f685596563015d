"""The memory plan, `--max-ram` and `--max-flash`, on each release of Micro and on LiteRT."""

import dataclasses
import re

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
import runtime
import targets
import tflite_fuse
from harness import cli, convert, export, floats, refused, rng, shake, spec, tensorflow_outputs
from layers import APIS, define
from subcases import subtest

MICRO = "--target", "micro", "--kernels", "reference"
PLAN = b"OfflineMemoryAllocation"


@pytest.fixture(autouse=True)
def micro():
    targets.need("micro")


def has_plan(converted):
    return any(entry.name == PLAN for entry in runtime.read_model(converted.path).metadata)


def without_plan(converted):
    """The same file, which Micro then plans itself."""
    model, builder = runtime.read_model(converted.path), flatbuffers.Builder(0)
    model.metadata = [entry for entry in model.metadata if entry.name != PLAN]
    builder.Finish(model.Pack(builder), b"TFL3")
    path = harness.scratch() / "unplanned.tflite"
    path.write_bytes(builder.Output())
    report = {key: value for key, value in converted.report.items() if key != "arena_bytes"}
    return dataclasses.replace(converted, path=path, report=report)


def on_micro(converted, calls):
    return targets.run("micro", converted.path, converted.named(calls)).results()


def assert_same_bytes(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert {name: y.tobytes() for name, y in ours.items()} == {
            name: y.tobytes() for name, y in theirs.items()
        }


def work(converted):
    return sum(layer["work"] for layer in converted.report["layers"])


def least_figure(*arguments):
    done = cli("convert", *arguments, "-o", harness.scratch() / "none.tflite")
    assert done.returncode == 1 and "error[over-budget]" in done.stderr, done.stderr
    return int(re.search(r"that was found has (\d+)", done.stderr)[1])


def pick(*choices):
    return choices[rng.integers(len(choices))]


def random_network(shape):
    """Its weights are drawn while it is traced. Sequences are images of one row."""

    def convolve(x, channels, size, stride=1, padding="SAME", dilation=1):
        taps = [min(size, length) for length in x.shape[1:3]]
        filters = floats(*taps, x.shape[3], channels, scale=(size * size * x.shape[3]) ** -0.5)
        dilation = dilation if stride == 1 and padding == "SAME" else 1
        return tf.nn.conv2d(x, filters, stride, padding, dilations=dilation) + floats(channels)

    def depthwise(x, size, stride):
        filters = floats(min(size, x.shape[1]), size, x.shape[3], 1, scale=1 / size)
        return tf.nn.depthwise_conv2d(x, filters, [1, stride, stride, 1], "SAME")

    def bottleneck(x):
        wide = tf.nn.relu6(convolve(x, pick(24, 32, 48), 1))
        y = convolve(tf.nn.relu6(depthwise(wide, pick(3, 5), pick(1, 1, 2))), x.shape[3], 1)
        return x + y if y.shape == x.shape else y

    def pooled(x):
        y, size = tf.nn.relu(convolve(x, pick(16, 20), 3, 1, pick("SAME", "VALID"))), pick(2, 3)
        pool = pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)
        return pool(y, [min(size, n) for n in y.shape[1:3]], 2, pick("SAME", "VALID"))

    def enlarged(x):
        size = [n * 2 if n > 1 else 1 for n in x.shape[1:3]]
        y = tf.image.resize(convolve(x, 16, 1), size, pick("nearest", "bilinear"))
        return convolve(y, 4, pick(2, 3), 2)

    def branches(x):
        y = convolve(x, 16, 3, dilation=pick(1, 2))
        return convolve(tf.concat([y * tf.sigmoid(y), tf.tanh(x)], 3), pick(3, 8), 1)

    def cropped(x):
        y = tf.pad(convolve(x, 16, 1), [[0, 0], [0, 0], [pick(0, 2), 1], [0, 0]])
        return convolve(y[:, :, 1:], 8, 3, pick(1, 2), "VALID")

    def network(x):
        x = convolve(x, 8, 3)
        for _ in range(3):
            x = pick(bottleneck, bottleneck, pooled, enlarged, branches, cropped)(x)
        return x

    return export(network, spec(*shape))


@pytest.mark.parametrize("seed", range(18))
def test_tiles_and_plans_change_no_byte(seed):
    shape = [(1, 24, 20, 3), (1, 21, 17, 1), (1, 1, 300, 4)][seed // 3 % 3]
    model, calls = random_network(shape), [(floats(*shape),) for _ in range(4)]
    mode = [None, "int8", "int8", "int8", "int16x8"][seed % 5]
    quantize = integers.flags_for(integers.one_by_one(calls), mode) if mode else ()
    flags = *MICRO, *quantize, *(["--io-type", "int8"] if mode == "int8" else [])
    plain = convert(model, *flags)
    wanted = integers.runs(without_plan(plain), calls[:2])
    least, arena = least_figure(model, *flags, "--max-ram", "1K"), plain.report["arena_bytes"]
    assert least < arena
    for budget in (None, (least + arena) // 2, least):
        with subtest(budget):
            converted = convert(model, *flags, "--max-ram", budget) if budget else plain
            assert converted.report["arena_bytes"] <= (budget or arena)
            for label, found in integers.runs(converted, calls[:2]).items():
                if "icro" in label:
                    assert_same_bytes(found, wanted[label])
                else:
                    assert min(integers.decibels(found, wanted[label]).values()) > 35, label


def keras_model(function, *shape):
    model = export(shake(define(APIS["keras2"], function, shape)))
    calls = [(floats(*shape),) for _ in range(16)]
    return model, calls, (*MICRO, *integers.flags_for(integers.one_by_one(calls)))


def tutorial_cnn(L, x):
    for width in (16, 32):
        x = L.MaxPool2D()(L.Conv2D(width, 3, activation="relu")(x))
    return L.Dense(4)(L.Dense(16, "relu")(L.Flatten()(x)))


def test_a_budget_is_met_with_little_work():
    model, calls, flags = keras_model(tutorial_cnn, 1, 48, 48, 1)
    plain = convert(model, *flags)
    roomy, tight, least = (convert(model, *flags, "--max-ram", x) for x in ("1M", "32K", "least"))
    assert roomy.path.read_bytes() == plain.path.read_bytes()
    assert least.report["arena_bytes"] < tight.report["arena_bytes"] <= 32768
    assert least.report["arena_bytes"] < plain.report["arena_bytes"] / 2
    assert work(tight) < 1.05 * work(plain) and work(least) <= 1.25 * work(plain)
    assert_same_bytes(on_micro(least, calls), on_micro(plain, calls))
    assert "at node" in refused(model, "is 4096 bytes", *flags, "--max-ram", "4K")

    again = tflite_fuse.convert(plain.path, target="micro", kernels="reference", max_ram=32768)
    assert again.report["arena_bytes"] <= 32768


def test_a_sequence_and_a_wide_layer_are_tiled():
    def sequence(L, x):
        x = L.MaxPool1D(4)(L.Conv1D(64, 5, activation="relu", padding="same")(x))
        return L.GlobalAveragePooling1D()(L.Conv1D(256, 3, activation="relu")(x))

    model, calls, flags = keras_model(sequence, 1, 512, 3)
    plain, least = convert(model, *flags), convert(model, *flags, "--max-ram", "least")
    assert least.report["arena_bytes"] < 0.65 * plain.report["arena_bytes"]
    assert_same_bytes(on_micro(least, calls), on_micro(plain, calls))


def test_the_plan_is_there_without_a_flag_and_inspect_reads_it():
    def residual(L, x):
        y = L.Conv2D(8, 3, 2, "same")(L.ReLU()(x + 1))
        return L.Flatten()(y + L.Conv2D(8, 1)(y))

    model, calls, flags = keras_model(residual, 1, 32, 32, 8)
    converted = convert(model, "--target", "micro", *flags[len(MICRO) :], "--io-type", "int8")
    report, file = converted.report, harness.inspect(converted.path)
    assert has_plan(converted) and "npu" not in report["runs_on"]
    assert max(layer["live_bytes"] for layer in report["layers"]) < 1.5 * 32 * 32 * 8
    assert file["arena_bytes"] == report["arena_bytes"]
    for key in ("operator", "live_bytes", "flash_bytes", "work"):
        assert [x[key] for x in file["layers"]] == [x[key] for x in report["layers"]]
    assert "peak: " in cli("inspect", converted.path).stdout
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls)) > 30


@pytest.mark.parametrize("function", [tf.sigmoid, tf.tanh])
def test_a_table_gives_the_bytes_of_the_kernel(function):
    model = export(function, spec(1, 4096))
    for reach in (0.5, 3, 7.3, 40):
        with subtest(reach):
            calls = [(np.linspace(-reach, 0.8 * reach, 4096, dtype=np.float32)[None],)]
            samples = integers.one_by_one(calls)
            table, kernel = (
                integers.quantize(model, samples, *MICRO, *more) for more in ([], ["--no-optimize"])
            )
            assert "GATHER" in table.operators and "GATHER" not in kernel.operators
            assert_same_bytes(on_micro(table, calls), on_micro(kernel, calls))


@pytest.mark.parametrize("axes", [(1, 2), (3,), (2,)])
@pytest.mark.parametrize("function", [tf.reduce_mean, tf.reduce_sum])
def test_a_mean_is_a_convolution(function, axes):
    model = export(lambda x: function(x, axes), spec(1, 7, 9, 12))
    calls = [(floats(1, 7, 9, 12) + floats(12),) for _ in range(32)]
    samples = integers.one_by_one(calls)
    flags = *MICRO, "--io-type", "int8"
    converted, plain = (
        integers.quantize(model, samples, *flags, *more) for more in ([], ["--no-optimize"])
    )
    assert "DEPTHWISE_CONV_2D" in converted.operators.keys() - plain.operators.keys()
    step = plain.report["signatures"][0]["outputs"][0]["scale"]
    wanted, expected = integers.runs(plain, calls), tensorflow_outputs(model, calls)
    for label, found in integers.runs(converted, calls).items():
        ours, theirs = (np.stack([y["y0"] for y in side]) for side in (found, wanted[label]))
        assert np.abs(ours - theirs).max() < 1.01 * step, label
        ours, theirs = (integers.decibels(side, expected)["y0"] for side in (found, wanted[label]))
        assert ours > theirs - 0.5, label


def test_int4_weights_meet_a_budget():
    model, calls, flags = keras_model(tutorial_cnn, 1, 24, 24, 1)
    expected, size = tensorflow_outputs(model, calls), convert(model, *flags).report["size"]
    least = least_figure(model, *flags, "--min-snr", "0", "--max-flash", "1K")
    assert least < 0.7 * size
    counts = []
    for budget in (size, size - 1500, least):
        with subtest(budget):
            converted = convert(model, *flags, "--min-snr", "0", "--max-flash", budget)
            assert converted.path.stat().st_size <= budget
            assert integers.holds(converted, calls, expected, slack=4) > 12
            assert "micro" in harness.inspect(converted.path)["runs_on"]
            counts.append(len(converted.report["quantization"]["int4_layers"]))
    assert counts == [0, 1, 3]

    both = convert(model, *flags, "--min-snr", "0", "--max-flash", size, "--max-ram", "least")
    assert both.report["size"] <= size
    assert integers.holds(both, calls, expected, slack=4) > 12
    done = cli("inspect", model, "--check", *flags, "--min-snr", "35", "--max-flash", least)
    assert done.returncode == 1


def test_budgets_need_their_target_and_a_size():
    model = harness.ROOT / "fixtures/dense.mlir"
    refused(model, "--max-ram is only for --target micro", "--max-ram", "64K")
    refused(model, "--quantize int8", *MICRO, "--max-flash", "64")
    assert "is not a size" in cli("inspect", model, *MICRO, "--max-ram", "64G").stderr
    with pytest.raises(ValueError, match="max_flash: least is not a size"):
        tflite_fuse.convert(model, target="micro", max_flash="least")
