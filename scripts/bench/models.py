"""The models that are measured. Their weights are random, and seeded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras


def export(model: Any, folder: Path) -> Path:
    """A SavedModel whose only signature has the input `x`."""
    spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "x")
    if isinstance(model, keras.Model):
        model.export(str(folder), input_signature=[spec], verbose=False)
    else:
        serve = tf.function(lambda x: {"y": model(x)}).get_concrete_function(spec)
        model.save(folder, save_format="tf", signatures=serve, save_traces=False)
    return folder


def shaken(model: Any) -> Any:
    """Weights that are all zeros or ones would be folded away."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and weight.trainable:
            weight.assign(weight.numpy() + rng.normal(0, 0.01, weight.shape).astype(np.float32))
    return model


def image_model(application: Any) -> Any:
    return shaken(application(weights=None, input_shape=(224, 224, 3)))


def pruned() -> Any:
    """DenseNet-121 with four of five weights set to 0."""
    model = image_model(
        lambda **given: keras.applications.DenseNet121(**given, classifier_activation=None)
    )
    for kernel in (weight for weight in model.weights if weight.ndim > 1):
        sizes = np.abs(kernel.numpy())
        kernel.assign(kernel.numpy() * (sizes > np.quantile(sizes, 0.8)))
    return model


def encoder() -> Any:
    layers = keras.layers
    tokens = keras.Input((128,), batch_size=1, dtype="int32")
    hidden = layers.LayerNormalization()(layers.Embedding(30522, 768)(tokens))
    for _ in range(12):
        attended = layers.MultiHeadAttention(num_heads=12, key_dim=64)(hidden, hidden)
        hidden = layers.LayerNormalization()(hidden + attended)
        widened = layers.Dense(3072, activation="gelu")(hidden)
        hidden = layers.LayerNormalization()(hidden + layers.Dense(768)(widened))
    return shaken(keras.Model(tokens, hidden))


def chain(api: Any, shape: tuple[int, ...], layers: list[Any]) -> Any:
    first = last = api.Input(shape, batch_size=1)
    for layer in layers:
        last = layer(last)
    return shaken(api.Model(first, last))


def recurrent(kind: str, units: int, steps: int, features: int, depth: int = 1) -> Any:
    """In Keras 2, where TensorFlow's converter fuses an LSTM too."""
    layers = [getattr(tf_keras.layers, kind)(units, return_sequences=True) for _ in range(depth)]
    return chain(tf_keras, (steps, features), layers)


def dense(depth: int, activation: str | None) -> Any:
    return chain(keras, (4096,), [keras.layers.Dense(4096, activation) for _ in range(depth)])


SPEECH = "4 LSTMs of 512 units"
ENCODER = "Encoder of BERT-base's size"
FULL_SIZE: dict[str, Callable[[], Any]] = {
    "MobileNetV2": lambda: image_model(keras.applications.MobileNetV2),
    "EfficientNet-B0": lambda: image_model(keras.applications.EfficientNetB0),
    SPEECH: lambda: recurrent("LSTM", 512, steps=200, features=80, depth=4),
    "ResNet-50": lambda: image_model(keras.applications.ResNet50),
    ENCODER: encoder,
    "40 dense layers of 4,096": lambda: dense(40, "relu"),
}
