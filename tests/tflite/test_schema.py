"""Compares schema/tflite.fbs, and the Rust generated from it, with LiteRT's own schema."""

import re
from unittest.mock import Mock

import pytest
from ai_edge_litert import schema_py_generated as litert

from harness import ROOT
from subcases import subtest

SCHEMA = re.sub(r"//.*", "", (ROOT / "schema/tflite.fbs").read_text())
RUST = (ROOT / "schema/tflite_generated.rs").read_text()
ENUMS = {
    name: {key: int(number) for key, number in re.findall(r"(\w+) = (\d+)", body)}
    for name, body in re.findall(r"(?:enum|union) (\w+)[^{]*\{(.*?)\}", SCHEMA, re.DOTALL)
}
ENUM_TYPES = dict(re.findall(r"enum (\w+) : (\w+)", SCHEMA))
TABLES = dict(re.findall(r"table (\w+) \{(.*?)\}", SCHEMA, re.DOTALL))
SCALARS = {
    "bool": "Bool",
    "byte": "Int8",
    "ubyte": "Uint8",
    "int": "Int32",
    "uint": "Uint32",
    "long": "Int64",
    "ulong": "Uint64",
    "float": "Float32",
}


def fields(table):
    """The name, type and default of each slot. A union takes two."""
    for name, kind, default in re.findall(r"(\w+): ([\w\[\]]+)(?: = (\w+))?", TABLES[table]):
        if kind.startswith(("BuiltinOptions", "QuantizationDetails", "SparseIndexVector")):
            yield f"{name}_type", "ubyte", 0
        named = {"": 0, "true": 1, **ENUMS.get(kind, {})}
        yield name, ENUM_TYPES.get(kind, kind), int(named.get(default, default))


@pytest.mark.parametrize("enum", ENUMS)
def test_enum_numbers(enum):
    assert ENUMS[enum] == {key: getattr(getattr(litert, enum), key) for key in ENUMS[enum]}
    constants = re.search(rf"impl {enum} \{{(.*?)\n\n", RUST, re.DOTALL)[1]
    generated = {key: int(n) for key, n in re.findall(r"(\w+): Self = Self\((\d+)", constants)}
    assert ENUMS[enum].items() <= generated.items()


@pytest.mark.parametrize("table", TABLES)
def test_slots_types_and_defaults(table):
    assert hasattr(litert, table)
    constants = re.search(rf"impl<'a> {table}<'a> \{{(.*?)#\[inline", RUST, re.DOTALL)[1]
    for slot, (name, kind, default) in enumerate(fields(table)):
        with subtest(name):
            if name == f"slot{slot}":
                continue
            builder = Mock()
            getattr(litert, f"{table}Add{name.title().replace('_', '')}")(builder, 7)
            method = f"Prepend{SCALARS.get(kind, 'UOffsetTRelative')}Slot"
            assert builder.method_calls == [(method, (slot, 7, default), {})], name
            assert re.search(rf"VT_{name.upper()}_?: \S+ = {4 + 2 * slot};", constants), name
