"""`.tflite` files as sources. What the source file computes on LiteRT is what the new one must compute."""

import functools
import json
import zipfile
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import runtime
from foreign import by_tensorflow, packed, saved, smallest
from harness import (
    DEFAULT,
    LSTM,
    assert_close,
    convert,
    export,
    floats,
    inspect,
    ints,
    refused,
    save,
    scratch,
    shake,
    spec,
    tensorflow_outputs,
    trace,
)
from subcases import subtest

FLEX = tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS])
SMALLER = [tf.lite.Optimize.DEFAULT]
FUSED_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def same(source, calls, *flags, tolerance=1e-4):
    converted = convert(source, *flags)
    expected = runtime.run(source, converted.named(calls), xnnpack=False)
    return converted.matches(calls, expected, tolerance, interpreted=False)


def from_saved_model(model, **settings):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
    for name, value in settings.items():
        setattr(converter, name, value)
    return saved(converter.convert())


def classifier(x):
    """It has a depthwise convolution, a dense layer, and a reshape that spells out a batch of 1."""
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 3, 128), (3, 3, 128, 1), (512, 32), (32, 4)]
    first, depthwise, dense, last = (rng.standard_normal(s, np.float32) / 9 for s in shapes)
    x = tf.nn.relu(tf.nn.conv2d(x, first, 2, "VALID"), name="stem")
    x = tf.nn.depthwise_conv2d(x, depthwise, [1, 1, 1, 1], "VALID")
    features = tf.tanh(tf.reshape(x, [1, 512]) @ dense, name="features")
    return {"scores": tf.nn.softmax(features @ last), "embedding": features}


@functools.cache
def classifier_file(kind="float32"):
    settings = {
        "float32": {},
        "fp16": {"optimizations": SMALLER, "target_spec": tf.lite.TargetSpec(None, [tf.float16])},
        "hybrid": {"optimizations": SMALLER},
    }
    return from_saved_model(export(classifier, spec(1, 9, 9, 3)), **settings[kind])


def tensor_names(path):
    graph = runtime.read_model(path).subgraphs[0]
    return [[graph.tensors[at].name for at in side] for side in (graph.inputs, graph.outputs)]


def entries(path):
    model = runtime.read_model(path)
    return {it.name.decode(): bytes(model.buffers[it.buffer].data) for it in model.metadata}


@pytest.mark.parametrize("target", ["interpreter", "compiled", "micro"])
def test_a_file_gets_another_target_and_keeps_its_names(target):
    source = classifier_file()
    converted = same(source, [floats(1, 9, 9, 3)], "--target", target)
    assert tensor_names(converted.path) == tensor_names(source)
    assert entries(converted.path)["CONVERSION_METADATA"] == entries(source)["CONVERSION_METADATA"]


def test_the_contents_say_what_the_file_is():
    same(saved(classifier_file().read_bytes(), "model.bin"), [floats(1, 9, 9, 3)])


def test_signatures_keep_their_order_and_share_their_variables():
    total = tf.Variable([1.0, 2.0])
    signatures = {
        "add": trace(lambda x: total.assign_add(x) * 1, spec(2)),
        DEFAULT: trace(lambda x: total * x, spec(2)),
    }
    source = from_saved_model(save(signatures, total))
    calls = [(key, {"x0": floats(2)}) for key in [DEFAULT, "add", "add", DEFAULT]]
    converted = same(source, calls)
    [before, after] = (
        sorted((it.subgraphIndex, it.signatureKey) for it in runtime.read_model(path).signatureDefs)
        for path in (source, converted.path)
    )
    assert before == after


def test_loops_branches_and_tables():
    words = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([1, 3], tf.int64))
    table = tf.lookup.StaticHashTable(words, 0)

    def function(word, x):
        count = tf.reshape(table.lookup(word), [])
        _, x = tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, x * 2), (count * 0, x))
        return tf.cond(x[0] > 0, lambda: tf.sin(x), lambda: -x)

    source = from_saved_model(export(function, spec(1, dtype=tf.string), spec(3), track=table))
    assert {"WHILE", "IF", "HASHTABLE_FIND"} <= set(runtime.operators(source))
    x = floats(3)
    same(source, [([word], x * sign) for word in "abc" for sign in (1, -1)])


