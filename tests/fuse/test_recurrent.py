"""Recurrent layers in the default form: what fuses, what stays a loop, and why."""

import numpy as np
import pytest
import tensorflow as tf

from harness import check, export, floats, ints, refused, shake, spec
from layers import APIS, DYNAMIC, FIXED, LSTM, RNN, SEQUENCES, build, define, reasons

each_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
each_shape = pytest.mark.parametrize("shape", [FIXED, DYNAMIC], ids=["fixed", "dynamic"])


def twice(layer, x):
    return layer(layer(x))


def decoded(L, source, target):
    _, *state = L.LSTM(4, return_state=True)(source)
    return L.LSTM(4, return_state=True, **SEQUENCES)(target, initial_state=state)


FUSED = {
    "last": (lambda L, x: L.LSTM(4)(x), {LSTM: 1}),
    "stacked": (lambda L, x: L.LSTM(3)(L.LSTM(4, **SEQUENCES)(x)), {LSTM: 2}),
    "backwards": (lambda L, x: L.LSTM(4, go_backwards=True, **SEQUENCES)(x), {LSTM: 1}),
    "bidirectional": (
        lambda L, x: L.Bidirectional(L.LSTM(4, return_state=True, **SEQUENCES))(x),
        {LSTM: 2},
    ),
    "called twice": (lambda L, x: twice(L.LSTM(5, **SEQUENCES), x), {LSTM: 2}),
    "no bias": (lambda L, x: L.LSTM(4, use_bias=False)(x), {LSTM: 1}),
    "dropout": (lambda L, x: L.LSTM(4, dropout=0.2, recurrent_dropout=0.3)(x), {LSTM: 1}),
    "cell": (lambda L, x: L.RNN(L.LSTMCell(4), return_state=True, **SEQUENCES)(x), {LSTM: 1}),
    "one unit": (lambda L, x: L.LSTM(1, **SEQUENCES)(x), {LSTM: 1}),
    "relu": (lambda L, x: L.LSTM(4, "relu")(x), {LSTM: 1}),
    "simple": (lambda L, x: L.SimpleRNN(4, return_state=True, **SEQUENCES)(x), {RNN: 1}),
    "simple relu": (lambda L, x: L.SimpleRNN(4, "relu", use_bias=False)(x), {RNN: 1}),
    "simple linear": (lambda L, x: L.SimpleRNN(4, None, go_backwards=True)(x), {RNN: 1}),
}


def assert_fused(converted, operators):
    found = {name: converted.operators[name] for name in (LSTM, RNN, "WHILE")}
    assert found == {LSTM: 0, RNN: 0, "WHILE": 0} | operators


@each_api
@each_shape
@pytest.mark.parametrize("name", FUSED)
def test_fuses(name, shape, api):
    function, operators = FUSED[name]
    assert_fused(check(*build(api, function, shape), "--require-fusion"), operators)


@each_api
@each_shape
def test_an_encoder_starts_a_decoder(shape, api):
    assert_fused(check(*build(api, decoded, shape, shape)), {LSTM: 2})


@each_api
def test_a_stacked_decoder_attends_to_its_encoder(api):
    def function(L, source, target):
        encoded, *state = L.LSTM(4, return_state=True, **SEQUENCES)(source)
        decoded = L.LSTM(4, **SEQUENCES)(L.LSTM(4, **SEQUENCES)(target, initial_state=state))
        return L.Concatenate()([decoded, L.AdditiveAttention()([decoded, encoded])])

    assert_fused(check(*build(api, function, DYNAMIC, DYNAMIC)), {LSTM: 3})


@each_api
def test_dropout_leaves_no_state_behind(api):
    model, calls = build(api, FUSED["dropout"][0], FIXED)
    assert check(model, calls).operators == {"FILL": 2, LSTM: 1, "STRIDED_SLICE": 1}


@each_api
@each_shape
def test_the_state_comes_in_and_goes_out(shape, api):
    def function(L, x, h, c):
        return L.LSTM(4, return_state=True, **SEQUENCES)(x, initial_state=[h, c])

    assert_fused(check(*build(api, function, shape, (shape[0], 4), (shape[0], 4))), {LSTM: 1})


