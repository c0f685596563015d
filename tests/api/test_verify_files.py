"""`verify` of two `.tflite` files."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import foreign
import targets
import tflite_fuse
from harness import LSTM, ROOT, export, floats, spec
from subcases import subtest
from tflite_fuse import VerificationError, verify


def ours(model=LSTM, **options):
    return tflite_fuse.convert(model, **options).model


def without_signatures(content):
    """Its tensors lose their names too, and its operators the wide code, as in old files."""
    model = schema.ModelT.InitFromPackedBuf(content)
    model.signatureDefs = None
    for tensor in model.subgraphs[0].tensors:
        tensor.name = None
    for code in model.operatorCodes:
        code.builtinCode *= code.builtinCode >= 127
    return foreign.packed(model)


@functools.cache
def dense(io_type=None, sign=1):
    """A layer for inputs from 0 to 40, which seeded ones must be brought to."""
    rng = np.random.default_rng(0)
    weights = sign * rng.standard_normal((6, 5), np.float32)
    model = export(lambda x: (x - 20) @ weights, spec(1, 6))
    if io_type is None:
        return ours(model)
    rows = rng.uniform(0, 40, (400, 6)).astype(np.float32)
    return ours(model, quantize="int8", calibration=rows, io_type=io_type)


def test_the_command_needs_no_tensorflow():
    source, other = foreign.saved(ours()), foreign.saved(ours(rnn="loop"))
    code = "import sys; sys.modules['tensorflow'] = None; import tflite_fuse.__main__ as m; sys.exit(m.main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "verify", source, other],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "target/python")},
        check=False,
    )
    assert done.returncode == 0 and "ok       serving_default/scores" in done.stdout, done.stderr


@pytest.mark.parametrize("converted", [None, "float32", "int8", "uint8"])
@pytest.mark.parametrize("source", [None, "float32", "int8"])
def test_either_side_may_be_quantized(source, converted):
    result = verify(dense(source), dense(converted))
    assert result and result.outputs[0].decibels > 28, result
    assert (result.min_snr is None) == (source is None and converted is None)
    assert not verify(dense(source), dense(converted, sign=-1))


def test_both_files_get_the_numbers_that_the_source_holds():
    same = export(lambda x: tf.reshape(x, [2, 3]), spec(6))
    rows = floats(20, 6)
    source = ours(same, quantize="int8", calibration=rows, io_type="int8")
    assert verify(source, ours(same), data={"x0": rows}, tolerance=0)


def test_a_file_with_narrow_weights_matches_itself():
    content = ours(export(lambda x: x @ floats(64, 64), spec(2, 64)), quantize="dynamic-int8")
    assert verify(content, content, tolerance=0)


@pytest.mark.filterwarnings("ignore:.*The state carries over")
@pytest.mark.parametrize("strip", [bytes, without_signatures])
def test_state_is_compared_over_several_calls(strip):
    pinned = {"input_shapes": {"frames": (1, 5, 8)}}
    keeps, resets = (strip(ours(rnn=rnn, **pinned)) for rnn in ("fused-keep-state", "fused"))
    assert verify(keeps, keeps) and verify(resets, resets)
    for result in verify(keeps, resets), verify(resets, keeps):
        with subtest(result):
            assert not result and "in call 1," not in result.outputs[0].detail


@pytest.mark.parametrize("target", ["interpreter", "compiled", "micro"])
def test_files_without_signatures_go_by_position(target):
    targets.need(target)
    model = export(lambda a, b: (a - b, a * 2), spec(3), spec(3))
    named = ours(model, target=target)
    bare, swapped = without_signatures(named), ours(model, target=target, input_order=["x1"])
    for source, converted in (named, bare), (bare, named), (bare, bare), (named, swapped):
        with subtest(source, converted):
            assert verify(source, converted, target=target)
    assert not verify(bare, swapped, target=target)
    assert not verify(swapped, bare, target=target)


def test_a_file_from_tensorflow_with_fixed_sizes_is_a_source():
    weights = floats(3, 4)
    source = foreign.by_tensorflow(lambda x: tf.reshape(tf.tanh(x @ weights), [8]), spec(2, 3))
    dynamic = export(lambda x: tf.reshape(tf.tanh(x @ weights), [-1]), spec(None, 3))
    assert verify(source, ours(dynamic))


def test_indices_are_tried_on_the_source():
    table = floats(30, 4)
    damaged = np.concatenate([table[:2], -table[2:]])
    source, other = (
        ours(export(lambda ids, rows=rows: tf.gather(rows, ids), spec(9, dtype=tf.int32)))
        for rows in (table, damaged)
    )
    assert verify(source, source) and not verify(source, other)


def test_what_cannot_be_compared_is_an_error():
    two = ours(export(lambda a, b: a + b, spec(3), spec(3)))
    with pytest.raises(VerificationError, match=r"takes \['x0', 'x1'\] in the source"):
        verify(two, dense())
    with pytest.raises(VerificationError, match="LiteRT cannot load the source"):
        verify(foreign.saved(two[:200]), two)
    with pytest.raises(VerificationError, match="only with a TensorFlow model"):
        verify(two, two, layers=True)
    custom = ours(export(tf.linalg.sqrtm, spec(2, 2)), allow_custom_ops=True)
    with pytest.raises(VerificationError, match="lacks a kernel of the source"):
        verify(custom, custom)
