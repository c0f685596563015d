"""Runs the rows of `onnx_rows.py` against ONNX Runtime, at fixed sizes and at dynamic ones."""

import json

import numpy as np
import pytest

import harness
import onnx_harness
from harness import floats
from onnx_harness import check, model, ops_in, save
from onnx_rows import ROWS
from subcases import subtest

RANDOM = {
    "RandomNormal": (lambda o, x: o.RandomNormal(shape=[4000], mean=2.0, scale=3.0), 2, 3),
    "RandomNormalLike": (lambda o, x: o.RandomNormalLike(x, seed=1.0), 0, 1),
    "RandomUniform": (lambda o, x: o.RandomUniform(shape=[4000], low=2.0, high=4.0), 3, 3**-0.5),
    "RandomUniformLike": (lambda o, x: o.RandomUniformLike(x), 0.5, 12**-0.5),
    "Bernoulli": (lambda o, x: o.Bernoulli(o.Add(x, 0.2)), 0.2, 0.4),
    "Multinomial": (lambda o, x: o.Multinomial(np.log([[0.8, 0.2]]), sample_size=4000), 0.2, 0.4),
}
# The release of `onnx` that builds the rows lacks these, and so does ONNX Runtime.
NEWEST = {
    "Expm1": (lambda o, x: o.Expm1(x), np.expm1),
    "Log1p": (lambda o, x: o.Log1p(o.Abs(x)), lambda x: np.log1p(abs(x))),
    "CumProd": (lambda o, x: o.CumProd(x, 1), lambda x: np.cumprod(x, 1)),
    "BitCast": (lambda o, x: o.BitCast(x, to=6), lambda x: x.view(np.int32)),
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row(row):
    inputs = [np.asarray(x) for x in row.inputs]
    for free in {(), row.free}:
        with subtest(free):
            check(row.function, *inputs, opset=row.opset, free=free, tolerance=row.tolerance)


@pytest.mark.parametrize("op", RANDOM)
def test_random_numbers_have_their_distribution(op):
    (function, mean, deviation), x = RANDOM[op], np.zeros(4000, np.float32)
    first, second = (y["y0"] for y in harness.convert(save(model(function, x))).run([x, x]))
    assert abs(first.mean() - mean) < 0.1 * deviation and abs(first.std() / deviation - 1) < 0.1
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("op", NEWEST)
def test_the_newest_ops(op):
    (function, twin), x = NEWEST[op], floats(3, 4)
    harness.convert(save(model(function, x, opset=29))).matches([x], [{"y0": twin(x)}])


def test_every_op_has_a_row():
    listed = {
        op["name"] for op in json.loads(harness.cli("ops", "--json").stdout) if op["supported"]
    }
    graphs = (model(row.function, *map(np.asarray, row.inputs)).graph for row in ROWS)
    tested = {f"onnx.{op}" for op in RANDOM | NEWEST}.union(*map(ops_in, graphs))
    assert tested == {op for op in listed if op.startswith(("onnx.", onnx_harness.MICROSOFT))}
