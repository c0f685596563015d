"""The JAX models that are measured. Their weights are random, and seeded."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from flax import linen as nn
from jax.experimental import jax2tf


def resnet(x: Any) -> Any:
    """The layers of Keras's ResNet-50."""

    def layer(x: Any, channels: int, size: int, stride: int = 1, padding: Any = "SAME") -> Any:
        x = nn.Conv(channels, (size, size), stride, padding)(x)
        return nn.BatchNorm(use_running_average=True)(x)

    x = nn.max_pool(nn.relu(layer(x, 64, 7, 2, 3)), (3, 3), (2, 2), ((1, 1), (1, 1)))
    for channels, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and channels > 64 else 1
            y = nn.relu(layer(nn.relu(layer(x, channels, 1, stride)), channels, 3))
            shortcut = x if block else layer(x, 4 * channels, 1, stride)
            x = nn.relu(shortcut + layer(y, 4 * channels, 1))
    return nn.softmax(nn.Dense(1000)(x.mean((1, 2))))


def attend(query: Any, key: Any, value: Any, *mask: Any) -> Any:
    scores = jnp.einsum("btnh,bsnh->bnts", query / 8, key)
    return jnp.einsum("bnts,bsnh->btnh", nn.softmax(sum(mask, scores)), value)


def attention(x: Any, *mask: Any, is_composite: bool) -> Any:
    function: Any = attend
    if is_composite:
        function = jax.lax.composite(attend, "odml.scaled_dot_product_attention")
    heads = function(*(nn.DenseGeneral((12, 64))(x) for _ in range(3)), *mask)
    return nn.DenseGeneral(768, (-2, -1))(heads)


def encoder(tokens: Any, is_composite: bool = False) -> Any:
    """The layers of `models.encoder`."""
    x = nn.LayerNorm()(nn.Embed(30522, 768)(tokens))
    for _ in range(12):
        x = nn.LayerNorm()(x + attention(x, is_composite=is_composite))
        x = nn.LayerNorm()(x + nn.Dense(768)(nn.gelu(nn.Dense(3072)(x), approximate=False)))
    return x


def decoder(tokens: Any, is_composite: bool = False) -> Any:
    """It gives the scores of the next token only."""
    words, positions = nn.Embed(50257, 768), jnp.arange(tokens.shape[1])
    mask = jnp.where(positions[:, None] >= positions, 0.0, -1e9)
    x = words(tokens) + nn.Embed(1024, 768)(positions)
    for _ in range(12):
        x += attention(nn.LayerNorm()(x), mask, is_composite=is_composite)
        x += nn.Dense(768)(nn.gelu(nn.Dense(3072)(nn.LayerNorm()(x))))
    return words.attend(nn.LayerNorm()(x)[:, -1])


RESNET = "ResNet-50"
ENCODER = "Encoder of BERT-base's size"
DECODER = "Decoder of GPT-2's size"
MODELS: dict[str, tuple[Any, Any]] = {
    RESNET: (resnet, np.zeros((1, 224, 224, 3), np.float32)),
    ENCODER: (encoder, np.zeros((1, 128), np.int32)),
    DECODER: (decoder, np.zeros((1, 512), np.int32)),
}


def export(name: str, folder: Path, **options: bool) -> Path:
    """A SavedModel with the weights in variables, as Orbax writes it. Its input is `x`."""
    layers, example = MODELS[name]
    call = nn.compact(lambda _, x: layers(x, **options))
    module = type("Model", (nn.Module,), {"__call__": call})()
    rng = np.random.default_rng(0)

    def draw(path: Any, weight: Any) -> Any:
        noise = 0.02 * rng.standard_normal(weight.shape, np.float32)
        return tf.Variable(noise + 1 if path[-1].key in ("var", "scale") else noise)

    weights = jax.tree.map_with_path(draw, jax.eval_shape(module.init, jax.random.key(0), example))
    converted = jax2tf.convert(module.apply, with_gradient=False)
    serve = tf.function(lambda x: {"y": converted(weights, x)}, autograph=False)
    root = tf.Module()
    root.weights = tf.nest.flatten(weights)
    signature = serve.get_concrete_function(tf.TensorSpec(example.shape, example.dtype, "x"))
    tf.saved_model.save(root, str(folder), signatures=signature)
    return folder
