"""`tflite_fuse.convert` and `TFLiteConverter`. `scripts/test` builds the package."""

import inspect
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import harness
import runtime
import tflite_fuse
from harness import LSTM, assert_close, export, floats, shake, spec
from subcases import subtest
from tflite_fuse import TFLiteConverter, UnsupportedSettingError

both_keras = pytest.mark.parametrize("k", [tf_keras, keras], ids=["keras2", "keras3"])


def saved(content):
    path = harness.scratch() / "model.tflite"
    path.write_bytes(content)
    return path


def run(conversion, signature=harness.DEFAULT, /, **inputs):
    return runtime.run(saved(conversion.model), [(signature, inputs)])[0]


def names(conversion, side):
    return [tensor["name"] for tensor in conversion.report["signatures"][0][side]]


def python(*arguments):
    package = Path(tflite_fuse.__file__).parent.parent
    environment = os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def two_headed(k):
    """Its declared order is not the sorted one, on either side."""
    z, a = k.Input((3,), name="Zebra"), k.Input((2,), name="ant")
    hidden = k.layers.Concatenate()([z, a])
    heads = [k.layers.Dense(4, name="wide")(hidden), k.layers.Dense(1, name="narrow")(hidden)]
    return shake(k.Model([z, a], heads))


class Scaler(tf.Module):
    def __init__(self):
        self.weight = tf.Variable([2.0, 3.0])

    @tf.function(input_signature=[spec(None, 2)])
    def scale(self, x):
        return {"y": x * self.weight}


def test_a_path_gives_what_the_command_gives(tmp_path):
    command = harness.convert(LSTM, "--rnn", "unrolled", "--input-shape", "frames=?,3,8")
    options = {"rnn": "unrolled", "input_shapes": {"frames": (None, 3, 8)}}
    in_memory = tflite_fuse.convert(str(LSTM), **options)
    streamed = tflite_fuse.convert(LSTM, tmp_path / "a.tflite", report=tmp_path / "r", **options)
    assert in_memory.model == streamed.model == command.path.read_bytes()
    assert (tmp_path / "a.tflite").read_bytes() == streamed.model
    assert in_memory.report == command.report == json.loads((tmp_path / "r").read_text())
    assert command.summary.endswith(in_memory.summary)
    assert set(in_memory.report) == tflite_fuse.Report.__required_keys__
    pinned = {"input_shapes": {"frames": (1, 3, 8)}}
    reports = [tflite_fuse.convert(LSTM, target=t, **pinned).report for t in ("gpu", "micro")]
    of_quantizing = {"quantization", "could_be_int8", "float_weights", "weights_only", "float16"}
    assert of_quantizing.union(*reports, {"stream"}) == set(tflite_fuse.Report.__annotations__)


def test_every_flag_is_a_keyword():
    flags = re.findall(
        r"^ +(?:-\w, )?--([\w-]+)", harness.cli("convert", "-h").stdout, re.MULTILINE
    )
    keywords = {name.rstrip("s") for name in inspect.signature(tflite_fuse.convert).parameters}
    wanted = {flag.removeprefix("no-").replace("-", "_").rstrip("s") for flag in flags}
    assert wanted - keywords == {"help"}


def test_an_annotation_is_checked_unless_it_is_trusted():
    look_up = tf.function(
        lambda table, ids: 2 * tf.one_hot(ids, 7) @ table,
        experimental_implements="embedding_matmul",
        autograph=False,
    )
    table = floats(7, 3)
    model = export(lambda ids: look_up(tf.constant(table), ids), spec(4, dtype=tf.int32))
    (checked,) = tflite_fuse.convert(model).report["fusions"]
    (trusted,) = tflite_fuse.convert(model, trust_annotations=True).report["fusions"]
    assert (checked["fused"], checked["check"]) == (False, "differs")
    assert (trusted["fused"], trusted["check"]) == (True, "unchecked")
    assert {*checked, *trusted} == set(tflite_fuse.Fusion.__annotations__)


def test_optimization_can_be_turned_off():
    model = export(lambda x, y: tf.nn.relu(x + y), spec(3), spec(3))
    assert tflite_fuse.convert(model).report["operators"] == {"ADD": 1}
    assert tflite_fuse.convert(model, optimize=False).report["operators"] == {"ADD": 1, "RELU": 1}


def test_a_path_needs_no_other_package():
    code = f"import tflite_fuse; print(len(tflite_fuse.convert({str(LSTM)!r}).model))"
    done = python("-S", "-c", code)
    assert int(done.stdout) == harness.convert(LSTM).report["size"], done.stderr


