"""`inspect` of `.tflite` files, against LiteRT's own reading of them, and `inspect --check`."""

import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import integers
import runtime
import tflite_fuse
from foreign import (
    by_tensorflow,
    integers_by_tensorflow,
    packed,
    saved,
    small_network,
    smallest,
    verdicts,
)
from harness import (
    LSTM,
    ROOT,
    cli,
    convert,
    floats,
    inspect,
    refused,
    scratch,
    spec,
)
from layers import SEQUENCES, build
from subcases import subtest

DENSE = ROOT / "fixtures/dense.mlir"
FIXED = "--input-shape", "frames=1,20,8"
INTEGERS = "--quantize", "int8", "--calibration", ROOT / "fixtures/keras_lstm.npz"


@pytest.mark.parametrize(
    "flags",
    [(), (*FIXED, "--target", "compiled"), (*FIXED, *INTEGERS, "--io-type", "int8")],
    ids=["free", "loop", "int8"],
)
def test_it_agrees_with_the_report(flags):
    converted = convert(LSTM, *flags)
    described = inspect(converted.path)
    for field in ("size", "min_runtime_version", "signatures", "operators", "runs_on", "warnings"):
        with subtest(field):
            assert described[field] == converted.report[field]
    assert tflite_fuse.inspect(converted.path) == described
    assert tflite_fuse.inspect(converted.path.read_bytes()) == described


@pytest.mark.parametrize(
    "flags", [("--target", "gpu", "--quantize", "fp16"), ("--target", "micro"), INTEGERS]
)
def test_check_passes_on_the_target_that_a_file_was_made_for(flags):
    converted = convert(LSTM, *FIXED, *flags)
    target = converted.report["target"]
    assert cli("inspect", converted.path, "--check", "--target", target).returncode == 0
    if target == "micro":
        arena = f"tensor arena on micro: {converted.report['arena_bytes']} bytes"
        assert arena in cli("inspect", converted.path).stdout


def test_a_file_from_the_first_release():
    path = ROOT / "fixtures/keras_lstm_0.1.0.tflite"
    described = inspect(path)
    assert described["description"] == "tflite-fuse 0.1.0"
    assert described["operators"] == runtime.operators(path)
    assert described["signatures"][0]["inputs"][0]["shape"] == [1, 20, 8]
    assert described["warnings"] == [] and verdicts(described)["compiled"] == "fails"


def test_tensorflows_integer_file_has_the_scales_that_litert_reads():
    path = integers_by_tensorflow(
        small_network, floats(4, 1, 8, 8, 3), inference_input_type=tf.int8
    )
    described = inspect(path)
    (ours,), (theirs,) = (
        described["signatures"][0]["inputs"],
        runtime.interpreter(path).get_input_details(),
    )
    assert (np.float32(ours["scale"]), ours["zero_point"]) == theirs["quantization"]
    largest = [(x["shape"], x["bytes"]) for x in described["largest_weights"][:2]]
    assert largest == [([16, 72], 16 * 72), ([8, 3, 3, 3], 8 * 27)]
    assert described["largest_weights"][1]["scales"] == 8
    assert f"zero point {ours['zero_point']}" in cli("inspect", path).stdout


def test_flex_and_custom_operators():
    ops = tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS])
    flex = by_tensorflow(tf.linalg.det, spec(3, 3), target_spec=ops)
    custom = by_tensorflow(tf.linalg.det, spec(3, 3), allow_custom_ops=True)
    lists = [(x["flex_operators"], x["custom_operators"]) for x in map(inspect, [flex, custom])]
    assert lists == [(["FlexMatrixDeterminant"], []), ([], ["MatrixDeterminant"])]
    assert verdicts(inspect(flex))["micro"] == "fails"
    assert "must link the Flex delegate" in cli("inspect", flex).stdout


def test_it_warns_of_state_that_carries_over():
    frames = tf_keras.Input((20, 8), batch_size=1)
    model = tf_keras.Model(frames, tf_keras.layers.LSTM(4)(frames))
    files = [by_tensorflow(model, spec(1, 20, 8), _experimental_lower_tensor_list_ops=True)]
    files += [convert(LSTM, *FIXED, "--rnn", form).path for form in ("fused-keep-state", "fused")]
    for path, carries in zip(files, [True, True, False], strict=True):
        with subtest(path):
            (signature,) = inspect(path)["signatures"]
            call = signature["key"], {signature["inputs"][0]["name"]: floats(1, 20, 8, scale=0.01)}
            first, second = (y.popitem()[1] for y in runtime.run(path, [call] * 2))
            assert (not np.array_equal(first, second)) == carries
            warning = "warning: The state of UNIDIRECTIONAL_SEQUENCE_LSTM carries over"
            assert (warning in cli("inspect", path).stdout) == carries


