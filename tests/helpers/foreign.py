"""`.tflite` files that TensorFlow's converter or a test has made, for the tests of `inspect`."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import runtime
from harness import (
    DEFAULT,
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


TYPES = {name.lower(): code for name, code in vars(schema.TensorType).items() if name.isupper()}


class Sketch:
    """A file of one signature, built operator by operator, in forms that no installed converter writes."""

    def __init__(self):
        self.model, self.graph, self.inputs = schema.ModelT(), schema.SubGraphT(), {}
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def tensor(self, shape, dtype="float32", data=None, scales=None, zeros=None, axis=0, **fields):
        tensor = schema.TensorT(list(shape), TYPES[str(dtype)], **fields)
        tensor.name = f"t{len(self.graph.tensors)}"
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zeros or [0] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, value, **fields):
        self.inputs[f"x{len(self.inputs)}"] = value
        self.graph.inputs.append(self.tensor(value.shape, value.dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, value, **fields):
        value = np.int32(value) if isinstance(value, int | list) else value
        return self.tensor(value.shape, value.dtype, value, **fields)

    def state(self, *shape):
        return self.tensor(shape, isVariable=True)

    def op(self, name, inputs, *results, options=None):
        """Each result is a tensor, or the shape of a float32 one."""
        code = getattr(schema.BuiltinOperator, name)
        outputs = [y if isinstance(y, int) else self.tensor(y) for y in results]
        operator = schema.OperatorT(len(self.model.operatorCodes), list(inputs), outputs)
        table = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, table):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = options
        elif options:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
            operator.builtinOptions2 = options
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0]

    def save(self):
        """The results of the last operator are the outputs."""
        inputs, outputs = (
            [schema.TensorMapT(f"{letter}{place}", at) for place, at in enumerate(tensors)]
            for letter, tensors in [("x", self.graph.inputs), ("y", self.graph.outputs)]
        )
        self.model.signatureDefs = [schema.SignatureDefT(inputs, outputs, DEFAULT)]
        return saved(packed(self.model))
