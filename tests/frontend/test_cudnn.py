"""GPU exports. Keras's own cuDNN path builds each graph, and its CPU twin gives the numbers."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn
from tf_keras.src.layers.rnn import gru, lstm

from harness import check, covers, export, floats, refused, spec
from layers import LSTM

UNITS = 3


@pytest.fixture(autouse=True)
def cuda_build():
    """Keras orders a GRU's gates for cuDNN only if TensorFlow says that it was built for it."""
    info = {"is_cuda_build": True, "is_rocm_build": False}
    with mock.patch.object(tf.sysconfig, "get_build_info", lambda: info):
        yield


def calls(batch, masked):
    def inputs(rows, steps):
        mask = (
            np.arange(steps) < np.arange(rows)[:, None] % steps + 1
            if masked
            else np.ones((rows, steps), bool)
        )
        return floats(rows, steps, 2), floats(rows, UNITS), floats(rows, UNITS), mask

    return [inputs(batch or n, 4 if batch else n + 1) for n in (3, 1, 40)]


def specs(batch):
    steps = batch and 4
    return (
        spec(batch, steps, 2),
        spec(batch, UNITS),
        spec(batch, UNITS),
        spec(batch, steps, dtype=tf.bool),
    )


def weights(kind):
    columns = UNITS * (4 if kind == "LSTM" else 3)
    return (
        floats(2, columns),
        floats(UNITS, columns),
        floats(*([] if kind == "LSTM" else [2]), columns),
    )


def on_cpu(kind, values, batch, masked, backwards):
    options = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    layer = getattr(keras.layers, kind)(UNITS, go_backwards=backwards, use_cudnn=False, **options)
    layer.build((None, None, 2))
    layer.set_weights(values)

    def serve(x, h, c, mask):
        return layer(
            x, initial_state=[h, c] if kind == "LSTM" else [h], mask=mask if masked else None
        )

    return export(serve, *specs(batch), track=layer)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize(("masked", "backwards"), [(False, False), (True, False), (True, True)])
@covers("CudnnRNNV3")
def test_keras_3(kind, batch, masked, backwards):
    values = weights(kind)

    def serve(x, h, c, mask):
        function, state = (rnn._cudnn_lstm, [h, c]) if kind == "LSTM" else (rnn._cudnn_gru, [h])
        _, sequence, state = function(
            x, *state, *map(tf.constant, values), mask if masked else None, False, backwards, True
        )
        return sequence, *state

    reference = on_cpu(kind, values, batch, masked, backwards)
    converted = check(export(serve, *specs(batch)), calls(batch, masked), reference=reference)
    assert (LSTM in converted.operators) == (kind == "LSTM" and not masked)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("form", ["fused", "loop", "unrolled"])
def test_keras_2(kind, form):
    values = weights(kind)

    def serve(x, h, c, _):
        function, state = (lstm.gpu_lstm, [h, c]) if kind == "LSTM" else (gru.gpu_gru, [h])
        return function(x, *state, *map(tf.constant, values), None, False, True, None, True)[1:-1]

    reference = on_cpu(kind, values, 2, masked=False, backwards=True)
    converted = check(export(serve, *specs(2)), calls(2, False), "--rnn", form, reference=reference)
    assert (LSTM in converted.operators) == (kind == "LSTM" and form == "fused")


def raw_lstm(op, layers=1, **attributes):
    params = tf.constant(floats(4 * UNITS * (2 + UNITS + 2)))

    def serve(x, h):
        return op(input=x, input_h=h, input_c=h, params=params, **attributes)[:3]

    return params, export(serve, spec(4, 2, 2), spec(layers, 2, UNITS))


@covers("CudnnRNN", "CudnnRNNV2")
def test_both_biases_count():
    assert_both_biases_count(*raw_lstm(tf.raw_ops.CudnnRNN))
    assert_both_biases_count(*raw_lstm(tf.raw_ops.CudnnRNNV2))


def assert_both_biases_count(params, model):
    kernel, recurrent, *biases = tf.split(params, [8 * UNITS, 4 * UNITS**2, 4 * UNITS, 4 * UNITS])
    kernel, recurrent = (tf.transpose(tf.reshape(w, [4 * UNITS, -1])) for w in (kernel, recurrent))

    def on_cpu(x, h):
        rest = None, True, False, None, False, True
        _, sequence, h, c, _ = lstm.standard_lstm(
            x, h[0], h[0], kernel, recurrent, sum(biases), *rest
        )
        return sequence, h[None], c[None]

    inputs = floats(4, 2, 2), floats(1, 2, UNITS)
    check(model, [inputs] * 2, reference=export(on_cpu, *inputs))


def test_layouts_that_keras_never_writes_are_refused():
    refused(raw_lstm(tf.raw_ops.CudnnRNN, layers=2)[1], "there must be one layer")
    refused(
        raw_lstm(tf.raw_ops.CudnnRNN, 2, direction="bidirectional")[1], "must be unidirectional"
    )
