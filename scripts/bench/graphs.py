"""GraphDefs of any number of nodes, with the input `x` and the output `y`."""

from typing import Any

import tensorflow as tf

FLOAT = tf.float32.as_datatype_enum
WAVES = ["Sin", "Cos", "Tanh"]


def start() -> Any:
    graph = tf.compat.v1.GraphDef()
    x = graph.node.add(name="x", op="Placeholder")
    x.attr["dtype"].type = FLOAT
    x.attr["shape"].shape.CopyFrom(tf.TensorShape([None, 4]).as_proto())
    return graph


def add(nodes: Any, op: str, *inputs: str, name: str = "") -> str:
    node = nodes.add(name=name or f"n{len(nodes)}", op=op, input=inputs)
    node.attr["T"].type = FLOAT
    return str(node.name)


def constant(graph: Any, value: float) -> str:
    node = graph.node.add(name=f"n{len(graph.node)}", op="Const")
    node.attr["dtype"].type = FLOAT
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, tf.float32))
    return str(node.name)


def chain(size: int) -> Any:
    graph, last = start(), "x"
    for index in range(size):
        last = add(graph.node, WAVES[index % 3], last)
    add(graph.node, "Identity", last, name="y")
    return graph


def wide(size: int) -> Any:
    """Every branch reads the input, and one node reads every branch."""
    graph = start()
    scaled = [add(graph.node, "Mul", "x", constant(graph, n + 2.0)) for n in range(size // 3)]
    add(graph.node, "AddN", *[add(graph.node, "Sin", branch) for branch in scaled], name="y")
    return graph


def functions(size: int) -> Any:
    """A chain of calls, each to a function of its own with four nodes."""
    graph, last = start(), "x"
    for index in range(size // 5):
        function = graph.library.function.add()
        function.signature.name = f"f{index}"
        function.signature.input_arg.add(name="x", type=FLOAT)
        function.signature.output_arg.add(name="y", type=FLOAT)
        inner = "x"
        for step in range(4):
            inner = add(function.node_def, WAVES[step % 3], inner) + ":y:0"
        function.ret["y"] = inner
        last = graph.node.add(name=f"call{index}", op=function.signature.name, input=[last]).name
    add(graph.node, "Identity", last, name="y")
    return graph
