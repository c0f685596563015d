"""Prints the tables of `docs/performance.md`: all of them, or those named on the command line."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import features
import flax_models
import keras
import measure
import models
import numpy as np
import onnx_models
import tensorflow as tf
import wasteful

import graphs

Rows = Iterator[list[str]]
PEAKS = ["Peak MB", "TF peak MB"]


def conversion(model: Path) -> Rows:
    yield ["Model", "MB", "Seconds", "TF seconds", "Copy seconds", *PEAKS, "Inference / TF"]
    for name, build in models.FULL_SIZE.items():
        models.export(build(), model)
        keras.backend.clear_session()
        copy, ours, theirs = measure.copy(model), measure.ours(model), measure.theirs(model)
        our_time, their_time = measure.milliseconds(ours.output, theirs.output)
        yield [
            name,
            f"{ours.output.stat().st_size / 1e6:.0f}",
            *(f"{run.seconds:.3g}" for run in (ours, theirs, copy)),
            *(f"{run.megabytes:.0f}" for run in (ours, theirs)),
            f"{our_time / their_time:.2f}",
        ]


def tflite(model: Path) -> Rows:
    flags = [(), ("--target", "gpu"), ("--quantize", "dynamic-int8")]
    yield ["Model", "`inspect`", "`convert`", *(f"`{' '.join(pair)}`" for pair in flags[1:])]
    for name, build in models.FULL_SIZE.items():
        file = measure.ours(models.export(build(), model), times=1).output
        file = file.rename(file.with_name("source.tflite"))
        keras.backend.clear_session()
        runs = [measure.run(model.with_name("none"), measure.BINARY, "inspect", file)]
        runs += (measure.ours(file, *pair) for pair in flags)
        yield [name, *(f"{run.seconds:.2g} s, {run.megabytes:.0f} MB" for run in runs)]


def onnx(model: Path) -> Rows:
    yield ["Model", "Seconds", "Peak MB", "Operators", "Twin's operators", "Inference / twin's"]
    twin = measure.ours(models.export(models.FULL_SIZE["ResNet-50"](), model), times=1)
    twin.output = twin.output.rename(model.with_name("twin.tflite"))
    file = model.with_suffix(".onnx")
    file.write_bytes(onnx_models.resnet50().SerializeToString())
    for flags in (), ("--channels-last", "x"):
        ours = measure.ours(file, *flags)
        our_time, twin_time = measure.milliseconds(ours.output, twin.output)
        yield [
            "ResNet-50, channels last" if flags else "ResNet-50",
            f"{ours.seconds:.3g}",
            f"{ours.megabytes:.0f}",
            *(str(measure.operators(run)) for run in (ours, twin)),
            f"{our_time / twin_time:.2f}",
        ]


def scaling(model: Path) -> Rows:
    sizes, file = (10_000, 100_000, 1_000_000), model.with_suffix(".pb")
    yield ["Graph", *(f"{size:,} nodes" for size in sizes)]
    for build in (graphs.chain, graphs.wide, graphs.functions):
        cells = [build.__name__.capitalize()]
        for size in sizes:
            file.write_bytes(build(size).SerializeToString())
            run = measure.ours(file, times=1 if size == sizes[-1] else measure.CONVERSIONS)
            cells.append(f"{run.seconds:.2g} s, {run.megabytes:.0f} MB")
        yield cells


def recurrent(model: Path) -> Rows:
    forms = ["fused", "fused-keep-state", "loop", "unrolled"]
    yield ["Layer", *(f"`{form}`" for form in forms), "TF"]
    for kind in ("LSTM", "GRU"):
        for units, inputs in [(16, 8), (512, 512)]:
            models.export(models.recurrent(kind, units, 100, inputs), model)
            runs = [*(measure.ours(model, "--rnn", form) for form in forms), measure.theirs(model)]
            times = measure.milliseconds(*(run.output for run in runs))
            yield [f"{kind}, {units} units, {inputs} inputs", *(f"{t:.3g}" for t in times)]


def quantization(model: Path) -> Rows:
    yield ["Mode", "Size", "TF size", "Error", "TF error"]
    models.export(models.FULL_SIZE[models.SPEECH](), model)
    whole = measure.ours(model).output
    x = measure.example(measure.runner(whole))
    loaded = tf.saved_model.load(str(model))
    exact = loaded.signatures["serving_default"](x=tf.constant(x))["y"].numpy()
    for mode in ("fp16", "dynamic-int8"):
        files = [measure.ours(model, "--quantize", mode).output, measure.theirs(model, mode).output]
        errors = [np.abs(measure.runner(file)(x=x)["y"] - exact).max() for file in files]
        yield [
            f"`{mode}`",
            *(f"{file.stat().st_size / whole.stat().st_size:.2f}" for file in files),
            *(f"{error / np.abs(exact).max():.2g}" for error in errors),
        ]


def int4(model: Path) -> Rows:
    yield [
        "Mode",
        "Bytes for each weight",
        "Error",
        "Quantizer's error",
        "Seconds",
        "Peak MB",
        "Inference milliseconds",
    ]
    layer = models.export(models.dense(1, None), model.with_name("layer") / "model")
    models.export(models.dense(60, "relu"), model)
    keras.backend.clear_session()
    whole = measure.ours(layer, times=1).output
    for size in (None, 32, 128):
        flags = ["dynamic-int4", "--block-size", str(size)] if size else ["dynamic-int8"]
        run = measure.ours(model, "--quantize", *flags, times=3)
        small = measure.ours(layer, "--quantize", *flags, times=1).output
        yield [
            f"`{flags[0]}`" + (f", blocks of {size}" if size else ""),
            f"{run.output.stat().st_size / (60 * 4096**2):.3f}",
            *(f"{measure.error(x, whole):.2%}" for x in (small, measure.by_quantizer(whole, size))),
            f"{run.seconds:.3g}",
            f"{run.megabytes:.0f}",
            f"{measure.milliseconds(run.output)[0]:.3g}",
        ]


def interpreter(model: Path) -> Rows:
    yield ["Model", "Threads", "Milliseconds", "XNNPACK", "Ratio"]
    for name in ("ResNet-50", models.ENCODER):
        models.export(models.FULL_SIZE[name](), model)
        file = measure.ours(model, times=1).output
        x = measure.example(measure.runner(file))
        for threads in (1, 2):
            ours = measure.interpreted_milliseconds(model, x, threads)
            [theirs] = measure.milliseconds(file, threads=threads)
            yield [name, str(threads), f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]


def calibration(model: Path) -> Rows:
    others = ["With the remedy", "TF seconds", "XNNPACK seconds"]
    yield ["Samples", "Seconds", *others, *PEAKS, "Inference / TF"]
    models.export(models.FULL_SIZE["ResNet-50"](), model)
    whole, samples = measure.ours(model, times=1).output, str(model.with_name("samples.npy"))
    flags = ["--quantize", "int8", "--calibration", samples]
    for count in (64, 256):
        np.save(samples, np.random.default_rng(0).random((count, 224, 224, 3), np.float32))
        remedied = measure.ours(model, *flags, times=1)
        ours = measure.ours(model, *flags, "--min-snr", "0", times=3)
        theirs = measure.theirs(model, "int8", samples)
        [each] = measure.milliseconds(whole, threads=os.cpu_count() or 1)
        our_time, their_time = measure.milliseconds(ours.output, theirs.output)
        seconds = [ours.seconds, remedied.seconds, theirs.seconds, count * each / 1000]
        yield [
            str(count),
            *(f"{value:.3g}" for value in seconds),
            *(f"{run.megabytes:.0f}" for run in (ours, theirs)),
            f"{our_time / their_time:.2f}",
        ]


def jax(model: Path) -> Rows:
    yield [
        "Model",
        "MB",
        "Seconds",
        "TF seconds",
        *PEAKS,
        "Operators",
        "Twin's operators",
        "Inference / twin's",
    ]
    for name in flax_models.MODELS:
        flax_models.export(name, model)
        ours, theirs = measure.ours(model), measure.theirs(model)
        twins = ["", ""]
        if name in models.FULL_SIZE:
            folder = model.with_name("twin") / "model"
            twin = measure.ours(models.export(models.FULL_SIZE[name](), folder), times=1)
            our_time, its_time = measure.milliseconds(ours.output, twin.output)
            twins = [str(measure.operators(twin)), f"{our_time / its_time:.2f}"]
        yield [
            name,
            f"{ours.output.stat().st_size / 1e6:.0f}",
            *(f"{run.seconds:.3g}" for run in (ours, theirs)),
            *(f"{run.megabytes:.0f}" for run in (ours, theirs)),
            str(measure.operators(ours)),
            *twins,
        ]


def attention(model: Path) -> Rows:
    yield ["Model", "Milliseconds", "Composite's milliseconds", "Peak MB", "Composite's peak MB"]
    for name in (flax_models.ENCODER, flax_models.DECODER):
        flax_models.export(name, model, is_composite=True)
        files = [measure.ours(model, *flags, times=1).output for flags in (["--portable"], [])]
        times = measure.milliseconds(*files)
        yield [name, *(f"{value:.0f}" for value in (*times, *map(measure.megabytes, files)))]


def detection(model: Path) -> Rows:
    yield ["Classes", "Milliseconds"]
    for classes in (20, 80, 320):
        x = keras.Input((8400, 4 + classes), batch_size=1)
        head = keras.layers.Lambda(
            lambda x: tf.image.combined_non_max_suppression(
                x[:, :, None, :4], x[:, :, 4:], 100, 100, score_threshold=0.99
            )[0]
        )
        models.export(keras.Model(x, head(x)), model)
        yield [str(classes), f"{measure.milliseconds(measure.ours(model).output)[0]:.3g}"]


def spared(model: Path) -> Rows:
    yield ["Model", "Milliseconds", "With `--no-optimize`", "TF", "Ours / TF"]
    for name in wasteful.MODELS:
        wasteful.export(name, model)
        runs = [measure.ours(model, *flags, times=1) for flags in ([], ["--no-optimize"])]
        times = measure.milliseconds(*(run.output for run in (*runs, measure.theirs(model))))
        yield [name, *(f"{each:.3g}" for each in times), f"{times[0] / times[2]:.2f}"]


def interfaces(model: Path) -> Rows:
    sources = {"LSTM": lambda: models.recurrent("LSTM", 64, 20, 16), "DenseNet-121": models.pruned}
    yield [
        "Feature",
        *(f"{name}: {way}" for name in sources for way in ("command", "Python", "Rust")),
    ]
    paths = []
    for name, build in sources.items():
        source, samples = build(), model.with_name(f"{name}.npy")
        np.save(samples, np.random.default_rng(0).random((32, *source.input_shape[1:]), np.float32))
        paths.append((models.export(source, model.with_name(name)), samples))
    for feature in features.FEATURES:
        times = (each for pair in paths for each in features.seconds(feature, *pair))
        yield [f"`{feature}`", *(f"{each:.2g}" for each in times)]


TABLES: dict[str, Callable[[Path], Rows]] = {
    table.__name__: table
    for table in (
        conversion,
        tflite,
        scaling,
        recurrent,
        quantization,
        int4,
        interpreter,
        calibration,
        jax,
        onnx,
        attention,
        detection,
        spared,
        interfaces,
    )
}


def main(names: list[str]) -> None:
    if not set(names) <= set(TABLES):
        sys.exit(f"the tables are {', '.join(TABLES)}")
    for name in names or TABLES:
        keras.utils.set_random_seed(0)
        with TemporaryDirectory() as folder:
            for number, cells in enumerate(TABLES[name](Path(folder, "model"))):
                print(f"| {' | '.join(cells)} |", flush=True)
                if number == 0:
                    print("|---" * len(cells) + "|")
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
