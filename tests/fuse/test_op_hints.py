"""Nodes that only TensorFlow's converter defines, or that TensorFlow cannot run on a CPU."""

import numpy as np
import pytest
import tensorflow as tf

import targets
from graphs import write
from harness import convert, covers, floats, refused, trace
from subcases import subtest

STEPS, BATCH, WIDTH, CELL = 5, 2, 3, 4


def hinted(op, operands, output):
    """A GraphDef with one such node. Operands that are `None` become fillers."""
    with tf.Graph().as_default() as graph:
        tf.compat.v1.placeholder(tf.float32, (STEPS, BATCH, WIDTH), "x")
        for index, value in enumerate(operands):
            tf.constant(0.0 if value is None else value, name=f"c{index}")
    graph = graph.as_graph_def()
    names = ["x", *(f"c{index}" for index in range(len(operands)))]
    real = [0, *(index + 1 for index, value in enumerate(operands) if value is not None)]
    graph.node.add(name="hint", op=op, input=names).attr["_tflite_input_indices"].list.i.extend(
        real
    )
    graph.node.add(name="y", op="Identity", input=[f"hint:{output}"])
    return write(graph)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_operands(coupled=False, peepholes=False, projection=False):
    width = 2 if projection else CELL

    def gates(*shape, count=4):
        return [None if coupled and k == 0 else floats(*shape) for k in range(count)]

    return [
        *gates(CELL, WIDTH),
        *gates(CELL, width),
        *(gates(CELL, count=3) if peepholes else [None] * 3),
        *gates(CELL),
        *([floats(width, CELL), floats(width)] if projection else [None] * 2),
        floats(BATCH, width),
        floats(BATCH, CELL),
    ]


def lstm(x, operands):
    inputs, recurrent, biases = operands[:4], operands[4:8], operands[11:15]
    peepholes = [0 if p is None else p for p in operands[8:11]]
    projection, shift, h, c = operands[15:]
    rows = []
    for row in x:
        i, f, g, o = (
            None if w is None else row @ w.T + h @ r.T + b
            for w, r, b in zip(inputs, recurrent, biases, strict=True)
        )
        f = sigmoid(f + peepholes[1] * c)
        i = 1 - f if i is None else sigmoid(i + peepholes[0] * c)
        c = f * c + i * np.tanh(g)
        h = sigmoid(o + peepholes[2] * c) * np.tanh(c)
        h = h if projection is None else h @ projection.T + shift
        rows.append(h)
    return np.stack(rows)


def assert_computes(model, reference, operator):
    converted = convert(model, "--outputs", "y", "--require-fusion")
    calls = [floats(STEPS, BATCH, WIDTH) for _ in range(3)]
    expected = [{"y": reference(x)} for x in calls]
    converted.matches(calls, expected)
    assert [entry["operator"] for entry in converted.report["fusions"]] == [operator]
    for flags in [
        "--rnn=loop",
        "--rnn=unrolled",
        *(f"--target={one}" for one in targets.present()),
    ]:
        with subtest(flags):
            other = convert(model, "--outputs", "y", flags).matches(calls, expected)
            assert operator not in other.operators or flags == "--target=micro"


@covers("UnidirectionalSequenceLstm")
@pytest.mark.parametrize("features", ["", "coupled", "peepholes projection", "coupled peepholes"])
def test_lstm(features):
    operands = lstm_operands(**dict.fromkeys(features.split(), True))
    model = hinted("UnidirectionalSequenceLstm", operands, 2)
    assert_computes(model, lambda x: lstm(x, operands), "UNIDIRECTIONAL_SEQUENCE_LSTM")


@covers("UnidirectionalSequenceRnn")
def test_rnn():
    w, r, b, first = floats(CELL, WIDTH), floats(CELL, CELL), floats(CELL), floats(BATCH, CELL)

    def rnn(x):
        rows = [first]
        for row in x:
            rows.append(np.tanh(row @ w.T + rows[-1] @ r.T + b))
        return np.stack(rows[1:])

    model = hinted("UnidirectionalSequenceRnn", [w, r, b, first], 1)
    assert_computes(model, rnn, "UNIDIRECTIONAL_SEQUENCE_RNN")


@pytest.mark.parametrize(
    ("index", "value", "reason"),
    [
        (1, None, "operand 2 is required"),
        (5, np.zeros((CELL, 9), np.float32), "operand 6 must be float32[4,4]"),
        (12, np.zeros(CELL, np.int32), "operand 13 must be float32[4]"),
        (0, None, "the input gate is incomplete"),
        (9, np.zeros(CELL, np.float32), "the peepholes are incomplete"),
        (16, np.zeros(CELL, np.float32), "the projection's weights are missing"),
    ],
)
def test_a_broken_rule_is_named(index, value, reason):
    operands = lstm_operands()
    operands[index] = value
    refused(hinted("UnidirectionalSequenceLstm", operands, 2), reason, "--outputs", "y")


def test_what_the_kernel_cannot_give_is_refused():
    op, operands = "UnidirectionalSequenceLstm", lstm_operands()
    refused(hinted(op, operands[:5], 2), "takes 20 operands, not 6", "--outputs", "y")
    refused(hinted(op, operands, 1), "only `Output` is produced", "--outputs", "y")


def calling(op):
    """A GraphDef that doubles `x0` in a function, called by `op`."""
    double = tf.function(lambda x: x * 2)
    graph = trace(double, floats(3)).graph.as_graph_def()
    (node,) = (node for node in graph.node if node.op == "PartitionedCall")
    node.op = op
    node.input.append(graph.node.add(name="ordinal", op="TPUOrdinalSelector").name)
    return write(graph)


@covers("TPUPartitionedCall")
def test_a_tpu_call_is_an_ordinary_call():
    x = floats(3)
    converted = convert(calling("TPUPartitionedCall"), "--outputs", "Identity")
    converted.matches([x], [{"Identity": x * 2}])


def test_compiled_stablehlo_gets_advice():
    refused(calling("XlaCallModule"), "attribute `module` is missing", "--outputs", "Identity")