@pytest.mark.parametrize("kind", ["fp16", "hybrid"])
def test_narrow_weights_stay_narrow(kind):
    source, calls = classifier_file(kind), [floats(1, 9, 9, 3)]
    # XNNPACK and the builtin kernels round the input of a hybrid layer differently.
    tolerance = 1e-4 if kind == "fp16" else 3e-2
    converted = same(source, calls, tolerance=tolerance)
    assert converted.report["size"] < 1.1 * source.stat().st_size
    assert kind == "fp16" or converted.operators["DEQUANTIZE"] == 1
    expanded = same(source, calls, "--target", "micro", tolerance=tolerance)
    assert expanded.report["size"] > 0.95 * classifier_file().stat().st_size


def test_quantize_applies_to_a_file():
    calls = [floats(1, 9, 9, 3)]
    converted = same(classifier_file("fp16"), calls, "--quantize", "dynamic-int8", tolerance=5e-2)
    assert converted.report["size"] < 0.7 * classifier_file("fp16").stat().st_size


@pytest.mark.parametrize("mode", ["fp16", "dynamic-int8", "dynamic-int4"])
def test_our_own_narrow_weights_are_not_rounded_again(mode):
    table, dense = floats(64, 64), floats(64, 64, scale=0.1)
    model = export(lambda ids: tf.nn.relu(tf.gather(table, ids) @ dense), spec(5, dtype=tf.int32))
    first = convert(model, "--quantize", mode)
    second, calls = convert(first.path), [ints(5, low=0, high=64)]
    assert second.operators["DEQUANTIZE"] == first.operators["DEQUANTIZE"]
    assert second.report["size"] <= first.report["size"] + 256
    assert_close(second.run(calls)[0]["y0"], first.run(calls)[0]["y0"], 1e-6)


def test_a_quantized_table_stays_small():
    table = floats(500, 32)
    model = export(lambda ids: tf.gather(table, ids), spec(2, 3, dtype=tf.int32))
    source = from_saved_model(model, optimizations=SMALLER)
    converted = same(source, [ints(2, 3, low=0, high=500)])
    assert converted.report["size"] < table.nbytes / 3


