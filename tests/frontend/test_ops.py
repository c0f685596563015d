"""Runs the rows in `tests/frontend/ops/`, and checks that they leave out no op. See `sweep.py`."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import harness
import sweep
import target_sweep


@pytest.mark.parametrize(
    ("name", "row"), [pytest.param(name, row, id=name) for name, row in sweep.named_rows()]
)
def test_row(name, row):
    export = sweep.Export(row)
    sweep.check_lowered(export)
    sweep.check_folded(export)
    if not row.refused:
        target_sweep.check_fixed_sizes(export, name)
        if row.shapes:
            target_sweep.check_dynamic_shapes(export)


@pytest.mark.parametrize("op", [tf.math.log, tf.math.log1p, tf.math.acosh])
def test_logarithms_keep_nan_when_folded_or_without_xnnpack(op):
    nan = np.float32([np.nan])
    model = harness.export(lambda x: [op(x), op(tf.constant(nan))], harness.spec_of(nan))
    (outputs,) = harness.convert(model).run([nan], xnnpack=False)
    harness.assert_close(np.concatenate(list(outputs.values())), np.tile(nan, 2))


@pytest.mark.skipif("SWEEP" in os.environ, reason="only some families are loaded")
def test_every_op_has_a_row(monkeypatch):
    for path in Path(__file__).parents[1].glob("*/test_*.py"):
        if "covers(" in path.read_text():
            monkeypatch.syspath_prepend(path.parent)
            importlib.import_module(path.stem)
    converting = [row for f in sweep.FAMILIES for row in sweep.load(f) if not row.refused]
    tested = harness.covered_ops.union(*(row.ops for row in converting))
    listed = json.loads(harness.cli("ops", "--json").stdout)
    # The ops of StableHLO and ONNX start in lower case, and have sweeps of their own.
    ours = [op["name"] for op in listed if op["supported"] and not op["name"][0].islower()]
    missing = [name for name in ours if name not in tested]
    assert listed
    assert not missing, " ".join(missing)


def test_a_condition_of_unknown_rank_points_to_input_shape():
    def serve(p, x):
        return tf.raw_ops.If(
            cond=p,
            input=[x],
            Tout=[x.dtype],
            then_branch=tf.function(tf.sin).get_concrete_function(x),
            else_branch=tf.function(tf.cos).get_concrete_function(x),
        )

    model = harness.export(serve, tf.TensorSpec(None, tf.bool), harness.spec(2))
    assert "--input-shape" in harness.refused(model, "the condition's rank is unknown")
    harness.check(model, [(np.bool_(p), harness.floats(2)) for p in (0, 1)], "--input-shape", "x0=")
