"""Models that are written in the usual way, which wastes work. Each takes its inputs by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

WIDTH, HEADS, DEPTH = 384, 6, 64
Model = tuple[Callable[..., Any], dict[str, tuple[int, ...]]]
_rng = np.random.default_rng(0)


def _weights(*shape: int) -> Any:
    return _rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5)


def _dense(x: Any, units: int = WIDTH) -> Any:
    return x @ _weights(x.shape[-1], units)


def _heads(x: Any, count: int = HEADS) -> Any:
    return tf.reshape(_dense(x, count * DEPTH), (1, -1, count, DEPTH))


def _block(x: Any, keys: Any, values: Any) -> Any:
    shares = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", _heads(x), keys) / DEPTH**0.5)
    x += _dense(tf.reshape(tf.einsum("bhqk,bkhd->bqhd", shares, values), (1, -1, WIDTH)))
    return x + _dense(tf.nn.silu(_dense(x, 2 * WIDTH)))


def _position(fraction: Any, length: int) -> Any:
    return tf.cast(fraction * length, tf.int32)


def prompt() -> Model:
    def serve(x: Any, end: Any) -> Any:
        for _ in range(3):
            x = _block(x, _heads(x), _heads(x))
        return _dense(x, 16_000)[:, _position(end, 96)]

    return serve, {"x": (1, 96, WIDTH), "end": ()}


def decoder() -> Model:
    def serve(x: Any, cache: Any, at: Any) -> Any:
        corner, layers = [0, _position(at, 768), 0, 0], []
        for both in tf.unstack(cache, axis=1):
            pair = [dynamic_update_slice(both[:, n], _heads(x), corner) for n in range(2)]
            layers.append(tf.stack(pair, 1))
            x = _block(x, *pair)
        return x, tf.stack(layers, 1)

    return serve, {"x": (1, 1, WIDTH), "cache": (1, 4, 2, 768, HEADS, DEPTH), "at": ()}


def grouped() -> Model:
    def serve(x: Any, **caches: Any) -> Any:
        for n in range(3):
            x = _block(x, *(tf.repeat(caches[f"{kind}{n}"], 3, 2) for kind in "kv"))
        return x

    caches = {f"{kind}{n}": (1, 2048, 2, DEPTH) for kind in "kv" for n in range(3)}
    return serve, {"x": (1, 1, WIDTH), **caches}


def generator() -> Model:
    def serve(x: Any) -> Any:
        for channels in 96, 48:
            x = tf.repeat(tf.repeat(x, 2, 1), 2, 2)
            x = tf.nn.relu(tf.nn.conv2d(x, _weights(3, 3, x.shape[-1], channels), 1, "SAME"))
        return x

    return serve, {"x": (1, 24, 24, 192)}


def stylizer() -> Model:
    def serve(x: Any) -> Any:
        for _ in range(4):
            border = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
            x += tf.nn.relu(tf.nn.conv2d(border, _weights(3, 3, 32, 32), 1, "VALID"))
        return x

    return serve, {"x": (1, 96, 96, 32)}


MODELS = {
    "Logits at the end of a prompt": prompt,
    "A decoder's step, with a stacked cache": decoder,
    "Grouped-query attention": grouped,
    "Upsampling and convolution": generator,
    "Convolutions with mirrored borders": stylizer,
}


def export(name: str, folder: Path) -> None:
    serve, shapes = MODELS[name]()
    specs = {name: tf.TensorSpec(shape, name=name) for name, shape in shapes.items()}
    function = tf.function(serve, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(tf.Module(), str(folder), function)
