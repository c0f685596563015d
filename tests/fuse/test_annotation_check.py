"""An annotation is compared with its function's body, and the loops of such bodies still fuse."""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf

from annotated import DETECTION, NGRAMS, SPLITS, STRINGS, detector, implements, warp
from harness import check, cli, convert, export, floats, inspect, ints, refused, spec
from subcases import subtest

LSTM, RNN = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"
STEPS, BATCH, FEATURES, UNITS = 7, 2, 5, 4


def product(table, ids):
    return tf.one_hot(ids, table.shape[0]) @ table


def embedding(body=product, rows=40, width=6):
    """Like the three below, it gives a model and its calls."""
    table, look_up = floats(rows, width), implements("embedding_matmul", body)
    model = export(lambda ids: look_up(tf.constant(table), ids), spec(5, dtype=tf.int32))
    return model, [ints(5, low=0, high=rows)]


def warping(body=warp):
    call = floats(1, 6, 8, 3), floats(1, 6, 8, 2, scale=2)
    return export(implements("addons:DenseImageWarp", body), *call), [call]


def unpool(values, indices):
    flat = tf.scatter_nd(tf.reshape(indices, [-1, 1]), tf.reshape(values, [-1]), [48])
    return tf.reshape(flat, [1, 4, 6, 2])


def unpooling(body=unpool):
    attrs = {"pool_size": [2, 2], "strides": [2, 2], "padding": "SAME"}
    call = floats(1, 2, 3, 2), np.arange(0, 48, 4, np.int32).reshape(1, 2, 3, 2)
    return export(implements("addons:MaxUnpooling2D", body, **attrs), *call), [call]


def lstm(gates="ifgo", clip=None):
    @tf.function(experimental_attributes={"api_implements": "lstm_mine", "time_major": True})
    def layer(x, h, c, kernel, recurrent, bias):
        rows = tf.TensorArray(tf.float32, STEPS, element_shape=(BATCH, UNITS))
        for step in tf.range(STEPS):
            z = dict(zip(gates, tf.split(x[step] @ kernel + h @ recurrent + bias, 4, -1)))
            c = tf.sigmoid(z["f"]) * c + tf.sigmoid(z["i"]) * tf.tanh(z["g"])
            if clip:
                c = tf.clip_by_value(c, -clip, clip)
            h = tf.sigmoid(z["o"]) * tf.tanh(c)
            rows = rows.write(step, h)
        return h, rows.stack(), h, c, tf.constant(0.0)

    weights = floats(FEATURES, 4 * UNITS), floats(UNITS, 4 * UNITS), floats(4 * UNITS)
    call = floats(STEPS, BATCH, FEATURES), floats(BATCH, UNITS), floats(BATCH, UNITS, scale=20)
    return export(lambda *xs: layer(*xs, *map(tf.constant, weights))[:4], *call), [call]


def doubled(table, ids):
    return 2 * product(table, ids)


def verdict(converted):
    """The model's one entry of `fusions`, which `inspect` must give too."""
    (fusion,) = converted.report["fusions"]
    flags = [flag for flag in converted.source if flag != "--require-fusion"]
    assert inspect(*flags)["fusions"] == [fusion]
    for text in (converted.summary, cli("inspect", *flags).stdout):
        with subtest(text.partition("\n")[0]):
            assert f"check: {fusion['check']}" in text
            assert fusion.get("check_reason", "") in text
    return fusion


TRUE = {
    "embedding": (embedding, "EMBEDDING_LOOKUP"),
    "large embedding": (lambda: embedding(rows=20_000, width=64), "EMBEDDING_LOOKUP"),
    "warp": (warping, "DenseImageWarp"),
    "unpooling": (unpooling, "MaxUnpooling2D"),
    "lstm": (lstm, LSTM),
}

UNTRUE = {
    "scaled rows": (lambda: embedding(doubled), "EMBEDDING_LOOKUP"),
    "scaled rows of a large table": (lambda: embedding(doubled, 20_000, 64), "EMBEDDING_LOOKUP"),
    "a scale for each column of a large table": (
        lambda: embedding(
            lambda w, i: product(w, i) * np.linspace(1, 2, 96, dtype="f"), 20_000, 96
        ),
        "EMBEDDING_LOOKUP",
    ),
    "a padding row": (
        lambda: embedding(lambda w, i: product(w, i) * tf.cast(i > 0, tf.float32)[:, None]),
        "EMBEDDING_LOOKUP",
    ),
    "added flow": (lambda: warping(lambda image, flow: warp(image, -flow)), "DenseImageWarp"),
    "mirrored indices": (lambda: unpooling(lambda x, i: unpool(x, 47 - i)), "MaxUnpooling2D"),
    "clipped cell": (lambda: lstm(clip=10.0), LSTM),
}


