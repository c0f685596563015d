"""Compares each op of StableHLO with JAX, in every form in which a module can come."""

import json
from collections import Counter

import jax
import numpy as np
import pytest

import harness
import jax_harness
import targets
from jax_harness import as_tuple
from jax_rows import ROWS
from subcases import subtest


def named_rows():
    seen = Counter()
    for row in ROWS:
        op = row.ops[0].replace("@", ".").rpartition(".")[2]
        seen[op] += 1
        yield pytest.param(row, id=f"{op}-{seen[op]}")


def by_hand(row, result):
    def tensor(x):
        element = "i1" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
        return f"tensor<{'x'.join([*map(str, x.shape), element])}>"

    params = ", ".join(f"%x{n}: {tensor(np.asarray(x))}" for n, x in enumerate(row.inputs))
    result = tensor(result)
    return f"func.func @main({params}) -> {result} {{\n{row.text}\nreturn %0 : {result}\n}}"


def forms(row, expected):
    """The module as bytecode, and as each kind of text."""
    if row.text:
        text = by_hand(row, expected[0]["y0"])
        portable = [] if "chlo." in text else [jax_harness.serialize(text)]
        return [text, jax_harness.generic(text), *portable]
    exported = jax_harness.export(row.function, row.inputs, row.shapes)
    text = exported.mlir_module()
    # Before it is serialized, a module still has the ops of CHLO.
    lowered = [] if row.shapes else [jax_harness.flat(row.function).lower(*row.inputs).as_text()]
    return [exported.mlir_module_serialized, text, jax_harness.generic(text), *lowered]


@pytest.mark.parametrize("row", named_rows())
def test_row(row):
    calls = [row.inputs, *map(as_tuple, row.more), row.inputs]
    expected = jax_harness.results(row.function, calls)
    modules = forms(row, expected)
    held = set().union(*(jax_harness.ops_in(text) for text in modules if isinstance(text, str)))
    assert held.issuperset(row.ops), f"the module holds only {sorted(held)}"

    flags = jax_harness.names(len(row.inputs), len(expected[0]))
    paths = [jax_harness.write(m, "m.mlir" if isinstance(m, str) else "m.mlirbc") for m in modules]
    first = harness.convert(paths[0], *flags).matches(calls, expected, row.tolerance)
    assert row.operators is None or first.operators == row.operators, first.operators
    others = [harness.convert(path, *flags) for path in paths[1:]]
    others.append(harness.convert(paths[0], *flags, "--no-optimize"))
    known = {first.path.read_bytes()}
    for other in others:
        if other.path.read_bytes() not in known:
            known.add(other.path.read_bytes())
            other.matches(calls, expected, row.tolerance, interpreted=False)

    if not row.text:
        constant = jax.export.export(
            jax_harness.flat(lambda: row.function(*map(jax.numpy.asarray, row.inputs)))
        )()
        jax_harness.convert(constant).matches([()], expected[:1], row.tolerance, interpreted=False)
    for target in targets.present() if not row.shapes else ():
        with subtest(target):
            made = harness.attempt(paths[0], *flags, "--target", target)
            if isinstance(made, str):
                assert made.startswith("error[unsupported-by-target]") and "help:" in made, made
            elif target != "gpu" or not any(np.isnan(x).any() for x in row.inputs):
                made.matches_on(target, calls, expected, row.tolerance)


def test_every_op_has_a_row():
    listed = [op for op in json.loads(harness.cli("ops", "--json").stdout) if op["supported"]]
    ours = {op["name"] for op in listed if op["name"][0].islower()}
    ours -= {name for name in ours if name.startswith(("onnx.", "com.microsoft."))}
    assert ours == {op for row in ROWS for op in row.ops}
