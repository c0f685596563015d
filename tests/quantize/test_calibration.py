"""How samples are given, and what is said of wrong ones."""

import io
import os
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import harness
import integers
from harness import call, convert, export, floats, ints, refused, spec, tensorflow_outputs
from subcases import subtest


@pytest.fixture(scope="module")
def model():
    weights = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    return export(lambda x: tf.tanh(x @ weights), spec(1, 5, 4, name="x"))


def written(save, *arguments, name="samples.npz", **arrays):
    with open(path := harness.scratch() / name, "wb") as file:
        save(file, *arguments, **arrays)
    return path


def content(model, path, *flags):
    return convert(model, "--quantize", "int8", "--calibration", path, *flags).path.read_bytes()


def test_every_way_to_save_them_gives_the_same_file(model):
    x = floats(30, 5, 4)
    plain = content(model, written(np.savez, x=x))
    others = {
        "compressed": written(np.savez_compressed, x=x),
        "float64": written(np.savez, x=x.astype(np.float64)),
        "big-endian": written(np.savez, x=x.astype(">f4")),
        "Fortran": written(np.savez_compressed, x=np.asfortranarray(x)),
        "whole inputs": written(np.savez, x=np.asfortranarray(x[:, None])),
        "by position": written(np.savez, x),
        "by call": written(
            np.savez, **{f"{n}/x": np.asfortranarray(x[n : n + 1]) for n in range(30)}
        ),
        "by call, backwards": written(np.savez, **{f"{n}/x": x[n] for n in range(30)[::-1]}),
        "npy": written(np.save, x, name="samples.npy"),
        "capitals": written(np.save, np.asfortranarray(x), name="SAMPLES.NPY"),
    }
    for how, path in others.items():
        with subtest(how):
            assert content(model, path) == plain, how


def test_the_count_of_threads_changes_nothing():
    filters, weights = floats(3, 3, 8, 48), floats(48, 600)

    def network(x):
        return tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME")), (1, 2)) @ weights

    model, path = export(network, spec(1, 24, 24, 8)), integers.saved({"x0": floats(5, 24, 24, 8)})
    files = set()
    for threads in ("1", "2", "7"):
        with subtest(threads):
            output = harness.scratch() / "out"
            environment = os.environ | {"RAYON_NUM_THREADS": threads}
            flags = "--quantize", "int8", "--calibration", path
            assert not harness.cli(
                "convert", model, "-o", output, *flags, env=environment
            ).returncode
            files.add(output.read_bytes())
    assert len(files) == 1


def with_element(value):
    x = floats(9, 5, 4).astype(np.float64)
    x[6, 1, 2] = value
    return x


WRONG = {
    "name": ({"y": floats(9, 5, 4)}, "the arrays are [`y`], but signature `serving_default` takes [`x`]"),
    "extra": ({"x": floats(9, 5, 4), "labels": ints(9)}, "[`x`, `labels`]"),
    "shape": ({"x": floats(9, 4, 5)}, "`x` has shape [9,4,5], but the input is float32[1,5,4]"),
    "one shape": ({"0/x": floats(1, 5, 4), "3/x": floats(1, 6, 4)}, "sample 3: `x` has shape [1,6,4]"),
    "type": ({"x": ints(9, 5, 4)}, "sample 0: `x` is int32[1,5,4], but the input is float32[1,5,4]"),
    "none": ({"x": floats(0, 5, 4)}, "there are no samples"),
    "no arrays": ({}, "there are no samples"),
    "NaN": ({"x": with_element(np.nan)}, "sample 6: element 6 of `x` is NaN"),
    "too large": ({"x": with_element(1e300)}, "sample 6: element 6 of `x` is inf"),
    "objects": ({"x": np.array([[1.0], [2.0, 3.0]], object)}, "`x` has NumPy's type |O"),
    "records": ({"x": np.zeros(3, [("a", "f4"), ("b", "f4")])}, "holds records"),
    "control characters": ({"\x1b[2J": floats(9, 5, 4)}, "`\\u{1b}[2J`"),
}  # fmt: skip


