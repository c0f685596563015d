"""Small recurrent Keras models, for the tests of fusion and of each form."""

from unittest import mock

import keras
import tf_keras

from harness import export, floats, shake

APIS = {"keras2": tf_keras, "keras3": keras}
LSTM, RNN = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"
FIXED, DYNAMIC = (2, 7, 5), (None, None, 5)
SEQUENCES = {"return_sequences": True}


def define(api, function, *shapes, dtype=None):
    """The Keras model of `function(api.layers, *inputs)`."""
    inputs = [api.Input(batch_shape=shape, dtype=dtype) for shape in shapes]
    # Keras 2 traces each layer here only for its shapes, into a graph that it throws away. The cuDNN
    # twin and its gradient are most of that time. An export traces again, with them.
    with mock.patch("tf_keras.src.layers.rnn.gru_lstm_utils.function_register"):
        outputs = function(api.layers, *inputs)
    return api.Model(inputs if inputs[1:] else inputs[0], outputs)


def build(api, function, *shapes):
    """Exports the model of `define`, and gives three calls with changing sizes."""
    model = define(api, function, *shapes)
    calls = [
        tuple(floats(*(size or dynamic for size, dynamic in zip(shape, sizes))) for shape in shapes)
        for sizes in ((1, 3, 1, 1, 1), (4, 40, 1, 1, 1), (2, 1, 1, 1, 1))
    ]
    return export(shake(model, 0.3)), calls


def reasons(converted):
    return " ".join(entry.get("reason", "") for entry in converted.report["fusions"])
