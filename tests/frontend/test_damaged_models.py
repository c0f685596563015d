"""Files that are damaged, missing or in another format get an error that names file and cause."""

import os
import shutil
import subprocess
import tempfile

import pytest
import tensorflow as tf

import harness
from harness import Converted, attempt, convert, export, floats, refused, scratch, spec
from subcases import subtest

FILES = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"


@pytest.fixture(scope="module")
def original():
    weights, word = tf.Variable(floats(30, 30)), tf.Variable("a word to find")
    return export(lambda x: (x @ weights, word.read_value()), spec(1, 30), track=[weights, word])


@pytest.fixture
def model(original):
    return shutil.copytree(original, scratch() / "model")


def flip(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("damage", "causes"),
    [
        (lambda data: data[: len(data) // 2], ["truncated"]),
        (lambda _: b"", ["empty", "truncated"]),
        (lambda _: LFS_POINTER, ["Git LFS pointer"]),
    ],
    ids=["truncated", "empty", "lfs"],
)
def test_a_damaged_file_is_named(model, name, damage, causes):
    file = model / name
    file.write_bytes(damage(file.read_bytes()))
    error = refused(model, str(file)).replace(str(file), "")
    assert any(cause in error for cause in causes), error


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(model, name):
    (model / name).unlink()
    refused(model, os.path.basename(name))
    (model / name).mkdir()
    refused(model, name)


def test_a_named_pipe_is_not_waited_for():
    os.mkfifo(path := scratch() / "model.pb")
    refused(path, "not a regular file")


@pytest.mark.parametrize(
    ("name", "at"), [(FILES[1], b"VARIABLE"), (FILES[2], b"a word to find"), (FILES[2], b"")]
)
def test_a_flipped_bit_fails_its_checksum(model, name, at):
    file = model / name
    data = file.read_bytes()
    file.write_bytes(flip(data, data.index(at) if at else 1000))
    assert str(file) in refused(model, "checksum")


@pytest.mark.parametrize("name", FILES[:2])
def test_no_flipped_bit_crashes(model, name):
    file, expected = model / name, convert(model).path.read_bytes()
    data = file.read_bytes()
    for number in range(60):
        with subtest(number):
            file.write_bytes(flip(data, harness.rng.integers(len(data)), harness.rng.integers(8)))
            result = attempt(model)
            if not isinstance(result, Converted):
                assert result.startswith("error["), result
            elif name != FILES[0]:
                assert result.path.read_bytes() == expected


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("model.keras", ".export("),
        ("MODEL.H5", ".export("),
        ("model.tflite", "it is not a .tflite file"),
        ("model.ckpt.meta", "part of a checkpoint"),
        ("model.tar.gz", "unpack it"),
    ],
)
def test_other_formats_get_advice(name, advice):
    (path := scratch() / name).write_bytes(b"contents")
    refused(path, advice)


def test_the_folder_above_a_model_points_to_it(model):
    refused(model.parent, f"did you mean {model}?")
    refused(scratch(), "holds no saved_model.pb")


def test_text_errors_give_the_line():
    (path := scratch() / "model.pbtxt").write_text('node {\n  name: "x"\n  inptu: "y"\n}\n')
    assert f"{path}: line 3" in refused(path, "a NodeDef has no field `inptu`")


def test_weights_that_shrink_during_conversion_give_an_error():
    weights = tf.Variable(floats(1500, 1500))
    model = export(lambda x: tf.gather(weights, x), spec(1, dtype=tf.int32), track=weights)
    command = [harness.BINARY, "convert", model, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # The pipe is full long before the last weights are read.
        process.stdout.read(1)
        os.truncate(model / FILES[2], 100)
        _, error = process.communicate()
    assert process.returncode == 1 and b"shrank while it was being read" in error


@pytest.mark.parametrize("folder", [".", "variables"])
def test_an_unreadable_folder_says_so(original, folder):
    # Root reads anything, so it hands the command to another user, in a place that is open to all.
    with tempfile.TemporaryDirectory(dir="/tmp") as place:
        os.chmod(place, 0o755)
        binary, model = (
            shutil.copy(harness.BINARY, place),
            shutil.copytree(original, f"{place}/model"),
        )
        os.chmod(f"{model}/{folder}", 0)
        user = 65534 if os.geteuid() == 0 else None
        done = subprocess.run(
            [binary, "inspect", model], capture_output=True, text=True, user=user, check=False
        )
        os.chmod(model, 0o755)
        os.chmod(f"{model}/variables", 0o755)
    assert done.returncode == 1 and "permission denied" in done.stderr.lower()
