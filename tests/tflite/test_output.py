"""The container: names, shapes, versions, shared weights, and weights that are streamed."""

import os
import re
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf

import runtime
from harness import BINARY, call, check, convert, export, floats, refused, save, shake, spec, trace
from subcases import subtest


def variable(*shape):
    return tf.Variable(floats(*shape, scale=0.1))


def versions(converted):
    codes = runtime.read_model(converted.path).operatorCodes
    return {(runtime.BUILTINS[code.builtinCode], code.version) for code in codes}


def test_tensors_carry_signature_names_and_dynamic_dimensions():
    def scores(image, offset):
        return {"total": tf.reduce_sum(image), "scores": tf.tanh(image + offset)}

    model = export(scores, spec(None, 3, name="image"), spec(name="offset"))
    (graph,) = runtime.read_model(convert(model).path).subgraphs
    tensors = {tensor.name.decode(): tensor for tensor in graph.tensors}
    assert len(tensors) == len(graph.tensors)
    assert [graph.tensors[index].name for index in graph.inputs] == [b"image", b"offset"]
    assert [graph.tensors[index].name for index in graph.outputs] == [b"scores", b"total"]
    assert list(tensors["scores"].shape) == [1, 3]
    assert list(tensors["scores"].shapeSignature) == [-1, 3]
    assert tensors["total"].hasRank
    assert tensors["total"].shapeSignature is None


@pytest.mark.parametrize(
    ("function", "example", "operators", "release"),
    [
        (lambda x: x + x, np.float32([1]), [("ADD", 1)], b"1.5.0"),
        (lambda x: x + x, np.int64([1]), [("ADD", 4)], b"2.6.0"),
        # The GPU accelerator gets this cast wrong, so it is hidden at rank 5.
        (lambda x: tf.cast(x, tf.int8), np.int32([-1]), [("CAST", 3), ("RESHAPE", 1)], b"2.8.0"),
        (tf.transpose, floats(2, 2, 2, 2, 2), [("TRANSPOSE", 4)], b"2.3.0"),
    ],
)
def test_versions_follow_types_and_ranks(function, example, operators, release):
    converted = check(export(function, example), [example])
    assert versions(converted) == set(operators)
    model = runtime.read_model(converted.path)
    (metadata,) = model.metadata
    assert metadata.name == b"min_runtime_version"
    assert bytes(model.buffers[metadata.buffer].data) == release.ljust(16, b"\0")


def test_buffers_are_aligned_and_the_bytes_repeat():
    weights = [variable(3, 5), variable(5, 700), variable(700, 900)]
    model = export(
        lambda x: tf.tanh(x @ weights[0]) @ weights[1] @ weights[2], spec(1, 3), track=weights
    )
    first = check(model, [floats(1, 3)]).path.read_bytes()
    assert convert(model).path.read_bytes() == first
    for weight in weights:
        assert first.index(weight.numpy().T.tobytes()) % 16 == 0


def test_equal_weights_are_stored_once():
    first = variable(200, 200)
    weights = [first, tf.Variable(first), variable(200, 200)]

    def layers(*indices):
        return trace(lambda x: [tf.tanh(x + i) @ weights[i] for i in indices], spec(1, 200))

    model = save({"a": layers(0, 1), "b": layers(1, 2)}, weights)
    converted = check(model, [call(key, x0=floats(1, 200)) for key in "ab"])
    assert converted.path.stat().st_size // first.numpy().nbytes == 2


def test_an_equal_checksum_does_not_merge_weights():
    first = floats(100, 100)
    second = bytearray(first.tobytes())
    # Adding the CRC-32C polynomial to the data leaves its checksum as it is.
    for at, byte in enumerate(bytes.fromhex("f176ec0501")):
        second[at] ^= byte
    weights = [tf.Variable(first), tf.Variable(np.frombuffer(second, np.float32).reshape(100, 100))]
    model = export(lambda x: [tf.gather(w, x) for w in weights], np.int32([0]), track=weights)
    check(model, [np.int32([0])], tolerance=0)


