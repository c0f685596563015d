"""The forms that are faster on XNNPACK, and its float16 arithmetic, on the real runtimes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

import integers
import runtime
import targets
from harness import check, convert, export, floats, ints, refused, spec, tensorflow_outputs
from quantized import relative_error, stack

L = keras.layers


def outside(converted):
    """The operators that XNNPACK leaves to LiteRT."""
    model = Interpreter(str(converted.path))
    model.allocate_tensors()
    operators = model._get_ops_details()
    makers = {y: op for op in operators if op["op_name"] != "DELEGATE" for y in op["outputs"]}
    inside = set()
    for partition in (op for op in operators if op["op_name"] == "DELEGATE"):
        pending = list(partition["outputs"])
        while pending:
            y = pending.pop()
            if y in makers and y not in partition["inputs"] and makers[y]["index"] not in inside:
                inside.add(makers[y]["index"])
                pending += list(makers[y]["inputs"])
    return {op["op_name"] for op in makers.values() if op["index"] not in inside}


def weights(*shape):
    return floats(*shape, scale=shape[0] ** -0.5)


def is_right_on_the_gpu(converted, calls, expected):
    """A file without a target must be right there, if it says that it runs there."""
    if "gpu" in converted.report["runs_on"]:
        converted.matches_on("gpu", calls, expected)


FORMS = {
    "index": ((2, 3, 64, 130), lambda x: tf.abs(x)[:, -1]),
    "split": ((64, 300), lambda x: tf.split(tf.abs(x), [100, 50, 150], 1)),
    "unstack": ((70, 130, 2), lambda x: tf.unstack(tf.abs(x), axis=2)),
    "interleave": ((130, 130), lambda x: tf.stack([x, tf.abs(x)], 2)),
    "mirror": ((1, 40, 30, 16), lambda x: tf.pad(x, [[0, 0], [1, 7], [2, 0], [0, 0]], "REFLECT")),
    "broadcast": ((40, 1, 30), lambda x: tf.broadcast_to(tf.abs(x), [2, 40, 9, 30])),
    "tile": ((40, 30, 1), lambda x: tf.tile(x, [1, 1, 20])),
    "log_softmax": ((40, 500), tf.nn.log_softmax),
}


@pytest.mark.parametrize("name", FORMS)
def test_large_operators_stay_inside(name):
    shape, function = FORMS[name]
    model, calls = export(function, spec(*shape)), [floats(*shape), floats(*shape)]
    converted = check(model, calls, interpreted=False)
    assert not outside(converted) and outside(convert(model, "--no-optimize"))
    is_right_on_the_gpu(converted, calls, tensorflow_outputs(model, calls))


@pytest.mark.parametrize("target", ["interpreter", "compiled", "gpu"])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_decoder_with_a_stacked_cache(target, batch):
    layers = [[weights(128, 128) for _ in range(4)] for _ in range(3)]

    def step(cache, position, x):
        kept = []
        for index, (*projections, out) in enumerate(layers):
            both = cache[:, index]
            q, *new = (tf.reshape(x @ w, (batch, 1, 2, 64)) for w in projections)
            k, v = (dynamic_update_slice(both[:, n], new[n], [0, position, 0, 0]) for n in (0, 1))
            kept.append(tf.stack([k, v], 1))
            shares = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", q, k) * 0.125)
            x += tf.reshape(tf.einsum("bhqk,bkhd->bqhd", shares, v), (batch, 128)) @ out
        return {"y": x, "cache": tf.stack(kept, 1)}

    shape = (batch, 3, 2, 130, 2, 64)
    calls = [(floats(*shape), np.int32(at), floats(batch, 128)) for at in (0, 77, 200, -3)]
    compiled = tf.function(step, jit_compile=True, autograph=False)
    expected = [compiled(*call) for call in calls]
    converted = convert(export(step, *calls[0]), "--target", target)
    converted.matches(calls, expected, interpreted=False)
    if target == "gpu":
        assert converted.operators["DYNAMIC_UPDATE_SLICE"] == 7
    else:
        assert converted.operators["GATHER_ND"] == 6 and "BATCH_MATMUL" not in converted.operators
        is_right_on_the_gpu(converted, calls, expected)


@pytest.mark.parametrize(
    "pick",
    [
        lambda logits, at: logits[:, at[0, 0]],
        lambda logits, at: tf.gather(logits, at, batch_dims=1),
        lambda logits, at: tf.slice(logits, [0, at[1, 0], 0], [2, 2, 300]),
    ],
)
def test_only_the_picked_tokens_get_logits(pick):
    hidden, words = weights(16, 16), weights(16, 300)
    calls = [(floats(2, 20, 16), ints(2, 3, low=0, high=18)) for _ in range(3)]
    model = export(lambda x, at: pick(tf.tanh(x + x @ hidden) @ words, at), *calls[0])
    work = [
        sum(layer["work"] for layer in made.report["layers"])
        for made in (check(model, calls), convert(model, "--no-optimize"))
    ]
    assert 5 * work[0] < work[1]


def encoder(tokens, width, outlier=0):
    x = y = keras.Input((tokens, width), 1)
    y += np.float32([outlier] + [0] * (width - 1))
    for _ in range(2):
        normed = L.LayerNormalization()(
            y - y[..., :1] * np.float32([1] + [0] * (width - 1)) if outlier else y
        )
        y += L.MultiHeadAttention(4, width // 4)(normed, normed)
        y += L.Dense(width)(L.Dense(4 * width, "relu")(normed))
    return export(keras.Model(x, L.LayerNormalization()(y[..., 1:])))


def test_attention_in_int8_stays_inside():
    model, calls = encoder(130, 128), [floats(1, 130, 128) for _ in range(4)]
    converted = integers.quantize(model, {"arr_0": floats(20, 130, 128)})
    assert not integers.float_tensors(converted)
    assert {"SOFTMAX"} <= outside(converted) <= {"SOFTMAX", "RSQRT", "ADD"}
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls)) > 25


def test_a_noisy_transformer_gets_float_activations_and_not_16_bits():
    model, calls = encoder(4, 448, outlier=500), [floats(1, 4, 448) for _ in range(3)]
    samples = {"arr_0": floats(20, 4, 448)}
    converted = integers.quantize(model, samples)
    assert "as with --quantize dynamic-int8" in converted.summary
    assert (
        converted.path.read_bytes()
        == convert(model, "--quantize", "dynamic-int8").path.read_bytes()
    )
    figures = integers.decibels(converted.run(calls), tensorflow_outputs(model, calls))
    assert min(figures.values()) > 25
    wide = integers.quantize(model, samples, "--min-snr", "20")
    assert wide.report["quantization"]["lifted"] and not integers.float_tensors(wide)


def test_the_summary_names_what_stays_outside_if_it_matters():
    kernel = weights(64, 64)
    note = "XNNPACK does not run these operators"
    slow = convert(export(lambda x: (x @ kernel) ** x, spec(20_000, 64)))
    assert outside(slow) == {"POW"} and note in slow.summary and "1 POW" in slow.summary
    assert note not in convert(export(lambda x: (x @ kernel) ** x, spec(20, 64))).summary


def in_float16(converted, calls):
    """This forces what the mark asks for, so that processors without float16 arithmetic emulate it."""
    return targets.run("compiled_half", converted.path, converted.named(calls)).results()


def test_float16_arithmetic_is_marked_when_it_is_safe():
    layers = L.Rescaling(300), L.Dense(64), L.LayerNormalization(), L.Dense(64, "relu"), L.Dense(10)
    model, calls = stack((8, 64), *layers, batch=1), [floats(1, 8, 64) for _ in range(4)]
    flags = integers.flags_for({"arr_0": floats(20, 8, 64)}, "fp16")
    plain, marked = convert(model, *flags), convert(model, *flags, "--float16-arithmetic")
    for converted, mark in (plain, None), (marked, b"fp16accfp16"):
        file = runtime.read_model(converted.path)
        entries = {entry.name: bytes(file.buffers[entry.buffer].data) for entry in file.metadata}
        assert entries.get(b"reduced_precision_support") == mark
    expected = tensorflow_outputs(model, calls)
    ((name, figure),) = integers.decibels(in_float16(marked, calls), expected).items()
    assert 40 < marked.report["float16"]["outputs"][0]["snr_db"] < figure + 2
    assert figure < integers.decibels(marked.run(calls), expected)[name]
    # The squares of the norm overflow without the safe form.
    assert not integers.decibels(in_float16(plain, calls), expected)[name] > 10
    assert relative_error(marked.run(calls)[0][name], expected[0][name].numpy()) < 2e-3


def test_float16_arithmetic_is_refused_when_it_is_not():
    kernel = weights(64, 64)
    model = export(lambda x: tf.sin((x @ kernel) * 900), spec(1, 64))
    flags = integers.flags_for({"arr_0": floats(20, 64)}, "fp16")
    refused(model, "too far off on the samples: output `y0` has", *flags, "--float16-arithmetic")
    refused(model, "needs samples", "--quantize", "fp16", "--float16-arithmetic")
    refused(model, "only for --quantize fp16", "--float16-arithmetic")
    refused(model, "only for --target", *flags, "--float16-arithmetic", "--target", "gpu")
