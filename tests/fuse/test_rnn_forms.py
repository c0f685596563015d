"""Each `--rnn` form on the runtime that it is meant for."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.compiled_model import CompiledModel
from tflite_micro.python.tflite_micro import runtime as micro

import runtime
from harness import assert_close, check, convert, export, floats, refused, spec, tensorflow_outputs
from layers import APIS, DYNAMIC, FIXED, LSTM, SEQUENCES, build, reasons
from subcases import subtest

each_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)

MODELS = {
    "lstm": lambda L, x: L.Dense(2)(L.LSTM(3)(L.LSTM(4, **SEQUENCES)(x))),
    "lstm with state": lambda L, x: L.LSTM(4, return_state=True, **SEQUENCES)(x),
    "bidirectional": lambda L, x: L.Bidirectional(L.LSTM(4, **SEQUENCES))(x),
    "gru": lambda L, x: L.GRU(4, return_state=True, **SEQUENCES)(x),
    "simple": lambda L, x: L.SimpleRNN(4, **SEQUENCES)(x),
}


def has_variable_tensor(converted):
    subgraphs = runtime.read_model(converted.path).subgraphs
    return any(tensor.isVariable for subgraph in subgraphs for tensor in subgraph.tensors)


def assert_runs(run, calls, results):
    """`run` takes the inputs, and gives the outputs in the order of their names."""
    for inputs, wanted in zip(calls, results, strict=True):
        wanted = [wanted[name].numpy() for name in sorted(wanted)]
        for actual, expected in zip(run(inputs, wanted), wanted, strict=True):
            assert_close(actual, expected)


def on_micro(converted):
    interpreter = micro.Interpreter.from_file(str(converted.path), arena_size=1 << 20)

    def run(inputs, wanted):
        interpreter.set_input(inputs[0], 0)
        interpreter.invoke()
        return [interpreter.get_output(index) for index in range(len(wanted))]

    return run


@each_api
@pytest.mark.parametrize("name", MODELS)
def test_tflite_micro(name, api):
    model, calls = build(api, MODELS[name], (2, 12, 5))
    expected = tensorflow_outputs(model, calls)
    for form in ["unrolled"] if name in ("gru", "simple") else ["unrolled", "fused"]:
        with subtest(form):
            converted = convert(model, "--rnn", form).matches(calls, expected)
            assert (LSTM in converted.operators) == (form == "fused")
            assert not converted.operators.keys() & {"WHILE", "SHAPE"}
            assert_runs(on_micro(converted), calls, expected)


@each_api
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("steps", [7, 600])
def test_the_loop_form_runs_as_a_compiled_model(name, steps, api):
    model, calls = build(api, MODELS[name], (2, steps, 5))
    converted = convert(model, "--rnn", "loop", "--require-fusion")
    assert not has_variable_tensor(converted)
    compiled = CompiledModel.from_file(str(converted.path))
    sources, results = compiled.create_input_buffers(0), compiled.create_output_buffers(0)

    def run(inputs, wanted):
        sources[0].write(inputs[0])
        compiled.run_by_index(0, sources, results)
        return [r.read(w.size, np.float32).reshape(w.shape) for r, w in zip(results, wanted)]

    assert_runs(run, calls, tensorflow_outputs(model, calls))


@each_api
def test_the_loop_form_takes_any_batch_and_length(api):
    converted = check(*build(api, MODELS["bidirectional"], DYNAMIC), "--rnn", "loop")
    assert LSTM not in converted.operators
    assert "--rnn loop" in reasons(converted)


@each_api
@pytest.mark.parametrize(("kind", "states"), [("LSTM", 2), ("SimpleRNN", 1), ("GRU", 1)])
def test_no_steps_give_zeros_as_the_last_output_and_keep_the_state(kind, states, api):
    def layer(L, x, *first):
        return getattr(L, kind)(4, return_state=True)(x, initial_state=list(first))

    model, _ = build(api, layer, (2, None, 5), *[(2, 4)] * states)
    calls = [(floats(2, steps, 5), *floats(states, 2, 4)) for steps in (3, 0, 1)]
    assert sum(not np.any(y) for y in tensorflow_outputs(model, calls)[1].values()) == 1
    assert ("WHILE" in check(model, calls).operators) == (kind == "GRU")
    check(model, calls, "--rnn", "loop")


def test_no_steps_leave_a_copy_of_the_state_as_it_started():
    weights, recurrent = floats(5, 4), floats(4, 4)

    def scan(x, h, copy):
        def step(at, h, _):
            h = tf.tanh(x[at] @ weights + h @ recurrent)
            return at + 1, h, h

        count = tf.shape(x)[0]
        return tf.while_loop(lambda at, *_: at < count, step, (0, h, copy))[1:]

    model = export(scan, spec(None, 2, 5), spec(2, 4), spec(2, 4))
    calls = [(floats(steps, 2, 5), *floats(2, 2, 4)) for steps in (3, 0, 1)]
    assert "WHILE" not in check(model, calls).operators


@each_api
def test_the_summary_offers_a_target_when_it_writes_a_variable_tensor(api):
    model, _ = build(api, MODELS["lstm"], FIXED)
    assert "convert with --target compiled" in convert(model).summary
    assert "variable tensors" not in convert(model, "--rnn", "loop").summary


@each_api
def test_unrolling_needs_a_fixed_length(api):
    model, calls = build(api, MODELS["gru"], DYNAMIC)
    refused(model, "fixed number of steps", "--rnn", "unrolled")
    converted = check(model, calls[:1], "--rnn", "unrolled", "--input-shape", "x0=1,3,5")
    assert not converted.operators.keys() & {"WHILE", "SHAPE"}


@each_api
def test_the_bare_op_keeps_its_state_until_it_is_reset(api):
    model, calls = build(api, lambda L, x: L.LSTM(4, **SEQUENCES)(x), FIXED)
    converted = convert(model, "--rnn", "fused-keep-state")
    assert converted.operators == {LSTM: 1}
    assert "must reset" in converted.report["fusions"][0]["notes"][0]
    (expected,) = tensorflow_outputs(model, calls[:1])[0].values()
    interpreter = runtime.interpreter(converted.path)
    runner = interpreter.get_signature_runner()

    def run():
        return next(iter(runner(x0=calls[0][0]).values()))

    assert_close(run(), expected)
    assert np.abs(run() - expected).max() > 1e-2
    interpreter.reset_all_variables()
    assert_close(run(), expected)


@each_api
def test_the_bare_op_is_declined_where_it_would_lose_the_initial_state(api):
    def given(L, x, h):
        return L.LSTM(4)(x, initial_state=[h, h])

    converted = check(*build(api, given, FIXED, (2, 4)), "--rnn", "fused-keep-state")
    assert "only from zeros" in reasons(converted)
    converted = check(*build(api, MODELS["lstm"], DYNAMIC), "--rnn", "fused-keep-state")
    assert "pin the batch" in reasons(converted)