@pytest.mark.parametrize("moved", ["outputs", "intermediates"])
def test_it_warns_of_an_int8_lstm_whose_zero_points_differ(moved):
    source, _ = build(tf_keras, lambda L, x: L.LSTM(6, **SEQUENCES)(x), (1, 12, 5))
    converted = integers.quantize(source, {"x0": floats(20, 12, 5)})
    assert inspect(converted.path)["warnings"] == []
    model = runtime.read_model(converted.path)
    (graph,) = model.subgraphs
    (lstm,) = (op for op in graph.operators if len(op.inputs) == 24)
    quantization = graph.tensors[getattr(lstm, moved)[-1]].quantization
    quantization.zeroPoint = quantization.zeroPoint + 20
    path = saved(packed(model))
    (warning,) = inspect(path)["warnings"]
    assert "off by 20 of 255 steps" in warning
    refused(path, "scales")
    calls = converted.named([floats(1, 12, 5)])
    right, wrong = (runtime.run(file, calls)[0]["y0"] for file in (converted.path, path))
    assert np.abs(wrong - right)[0, 0].max() / quantization.scale[0] == pytest.approx(20, abs=0.1)


def test_every_type_has_its_name():
    model = smallest()
    for name, model.subgraphs[0].tensors[0].type in vars(schema.TensorType).items():
        with subtest(name):
            if name.isupper():
                (signature,) = tflite_fuse.inspect(packed(model))["signatures"]
                assert (signature["key"], signature["inputs"][0]["dtype"]) == ("", name.lower())


def test_2_gib_take_under_a_tenth_of_a_second():
    model, weights, size = smallest(), schema.BufferT(), 1 << 31
    weights.offset, weights.size = 4096, size
    model.buffers.append(weights)
    tensor = model.subgraphs[0].tensors[0]
    tensor.buffer, tensor.shape = 1, [1 << 14, 1 << 15]
    path = saved(packed(model))
    with path.open("r+b") as file:
        file.truncate(4096 + size)
    # Processor time, which other tests do not add to.
    before = os.times()
    described = inspect(path)
    spent = sum(os.times()[2:4]) - sum(before[2:4])
    path.unlink()
    assert described["weight_bytes"] == size and spent < 0.1


def test_names_stay_text():
    model, name = smallest(), "a\x1b[2J\nb"
    (code,), model.description = model.operatorCodes, name
    code.builtinCode, code.customCode = schema.BuiltinOperator.CUSTOM, name
    model.subgraphs[0].tensors[0].name = name
    path = saved(packed(model), "no extension")
    assert "\x1b" not in cli("inspect", path).stdout + cli("inspect", path, "--json").stdout
    assert inspect(path)["custom_operators"] == [name]


def test_damaged_files_get_an_error():
    whole, stray = convert(LSTM).path.read_bytes(), smallest()
    stray.subgraphs[0].operators[0].inputs = [7]
    cases = {
        b"": "it is empty",
        b"<!DOCTYPE html>": "it is not a .tflite file",
        b"version https://git-lfs.github.com/spec/v1": "Git LFS pointer",
        whole[:100]: "cut short",
        whole[:-100]: "cut short",
        packed(stray): "subgraph 0: operator 0: it refers to tensor 7, and there are 2",
    }
    for content, text in cases.items():
        with subtest(text):
            done = cli("inspect", saved(content, "MODEL.TFLITE"))
            assert (done.returncode, done.stdout) == (1, "") and text in done.stderr
    assert "cannot read missing.tflite" in cli("inspect", "missing.tflite").stderr


def test_no_changed_byte_does_worse_than_an_error():
    whole = tflite_fuse.convert(DENSE, metadata={"name": "dense"}).model
    codes = set()
    for at in range(len(whole)):
        try:
            tflite_fuse.inspect(whole[:at] + bytes([whole[at] ^ 0x85]) + whole[at + 1 :])
        except tflite_fuse.ConversionError as error:
            codes.add(error.diagnostics[0]["code"])
    assert codes == {"corrupt", "unsupported-format"}


@pytest.mark.parametrize(
    ("model", "flags", "converts"),
    [
        (LSTM, (), True),
        (LSTM, ("--target", "micro"), False),
        (LSTM, ("--target", "micro", *FIXED), True),
        (LSTM, (*FIXED, *INTEGERS, "--rnn", "fused", "--min-snr", "200"), False),
        (ROOT / "fixtures/unsupported.mlir", (), False),
    ],
)
def test_check_exits_as_convert_does(model, flags, converts):
    assert cli("convert", model, "-o", "/dev/null", *flags).returncode == (not converts)
    assert cli("inspect", model, "--check", *flags).returncode == (not converts)
    assert cli("inspect", model, *flags).returncode == 0


def test_check_finds_a_declined_fusion():
    flags = "--check", "--rnn", "fused-keep-state"
    assert cli("inspect", LSTM, *flags).returncode == 0
    done = cli("inspect", LSTM, *flags, "--require-fusion")
    assert done.returncode == 1 and "fusion-declined" in done.stdout


def test_check_finds_damaged_weights():
    model = shutil.copytree(LSTM, scratch() / "model")
    shard = model / "variables/variables.data-00000-of-00001"
    shard.write_bytes(b"\1" * 4 + shard.read_bytes()[4:])
    done = cli("inspect", model, "--check")
    assert done.returncode == 1 and "corrupt" in done.stdout + done.stderr


def test_check_of_a_converted_file():
    path = convert(LSTM, *FIXED).path
    assert cli("inspect", path, "--check").returncode == 0
    done = cli("inspect", path, "--check", "--target", "compiled")
    assert done.returncode == 1 and "fails on compiled: it has variable tensors" in done.stdout
