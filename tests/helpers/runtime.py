"""Runs `.tflite` files on LiteRT in a worker process, because a bad file can abort or hang it."""

import os
import pickle
import select
import subprocess
import sys
from collections import Counter
from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TIMEOUT_SECONDS = 120
BUILTINS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

# Where `scripts/environment.sh` puts TensorFlow Lite 2.14, on the platforms that it has a wheel for.
OLD_PACKAGES = Path(sys.prefix, "old-runtime")
OLD_RELEASE = (2, 14, 0)


class Failure(AssertionError):
    """The runtime gave an error."""


class Crash(AssertionError):
    """The runtime died or hung."""


def interpreter(path, xnnpack=True):
    """An interpreter in this process, for tests that look inside one."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    resolver = OpResolverType.AUTO if xnnpack else plain
    return Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)


def read_model(path):
    """The file as objects of LiteRT's own schema."""
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())


def view(path):
    """The file through that schema's accessors. They read only what is asked, so they are faster."""
    return schema.Model.GetRootAs(Path(path).read_bytes())


def items(table, field):
    """The elements of a vector in a `view`."""
    return list(map(getattr(table, field), range(getattr(table, f"{field}Length")())))


def operators(path):
    """How often each operator occurs, in all subgraphs."""
    model = view(path)
    names = [
        code.CustomCode().decode() if code.CustomCode() else BUILTINS[code.BuiltinCode()]
        for code in items(model, "OperatorCodes")
    ]
    graphs = items(model, "Subgraphs")
    return Counter(names[op.OpcodeIndex()] for graph in graphs for op in items(graph, "Operators"))


def one_operator():
    """A file that any runtime can run, made without the converter."""
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT()]
    model.operatorCodes[0].builtinCode = schema.BuiltinOperator.ABS
    graph.operators, graph.tensors = [operator], [schema.TensorT(), schema.TensorT()]
    graph.inputs, graph.outputs = operator.inputs, operator.outputs = [0], [1]
    for tensor, name in zip(graph.tensors, "xy", strict=True):
        tensor.shape, tensor.name = [1, 4], name
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


class Runtime:
    def __init__(self, name, script, *arguments, **environment):
        self.command = [sys.executable, Path(__file__).with_name(script), *arguments]
        self.name, self.environment = name, environment
        self.process = None

    def run(self, path, calls, xnnpack=True):
        """The outputs of each `(signature, inputs)` call, made in turn on one interpreter."""
        return self.ask((str(path), calls, xnnpack), f"{self.name} failed on {path} ({xnnpack=})")

    def ask(self, request, label):
        self.process = process = self.process or subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | self.environment,
        )
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            if not select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]:
                raise TimeoutError
            answer = pickle.load(process.stdout)
        except (EOFError, OSError) as error:
            process.kill()
            process.communicate()
            self.process = None
            how = "it hung" if isinstance(error, TimeoutError) else f"exit {process.returncode}"
            raise Crash(f"{label}: {how}") from None
        if isinstance(answer, str):
            raise Failure(f"{label}: {answer}")
        return answer


CURRENT = Runtime("LiteRT", "worker.py", "ai_edge_litert")
OLD = Runtime("TensorFlow Lite 2.14", "worker.py", "tflite_runtime", PYTHONPATH=str(OLD_PACKAGES))
HAS_OLD = (OLD_PACKAGES / "tflite_runtime").is_dir()
run = CURRENT.run


def promised(min_runtime_version, calls):
    """The runtimes that a file with this oldest release must be right on."""
    fits = tuple(map(int, min_runtime_version.split("."))) <= OLD_RELEASE
    # The Python binding of 2.14 has no way to set a uint16 tensor.
    can_feed = all(x.dtype != "uint16" for inputs in calls for x in inputs)
    return [CURRENT, OLD] if fits and can_feed and HAS_OLD else [CURRENT]
