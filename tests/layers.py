"""Small recurrent Keras models, for the tests of fusion and of each form."""

import keras
import tf_keras

from harness import export, floats, shake

APIS = {"keras2": tf_keras, "keras3": keras}
LSTM, RNN = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"
FIXED, FREE = (2, 7, 5), (None, None, 5)
SEQUENCES = {"return_sequences": True}


def build(api, function, *shapes):
    """Exports `function(api.layers, *inputs)`, and gives three calls with changing sizes."""
    inputs = [api.Input(batch_shape=shape) for shape in shapes]
    model = api.Model(inputs if inputs[1:] else inputs[0], function(api.layers, *inputs))
    calls = [
        tuple(floats(*(size or free for size, free in zip(shape, sizes))) for shape in shapes)
        for sizes in ((1, 3, 1, 1, 1), (4, 40, 1, 1, 1), (2, 1, 1, 1, 1))
    ]
    return export(shake(model, 0.3)), calls


def reasons(converted):
    return " ".join(entry.get("reason", "") for entry in converted.report["fusions"])