def test_sparse_weights():
    dense = floats(64, 32) * (floats(64, 32) > 1)
    model = export(lambda x: x @ dense, spec(2, 64))
    source = from_saved_model(model, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
    assert any(x.sparsity for x in runtime.read_model(source).subgraphs[0].tensors)
    same(source, [floats(2, 64)], "--target", "micro")


def test_flex_operators_become_builtins_where_they_can():
    def function(x):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(tf.math.erf(x))
        return rows.write(3, tf.roll(x[0], 1, 0)).stack()

    model, calls = export(function, spec(3, 4)), [floats(3, 4)]
    source = from_saved_model(model, target_spec=FLEX, _experimental_lower_tensor_list_ops=False)
    assert {"FlexErf", "FlexTensorListSetItem"} <= set(runtime.operators(source))
    convert(source).matches(calls, tensorflow_outputs(model, calls))


def custom_options(path):
    model = runtime.read_model(path)
    named = (
        (model.operatorCodes[op.opcodeIndex].customCode, op) for op in model.subgraphs[0].operators
    )
    return {name: bytes(op.customOptions) for name, op in named if name}


@pytest.mark.parametrize("settings", [{"target_spec": FLEX}, {"allow_custom_ops": True}])
def test_other_custom_operators_pass_through(settings):
    source = by_tensorflow(lambda x: tf.strings.as_string(x * 2), spec(3, 3), **settings)
    converted = convert(source)
    assert custom_options(converted.path) == custom_options(source)
    [kernel] = converted.report["custom_kernels"]
    assert kernel["name"].endswith("AsString")
    assert converted.operators == runtime.operators(source)
    refused(source, "stock LiteRT lacks its kernel", "--portable")


@pytest.mark.parametrize(
    "flags", [[], ["--rnn", "unrolled"], ["--target", "compiled"], ["--target", "micro"]]
)
def test_our_state_writers_are_a_layer_again(flags):
    flags = [*flags, "--input-shape", "frames=1,6,8"]
    first, direct = convert(LSTM), convert(LSTM, *flags)
    converted = same(first.path, [floats(1, 6, 8), floats(1, 6, 8)], *flags)
    assert set(converted.operators) <= set(direct.operators)
    assert converted.operators.total() <= direct.operators.total() + 2


def test_a_given_state_and_the_last_one():
    inputs = [tf_keras.Input(shape) for shape in [(None, 3), (4,), (4,)]]
    outputs = tf_keras.layers.LSTM(4, return_state=True)(inputs[0], initial_state=inputs[1:])
    source = convert(export(shake(tf_keras.Model(inputs, outputs)))).path
    calls = [(floats(n, 5, 3), floats(n, 4), floats(n, 4)) for n in (2, 3)]
    assert same(source, calls).operators[FUSED_LSTM] == 1
    assert FUSED_LSTM not in same(source, calls, "--rnn", "loop").operators


@functools.cache
def bare_lstm():
    layers = [tf_keras.Input((4, 3), 1), tf_keras.layers.LSTM(5, return_sequences=True)]
    source = from_saved_model(export(shake(tf_keras.Sequential(layers))))
    assert runtime.operators(source) == {FUSED_LSTM: 1}
    return source


@pytest.mark.parametrize("target", ["interpreter", "compiled", "micro"])
def test_a_bare_lstm_keeps_its_state(target):
    calls = [floats(1, 4, 3)] * 3
    converted = same(bare_lstm(), calls, "--target", target)
    first, second, _ = (y["y0"] for y in converted.run(calls))
    assert np.abs(first - second).max() > 1e-3
    assert (FUSED_LSTM in converted.operators) == (target != "compiled")
    assert "--rnn fused" in converted.summary


@pytest.mark.parametrize("form", ["fused", "loop", "unrolled"])
def test_rnn_starts_each_call_from_zeros(form):
    converted, x = convert(bare_lstm(), "--rnn", form), floats(1, 4, 3)
    converted.matches([x, x], runtime.run(bare_lstm(), converted.named([x])) * 2)


def test_the_cell_state_is_still_clipped_in_a_loop():
    model = runtime.read_model(bare_lstm())
    model.subgraphs[0].operators[0].builtinOptions.cellClip = 0.05
    same(saved(packed(model)), [floats(1, 4, 3)] * 2, "--target", "compiled")


@pytest.mark.parametrize("backwards", [False, True])
def test_our_loops_over_windows_are_one_loop_again(backwards):
    def function(x):
        step = lambda h, row: tf.tanh(h @ weights + row)
        return tf.scan(step, x, tf.zeros([2, 4]), reverse=backwards)

    weights = floats(4, 4, scale=0.5)
    source = convert(export(function, spec(None, 2, 4))).path
    assert runtime.operators(source)["WHILE"] == 3
    again = same(source, [floats(n, 2, 4) for n in (1, 17, 600)])
    assert again.operators == runtime.operators(source)
    pinned = [[floats(20, 2, 4)], "--input-shape", "x0=20,2,4"]
    assert "WHILE" not in same(source, *pinned, "--rnn", "unrolled").operators
    assert "DYNAMIC_UPDATE_SLICE" not in same(source, *pinned, "--target", "micro").operators


def test_tensorflows_loops_run_on_micro():
    layers = [tf_keras.Input((6, 3), 1), tf_keras.layers.GRU(4, return_sequences=True)]
    source = from_saved_model(export(shake(tf_keras.Sequential(layers))))
    assert runtime.operators(source)["SLICE"] == 2
    same(source, [floats(1, 6, 3)], "--target", "micro")


def test_a_cut_goes_by_the_names_of_tensors():
    source, x = classifier_file(), floats(1, 9, 9, 3)
    graph = runtime.read_model(source).subgraphs[0]
    stem = graph.tensors[graph.operators[0].outputs[0]].name.decode()
    front, back = convert(source, "--outputs", stem), convert(source, "--inputs", stem)
    assert front.operators == {"CONV_2D": 1}
    assert front.operators + back.operators == convert(source).operators
    back.matches([front.run([x])[0][stem]], runtime.run(source, front.named([x])))
    last = tensor_names(source)[1][0].decode()
    assert last.endswith((":0", ":1"))
    assert list(convert(source, "--outputs", last).run([x])[0]) == [last]


def test_a_batch_of_1_can_grow():
    source, x = classifier_file(), floats(3, 9, 9, 3)
    converted = convert(source, "--input-shape", "x0=3,9,9,3")
    rows = runtime.run(source, converted.named([row[None] for row in x]))
    converted.matches([x], [{key: np.concatenate([row[key] for row in rows]) for key in rows[0]}])
    refused(source, "so it cannot be", "--input-shape", "x0=1,11,11,3")


def test_a_batch_that_an_operator_would_mix_is_refused():
    mixing = {
        "mean": lambda x: x - tf.reduce_mean(x),
        "rows": lambda x: tf.nn.softmax(tf.reshape(x, [3, 2])),
        "join": lambda x: tf.concat([x, -x], 0),
    }
    for name, function in mixing.items():
        with subtest(name):
            source = convert(export(function, spec(1, 2, 3))).path
            refused(source, "made for a batch size of 1", "--input-shape", "x0=4,2,3")
    name = convert(bare_lstm()).report["signatures"][0]["inputs"][0]["name"]
    refused(bare_lstm(), "made for a batch size of 1", "--input-shape", f"{name}=4,4,3")


def text_file(text):
    return saved(text.encode(), "given.txt")


@functools.cache
def described_file():
    labels, card = (
        text_file("a\nb\nc\nd\n"),
        text_file(json.dumps({"name": "Four", "author": "Us"})),
    )
    flags = ["--labels", f"scores={labels}", "--normalize", "x0=127.5,127.5", "--metadata", card]
    return convert(classifier_file(), *flags, "--output-order", "embedding").path


def described(path):
    """The model's name, the input's mean, and the labels of each output."""
    metadata, archive = (
        inspect(path)["metadata"],
        zipfile.is_zipfile(path) and zipfile.ZipFile(path),
    )
    labels = [
        (y["name"], *(archive.read(file).split() for file in y["files"]))
        for y in metadata["outputs"]
    ]
    used = Counter(file for y in metadata["outputs"] for file in y["files"])
    assert used == Counter(archive.namelist() if archive else [])
    return metadata["name"], metadata["inputs"][0]["mean"], labels


def test_metadata_survives_and_follows_the_outputs():
    source, scores = described_file(), ("scores", [b"a", b"b", b"c", b"d"])
    kept = convert(source, "--quantize", "fp16").path
    assert entries(kept)["TFLITE_METADATA"] == entries(source)["TFLITE_METADATA"]
    more = text_file("\n".join(map(str, range(32))))
    numbers = ("embedding", more.read_bytes().split())
    for flags, outputs in [
        ([], [("embedding",), scores]),
        (["--output-order", "scores"], [scores, ("embedding",)]),
        (["--outputs", "scores"], [scores]),
        (["--outputs", "embedding"], [("embedding",)]),
        (["--labels", f"embedding={more}"], [numbers, scores]),
    ]:
        with subtest(flags):
            assert described(convert(source, *flags).path) == ("Four", [127.5], outputs)


@pytest.mark.parametrize("reach", [1, 3])
def test_metadata_of_a_uint8_input_stays_only_if_it_is_true(reach):
    samples = scratch() / "samples.npz"
    np.savez(samples, x0=np.clip(floats(8, 9, 9, 3, scale=reach), -reach, reach))
    flags = ["--quantize", "int8", "--calibration", samples, "--io-type", "uint8"]
    converted = convert(described_file(), *flags)
    assert ("TFLITE_METADATA" in entries(converted.path)) == (reach == 1)
    assert zipfile.is_zipfile(converted.path) == (reach == 1)
    assert ("are left out" in converted.summary) == (reach != 1)


def test_entries_that_number_the_tensors_are_dropped():
    model = smallest()
    model.metadata = [schema.MetadataT("OfflineMemoryAllocation", 1), schema.MetadataT("mine", 1)]
    model.buffers.append(schema.BufferT(np.arange(20, dtype=np.uint8)))
    found = entries(convert(saved(packed(model))).path)
    assert (found["mine"], "OfflineMemoryAllocation" in found) == (bytes(range(20)), False)


def test_weights_past_2_gib():
    """The source is a sparse file, whose one small constant lies that far in."""
    model, addend, offset = smallest(), floats(1, 4), (1 << 31) + 4096
    graph = model.subgraphs[0]
    model.operatorCodes[0].builtinCode = schema.BuiltinOperator.ADD
    model.buffers.append(schema.BufferT(offset=offset, size=addend.nbytes))
    graph.tensors.append(schema.TensorT(shape=[1, 4], buffer=1, name="addend"))
    graph.operators[0].inputs = [0, 2]
    source = saved(packed(model))
    with source.open("r+b") as file:
        file.seek(offset)
        file.write(addend.tobytes())
    lite, x = runtime.interpreter(convert(source).path), floats(1, 4)
    source.unlink()
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], x)
    lite.invoke()
    assert_close(lite.get_tensor(lite.get_output_details()[0]["index"]), x + addend)
