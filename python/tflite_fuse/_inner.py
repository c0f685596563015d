"""Runs a TensorFlow model so that its inner tensors can be fetched, by the names that we give ours."""

import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ._file import Arrays
from ._tensorflow import read_message
from ._verification import VerificationError, first_line

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_CALL_WORD = re.compile(r"(Stateful)?PartitionedCall[_\d]*|XlaCallModule[_\d]*")

# Of the nodes that one name fits, this many are tried.
MAX_CANDIDATES = 16


class InnerModel:
    def __init__(self, session: Any, signatures: Mapping[str, Any] | None) -> None:
        self._session, self._signatures = session, signatures
        self._nodes: dict[str, dict[str, list[Any]]] = {}

    def run(self, key: str, feed: Arrays, names: list[str]) -> dict[str, list[np.ndarray]]:
        """For each name, the real results of the nodes whose paths end in it."""
        graph = self._session.graph
        if self._signatures is None:
            fed = {name if ":" in name else f"{name}:0": x for name, x in feed.items()}
            outputs = []
        else:
            fed = {self._signatures[key].inputs[name].name: x for name, x in feed.items()}
            # The outputs wait for whatever updates the state.
            outputs = [
                graph.get_tensor_by_name(y.name) for y in self._signatures[key].outputs.values()
            ]
        if key not in self._nodes:
            self._nodes[key] = _by_ending(_needed(outputs) if outputs else graph.get_operations())
        wanted = {
            name: [
                y
                for node in self._nodes[key].get(name, [])[:MAX_CANDIDATES]
                for y in node.outputs[:MAX_CANDIDATES]
                if y.dtype.is_floating and graph.is_fetchable(y)
            ]
            for name in names
        }
        try:
            found: dict[str, list[np.ndarray]] = self._session.run([wanted, outputs], fed)[0]
        except (ValueError, tf.errors.OpError) as error:
            cause = first_line(error)
            raise VerificationError(f"TensorFlow cannot give inner tensors: {cause}") from error
        return found


def _needed(outputs: list[Any]) -> list[Any]:
    found: dict[Any, None] = {}
    pending = [y.op for y in outputs]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += [*(x.op for x in node.inputs), *node.control_inputs]
    return list(found)


def _by_ending(nodes: list[Any]) -> dict[str, list[Any]]:
    """A long name loses its first words in the file, so each ending of a path leads to its node."""
    found = defaultdict(list)
    paths = [([w for w in x.name.split("/") if not _CALL_WORD.fullmatch(w)], x) for x in nodes]
    for words, node in sorted(paths, key=lambda pair: len(pair[0])):
        for start in range(len(words)):
            found["/".join(words[start:])].append(node)
    return found


@contextmanager
def opened(path: Path, tags: list[str]) -> Iterator[InnerModel]:
    """For a model that TensorFlow has been seen to load."""
    v1 = tf.compat.v1
    if path.stem == "saved_model" and path.is_file():
        path = path.parent
    with tempfile.TemporaryDirectory() as folder, v1.Session(graph=tf.Graph()) as session:
        if path.is_file():
            tf.import_graph_def(read_message(path, v1.GraphDef()), name="")
            yield InnerModel(session, None)
            return
        saved = read_message(min(path.glob("saved_model.pb*")), SavedModel())
        for meta in saved.meta_graphs:
            _inline_calls(meta.graph_def, meta.meta_info_def.stripped_op_list.op)
        Path(folder, "saved_model.pb").write_bytes(saved.SerializeToString())
        for name in ("variables", "assets"):
            Path(folder, name).symlink_to((path / name).absolute(), target_is_directory=True)
        tags = tags or list(saved.meta_graphs[0].meta_info_def.tags)
        yield InnerModel(session, _load(session, tags, folder).signature_def)


def _load(session: Any, tags: list[str], folder: str) -> Any:
    """TensorFlow warns that this loader is deprecated, which the user can do nothing about."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return tf.compat.v1.saved_model.load(session, tags, folder)
    finally:
        logger.setLevel(level)


def _inline_calls(graph: Any, op_defs: Any) -> None:
    """Each call becomes an identity of its function's results, so its readers need no change."""
    functions = {function.signature.name: function for function in graph.library.function}
    ops = {op.name: op for op in [*op_defs, *(f.signature for f in functions.values())]}
    at = 0
    while at < len(graph.node):
        call, at = graph.node[at], at + 1
        function = functions.get(call.attr["f"].func.name) if call.op in CALLS else None
        is_annotated = function and {"_implements", "api_implements"} & set(function.attr)
        if function and not is_annotated and all(x.op in ops for x in function.node_def):
            graph.node.extend(_inlined(call, function, ops))


def _inlined(call: Any, function: Any, ops: Mapping[str, Any]) -> list[Any]:
    nodes = {node.name: node for node in function.node_def}
    waits = [name for name in call.input if name.startswith("^")]
    parameters = (x.name for x in function.signature.input_arg)
    arguments: dict[str, str] = dict(zip(parameters, call.input, strict=False))

    def outside(name: str) -> str:
        if name.startswith("^"):
            return "^" + arguments.get(name[1:], f"{call.name}/{name[1:]}").partition(":")[0]
        if name in arguments:
            return arguments[name]
        node, result, index = name.split(":")
        first = _first_result(nodes[node], ops[nodes[node].op], result)
        return f"{call.name}/{node}:{first + int(index)}"

    copies = []
    for node in nodes.values():
        copy = type(node)(name=f"{call.name}/{node.name}", op=node.op, attr=node.attr)
        copy.attr.pop("_class", None)
        copy.input.extend([*map(outside, node.input), *waits])
        copies.append(copy)
    results = [outside(function.ret[y.name]) for y in function.signature.output_arg]
    call.input[:] = [*results, *(outside(f"^{x}") for x in function.control_ret.values()), *waits]
    call.op = "IdentityN" if results else "NoOp"
    call.ClearField("attr")
    if results:
        call.attr["T"].list.type.extend(y.type for y in function.signature.output_arg)
    return copies


def _first_result(node: Any, op: Any, name: str) -> int:
    """Where one of the op's named results starts among all of the node's."""
    first = 0
    for result in op.output_arg:
        if result.name == name:
            break
        if result.number_attr:
            first += node.attr[result.number_attr].i
        else:
            first += len(node.attr[result.type_list_attr].list.type) if result.type_list_attr else 1
    return first
