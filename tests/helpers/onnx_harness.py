"""Builds ONNX models from Python calls, and compares their files with ONNX Runtime.

    def network(o, x):
        return o.Relu(o.Conv(x, floats(4, 3, 3, 3), pads=[1] * 4))

    check(network, floats(1, 3, 8, 8))

An array or a list that is an operand becomes an initializer, and `None` is left out. `o.ms` is ONNX Runtime's domain,
and `results=` is for an op with several. The inputs are x0, x1, ... and the outputs y0, y1, ...
"""

import functools
import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import harness

MICROSOFT = "com.microsoft"
onnxruntime.disable_telemetry_events()
_numbers = itertools.count()


class Ops:
    def __init__(self, domain="", nodes=None, initializers=None):
        self._domain = domain
        self.nodes = [] if nodes is None else nodes
        self.initializers = [] if initializers is None else initializers

    def of(self, domain):
        return Ops(domain, self.nodes, self.initializers)

    @property
    def ms(self):
        return self.of(MICROSOFT)

    def __getattr__(self, op):
        return functools.partial(self._add, op)

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        value = np.asarray(operand)
        value = np.float32(value) if value.dtype == np.float64 else value
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"c{next(_numbers)}"))
        return self.initializers[-1].name

    def _add(self, op, *operands, results=1, name=None, **attributes):
        names = [name or f"t{next(_numbers)}" for _ in range(results)]
        inputs = [self._name(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, names, domain=self._domain, **attributes))
        return names if results > 1 else names[0]


def graph(function, *inputs, prefix=None):
    """`inputs` are pairs of a NumPy type and a shape. Without a `prefix`, it is a subgraph."""
    o, names = Ops(), [f"x{at}" if prefix else f"p{next(_numbers)}" for at in range(len(inputs))]
    results = function(o, *names)
    results = [results] if isinstance(results, str) else results
    outputs = [o.Identity(y, name=prefix and f"{prefix}{at}") for at, y in enumerate(results)]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in zip(names, inputs, strict=True)
    ]
    ends = [onnx.ValueInfoProto(name=name) for name in outputs]
    return helper.make_graph(o.nodes, "graph", declared, ends, o.initializers)


def model(function, *examples, opset=22, free=(), functions=()):
    """`free` has the axes that are dynamic in each input."""
    shapes = [[None if axis in free else n for axis, n in enumerate(x.shape)] for x in examples]
    main = graph(function, *zip((x.dtype for x in examples), shapes, strict=True), prefix="y")
    domains = {"": opset, MICROSOFT: 1} | {own.domain: 1 for own in functions}
    imports = [helper.make_opsetid(*pair) for pair in domains.items()]
    return helper.make_model(main, opset_imports=imports, ir_version=10, functions=functions)


def save(proto, **options):
    path = harness.scratch() / "model.onnx"
    onnx.save(proto, path, **options)
    return path


def outputs(path, calls):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    inputs, names = [x.name for x in session.get_inputs()], [y.name for y in session.get_outputs()]
    feeds = (dict(zip(inputs, call, strict=True)) for call in calls)
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def check(function, *examples, flags=(), more=(), tolerance=harness.TOLERANCE, **options):
    """`more` has further calls, for a model with `free` axes."""
    path, calls = save(model(function, *examples, **options)), [examples, *more]
    return harness.convert(path, *flags).matches(calls, outputs(path, calls), tolerance, False)


def ops_in(graph):
    subgraphs = (it.g for node in graph.node for it in node.attribute if it.HasField("g"))
    own = {f"{node.domain or 'onnx'}.{node.op_type}" for node in graph.node}
    return own.union(*map(ops_in, subgraphs))