@pytest.mark.parametrize("use", [lambda w: w, lambda w: w[:, :300]], ids=["whole", "part"])
def test_damaged_weights_are_caught(use):
    weight = variable(700, 900)
    model = export(lambda x: x @ use(weight), spec(1, 700), track=weight)
    (shard,) = model.glob("variables/*.data-*")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    assert shard.name in refused(model, "checksum")


@pytest.mark.skipif(not os.path.exists("/usr/bin/time"), reason="needs GNU time")
@pytest.mark.parametrize("flags", [[], ["--quantize", "dynamic-int8"]], ids=["float", "int8"])
def test_memory_does_not_grow_with_a_matrix(flags, tmp_path):
    weight = variable(6000, 4000)
    model = export(lambda x: x @ weight, spec(1, 6000), track=weight)
    command = [BINARY, "convert", model, "-o", tmp_path / "model.tflite", *flags]
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], capture_output=True, check=True)
    assert int(done.stderr.split()[-1]) < 64 * 1024


def test_a_dynamic_output_declares_its_largest_size():
    model = export(
        lambda boxes, scores: [
            tf.image.non_max_suppression(boxes, scores, 7),
            tf.where(scores > 0),
            tf.image.non_max_suppression_with_scores(boxes, scores, 5, soft_nms_sigma=0.5),
            tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 99)),
        ],
        spec(20, 4),
        spec(20),
    )
    graph = runtime.read_model(convert(model).path).subgraphs[0]
    sizes = [
        (list(graph.tensors[at].shape), list(graph.tensors[at].shapeSignature))
        for at in graph.outputs
    ]
    assert sizes == [([7], [-1]), ([20, 1], [-1, 1]), *[([5], [-1])] * 2, ([20, 4], [-1, 4])]


def test_tensors_are_named_after_the_source_s_layers():
    L = keras.layers
    layers = [L.Conv2D(40, 3, name="conv"), L.BatchNormalization(), L.ReLU(name="act")]
    layers += [L.Reshape((9, 40)), L.LSTM(4, name="memory"), L.Dense(2, name="head"), L.Softmax()]
    model = export(shake(keras.Sequential([keras.Input((5, 5, 3)), *layers], name="net")))
    (graph,) = runtime.read_model(convert(model).path).subgraphs
    names = [tensor.name.decode() for tensor in graph.tensors]
    assert len(set(names)) == len(names)
    for wanted in [
        "conv/.*/weights",
        "conv/.*/bias",
        "act/Relu",
        "memory/.*/weights",
        "head/BiasAdd",
    ]:
        with subtest(wanted):
            assert any(re.fullmatch(f"net/{wanted}", name) for name in names), wanted
    # A layer is found by its own name, although it was merged with those behind it.
    kept = convert(model, "--quantize", "dynamic-int8", "--keep-float", "conv/")
    assert kept.report["size"] > convert(model, "--quantize", "dynamic-int8").report["size"] + 2000


def test_a_projection_keeps_its_name_when_it_takes_over_the_scale_of_attention():
    x = keras.Input((5, 8), 1)
    model = keras.Model(x, keras.layers.MultiHeadAttention(2, 4, name="attention")(x, x))
    (graph,) = runtime.read_model(convert(export(shake(model))).path).subgraphs
    results = {graph.tensors[op.outputs[0]].name.decode() for op in graph.operators}
    assert any(re.search("attention/query/.*fully_connected", name) for name in results), results


def test_a_tensor_in_a_function_is_named_after_its_call():
    block = tf.function(lambda x: tf.tanh(x, name="act"), autograph=False)

    def serve(x):
        with tf.name_scope("encoder"):
            return tf.exp(block(x))

    (graph,) = runtime.read_model(convert(export(serve, spec(2))).path).subgraphs
    assert [tensor.name for tensor in graph.tensors] == [b"x0", b"encoder/act", b"y0"]
