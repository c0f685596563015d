"""Runs the rows in `tests/ops/`, and checks that they leave out no op. See `sweep.py`."""

import importlib
import json
import os
from collections import Counter
from pathlib import Path

import pytest

import harness
import sweep


def rows():
    for family in os.environ["SWEEP"].split(",") if "SWEEP" in os.environ else sweep.FAMILIES:
        seen = Counter()
        for row in sweep.load(family):
            seen[row.ops[0]] += 1
            yield pytest.param(row, id=f"{family}-{row.ops[0]}-{seen[row.ops[0]]}")


@pytest.mark.parametrize("row", list(rows()))
def test_row(row):
    sweep.run(row)


@pytest.mark.skipif("SWEEP" in os.environ, reason="only some families are loaded")
def test_every_op_has_a_row():
    for path in Path(__file__).parent.glob("test_*.py"):
        if "covers(" in path.read_text():
            importlib.import_module(path.stem)
    converting = [row for f in sweep.FAMILIES for row in sweep.load(f) if not row.refused]
    tested = harness.covered_ops.union(*(row.ops for row in converting))
    listed = json.loads(harness.cli("ops", "--json").stdout)
    missing = [op["name"] for op in listed if op["supported"] and op["name"] not in tested]
    assert listed
    assert not missing, " ".join(missing)