@pytest.mark.parametrize("name", TRUE)
def test_a_true_annotation_agrees(name):
    make, operator = TRUE[name]
    model, calls = make()
    converted = convert(model, "--require-fusion")
    fusion = verdict(converted)
    assert (fusion["fused"], fusion["check"]) == (True, "agrees")
    assert "check_reason" not in fusion
    assert converted.operators[operator] == 1
    if not converted.report["custom_kernels"]:
        check(model, calls, interpreted=False)


@pytest.mark.parametrize("name", UNTRUE)
def test_an_untrue_annotation_is_declined_unless_trusted(name):
    make, operator = UNTRUE[name]
    model, calls = make()
    converted = check(model, calls, interpreted=False)
    fusion = verdict(converted)
    assert (fusion["fused"], fusion["check"]) == (False, "differs")
    assert re.search(rf"{operator} differ by [\d.]+%", fusion["reason"])
    assert operator not in converted.operators
    assert "fusion-declined" in refused(model, fusion["reason"], "--require-fusion")

    trusted = convert(model, "--trust-annotations", "--require-fusion")
    fusion = verdict(trusted)
    assert (fusion["fused"], fusion["check"]) == (True, "unchecked")
    assert "--trust-annotations" in fusion["check_reason"]
    assert trusted.operators[operator] == 1


@pytest.mark.parametrize(("scale", "share"), [(2.0, "50%"), (1.001, "0.1"), (1.00001, None)])
def test_the_difference_is_measured(scale, share):
    fusion = verdict(convert(embedding(lambda w, i: scale * product(w, i))[0]))
    assert fusion["check"] == ("differs" if share else "agrees")
    assert not share or f"differ by {share}" in fusion["check_reason"]


def test_an_lstm_with_other_gates_fuses_by_its_loop():
    model, calls = lstm("igfo")
    converted = check(model, calls)
    fusion = verdict(converted)
    assert (fusion["fused"], fusion["check"]) == (True, "differs")
    assert (converted.operators[LSTM], converted.operators["WHILE"]) == (1, 0)
    assert "Fused by its loop, not its annotation" in converted.summary
    refused(model, "differ by", "--require-fusion")


def simple_cell():
    weights = floats(5 + 3, 16), floats(16), floats(4, 3)
    cell = implements("LSTMCellSimple", lambda x, *_: x[:, :3])
    return export(lambda x: cell(x, *map(tf.constant, weights)), spec(2, 5))


def ngrams():
    body = implements("tftext:Ngrams", lambda x: tf.strings.ngrams(x, 2, "|"), **NGRAMS)
    return export(body, spec(2, 5, dtype=tf.string))


def with_svd(table, ids):
    return product(table, ids) * tf.linalg.svd(table, compute_uv=False)


UNCHECKED = {
    "simple cell": (simple_cell, "a stub by convention"),
    "detection": (lambda: detector(floats(3, 4), **DETECTION), "a stub by convention"),
    "zeros": (lambda: embedding(lambda *_: tf.zeros([5, 6]))[0], "do not depend on its arguments"),
    "zeros_like": (
        lambda: warping(lambda image, _: tf.zeros_like(image))[0],
        "do not depend on its arguments",
    ),
    "kernel only": (ngrams, "only its kernel computes"),
}


@pytest.mark.parametrize("name", UNCHECKED)
def test_what_cannot_be_checked_is_trusted_and_says_why(name):
    make, reason = UNCHECKED[name]
    fusion = verdict(convert(make(), "--require-fusion"))
    assert (fusion["fused"], fusion["check"]) == (True, "unchecked")
    assert re.search(reason, fusion["check_reason"])


def test_a_body_that_cannot_be_evaluated_is_not_trusted():
    model, _ = embedding(with_svd)
    assert re.search("cannot be evaluated.*Svd", refused(model, "--trust-annotations"))
    assert convert(model, "--trust-annotations").operators["EMBEDDING_LOOKUP"] == 1


def test_a_body_that_is_too_large_to_check_is_converted():
    def scaled_in_many_steps(table, ids):
        grow = tf.function(lambda x: functools.reduce(lambda y, _: y * 1.0001, range(90), x))
        return functools.reduce(lambda y, _: grow(y), range(60), product(table, ids))

    converted = check(*embedding(scaled_in_many_steps), tolerance=1e-3, interpreted=False)
    assert (verdict(converted)["fused"], verdict(converted)["check"]) == (False, "unchecked")


@pytest.mark.parametrize(("pool", "strides"), [([3, 3], [2, 2]), ([2, 3], [2, 2])])
def test_unpooling_of_overlapping_windows_is_declined(pool, strides):
    body = implements(
        "addons:MaxUnpooling2D", unpool, pool_size=pool, strides=strides, padding="SAME"
    )
    call = floats(1, 2, 3, 2), np.arange(12, dtype=np.int32).reshape(1, 2, 3, 2) % 5
    assert "overlap" in verdict(check(export(body, *call), [call]))["reason"]