@pytest.mark.parametrize("fault", WRONG)
def test_wrong_samples_are_named(model, fault):
    arrays, text = WRONG[fault]
    refused(model, text, *integers.flags_for(arrays))


def test_damaged_files_are_errors(model):
    def header(shape):
        text = f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}\n".encode()
        return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + bytes(80)

    whole = written(np.savez, x=floats(300, 5, 4)).read_bytes()
    with zipfile.ZipFile(text := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", "1,2,3")
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    nested = header("(" * 2000 + ")" * 2000)
    huge = [header((2**31 - 1, 5, 4)), header((2**63, 2**63, 4)), header((2**40, 2**40, 0))]
    for data in (b"", b"1,2\n", whole[:-40], flipped, text.getvalue(), nested, *huge):
        with subtest(data):
            (path := harness.scratch() / "samples.npz").write_bytes(data)
            refused(model, "error[", "--quantize", "int8", "--calibration", path)
    refused(model, "error[io]", "--quantize", "int8", "--calibration", harness.scratch() / "none")


def test_inputs_of_several_types_and_a_fixed_batch():
    table = floats(20, 6)
    specs = spec(2, 3, dtype=tf.int32, name="ids"), spec(2, 1, 1, name="gain"), spec(name="shift")
    model = export(lambda ids, gain, shift: tf.gather(table, ids) * gain + shift, *specs)
    samples = {"ids": ints(40, 3, low=0, high=20, dtype=np.int64), "gain": floats(40, 1, 1)}
    converted = integers.quantize(model, samples | {"shift": floats(20)}, "--io-type", "uint8")
    assert converted.report["quantization"]["samples"] == 20
    types = {x["name"]: x["dtype"] for x in converted.report["signatures"][0]["inputs"]}
    assert types == {"ids": "int32", "gain": "uint8", "shift": "uint8"}
    refused(
        model, "`shift` has 7 samples, but", *integers.flags_for(samples | {"shift": floats(7)})
    )
    beyond = samples | {"shift": floats(20), "ids": np.full((40, 3), 20)}
    refused(model, "running sample 0", *integers.flags_for(beyond))
    beyond["ids"] = np.full((40, 3), 2**40)
    refused(model, "that int32 cannot hold", *integers.flags_for(beyond))


def test_signatures_that_share_a_variable():
    total = tf.Variable(np.zeros(16, np.float32))
    add = harness.trace(lambda x: {"sum": total.assign(0.5 * total + x)}, spec(16, name="x"))
    read = harness.trace(lambda gain: {"loud": total * gain}, spec(16, name="gain"))
    model = harness.save({"add": add, "read": read}, total)
    calls = [
        call("add", x=floats(16)) if n % 3 else call("read", gain=floats(16)) for n in range(1, 90)
    ]
    samples = {f"{n}/{name}": x for n, (_, feed) in enumerate(calls) for name, x in feed.items()}
    converted = integers.quantize(model, samples)
    assert not integers.float_tensors(converted)
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=3) > 27
    refused(
        model,
        "no sample has the inputs of signature `read`",
        *integers.flags_for({"x": floats(3, 16)}),
    )


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--quantize", "int8"], "needs samples"),
        (["--io-type", "int8"], "--io-type is only for"),
        (["--calibration", "x.npz"], "--calibration is only for"),
        (["--min-snr", "20"], "--min-snr is only for"),
        (["--quantize", "int8", "--min-snr", "nan"], "must be a number"),
        (["--block-size", "64"], "only for --quantize dynamic-int4"),
        (["--quantize", "int8", "--keep-float", "absent"], "`absent` names no node"),
        (["--quantize", "int8", "--target", "gpu"], "use --quantize fp16"),
    ],
    ids=str,
)
def test_flags_that_do_not_go_together(model, flags, text):
    refused(model, text, *flags)
