"""What the readers assume of TensorFlow's messages and ops, compared with TensorFlow itself."""

import json
import re

import tensorflow as tf
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from tensorflow.core.framework import types_pb2
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2, trackable_object_graph_pb2
from tensorflow.python.framework import op_def_registry

from graphs import v1, write
from harness import ROOT, cli, refused
from subcases import subtest

SCHEMA = (ROOT / "schema/tensorflow.rs").read_text()
MESSAGES = dict(re.findall(r"^    (\w+) \{\n(.*?)^    \}", SCHEMA, re.DOTALL | re.MULTILINE))
FIELD = re.compile(r"(\d+) (?:r#)?(\w+): (?:\w+<)?(\w+)>? \[(\w+)(.*)\](?: as (\w+))?;")
UNUSED = dict(re.findall(r'\("(\w+)", &\[(.*)\]\)', SCHEMA))


def check_message(name, descriptor, seen):
    """Checks a declaration, and those of its fields, against a descriptor."""
    if (name, descriptor.full_name) in seen:
        return
    seen.add((name, descriptor.full_name))
    declared = set()
    for line in MESSAGES[name].splitlines():
        number, field_name, rust_type, kind, label, undecoded = FIELD.search(line).groups()
        field = descriptor.fields_by_name[field_name]
        actual = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        assert field.number == int(number), line
        assert actual.replace("enum", "int32") == ("message" if undecoded else kind), line
        assert field.is_repeated == ("repeated" in label), line
        if field.message_type:
            check_message(undecoded or rust_type, field.message_type, seen)
        declared.add(field_name)
    if name in UNUSED:
        assert declared | set(re.findall(r"\w+", UNUSED[name])) == set(descriptor.fields_by_name)


def test_messages():
    seen = set()
    for root in (
        saved_model_pb2.SavedModel,
        tensor_bundle_pb2.BundleHeaderProto,
        tensor_bundle_pb2.BundleEntryProto,
        trackable_object_graph_pb2.TrackableObjectGraph,
    ):
        check_message(root.DESCRIPTOR.name, root.DESCRIPTOR, seen)
    assert {name for name, _ in seen} == set(MESSAGES) >= set(UNUSED)


def test_data_types():
    types = re.findall(r'\((\d+), "(DT_\w+)"', SCHEMA)
    assert len(types) > 10
    for number, name in types:
        with subtest(number, name):
            assert types_pb2.DataType.Value(name) == int(number)
            assert (
                name == "DT_INVALID" or types_pb2.DataType.Value(f"{name}_REF") == int(number) + 100
            )


def supported_ops_with_several_outputs():
    names = [op["name"] for op in json.loads(cli("ops", "--json").stdout) if op["supported"]]
    definitions = filter(None, map(op_def_registry.get, names))
    return [op for op in definitions if len(op.output_arg) > 1]


def test_output_arguments():
    """A GraphDef defines no ops, so edges in its functions rely on our own list of their names."""
    ops = supported_ops_with_several_outputs()
    assert len(ops) > 10
    for op in ops:
        with subtest(op.name):
            graph = v1.GraphDef(node=[v1.NodeDef(name="y", op="f")])
            function = graph.library.function.add(ret={"out": "node:unknown:0"})
            function.signature.name = "f"
            function.signature.output_arg.add(name="out", type=tf.float32.as_datatype_enum)
            function.node_def.add(name="node", op=op.name)
            names = ", ".join(arg.name for arg in op.output_arg)
            refused(write(graph), f"({op.name}) has no output `unknown`, only {names}\n")