@pytest.mark.parametrize("form", ["loop", "unrolled"])
def test_a_stub_by_convention_is_never_the_model(form):
    refused(simple_cell(), "its body is only a stub", "--rnn", form)


def test_a_body_that_ignores_its_arguments_is_never_the_model():
    model, _ = warping(lambda image, _: tf.zeros_like(image))
    refused(model, "its body is only a stub", "--portable")


@pytest.mark.parametrize(
    ("rank", "flags", "reason"), [(2, [], "must have rank 4"), (4, ["--portable"], "portable")]
)
def test_an_error_in_a_declined_body_leads_with_why_it_was_declined(rank, flags, reason):
    body = implements("addons:DenseImageWarp", lambda x, y: x + tf.linalg.svd(y)[1])
    error = refused(export(body, *[spec(*[2] * rank)] * 2), "Svd", *flags)
    assert error.startswith("error[fusion-declined]")
    assert reason in error.splitlines()[0]


def test_sgnn_in_float64_fuses():
    def project(values, splits):
        hashes = tf.cast(tf.strings.to_hash_bucket_fast(values, 1000), tf.float64)
        rows = tf.ragged.row_splits_to_segment_ids(splits)
        return tf.math.segment_mean(hashes[:, None] * [11, -7, 5], rows)

    name = "tftext:custom:SgnnProjection"
    project = implements(name, project, buckets=1000, hash_seed=[11, -7, 5])
    converted = convert(export(project, STRINGS, SPLITS), "--require-fusion")
    assert converted.operators == {name: 1, "CAST": 1}
    assert converted.report["signatures"][0]["outputs"][0]["dtype"] == "float64"
    assert "the kernel computes in float32" in converted.summary


def loop(read, axis, length, backwards=False):
    """A simple RNN whose step reads `read(x, step, n)`, and its calls."""
    weights = floats(FEATURES, UNITS, scale=0.5), floats(UNITS, UNITS, scale=0.5), floats(UNITS)

    @tf.function
    def layer(x):
        kernel, recurrent, bias = map(tf.constant, weights)
        n = length or tf.shape(x)[axis]
        h, steps = tf.zeros([BATCH, UNITS]), tf.range(n - 1, -1, -1) if backwards else tf.range(n)
        for step in steps:
            h = tf.tanh(read(x, step, n) @ kernel + h @ recurrent + bias)
        return h

    def shape(steps):
        return (steps, BATCH, FEATURES) if axis == 0 else (BATCH, steps, FEATURES)

    calls = [floats(*shape(length or steps)) for steps in (5, 1, 9)]
    return export(layer, spec(*shape(length))), calls


READS = {
    "x[step]": (lambda x, step, n: x[step], 0, False),
    "x[:, step]": (lambda x, step, n: x[:, step], 1, False),
    "x[n - 1 - step]": (lambda x, step, n: x[n - 1 - step], 0, False),
    "x[:, -1 - step]": (lambda x, step, n: x[:, -1 - step], 1, False),
    "counting down": (lambda x, step, n: x[step], 0, True),
    "gather": (lambda x, step, n: tf.gather(x, step, axis=1), 1, False),
    "gather back": (lambda x, step, n: tf.gather(x, n - 1 - step), 0, False),
    "span": (lambda x, step, n: tf.squeeze(x[:, step : step + 1], 1), 1, False),
    "slice": (lambda x, step, n: tf.squeeze(tf.slice(x, [step, 0, 0], [1, -1, -1]), 0), 0, False),
}
DYNAMIC_LENGTH = [
    "x[step]",
    "x[:, step]",
    "x[:, -1 - step]",
    "gather",
    "gather back",
    "span",
    "slice",
]


@pytest.mark.parametrize(
    ("name", "length"),
    [(name, STEPS) for name in READS] + [(name, None) for name in DYNAMIC_LENGTH],
)
def test_a_hand_written_loop_fuses(name, length):
    read, axis, backwards = READS[name]
    converted = check(*loop(read, axis, length, backwards), "--require-fusion", interpreted=False)
    assert (converted.operators[RNN], converted.operators["WHILE"]) == (1, 0)


@pytest.mark.parametrize(
    "read", [lambda x, step, n: x[step // 2], lambda x, step, n: x[step - 1]], ids=["half", "wraps"]
)
def test_a_read_that_is_not_row_by_row_keeps_its_meaning(read):
    converted = check(*loop(read, 0, STEPS), interpreted=False)
    assert converted.operators["WHILE"] == 1