def test_the_package_has_the_command(tmp_path):
    done = python("-m", "tflite_fuse", "convert", LSTM, "-o", tmp_path / "a.tflite")
    assert done.returncode == 0
    assert (tmp_path / "a.tflite").read_bytes() == harness.convert(LSTM).path.read_bytes()
    assert python("-m", "tflite_fuse", "convert", "absent", "-o", tmp_path / "b").returncode == 1
    assert python("-m", "tflite_fuse", "convert").returncode == 2
    without_extra = python("-S", "-m", "tflite_fuse", "verify", LSTM, tmp_path / "a.tflite")
    assert without_extra.returncode == 2
    assert "tflite-fuse[verify]" in without_extra.stderr


def test_other_threads_run_during_a_conversion(tmp_path):
    """The conversion cannot end until this thread reads the pipe."""
    code = f"""
import os, threading, time, tflite_fuse
os.mkfifo(pipe := {str(tmp_path / "pipe")!r})
threading.Thread(target=tflite_fuse.convert, args=({str(LSTM)!r}, pipe)).start()
time.sleep(0.3)
print(open(pipe, "rb").read()[4:8])
"""
    done = python("-c", f"import signal; signal.alarm(60)\n{code}")
    assert done.stdout == "b'TFL3'\n"


def test_ctrl_c_stops_a_conversion(tmp_path):
    """Each function calls the next twice, which makes half a million nodes."""

    def function(name, *ops):
        body = " ".join(f"{op} : (tensor<f32>) -> tensor<f32>" for op in ops)
        return (
            f"func.func {name}(%x: tensor<f32>) -> tensor<f32> {{ {body} return %y : tensor<f32> }}"
        )

    def call(y, x, n):
        return f'{y} = "tf.PartitionedCall"({x}) {{f = @f{n}}}'

    functions = [
        function("@main", call("%y", "%x", 0)),
        function("private @f19", '%y = "tf.Sin"(%x)'),
    ]
    for n in range(19):
        functions.append(
            function(f"private @f{n}", call("%0", "%x", n + 1), call("%y", "%0", n + 1))
        )
    (model := harness.scratch() / "model.mlir").write_text("\n".join(functions))
    code = f"""
import os, signal, tflite_fuse
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    tflite_fuse.convert({str(model)!r}, "out.tflite", report="out.json")
except KeyboardInterrupt:
    print("stopped", os.listdir(), tflite_fuse.convert({str(LSTM)!r}).model[4:8])
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tflite_fuse.__file__).parent.parent)}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **options) as process:
        while not os.listdir(tmp_path):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        start = time.monotonic()
        assert process.communicate()[0] == "stopped [] b'TFL3'\n"
    assert time.monotonic() - start < 5


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_paths_and_numbers_need_not_fit_json(tmp_path):
    (labels := tmp_path / os.fsdecode(b"\xff.txt")).write_text("a\nb\nc\nd\n")
    shapes = {"frames": np.array([1, -1, 8])}
    conversion = tflite_fuse.convert(
        LSTM, labels={"scores": labels}, input_shapes=shapes, portable=1
    )
    assert conversion.report["signatures"][0]["inputs"][0]["shape"] == [1, None, 8]
    assert tflite_fuse.inspect(conversion.model)["metadata"]["outputs"][0]["files"]


def test_errors_carry_diagnostics():
    with pytest.raises(tflite_fuse.ConversionError, match="Svd") as raised:
        tflite_fuse.convert(export(tf.linalg.svd, spec(3, 3)))
    (diagnostic,) = pickle.loads(pickle.dumps(raised.value)).diagnostics
    assert (diagnostic["code"], diagnostic["origin"]["op"]) == ("unsupported-op", "Svd")


@pytest.mark.parametrize(
    ("model", "options", "error", "text"),
    [
        (LSTM, {"rnn": "fast"}, ValueError, "fused, fused-keep-state, loop, unrolled"),
        (LSTM, {"quantize": "int4"}, ValueError, "fp16, dynamic-int8"),
        (LSTM, {"block_size": "32"}, TypeError, "block_size"),
        (LSTM, {"signatures": "absent"}, tflite_fuse.ConversionError, "absent"),
        (LSTM, {"input_shapes": {"frames": [1, -2, 8]}}, tflite_fuse.ConversionError, "frames"),
        (LSTM, {"input_signature": [spec(1)]}, ValueError, "input_shapes"),
        ("absent.keras", {}, tflite_fuse.ConversionError, "absent.keras"),
        (3, {}, TypeError, "this int"),
        (tf.Module(), {}, ValueError, "input_signature"),
        (tf.function(tf.tanh), {}, ValueError, "input_signature"),
    ],
)
def test_wrong_arguments_are_named(model, options, error, text):
    with pytest.raises(error, match=text):
        tflite_fuse.convert(model, **options)


@both_keras
def test_keras_keeps_names_and_order(k):
    model = two_headed(k)
    conversion = tflite_fuse.convert(model)
    assert names(conversion, "inputs") == ["Zebra", "ant"]
    assert names(conversion, "outputs") == ["wide", "narrow"]
    inputs = [floats(1, 3), floats(1, 2)]
    assert_close(run(conversion, Zebra=inputs[0], ant=inputs[1])["narrow"], model(inputs)[1])

    by_position = runtime.interpreter(saved(conversion.model))
    by_position.allocate_tensors()
    for detail, value in zip(by_position.get_input_details(), inputs, strict=True):
        by_position.set_tensor(detail["index"], value)
    by_position.invoke()
    for detail, value in zip(by_position.get_output_details(), model(inputs), strict=True):
        with subtest(detail, value):
            assert_close(by_position.get_tensor(detail["index"]), value)


@both_keras
def test_keras_dicts_are_named_by_key(k):
    z, a = k.Input((3,), name="z"), k.Input((3,), name="a")
    model = k.Model({"z": z, "a": a}, {"sum": z + a, "difference": z - a})
    conversion = tflite_fuse.convert(model)
    assert names(conversion, "inputs") == ["z", "a"]
    assert names(conversion, "outputs") == ["sum", "difference"]
    z, a = floats(2, 3), floats(2, 3)
    assert_close(run(conversion, z=z, a=a)["difference"], z - a)


@both_keras
def test_one_layer_with_several_outputs(k):
    x = k.Input((4, 3), name="x")
    model = shake(k.Model(x, k.layers.LSTM(5, return_state=True, name="lstm")(x)))
    conversion = tflite_fuse.convert(model)
    assert names(conversion, "outputs") == ["lstm", "lstm_1", "lstm_2"]
    assert conversion.report["operators"]["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1
    x = floats(2, 4, 3)
    assert_close(run(conversion, x=x)["lstm_2"], model(x)[2])


@both_keras
def test_sequential_runs_in_inference_mode(k):
    layers = [k.layers.BatchNormalization(), k.layers.Dropout(0.5), k.layers.Dense(2, name="y")]
    model = shake(k.Sequential([k.Input((3,), name="x"), *layers]))
    x = floats(4, 3)
    assert_close(run(tflite_fuse.convert(model), x=x)["y"], model(x))
    pinned = tflite_fuse.convert(model, input_signature=[spec(4, 3)])
    assert pinned.report["signatures"][0]["inputs"][0]["shape"] == [4, 3]


@both_keras
def test_subclassed_keras_model(k):
    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.dense = k.layers.Dense(2)

        def call(self, x):
            return self.dense(x)

    model, x = Net(), floats(1, 3)
    with pytest.raises(ValueError, match="input_signature"):
        tflite_fuse.convert(model)
    expected = model(x)
    conversion = tflite_fuse.convert(model, input_signature=[spec(None, 3, name="x")])
    assert_close(run(conversion, x=x)["output_0"], expected)
    (output,) = run(tflite_fuse.convert(model), input_1=x).values()
    assert_close(output, expected)


@both_keras
def test_keras_lookup_table(k):
    words = k.Input((2,), dtype="string", name="words")
    model = k.Model(words, k.layers.StringLookup(vocabulary=["a", "b"], name="ids")(words))
    ids = run(tflite_fuse.convert(model), words=harness.array([["b", "?"]]))["ids"]
    assert ids.tolist() == [[2, 0]]


@both_keras
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_files(k, suffix, tmp_path):
    model = two_headed(k)
    model.save(str(tmp_path / f"a{suffix}"))
    path = (tmp_path / f"a{suffix}").rename(tmp_path / f"b{suffix.upper()}")
    conversion = tflite_fuse.convert(path)
    assert names(conversion, "outputs") == ["wide", "narrow"]
    inputs = [floats(2, 3), floats(2, 2)]
    assert_close(run(conversion, Zebra=inputs[0], ant=inputs[1])["wide"], model(inputs)[0])
    with pytest.raises(ValueError, match="overwrite"):
        tflite_fuse.convert(path, path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="not a whole Keras model"):
        tflite_fuse.convert(path)


@pytest.mark.parametrize(
    "pick",
    [
        lambda module: module,
        lambda module: module.scale,
        lambda module: module.scale.get_concrete_function(),
        lambda module: [module.scale.get_concrete_function()],
        lambda module: tf.saved_model.load(str(harness.save(module.scale, module))),
    ],
    ids=["module", "function", "concrete", "list", "loaded"],
)
def test_modules_and_functions(pick):
    module, x = Scaler(), floats(3, 2)
    assert_close(run(tflite_fuse.convert(pick(module)), x=x)["y"], x * np.float32([2, 3]))


def test_several_functions_become_signatures():
    class Two(Scaler):
        @tf.function(input_signature=[spec(2)])
        def shift(self, x):
            return {"y": x + self.weight}

    module, x = Two(), floats(2)
    functions = [module.scale.get_concrete_function(), module.shift.get_concrete_function()]
    for source in module, functions, {"scale": module.scale, "shift": module.shift}:
        with subtest(source):
            conversion = tflite_fuse.convert(source)
            assert [s["key"] for s in conversion.report["signatures"]] == ["scale", "shift"]
            assert_close(run(conversion, "shift", x=x)["y"], x + np.float32([2, 3]))


def test_converter_sources():
    assert TFLiteConverter.from_saved_model(LSTM).convert() == tflite_fuse.convert(LSTM).model
    with pytest.raises(tflite_fuse.ConversionError, match="absent"):
        TFLiteConverter.from_saved_model(LSTM, signature_keys=["absent"]).convert()
    with pytest.raises(tflite_fuse.ConversionError, match="gpu"):
        TFLiteConverter.from_saved_model(LSTM, tags={"gpu"}).convert()

    model = two_headed(keras)
    assert tflite_fuse.verify(model, TFLiteConverter.from_keras_model(model).convert())

    module = tf.Module()
    pairs = tf.lookup.KeyValueTensorInitializer(["a"], tf.constant([7], tf.int64))
    module.table = tf.lookup.StaticHashTable(pairs, -1)
    function = harness.trace(module.table.lookup, spec(2, dtype=tf.string))
    content = TFLiteConverter.from_concrete_functions([function], module).convert()
    calls = [(harness.DEFAULT, {"x0": harness.array(["b", "a"])})]
    assert runtime.run(saved(content), calls)[0]["y0"].tolist() == [-1, 7]


@pytest.mark.parametrize(
    ("types", "quantize"),
    [([], "dynamic-int8"), ([tf.float16], "fp16"), ([np.float16], "fp16"), ([tf.float32], None)],
)
def test_converter_quantizes(types, quantize):
    weights = floats(64, 64)
    model = export(lambda x: x @ weights, spec(1, 64))
    converter = TFLiteConverter.from_saved_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec = tf.lite.TargetSpec(supported_types=types)
    converter.inference_input_type = tf.float32
    assert converter.convert() == tflite_fuse.convert(model, quantize=quantize).model
    assert (converter.report["size"] < weights.nbytes) == bool(quantize)


def test_converter_allows_custom_ops():
    converter = TFLiteConverter.from_saved_model(export(tf.linalg.sqrtm, spec(3, 3)))
    converter.allow_custom_ops = True
    assert runtime.operators(saved(converter.convert())) == {"MatrixSquareRoot": 1}


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("representative_dataset", list, "representative_dataset"),
        ("inference_input_type", tf.int8, "inference_input_type"),
        ("_experimental_lower_tensor_list_ops", False, "_experimental_lower_tensor_list_ops"),
        ("optimisations", [], "optimisations"),
        ("optimizations", ["FASTEST"], "FASTEST"),
        ("target_spec.supported_ops", [tf.lite.OpsSet.SELECT_TF_OPS], "SELECT_TF_OPS"),
        ("target_spec.supported_ops", [tf.lite.OpsSet.TFLITE_BUILTINS_INT8], "BUILTINS_INT8"),
        ("target_spec.supported_types", [tf.int8], "int8"),
        ("target_spec.supported_types", [tf.float16], "without optimizations"),
        ("target_spec.experimental_supported_backends", ["GPU"], "supported_backends"),
    ],
)
def test_converter_ignores_no_setting(setting, value, named):
    converter = TFLiteConverter.from_saved_model(LSTM)
    *owner, name = setting.split(".")
    with pytest.raises(UnsupportedSettingError, match=named):
        setattr(converter.target_spec if owner else converter, name, value)
        converter.convert()


def test_notes_that_affect_results_are_warnings():
    def converter(layer):
        x = keras.Input((5, 3), batch_size=1)
        return tflite_fuse.TFLiteConverter.from_keras_model(keras.Model(x, layer(x)))

    relu = converter(keras.layers.LSTM(4, activation="relu"))
    relu.optimizations = [tflite_fuse.Optimize.DEFAULT]
    relu.representative_dataset = lambda: ([x] for x in floats(3, 1, 5, 3))
    with pytest.warns(tflite_fuse.ConversionWarning, match="fewer than 16 samples"):
        relu.convert()
    relu = converter(keras.layers.LSTM(4, activation="relu"))
    relu.options["target"] = "micro"
    with warnings.catch_warnings():
        warnings.simplefilter("error", tflite_fuse.ConversionWarning)
        relu.convert()
        converter(keras.layers.SimpleRNN(4)).convert()
    assert relu.report["target"] == "micro"
    assert set(relu.report) == set(tflite_fuse.Report.__annotations__) - {
        "cpu_operators",
        "float16",
        "quantization",
        "could_be_int8",
        "float_weights",
        "weights_only",
        "stream",
    }


@pytest.mark.parametrize(("k", "name"), [(keras, "model.keras"), (tf_keras, "Model.H5")])
def test_the_command_converts_keras_files(k, name, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    path, out = tmp_path / name, tmp_path / "out.tflite"
    two_headed(k).save(tmp_path / name.lower())
    (tmp_path / name.lower()).rename(path)
    done = python("-m", "tflite_fuse", "convert", path, "-o", out)
    assert done.returncode == 0 and "oneDNN" not in done.stderr, done.stderr
    lite, (signature,) = runtime.interpreter(out), tflite_fuse.convert(path).report["signatures"]
    sides = {"inputs": lite.get_input_details(), "outputs": lite.get_output_details()}
    for side, details in sides.items():
        with subtest(side, details):
            assert [x["name"] for x in details] == [x["name"] for x in signature[side]]
    assert tflite_fuse.verify(path, out)
    assert "python -m tflite_fuse convert" in harness.cli("convert", path, "-o", out).stderr


def test_the_command_spares_a_keras_file_and_names_a_damaged_one(tmp_path):
    two_headed(keras).save(path := tmp_path / "model.keras")
    done = python("-m", "tflite_fuse", "convert", path, "-o", path)
    assert done.returncode == 1 and "overwrite the source model" in done.stderr
    path.write_bytes(b"not a model")
    done = python("-m", "tflite_fuse", "inspect", path)
    assert done.returncode == 1 and "is not a whole Keras model" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_order_wins_over_that_of_keras():
    def outputs(**options):
        (signature,) = tflite_fuse.convert(two_headed(keras), **options).report["signatures"]
        return [y["name"] for y in signature["outputs"]]

    first, second = outputs()
    assert outputs(output_order=[second]) == [second, first]


def test_keras_files_that_do_not_load_are_named(tmp_path):
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2

    keras.Sequential([keras.Input((3,)), Doubling()]).save(custom := tmp_path / "custom.keras")
    with pytest.raises(ValueError, match="`Doubling` of the module.*pass the model"):
        tflite_fuse.convert(custom)
    keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)]).save(
        path := tmp_path / "a.keras"
    )
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255
    path.write_bytes(content)
    with pytest.raises(ValueError, match="Keras cannot load .*a.keras"):
        tflite_fuse.convert(path)


def test_the_contents_of_a_keras_file_decide_its_format(tmp_path):
    two_headed(keras).save(tmp_path / "old.h5")
    conversion = tflite_fuse.convert((tmp_path / "old.h5").rename(tmp_path / "old.keras"))
    assert names(conversion, "outputs") == ["wide", "narrow"]


def test_the_name_of_the_output_picks_the_format(tmp_path):
    assert tflite_fuse.convert(LSTM, tmp_path / "m.cc").model == tflite_fuse.convert(LSTM).model
    assert "m_size" in (tmp_path / "m.h").read_text()
    tflite_fuse.convert(LSTM, tmp_path / "n.cc", format="tflite")
    assert (tmp_path / "n.cc").read_bytes()[4:8] == b"TFL3"
