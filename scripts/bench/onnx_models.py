"""ONNX twins of the Keras models, with their channels first, as PyTorch exports them."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def weight(self, *shape: int) -> str:
        name = f"weight_{len(self.weights)}"
        values = self.random.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def conv(self, x: str, depth: int, units: int, size: int = 1, stride: int = 1) -> str:
        weights = self.weight(units, depth, size, size), self.weight(units)
        return self.node("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4)


def resnet50() -> Any:
    b, depth = Builder(), 64
    x = b.node("Relu", b.conv("x", 3, depth, 7, 2))
    x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = b.node("Relu", b.conv(x, depth, width, stride=stride))
            y = b.conv(b.node("Relu", b.conv(y, width, width, 3)), width, 4 * width)
            skip = x if block else b.conv(x, depth, 4 * width, stride=stride)
            x, depth = b.node("Relu", b.node("Add", skip, y)), 4 * width
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    y = b.node("Softmax", b.node("Gemm", x, b.weight(1000, depth), b.weight(1000), transB=1))
    image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    scores = helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(b.nodes, "resnet50", [image], [scores], b.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