@each_api
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("name", ["LSTM", "SimpleRNN"])
def test_the_input_and_the_state_broadcast_against_each_other(name, sequences, api):
    def function(L, x, h):
        layer = getattr(L, name)(4, return_sequences=sequences)
        return layer(x, initial_state=[h, h] if name == "LSTM" else [h])

    model, _ = build(api, function, DYNAMIC, (None, 4))
    calls = [(floats(n, 3, 5), floats(m, 4)) for n, m in [(2, 2), (1, 3), (5, 1), (1, 1)]]
    assert_fused(check(model, calls), {LSTM if name == "LSTM" else RNN: 1})


@each_api
@pytest.mark.parametrize(
    ("layer", "operators"), [("LSTM", {LSTM: 1}), ("SimpleRNN", {RNN: 1}), ("GRU", {"WHILE": 1})]
)
def test_a_stateful_layer_carries_its_state_over(layer, operators, api):
    model, calls = build(api, lambda L, x: getattr(L, layer)(4, stateful=True)(x), FIXED)
    assert_fused(check(model, calls), operators)


def test_time_major():
    model, calls = build(
        APIS["keras2"], lambda L, x: L.LSTM(4, time_major=True, **SEQUENCES)(x), DYNAMIC
    )
    converted = check(model, calls)
    assert_fused(converted, {LSTM: 1})
    assert "TRANSPOSE" not in converted.operators


@each_api
@pytest.mark.parametrize("batch", [1, 2])
def test_a_plain_layer_is_three_operators(batch, api):
    model, calls = build(api, lambda L, x: L.LSTM(4, **SEQUENCES)(x), (batch, 7, 5))
    assert check(model, calls).operators == {"FILL": 2, LSTM: 1}


@each_api
def test_the_cell_is_not_clipped(api):
    x = api.Input(batch_shape=(1, 60, 1))
    model = api.Model(x, api.layers.LSTM(1, **SEQUENCES)(x))
    model.set_weights([np.float32([[0, 0, 3, 0]]), np.zeros((1, 4)), np.float32([6, 6, 0, 1])])
    check(export(model), [np.float32([1] * 30 + [-1] * 30).reshape(1, 60, 1)], tolerance=1e-3)


@each_api
@pytest.mark.parametrize("batch", [2, None])
def test_an_op_with_a_run_time_size_comes_before_the_layer(batch, api):
    """A state that the runtime sized too early would be overrun here."""
    layer = api.layers.LSTM(16, return_state=True)
    layer(floats(1, 1, 5))

    def serve(x, keep):
        return layer(tf.boolean_mask(x, keep, axis=0 if batch is None else 1))

    model = export(serve, spec(batch, None, 5), spec(None, dtype=tf.bool), track=shake(layer))
    calls = [(floats(batch or n, n, 5), np.arange(n) != 1) for n in (1, 30, 3, 60)]
    assert_fused(check(model, calls), {LSTM: 1})


@each_api
def test_weights_that_are_transposed_once_survive_a_resized_state(api):
    layer = api.layers.LSTM(8, **SEQUENCES)
    layer(floats(1, 1, 8))
    few, many = (tf.constant(floats(count, 8, 8, scale=0.3)) for count in (2, 5))
    mix = lambda x, weights: tf.reduce_sum(x[:, None] @ weights, 1)
    serve = lambda x: mix(layer(mix(x, few)), many)
    model = export(serve, spec(None, None, 8), track=shake(layer))
    calls = [floats(*size, 8) for size in [(1, 1), (1, 1), (2, 3), (40, 5), (1, 30), (1, 1)]]
    assert_fused(check(model, calls), {LSTM: 1})


@each_api
def test_a_layer_inside_a_loop_starts_afresh_each_time(api):
    layer = api.layers.LSTM(4)
    layer(floats(*FIXED))
    model = export(lambda x: tf.map_fn(layer, x), spec(3, *FIXED), track=shake(layer))
    assert_fused(check(model, [floats(3, *FIXED) for _ in range(2)]), {LSTM: 1, "WHILE": 1})


