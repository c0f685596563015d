"""SavedModels of TF1 and TF2: checkpoints, tags, assets and reference variables."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphs import save_tf1, session_outputs, tf1_graph, v1
from harness import (
    call,
    check,
    convert,
    export,
    floats,
    inspect,
    refused,
    save,
    scratch,
    spec,
    trace,
)
from subcases import subtest


def test_variables_with_one_name_keep_their_own_values():
    first, second = (tf.Variable(floats(3), name="dup") for _ in range(2))
    model = export(lambda x: x * first + second, spec(3), track={"a/b.c": first, "z": second})
    check(model, [floats(3)])


def test_keras_3_layers_in_a_module():
    """Their restore op fills copies of the variables that the signature reads."""
    layers = [keras.layers.Dense(3, name="same") for _ in range(2)]
    for layer in layers:
        layer.build((1, 3))
    check(export(lambda x: layers[1](layers[0](x)), spec(2, 3), track=layers), [floats(2, 3)])


def test_a_keras_export_has_one_key_unless_both_are_named():
    model = export(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]))
    assert [s["key"] for s in convert(model).report["signatures"]] == ["serving_default"]
    calls = [call(key, x0=floats(2, 3)) for key in ("serve", "serving_default")]
    both = check(model, calls, "--signature", "serve", "--signature", "serving_default")
    assert both.operators == {"FULLY_CONNECTED": 1}


def test_a_checkpoint_cut_into_shards_and_slices():
    weights, words = tf.Variable(floats(70, 90)), tf.Variable(["a", "", "ccc"] * 9)
    root = tf.train.Checkpoint(weights=weights, words=words)
    serve = trace(lambda x, i: (x @ weights, tf.gather(words, i)), spec(2, 70), [0, 1])
    policy = tf.train.experimental.MaxShardSizePolicy(4000)
    model = scratch() / "model"
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(root, str(model), serve, options)
    assert len(list(model.glob("variables/*.data-*"))) > 5
    check(model, [(floats(2, 70), [26, 1])])


def test_a_signature_without_outputs_still_runs():
    total = tf.Variable(1.0)
    signatures = {
        "add": trace(lambda x: (total.assign_add(x), {})[1], spec()),
        "get": trace(total.read_value),
    }
    check(save(signatures, total), [call("get"), call("add", x0=2.0), call("get")])


def test_functions_that_no_signature_reaches_are_not_decoded():
    root = tf.Module()
    root.unused = tf.function(lambda x: tf.linalg.svd(x), input_signature=[spec(3, 3)])
    model = save(trace(tf.tanh, spec(3)), root)
    file = model / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"\x12\x03Svd", b"\x12\x7fSvd"))
    x = floats(3)
    convert(model).matches([x], [{"y0": np.tanh(x)}])


def test_a_signature_that_is_not_chosen_cannot_stop_conversion():
    with tf1_graph() as session:
        x, sparse = v1.placeholder(tf.float32, [1]), v1.sparse_placeholder(tf.float32)
        signature = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": signature({"x": x}, {"y": -x}),
            "s": signature({"x": sparse}, {"y": x}),
        }
        builder = v1.saved_model.Builder(str(model := scratch() / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    refused(model, "signature `s`: `x` is a sparse or ragged tensor")
    convert(model, "--signature", "serving_default").matches([[5.0]], [{"y": [-5.0]}])


def test_an_annotation_in_text_is_parsed():
    inner = tf.function(lambda x: tf.tanh(x), experimental_implements="placeholder")
    model = export(inner, spec(3))
    saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        if "_implements" in function.attr:
            function.attr["_implements"].s = b'name: "my:Op" attr { key: "k" value { i: 1 } }'
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    assert [fusion["annotation"] for fusion in inspect(model)["fusions"]] == ["my:Op"]


def vocabulary_table(table_type):
    file = scratch() / "words.txt"
    file.write_text("the\ncat\nsat\n")
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        str(file), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return table_type(lines, -1), file


def tf2_lookup():
    table, file = vocabulary_table(tf.lookup.StaticHashTable)
    offset = tf.Variable(np.int64(10))
    model = export(
        lambda x: table.lookup(x) + offset, spec(2, dtype=tf.string), track=[table, offset]
    )
    file.unlink()
    return model


def tf1_lookup(place="saved_model_main_op"):
    with tf1_graph() as session:
        table, file = vocabulary_table(v1.lookup.StaticHashTable)
        x = v1.placeholder(tf.string, [2])
        y = table.lookup(x) + v1.get_variable("offset", initializer=np.int64(10))
        session.run(v1.global_variables_initializer())
        if place != "table_initializer":
            v1.add_to_collection(place, v1.tables_initializer())
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        model = save_tf1(session, {"x0": x}, {"y0": y}, assets_collection=assets)
    file.unlink()
    return model


def looks_up(model):
    return convert(model).matches([["sat", "dog"]], [{"y0": np.int64([12, 9])}])


@pytest.mark.parametrize("place", ["saved_model_main_op", "legacy_init_op", "table_initializer"])
def test_tf1_tables_are_filled_from_assets(place):
    looks_up(tf1_lookup(place))


@pytest.mark.parametrize("make", [tf1_lookup, tf2_lookup])
def test_other_ways_to_hand_over_a_model(make):
    model = make()
    expected = looks_up(model).path.read_bytes()
    links = shutil.copytree(model, scratch() / "links", copy_function=os.symlink)
    text = shutil.copytree(model, scratch() / "text")
    binary = text / "saved_model.pb"
    binary.with_suffix(".pbtxt").write_text(
        text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    )
    binary.unlink()
    for path in (model / "saved_model.pb", links, text):
        with subtest(path):
            assert convert(path).path.read_bytes() == expected, path


@pytest.mark.parametrize("name", ["../saved_model.pb", "/words.txt"])
def test_an_asset_cannot_lie_outside_its_folder(name):
    file = tf2_lookup() / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].asset_file_def[0].filename = name
    file.write_bytes(saved.SerializeToString())
    refused(file.parent, "does not stay inside")


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_tf1_partitioned_variables(use_resource, axis):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [None, 200], "x")
        parts = v1.fixed_size_partitioner(3, axis)
        w = v1.get_variable("w", [200, 7], partitioner=parts, use_resource=use_resource)
        y = x @ tf.convert_to_tensor(w)
        session.run(v1.global_variables_initializer())
        calls = [{"x": floats(2, 200)}]
        model = save_tf1(session, {"x": x}, {"y": y})
        convert(model).matches(calls, session_outputs(session, {"y": y}, calls))


def test_tf1_variables_are_found_under_the_savers_names():
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [3], "x")
        a, b = v1.get_variable("a", [3]), v1.get_variable("b", [3])
        y = x * a + b
        session.run(v1.global_variables_initializer())
        model = save_tf1(session, {"x": x}, {"y": y}, saver=v1.train.Saver({"a": b, "b": a}))
        calls = [{"x": floats(3)}]
        convert(model).matches(calls, session_outputs(session, {"y": y}, calls))


def add_then_read(x, v):
    with tf.control_dependencies([v1.assign_add(v, x)]):
        return v * 2


def read_then_assign(x, v):
    y = v + x
    with tf.control_dependencies([y]):
        return v1.assign(v, x * 3) - y


def scatter(x, v):
    return v1.scatter_add(v1.scatter_update(v, [0], x[:1]), [2], x[2:]) + 0.5


def assign_a_slice(x, v):
    return v[1:].assign(x[:2] + v[:2]) + 0.5


def update_in_a_branch(x, v):
    return tf.cond(x[0] > 0, lambda: v1.assign_sub(v, x) * 2, lambda: x) + 1


def update_in_a_loop(x, v):
    def step(i):
        with tf.control_dependencies([v1.assign_add(v, x * tf.cast(i, tf.float32))]):
            return i + 1

    with tf.control_dependencies(tf.while_loop(lambda i: i < 3, step, [0], parallel_iterations=1)):
        return v + 1


@pytest.mark.parametrize(
    "program",
    [
        add_then_read,
        read_then_assign,
        scatter,
        assign_a_slice,
        update_in_a_branch,
        update_in_a_loop,
    ],
)
def test_tf1_reference_variables_keep_state(program):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [3], "x")
        y = program(x, v1.get_variable("v", [3]))
        session.run(v1.global_variables_initializer())
        model = save_tf1(session, {"x": x}, {"y": y})
        calls = [{"x": sign * np.abs(floats(3))} for sign in (1, -1, 1)]
        convert(model).matches(calls, session_outputs(session, {"y": y}, calls))


def test_tags_choose_the_meta_graph():
    model = scratch() / "model"
    builder = v1.saved_model.Builder(str(model))
    for factor, tags in enumerate([["train"], ["serve"], ["serve", "tpu"]]):
        with tf1_graph() as session:
            x = v1.placeholder(tf.float32, [1])
            signatures = {
                "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": x + factor})
            }
            if factor:
                builder.add_meta_graph(tags, signatures)
            else:
                builder.add_meta_graph_and_variables(session, tags, signatures)
    builder.save()
    for flags, y in [((), 6.0), (("--tags", "train"), 5.0), (("--tags", "tpu,serve"), 7.0)]:
        with subtest(flags):
            convert(model, *flags).matches([[5.0]], [{"y": [y]}])
    refused(model, "`train`, `serve`, `serve,tpu`", "--tags", "tpu")
    convert(model, "--tags", "train", "--outputs", "add").matches([[5.0]], [{"add": [5.0]}])
