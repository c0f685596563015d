"""`inspect` of `.tflite` files, against LiteRT's own reading of them, and `inspect --check`."""

import contextlib
import os
import re
import shutil

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import integers
import runtime
import targets
import tflite_fuse
from harness import (
    DEFAULT,
    LSTM,
    ROOT,
    assert_close,
    cli,
    convert,
    export,
    floats,
    inspect,
    scratch,
    spec,
    trace,
)
from layers import SEQUENCES, build

DENSE = ROOT / "fixtures/dense.mlir"
FIXED = "--input-shape", "frames=1,20,8"
INTEGERS = "--quantize", "int8", "--calibration", ROOT / "fixtures/keras_lstm.npz"


def saved(content, name="model.tflite"):
    path = scratch() / name
    path.write_bytes(content)
    return path


def packed(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def smallest():
    return schema.ModelT.InitFromPackedBuf(runtime.one_operator())


def verdicts(described):
    return {on["target"]: on["verdict"] for on in described["targets"]}


def by_tensorflow(function, *specs, **settings):
    """A file from TensorFlow's own converter."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [trace(function, *specs)], function if isinstance(function, tf.Module) else tf.Module()
    )
    for name, value in settings.items():
        setattr(converter, name, value)
    return saved(converter.convert())


def small_network(x):
    rng = np.random.default_rng(0)
    filters, dense = (rng.standard_normal(s, np.float32) for s in [(3, 3, 3, 8), (72, 16)])
    x = tf.nn.max_pool2d(tf.nn.relu6(tf.nn.conv2d(x, filters, 1, "VALID") + 1), 2, 2, "VALID")
    return tf.nn.softmax(tf.reshape(x, [1, 72]) @ (dense / 50))


@pytest.mark.parametrize(
    "flags",
    [(), (*FIXED, "--target", "compiled"), (*FIXED, *INTEGERS, "--io-type", "int8")],
    ids=["free", "loop", "int8"],
)
def test_it_agrees_with_the_report(flags):
    converted = convert(LSTM, *flags)
    described = inspect(converted.path)
    for field in ("size", "min_runtime_version", "signatures", "operators", "warnings"):
        assert described[field] == converted.report[field]
    assert {converted.report["target"]} <= {*described["runs_on"]} <= {*converted.report["runs_on"]}
    assert tflite_fuse.inspect(converted.path) == described
    assert tflite_fuse.inspect(converted.path.read_bytes()) == described


def test_a_file_from_the_first_release():
    path = ROOT / "fixtures/keras_lstm_0.1.0.tflite"
    described = inspect(path)
    assert described["description"] == "tflite-fuse 0.1.0"
    assert described["operators"] == runtime.operators(path)
    assert described["signatures"][0]["inputs"][0]["shape"] == [1, 20, 8]
    assert described["warnings"] == [] and verdicts(described)["compiled"] == "fails"


def test_tensorflows_float_file_runs_where_it_is_said_to():
    path = by_tensorflow(small_network, spec(1, 8, 8, 3))
    described, x = inspect(path), floats(1, 8, 8, 3)
    assert described["operators"] == runtime.operators(path)
    assert described["runs_on"] == ["interpreter", *targets.ALL]
    for target in targets.present():
        (result,) = targets.run(target, path, [(DEFAULT, {"x0": x})]).results()
        assert_close(result["y0"], small_network(x), targets.GPU_TOLERANCE)


def test_tensorflows_integer_file_has_the_scales_that_litert_reads():
    path = by_tensorflow(
        small_network,
        spec(1, 8, 8, 3),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([floats(1, 8, 8, 3)] for _ in range(4)),
        inference_input_type=tf.int8,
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


def test_only_a_free_size_that_is_the_batch_counts_as_one():
    def serve(x):
        return {"padded": tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])}

    path = convert(export(serve, spec(None, 2, 2, 4))).path
    assert inspect(path)["runs_on"] == ["interpreter", *targets.ALL]
    others = [
        lambda x: tf.pad(x, [[1, 0], [0, 0]]),
        lambda x: tf.reshape(x, [-1, 2]),
        lambda x: tf.concat([x, -x], 0),
    ]
    for function in others:
        path = convert(export(function, spec(None, 4))).path
        assert inspect(path)["runs_on"] == ["interpreter", "compiled"]


# Each has an argument that the kernel takes, and one that it refuses.
OPERANDS = {
    "RFFT2D": (lambda x, length: tf.abs(tf.signal.rfft(x, [length])), 8, 6),
    "REVERSE_V2": (tf.reverse, [-1, 1], [0, 2]),
    "SPACE_TO_BATCH_ND": (lambda x, n: tf.space_to_batch(x, [2] * n, [[0, 0]] * n), 1, 2),
    "QUANTIZE": (lambda x, n: tf.quantization.fake_quant_with_min_max_args(x, num_bits=n), 8, 16),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_operands_that_tensorflow_writes_and_the_kernel_refuses(name):
    (function, taken, refused), calls = OPERANDS[name], [(DEFAULT, {"x0": floats(2, 4, 6)})]
    path = by_tensorflow(lambda x: function(x, taken), spec(2, 4, 6))
    assert name in runtime.operators(path) and verdicts(inspect(path))["interpreter"] != "fails"
    runtime.run(path, calls)
    path = by_tensorflow(lambda x: function(x, refused), spec(2, 4, 6))
    assert f"fails on interpreter: {name} needs" in cli("inspect", path).stdout
    assert inspect(path)["runs_on"] == []
    with pytest.raises(runtime.Failure, match=name):
        runtime.run(path, calls)


def test_compiled_loses_an_output_that_shares_its_tensor():
    path = by_tensorflow(lambda x: [tf.round(x), tf.math.rint(x)], spec(4))
    assert verdicts(inspect(path))["compiled"] == "unknown"
    (result,) = targets.run("compiled", path, [(DEFAULT, {"x0": floats(4)})]).results()
    assert len(result) == 1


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
        (signature,) = inspect(path)["signatures"]
        call = signature["key"], {signature["inputs"][0]["name"]: floats(1, 20, 8, scale=0.01)}
        first, second = (y.popitem()[1] for y in runtime.run(path, [call] * 2))
        assert (not np.array_equal(first, second)) == carries
        warning = "warning: The state of UNIDIRECTIONAL_SEQUENCE_LSTM carries over"
        assert (warning in cli("inspect", path).stdout) == carries


def test_tensorflows_int8_lstm_runs_on_micro():
    frames = tf_keras.Input((12, 5), batch_size=1)
    model = tf_keras.Model(frames, tf_keras.layers.LSTM(6)(frames))
    samples = floats(8, 1, 12, 5)
    path = by_tensorflow(
        model,
        spec(1, 12, 5),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x] for x in samples),
    )
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in runtime.operators(path)
    assert cli("inspect", path, "--check", "--target", "micro").returncode == 0
    targets.need("micro")
    (result,) = targets.run("micro", path, [(DEFAULT, {"x0": samples[0]})]).results()
    assert_close(result["y0"], model(samples[0]), 0.1)


@pytest.mark.parametrize("moved", ["outputs", "intermediates"])
def test_it_warns_of_an_int8_lstm_whose_zero_points_differ(moved):
    source, _ = build(tf_keras, lambda L, x: L.LSTM(6, **SEQUENCES)(x), (1, 12, 5))
    converted = integers.quantize(source, {"x0": floats(20, 12, 5)})
    assert inspect(converted.path)["warnings"] == []
    model = runtime.read_model(converted.path)
    (graph,) = model.subgraphs
    (lstm,) = (op for op in graph.operators if len(op.inputs) == 24)
    grid = graph.tensors[getattr(lstm, moved)[-1]].quantization
    grid.zeroPoint = grid.zeroPoint + 20
    path = saved(packed(model))
    (warning,) = inspect(path)["warnings"]
    assert "off by 20 steps" in warning
    calls = converted.named([floats(1, 12, 5)])
    right, wrong = (runtime.run(file, calls)[0]["y0"] for file in (converted.path, path))
    assert np.abs(wrong - right)[0, 0].max() / grid.scale[0] == pytest.approx(20, abs=0.1)


def test_every_builtin_has_its_name_and_its_versions():
    def resolves(model):
        try:
            runtime.interpreter(saved(packed(model)), xnnpack=False)
        except ValueError as error:
            return "Didn't find op" not in str(error)
        return True

    table = re.findall(r'\("(\w+)", (\d+)\)', (ROOT / "src/inspect/codes.rs").read_text())
    assert dict(enumerate(name for name, _ in table)) == runtime.BUILTINS
    model = smallest()
    model.subgraphs[0].operators, (code,) = [], model.operatorCodes
    for code.builtinCode, (name, last) in enumerate(table):
        for code.version in {max(int(last), 1), int(last) + 1} if name != "CUSTOM" else ():
            said = verdicts(tflite_fuse.inspect(packed(model)))["interpreter"]
            assert (said == "runs") == resolves(model), (name, code.version)


def test_every_type_has_its_name():
    model = smallest()
    for name, model.subgraphs[0].tensors[0].type in vars(schema.TensorType).items():
        if name.isupper():
            (signature,) = tflite_fuse.inspect(packed(model))["signatures"]
            assert (signature["key"], signature["inputs"][0]["dtype"]) == ("", name.lower())


def test_scales_for_an_axis_that_is_not_there():
    model = smallest()
    grid = model.subgraphs[0].tensors[0].quantization = schema.QuantizationParametersT()
    grid.scale, grid.zeroPoint, grid.quantizedDimension = [1.0] * 4, [0] * 4, 3
    path = saved(packed(model))
    assert verdicts(inspect(path))["interpreter"] == "fails"
    with pytest.raises(ValueError, match="quantized_dimension"):
        runtime.interpreter(path)


@pytest.mark.parametrize(
    ("function", "runs"), [(tf.add, True), (tf.math.squared_difference, False)]
)
def test_a_kernel_for_int8_need_not_take_int16(function, runs):
    np.savez(samples := scratch() / "samples.npz", x0=floats(9, 4), x1=floats(9, 4))
    flags = "--quantize", "int8", "--calibration", samples, "--io-type", "int8"
    model = runtime.read_model(convert(export(function, spec(1, 4), spec(1, 4)), *flags).path)
    for tensor in model.subgraphs[0].tensors:
        tensor.type, tensor.quantization.zeroPoint = schema.TensorType.INT16, [0]
    path, x = saved(packed(model)), np.ones((1, 4), np.int16)
    assert (verdicts(inspect(path))["interpreter"] == "runs") == runs
    with contextlib.nullcontext() if runs else pytest.raises(runtime.Failure):
        runtime.run(path, [(DEFAULT, {"x0": x, "x1": x})], xnnpack=False)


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
    done = cli("inspect", path, "--quantize", "fp16")
    assert done.returncode == 2 and "--quantize is for a source model" in done.stderr
