"""The table-driven sweep of ops. Each file in `tests/frontend/ops/` has a list `ROWS` for one family:

    import tensorflow as tf

    from harness import floats, ints
    from sweep import row

    ROWS = [
        row("AddV2", tf.add, floats(2, 3), floats(3)),
        row("Sum", lambda x: tf.reduce_sum(x, 1), ints(2, 3), operators={"SUM": 1}),
        row("Tile Shape", tile_like, floats(2), shapes=[[None]], more=[(floats(5),)]),
        row("Exp", tf.exp, floats(3, dtype="float64"), refused="float64"),
    ]

A row is exported once. Its lowered signature takes the inputs as arguments, and its
folded one holds them as constants. Both are held against TensorFlow on LiteRT, on TensorFlow Lite
2.14 and on the converter's interpreter, and the lowered one also with `--no-optimize`.
`target_sweep.py` then takes the row to the other targets.

Test ids are `FILE-OP-N`, so `pytest tests/frontend/test_ops.py -k 'reduce-Sum-'` picks rows. To load only
some files, name them: `SWEEP=reduce,unary pytest tests/frontend/test_ops.py`.

Every op that `tflite-fuse ops` lists needs a row that converts. One that a single traced function
cannot reach, such as a TF1 or stateful op, gets a test marked with `harness.covers` instead.
"""

import functools
import os
import runpy
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

import harness

FOLDER = Path(__file__).parents[1] / "frontend/ops"
FAMILIES = sorted(path.stem for path in FOLDER.glob("*.py"))


@dataclass
class Row:
    ops: list[str]
    function: Callable
    inputs: tuple
    shapes: list | None = None
    more: tuple = ()
    tolerance: float = harness.TOLERANCE
    refused: str | None = None
    operators: dict | None = None
    folds: bool = False
    flags: tuple = ()


def row(ops, function, *inputs, **options):
    """One case for `ops`, which are TensorFlow's names, separated by spaces.

    The traced function must hold each of them. The options are:

    shapes     a shape for each input, with `None` for a free dimension
    more       tuples of further inputs, such as other sizes, for the same interpreter
    tolerance  as in `harness.assert_close`
    refused    text of the error for the lowered path; the folded one is refused or correct
    operators  the exact operator counts of the lowered path
    folds      whether the folded path must leave nothing but copies of constants
    flags      arguments for `convert`
    """
    return Row(ops.split(), function, inputs, **options)


def load(family):
    harness.reseed(zlib.crc32(family.encode()))
    return runpy.run_path(str(FOLDER / f"{family}.py"))["ROWS"]


def named_rows():
    for family in os.environ["SWEEP"].split(",") if "SWEEP" in os.environ else FAMILIES:
        seen = Counter()
        for row in load(family):
            seen[row.ops[0]] += 1
            yield f"{family}-{row.ops[0]}-{seen[row.ops[0]]}", row


class Export:
    """A row as a SavedModel. Tracing and saving take most of a row's time, so its checks share one."""

    def __init__(self, row):
        self.row, self.inputs = row, tuple(map(harness.array, row.inputs))
        more = [x if isinstance(x, tuple) else (x,) for x in row.more]
        self.calls = [self.inputs, *(tuple(map(harness.array, call)) for call in more)]
        shapes = row.shapes or [None] * len(self.inputs)
        specs = [harness.spec_of(x, shape) for x, shape in zip(self.inputs, shapes, strict=True)]
        self.lowered = harness.trace(row.function, *specs)
        folded = harness.trace(lambda: row.function(*map(tf.constant, self.inputs)))
        signatures = {harness.DEFAULT: self.lowered, "folded": folded}
        # The key of a signature whose sizes are all fixed.
        self.fixed = "fixed" if row.shapes else harness.DEFAULT
        if row.shapes and not row.refused:
            signatures[self.fixed] = harness.trace(row.function, *self.inputs)
        self.model = harness.save_stateless(signatures)

    def flags(self, signature=harness.DEFAULT):
        return *self.row.flags, "--signature", signature

    def expect(self, call):
        return self.lowered(*map(tf.constant, call))

    @functools.cached_property
    def expected(self):
        """For each of `calls`."""
        return list(map(self.expect, self.calls))

    @functools.cached_property
    def converted(self):
        return harness.convert(self.model, *self.flags())


def check_inspected(converted):
    """`inspect` of the file finds the targets that the report names."""
    described = harness.inspect(converted.path)
    assert described["runs_on"] == converted.report["runs_on"], described["targets"]
    if "arena_bytes" in converted.report:
        assert described["arena_bytes"] == converted.report["arena_bytes"]


def check_lowered(export):
    row = export.row
    held = harness.graph_ops(export.lowered.graph.as_graph_def())
    assert held.issuperset(row.ops), f"the export holds only {sorted(held)}"
    if row.refused:
        harness.refused(export.model, row.refused, *export.flags())
        return
    # The first call comes again at the end, to show state or sizes that stick.
    calls, expected = [*export.calls, export.inputs], [*export.expected, export.expected[0]]
    converted = export.converted.matches(calls, expected, row.tolerance)
    check_inspected(converted)
    plain = harness.convert(export.model, "--no-optimize", *export.flags())
    if plain.path.read_bytes() != converted.path.read_bytes():
        plain.matches(calls, expected, row.tolerance)
    assert row.operators is None or converted.operators == row.operators, converted.operators


def check_folded(export):
    row, folded = export.row, harness.attempt(export.model, *export.flags("folded"))
    if isinstance(folded, str):
        assert row.refused, folded
        return
    folded.matches([harness.call("folded")] * 2, [export.expect(export.inputs)] * 2, row.tolerance)
    assert not row.folds or set(folded.operators) <= {"RESHAPE"}, folded.operators