LOOPS = {
    "gru": (lambda L, x: L.GRU(4, return_state=True, **SEQUENCES)(x), "GRU"),
    "classic gru": (lambda L, x: L.GRU(4, reset_after=False, go_backwards=True)(x), "GRU"),
    "hard gates": (lambda L, x: L.LSTM(4, recurrent_activation="hard_sigmoid")(x), ""),
    "softsign": (lambda L, x: L.LSTM(4, "softsign", **SEQUENCES)(x), "sigmoid(o) · act(c)"),
    "sigmoid rnn": (lambda L, x: L.SimpleRNN(4, "sigmoid")(x), "the next state is not"),
    "two cells": (lambda L, x: L.RNN([L.LSTMCell(4), L.LSTMCell(3)])(x), "4 states"),
}


@each_api
@each_shape
@pytest.mark.parametrize("name", LOOPS)
def test_stays_a_loop_and_says_why(name, shape, api):
    function, reason = LOOPS[name]
    converted = check(*build(api, function, shape))
    assert not converted.operators.keys() & {LSTM, RNN}
    assert [entry["fused"] for entry in converted.report["fusions"]] == [False]
    assert reason in reasons(converted)


@each_api
def test_a_gru_takes_its_state_at_any_batch_size(api):
    def function(L, x, h):
        return L.GRU(4, return_state=True, **SEQUENCES)(x, initial_state=h)

    check(*build(api, function, DYNAMIC, (None, 4)))


@each_api
@pytest.mark.parametrize("shape", [(2, 3, 5, 5, 2), (None, None, 5, 5, 2)])
def test_a_convolutional_lstm_is_a_loop(shape, api):
    model, calls = build(api, lambda L, x: L.ConvLSTM2D(3, 3, **SEQUENCES)(x), shape)
    assert "convolutional" in reasons(check(model, calls))


@each_api
@pytest.mark.parametrize("shape", [(2, 6), (None, None)])
@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN", "Bidirectional"])
def test_a_mask_is_never_dropped(name, shape, api):
    L = api.layers
    both = name == "Bidirectional"
    layer = (
        L.Bidirectional(L.LSTM(3, **SEQUENCES))
        if both
        else getattr(L, name)(3, return_state=True, **SEQUENCES)
    )
    embed = L.Embedding(4, 2, mask_zero=True)
    model = export(shake(define(api, lambda _, x: layer(embed(x)), shape, dtype="int32")))
    calls = [ints(*(fixed or n for fixed in shape), low=0, high=4) for n in (3, 40, 1)]
    assert "mask" in reasons(check(model, calls))
    refused(model, "mask", "--require-fusion")


UNITS = 3
sigmoid, tanh = tf.sigmoid, tf.tanh


def lstm_step(x, h, c, w, *, gates=None, cell=None, output=None):
    i, f, g, o = gates(x, h, c, w) if gates else tf.split(x @ w[:2] + h @ w[2:5] + w[5], 4, 1)
    c = cell(i, f, g, c) if cell else sigmoid(f) * c + sigmoid(i) * tanh(g)
    return output(o, c) if output else sigmoid(o) * tanh(c), c


def joined(x, h, _, w):
    """The spelling of TensorFlow 1's BasicLSTMCell."""
    i, g, f, o = tf.split(tf.concat([x, h], 1) @ w[:5] + w[5], 4, 1)
    return i, f + 1.0, g, o


def sliced(x, h, _, w):
    total = (w[5] - h @ w[2:5]) * 0.5 + x @ w[:2]
    return [total[:, k * UNITS : (k + 1) * UNITS] for k in (3, 0, 2, 1)]


def peephole(x, h, c, w):
    i, f, g, o = sliced(x, h, c, w)
    return i, f + c * 0.3, g, o


def recurs_on_c(x, _, c, w):
    return sliced(x, c, c, w)


