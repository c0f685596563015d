"""`--inputs` and `--outputs` on a SavedModel, and the cut that an error proposes."""

import re
import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from harness import (
    assert_close,
    attempt,
    check,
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

TEXTS = np.array([[b"Hello, world"], [b"a b c hello"]], object)


def follow_advice(model):
    """The model converted with the flags that its error gives, and that error."""
    error = refused(model, "of the model cannot be converted")
    flags = shlex.split(re.search(r"pass (--.*) to convert the rest", error)[1])
    return convert(model, *flags), error


def only(outputs):
    (y,) = outputs.values()
    return y


def dense(inputs, units):
    weights = tf.Variable(floats(inputs, units))
    return weights, lambda x: tf.matmul(x, weights, name="layer")


@pytest.mark.parametrize("api", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("length", [6, None])
def test_a_text_classifier(api, length):
    L = api.layers
    words = L.TextVectorization(output_sequence_length=length, vocabulary=["a", "b", "hello"])
    layers = [words, L.Embedding(5, 8), L.LSTM(4), L.Dense(2)]
    model = export(shake(api.Sequential([api.Input((1,), dtype="string"), *layers])))
    converted, error = follow_advice(model)
    assert "only the front" in error and f": int64[?,{length or '?'}]`" in error
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in converted.operators
    expected = tensorflow_outputs(model, [TEXTS])
    converted.matches([np.asarray(words(tf.constant(TEXTS)))], expected)


@pytest.mark.parametrize("api", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("mode", ["multi_hot", "count"])
def test_a_bag_of_words_is_supplied_as_one_tensor(api, mode):
    words = api.layers.TextVectorization(output_mode=mode, vocabulary=["a", "b", "hello"])
    model = export(api.Sequential([api.Input((1,), dtype="string"), words, api.layers.Dense(2)]))
    converted, error = follow_advice(model)
    ((bag,),) = (signature["inputs"] for signature in converted.report["signatures"])
    assert bag["shape"] == [None, 4] and attempt(model, "--target", "micro") == error
    x = np.asarray(words(tf.constant(TEXTS))).astype(bag["dtype"])
    converted.matches([x], tensorflow_outputs(model, [TEXTS]))


def test_parsed_examples():
    weights, layer = dense(5, 3)
    features = {
        "a": tf.io.FixedLenFeature([2], tf.float32),
        "b": tf.io.FixedLenFeature([3], tf.float32),
    }

    def serve(examples, shift):
        parsed = tf.io.parse_example(examples, features)
        return layer(tf.concat([parsed["a"] * 2, parsed["b"]], 1)) + shift

    model = export(serve, spec(None, dtype=tf.string), spec(3), track=weights)
    converted, error = follow_advice(model)
    assert re.search(
        r"`a` as `\S+ float32\[\?,2\]` and the feature `b` as `\S+ float32\[\?,3", error
    )
    names = [x["name"] for x in converted.report["signatures"][0]["inputs"]]
    a, b, shift = floats(4, 2), floats(4, 3), floats(3)
    feed = dict(zip(sorted(names), (a, b, shift), strict=True))
    converted.matches([feed], [{"y0": np.hstack([a * 2, b]) @ weights.numpy() + shift}])


def test_an_image_decoder_in_front_and_an_encoder_behind():
    weights, layer = dense(3, 3)

    def serve(file):
        y = layer(tf.image.resize(tf.io.decode_png(file, 3), (4, 4)))
        return {"file": tf.io.encode_png(tf.cast(y, tf.uint8)), "mean": tf.reduce_mean(y)}

    model = export(serve, spec(dtype=tf.string), track=weights)
    converted, error = follow_advice(model)
    assert "the front and the tail" in error
    assert "uint8[?,?,3]" in error and "uint8[4,4,3]" in error
    image = ints(7, 9, 3, low=0, high=99, dtype=np.uint8)
    (expected,) = tensorflow_outputs(model, [tf.io.encode_png(image).numpy()])
    assert_close(converted.run([image])[0]["mean"], expected["mean"])


def test_a_decoder_for_each_file_of_a_batch():
    weights, layer = dense(3, 2)

    def decode(file):
        return tf.image.resize(tf.io.decode_jpeg(file, 3), (4, 4))

    def serve(files):
        return layer(tf.map_fn(decode, files, fn_output_signature=tf.float32))

    converted, error = follow_advice(export(serve, spec(None, dtype=tf.string), track=weights))
    assert "float32[?,4,4,3]" in error
    x = floats(2, 4, 4, 3)
    converted.matches([x], [{"y0": x @ weights.numpy()}])


def test_the_advice_picks_the_signature_and_is_in_inspect():
    weights, layer = dense(3, 3)
    plain = trace(layer, spec(3, 3))
    values = trace(lambda x: tf.linalg.eigvalsh(layer(x)), spec(3, 3))
    model = save({"plain": plain, "values": values}, weights)
    converted, error = follow_advice(model)
    assert "--signature values --outputs layer " in error
    assert [signature["key"] for signature in converted.report["signatures"]] == ["values"]
    assert "--outputs layer" in inspect(model)["problems"][-1]["help"]
    refused(model, "pass --signature", "--outputs", "layer")


def test_no_advice_if_a_layer_would_be_lost():
    weights, layer = dense(3, 3)
    model = export(lambda x: layer(tf.linalg.eigh(layer(x))[1]), spec(3, 3), track=weights)
    assert "--inputs" not in refused(model, "SelfAdjointEigV2")


@pytest.fixture(scope="module")
def nested():
    """A function that is called twice, around a running total."""
    total = tf.Variable(tf.zeros([2]))
    block = tf.function(lambda x: tf.tanh(x + 1, name="act"), autograph=False)

    def serve(x):
        with tf.name_scope("first"):
            x = block(x)
        total.assign_add(x)
        x = tf.add(x, total, name="sum")
        with tf.name_scope("second"):
            return block(x)

    return export(serve, spec(2), track=total)


def test_a_tensor_inside_a_function(nested):
    x = floats(2)
    converted = convert(nested, "--outputs", "first/act:0")
    converted.matches([x], [{"first/act:0": np.tanh(x + 1)}])
    converted = convert(nested, "--inputs", "second/add", "--input-shape", "second/add=2")
    assert_close(only(converted.run([{"second/add": x, "x0": x}])[0]), np.tanh(x))


def test_state_is_kept_and_an_output_keeps_its_name(nested):
    calls = [floats(2) for _ in range(3)]
    results = convert(nested, "--outputs", "y0,sum").run(calls)
    for actual, expected in zip(results, tensorflow_outputs(nested, calls), strict=True):
        assert_close(actual["y0"], expected["y0"])
        assert_close(np.tanh(actual["sum"] + 1), expected["y0"])
    check(nested, calls, "--inputs", "x0")


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--outputs", "act"], "did you mean `first/act`, `second/act`?"),
        (["--outputs", "SECOND"], "`second/act`"),
        (["--outputs", "nothing"], "has no node `nothing`"),
        (["--outputs", "sum:1"], "has no result 1"),
        (["--outputs", "sum,sum"], "named twice"),
        (["--inputs", "sum,sum:0"], "named twice"),
        (["--inputs", "sum", "--outputs", "first/act"], "no output depends on `sum`"),
        (["--inputs", "sum", "--signature", "other"], "no signature `other`"),
    ],
)
def test_wrong_names(nested, flags, text):
    assert text in attempt(nested, *flags)


def test_a_model_of_tensorflow_1():
    v1, path, x = tf.compat.v1, scratch() / "model", floats(1, 3)
    with tf.Graph().as_default(), v1.Session() as session:
        numbers = tf.strings.to_number(text := v1.placeholder(tf.string, [None, 3]))
        y = tf.matmul(numbers, weights := v1.Variable(floats(3, 2)))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), {"text": text}, {"y": y})
        expected = x @ session.run(weights)
    follow_advice(path)[0].matches([x], [{"y": expected}])
