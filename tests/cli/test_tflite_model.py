"""A `.tflite` file as the model of the command and of Python's `convert`."""

import json
import shutil

import pytest

import harness
import tflite_fuse
from harness import LSTM, cli

PINNED = "--input-shape", "frames=1,5,8"
SAMPLES = "--calibration", LSTM.with_suffix(".npz")


@pytest.fixture(scope="module")
def source():
    return harness.convert(LSTM).path


def test_a_path_and_bytes_give_what_the_command_gives(source):
    command = harness.convert(source, "--target", "compiled")
    content = source.read_bytes()
    models = [source, str(source), content, bytearray(content), memoryview(content)]
    converted = {tflite_fuse.convert(model, target="compiled").model for model in models}
    assert converted == {command.path.read_bytes()}
    assert tflite_fuse.verify(source, command.path, target="compiled")


@pytest.mark.parametrize("content", [b"", b"not a model", b"\x1c\0\0\0TFL3"])
def test_other_bytes_are_named(content):
    with pytest.raises(tflite_fuse.ConversionError, match=r"error\[corrupt\]: model.tflite"):
        tflite_fuse.convert(content)


@pytest.mark.parametrize("name", ["model.tflite", "./model.tflite", "link"])
def test_the_source_is_never_overwritten(name, source, tmp_path):
    model = shutil.copy(source, tmp_path / "model.tflite")
    (tmp_path / "link").symlink_to(model)
    done = cli("convert", model, "-o", name, "--quantize", "fp16", cwd=tmp_path)
    assert done.returncode == 1 and "overwrite the source model" in done.stderr
    with pytest.raises(tflite_fuse.ConversionError, match="overwrite the source model"):
        tflite_fuse.convert(model, tmp_path / name, quantize="fp16")
    assert cli("convert", model).returncode == 2
    assert model.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("flags", "converts"),
    [
        (["--rnn", "loop"], True),
        (["--target", "gpu", *PINNED], True),
        (
            [
                "--target",
                "micro",
                "--quantize",
                "int8",
                "--io-type",
                "int8",
                *SAMPLES,
                "--input-shape",
                "frames=1,20,8",
            ],
            True,
        ),
        (["--target", "npu", *PINNED], False),
        (["--signature", "absent"], False),
    ],
    ids=["loop", "gpu", "integers", "float_for_npu", "no_such_signature"],
)
def test_inspect_with_flags_agrees_with_convert(flags, converts, source, tmp_path):
    report = tmp_path / "report.json"
    done = cli("convert", source, "-o", tmp_path / "out.tflite", "--report", report, *flags)
    checked = cli("inspect", source, "--check", "--json", *flags)
    assert done.returncode == checked.returncode == (0 if converts else 1), done.stderr
    inspection = json.loads(checked.stdout)
    if converts:
        report = json.loads(report.read_text())
        assert [inspection[key] for key in ("signatures", "runs_on")] == [
            report["signatures"],
            report["runs_on"],
        ]
    else:
        assert inspection["problems"][0]["message"] in done.stderr


def test_a_target_alone_asks_about_the_file_as_it_is(source):
    flags = "inspect", source, "--check", "--target", "compiled"
    assert [cli(*flags).returncode, cli(*flags, "--as-source").returncode] == [1, 0]
