"""Recurrent layers in integer models are right on every call, with no reset."""

import numpy as np
import pytest

import harness
import integers
from harness import export, floats, shake, tensorflow_outputs
from layers import APIS, LSTM, SEQUENCES, define, reasons
from subcases import subtest

SHAPE, STATE = (1, 6, 5), (1, 8)

# Each takes the layers of an API and the inputs. With it come their shapes and the fused LSTMs.
KINDS = {
    "lstm": (lambda L, x: L.LSTM(8)(x), [SHAPE], 1),
    "stacked": (lambda L, x: L.LSTM(8)(L.LSTM(9, **SEQUENCES)(x)), [SHAPE], 2),
    "bidirectional": (lambda L, x: L.Bidirectional(L.LSTM(8, **SEQUENCES))(x), [SHAPE], 2),
    "stateful": (lambda L, x: L.LSTM(8, stateful=True)(x), [SHAPE], 0),
    "state": (
        lambda L, x, h, c: L.LSTM(8, return_state=True, **SEQUENCES)(x, initial_state=[h, c]),
        [SHAPE, STATE, STATE],
        0,
    ),
    "batch": (lambda L, x: L.Dense(7)(L.LSTM(8, **SEQUENCES)(x)), [(3, 6, 5)], 1),
    "relu": (lambda L, x: L.LSTM(8, activation="relu")(x), [SHAPE], 0),
    "gru": (lambda L, x: L.GRU(8, **SEQUENCES)(x), [SHAPE], 0),
    "stateful gru": (lambda L, x: L.GRU(8, stateful=True)(x), [SHAPE], 0),
    "simple": (lambda L, x: L.SimpleRNN(8)(x), [SHAPE], 0),
    "masked": (lambda L, x: L.LSTM(8)(L.Masking()(x)), [SHAPE], 0),
}


def build(api, function, shapes):
    return export(shake(define(api, function, *shapes), 0.1))


def draw(shapes, count):
    calls = [tuple(floats(*shape) for shape in shapes) for _ in range(count)]
    for x, *_ in calls[::3]:
        x[:, -1] = 0
    # A given h is an earlier output, and shares its scale with those to come.
    return [(x, *[np.tanh(h) / 2 for h in state[:1]], *state[1:]) for x, *state in calls]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_call_is_right(kind, api):
    function, shapes, fused = KINDS[kind]
    model = build(APIS[api], function, shapes)
    samples, calls = integers.one_by_one(draw(shapes, 60)), draw(shapes, 30)
    expected = tensorflow_outputs(model, calls)
    forms = [("int8", "interpreter"), ("int8", "micro"), ("int16x8", "micro"), ("int8", "compiled")]
    for mode, target in forms + [("int8", "npu")] * (api == "keras3"):
        with subtest(mode, target):
            io_type = ["--io-type", "int8"] * (target == "npu")
            converted = integers.quantize(model, samples, "--target", target, *io_type, mode=mode)
            may_fuse = mode == "int8" and target in ("interpreter", "micro")
            assert converted.operators[LSTM] == fused * may_fuse, (mode, target)
            assert harness.inspect(converted.path)["warnings"] == []
            assert may_fuse and fused or reasons(converted)
            assert not integers.float_tensors(converted)
            assert integers.holds(converted, calls, expected, slack=3) > 27, (mode, target)
            if target == "npu" and kind not in ("stateful", "stateful gru", "masked"):
                assert "wholly on the NPU" in converted.summary


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_dynamic_dimensions_stay_dynamic(kind):
    model = build(APIS["keras3"], KINDS[kind][0], [(None, None, 5)])
    sizes = [(1, 3, 5), (4, 20, 5), (2, 1, 5), (3, 9, 5)]
    samples = integers.one_by_one([(floats(*size),) for size in sizes * 10])
    calls = [floats(*size) for size in sizes * 3]
    converted = integers.quantize(model, samples)
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=3) > 30


@pytest.mark.parametrize("form", ["loop", "unrolled"])
def test_a_form_that_is_asked_for(form):
    model, calls = build(APIS["keras2"], KINDS["stacked"][0], [SHAPE]), draw([SHAPE], 40)
    converted = integers.quantize(model, integers.one_by_one(calls), "--rnn", form)
    assert ("WHILE" in converted.operators) == (form == "loop") and LSTM not in converted.operators
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls)) > 35


def test_the_fused_kernel_has_its_intermediates_and_a_wide_cell():
    model = build(APIS["keras3"], KINDS["lstm"][0], [SHAPE])
    converted = integers.quantize(model, {"x0": floats(20, *SHAPE[1:])})
    (graph,) = harness.runtime.read_model(converted.path).subgraphs
    (lstm,) = (op for op in graph.operators if len(op.inputs) == 24)
    assert len(lstm.intermediates) == 5
    h, c = (graph.tensors[lstm.inputs[slot]] for slot in (18, 19))
    assert (h.type, c.type) == (integers.TYPES.INT8, integers.TYPES.INT16)
    assert c.quantization.scale[0] in [2.0**power for power in range(-12, -8)]


def test_a_fused_form_without_an_integer_kernel_is_an_island():
    model, calls = build(APIS["keras3"], KINDS["simple"][0], [SHAPE]), draw([SHAPE], 20)
    flags = *integers.flags_for(integers.one_by_one(calls)), "--rnn", "fused"
    converted = harness.convert(model, *flags)
    (island,) = converted.report["quantization"]["float_operators"]
    assert island["operator"] == "UNIDIRECTIONAL_SEQUENCE_RNN"
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls), slack=99) > 35
    harness.refused(model, "UNIDIRECTIONAL_SEQUENCE_RNN", *flags, "--target", "micro")


def test_min_snr_unfuses_an_lstm_that_cannot_reach_it():
    model, calls = build(APIS["keras3"], KINDS["stacked"][0], [SHAPE]), draw([SHAPE], 60)
    samples = integers.one_by_one(calls)
    (fused,) = integers.quantize(model, samples).report["quantization"]["outputs"]
    goal = fused["snr_db"] + 4
    converted = integers.quantize(model, samples, "--min-snr", goal)
    assert LSTM not in converted.operators
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls)) > goal - 2
    for check in ([], ["--check"]):
        with subtest(check):
            seen = harness.inspect(model, *integers.flags_for(samples), "--min-snr", goal, *check)
            assert seen.pop("problems") == []
            assert all(seen[key] == converted.report[key] for key in ("fusions", "runs_on"))
