"""`.tflite` files that TensorFlow's converter or a test has made, for the tests of `inspect`."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import runtime
from harness import (
    scratch,
    trace,
)


def saved(content, name="model.tflite"):
    path = scratch() / name
    path.write_bytes(content)
    return path


def packed(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def smallest():
    return schema.ModelT.InitFromPackedBuf(runtime.one_operator())


def verdicts(described):
    return {on["target"]: on["verdict"] for on in described["targets"]}


def by_tensorflow(function, *specs, **settings):
    """A file from TensorFlow's own converter."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [trace(function, *specs)], function if isinstance(function, tf.Module) else tf.Module()
    )
    for name, value in settings.items():
        setattr(converter, name, value)
    return saved(converter.convert())


def integers_by_tensorflow(function, samples, **settings):
    return by_tensorflow(
        function,
        samples[0],
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x] for x in samples),
        **settings,
    )


def small_network(x):
    rng = np.random.default_rng(0)
    filters, dense = (rng.standard_normal(s, np.float32) for s in [(3, 3, 3, 8), (72, 16)])
    x = tf.nn.max_pool2d(tf.nn.relu6(tf.nn.conv2d(x, filters, 1, "VALID") + 1), 2, 2, "VALID")
    return tf.nn.softmax(tf.reshape(x, [1, 72]) @ (dense / 50))
