"""The table-driven sweep of ops. Each file in `tests/ops/` has a list `ROWS` for one family:

    import tensorflow as tf

    from harness import floats, ints
    from sweep import row

    ROWS = [
        row("AddV2", tf.add, floats(2, 3), floats(3)),
        row("Sum", lambda x: tf.reduce_sum(x, 1), ints(2, 3), operators={"SUM": 1}),
        row("Tile Shape", tile_like, floats(2), shapes=[[None]], more=[(floats(5),)]),
        row("Exp", tf.exp, floats(3, dtype="float64"), refused="float64"),
    ]

A row is exported once, with two signatures. The lowered one takes the inputs as arguments, and the
folded one holds them as constants. Both are held against TensorFlow on LiteRT, on TensorFlow Lite
2.14 and on the converter's interpreter, and the lowered one also with `--no-optimize`.

Test ids are `FILE-OP-N`, so `pytest tests/test_ops.py -k 'reduce-Sum-'` picks rows. To load only
some files, name them: `SWEEP=reduce,unary pytest tests/test_ops.py`.

Every op that `tflite-fuse ops` lists needs a row that converts. One that a single traced function
cannot reach, such as a TF1 or stateful op, gets a test marked with `harness.covers` instead.
"""

import os
import runpy
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

import harness

FAMILIES = sorted(path.stem for path in (Path(__file__).parent / "ops").glob("*.py"))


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
    return runpy.run_path(str(Path(__file__).parent / "ops" / f"{family}.py"))["ROWS"]


def named_rows():
    for family in os.environ["SWEEP"].split(",") if "SWEEP" in os.environ else FAMILIES:
        seen = Counter()
        for row in load(family):
            seen[row.ops[0]] += 1
            yield f"{family}-{row.ops[0]}-{seen[row.ops[0]]}", row


def run(row):
    inputs = [harness.array(x) for x in row.inputs]
    shapes = row.shapes or [None] * len(inputs)
    specs = [harness.spec_of(x, shape) for x, shape in zip(inputs, shapes, strict=True)]
    lowered = harness.trace(row.function, *specs)
    folded = harness.trace(lambda: row.function(*map(tf.constant, inputs)))
    held = harness.graph_ops(lowered.graph.as_graph_def())
    assert held.issuperset(row.ops), f"the export holds only {sorted(held)}"
    model = harness.save({harness.DEFAULT: lowered, "folded": folded})

    def expect(call):
        return lowered(*(tf.constant(harness.array(x)) for x in call))

    flags = [*row.flags, "--signature"]
    if row.refused:
        harness.refused(model, row.refused, *flags, harness.DEFAULT)
        constant = harness.attempt(model, *flags, "folded")
        if isinstance(constant, str):
            return
        first = expect(inputs)
    else:
        converted = harness.convert(model, *flags, harness.DEFAULT)
        more = [x if isinstance(x, tuple) else (x,) for x in row.more]
        first, *others = map(expect, [inputs, *more])
        # The first call comes again at the end, to show state or sizes that stick.
        calls = [tuple(inputs), *more, tuple(inputs)]
        expected = [first, *others, first]
        converted.matches(calls, expected, row.tolerance)
        plain = harness.convert(model, "--no-optimize", *flags, harness.DEFAULT)
        if plain.path.read_bytes() != converted.path.read_bytes():
            plain.matches(calls, expected, row.tolerance)
        assert row.operators is None or converted.operators == row.operators, converted.operators
        constant = harness.convert(model, *flags, "folded")
    constant.matches([harness.call("folded")] * 2, [first] * 2, row.tolerance)
    assert not row.folds or set(constant.operators) <= {"RESHAPE"}, constant.operators