def every_other(x, h, _, w):
    total = x @ w[:2] + h @ w[2:5]
    return [total[:, k::4] for k in range(4)]


def handwritten(collect=lambda h, c: h, steps=5, row=lambda t: t, **variant):
    w = tf.constant(floats(6, 4 * UNITS))

    def serve(x, h, c):
        def step(t, h, c, rows):
            h, c = lstm_step(tf.gather(x, row(t)), h, c, w, **variant)
            return t + 1, h, c, rows.write(t, collect(h, c))

        blank = tf.TensorArray(tf.float32, steps)
        t, h, c, rows = tf.while_loop(lambda t, *_: t < steps, step, (0, h, c, blank))
        return t, h, c, rows.stack()

    inputs = lambda: (floats(5, 2, 2), floats(2, UNITS), floats(2, UNITS))
    return check(export(serve, *inputs()), [inputs() for _ in range(3)])


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"gates": joined},
        {"gates": sliced},
        {"steps": 3},
        {"row": lambda t: 4 - t},
        {"row": lambda t: 3 - t, "steps": 4},
        {"cell": lambda i, f, g, c: tanh(g) * sigmoid(i) + c * sigmoid(f)},
    ],
)
def test_a_handwritten_cell_fuses_however_it_is_spelled(variant):
    assert_fused(handwritten(**variant), {LSTM: 1})


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ({"gates": peephole}, "a gate's input is not"),
        ({"gates": every_other}, "a gate's input is not"),
        ({"gates": lambda x, h, c, w: sliced(x * x, h, c, w)}, "one row of one input"),
        ({"gates": lambda x, h, c, w: sliced(x, h + c, c, w)}, "one row of one input"),
        ({"gates": recurs_on_c}, "gates and one state"),
        ({"row": lambda t: t // 2}, "one row of one input"),
        (
            {"cell": lambda i, f, g, c: sigmoid(f) * c + sigmoid(i) * tanh(g) + 0.01},
            "the cell state is not",
        ),
        (
            {"cell": lambda i, f, g, c: sigmoid(f) * c - sigmoid(i) * tanh(g)},
            "the cell state is not",
        ),
        (
            {"cell": lambda i, f, g, c: sigmoid(f) * c + sigmoid(i) * tf.nn.relu(g)},
            "the cell state is not",
        ),
        ({"output": lambda o, c: sigmoid(o) * c}, "the output is not"),
        ({"collect": lambda h, c: c}, "gives more than"),
        ({"collect": lambda h, c: tf.reshape(h, [UNITS, 2])}, "gives more than"),
    ],
)
def test_a_near_miss_stays_a_loop(variant, reason):
    converted = handwritten(**variant)
    assert_fused(converted, {"WHILE": 1})
    assert reason in reasons(converted)


@pytest.mark.parametrize("time_major", [False, True])
def test_an_independently_recurrent_lstm_fuses(time_major):
    attributes = {"api_implements": "indy_lstm_1", "time_major": time_major, "go_backwards": False}

    @tf.function(experimental_attributes=attributes, autograph=False)
    def layer(x, h, c, kernel, recurrent, bias):
        rows = []
        for row in tf.unstack(x, axis=int(not time_major)):
            from_x = tf.split(row @ kernel + bias, 4, 1)
            i, f, g, o = (part + h * recurrent[:, k] for k, part in enumerate(from_x))
            c = sigmoid(f) * c + sigmoid(i) * tanh(g)
            h = sigmoid(o) * tanh(c)
            rows.append(h)
        return h, tf.stack(rows, int(not time_major)), h, c, tf.constant(1.0)

    weights = [tf.constant(floats(*shape)) for shape in ((5, 12), (3, 4), (12,))]
    batch = 7 if time_major else 2
    inputs = lambda: (floats(*FIXED), floats(batch, 3), floats(batch, 3))
    model = export(lambda x, h, c: layer(x, h, c, *weights), *inputs())
    assert_fused(check(model, [inputs() for _ in range(3)]), {LSTM: 1})
