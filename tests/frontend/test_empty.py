"""Runs the rows of the sweep with every dimension dynamic, and each in turn at 0 and at 1.

The answer must be TensorFlow's or an error of the runtime. It is never a wrong number or a crash,
but for the cases that `docs/limits.md` lists, which `is_documented` holds to those words.
"""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import harness
import runtime
import sweep
from subcases import subtest

REJECTED = (tf.errors.OpError, ValueError, TypeError, IndexError)

# TensorFlow's own answer here is an accident of its kernel.
UNSPECIFIED = {
    "DynamicStitch": "Mismatched elements",
    "ParallelDynamicStitch": "Mismatched elements",
    "FusedBatchNorm": "nan location",
    "FusedBatchNormV2": "nan location",
    "FusedBatchNormV3": "nan location",
}
# On images that are smaller than the window, TensorFlow itself crashes or returns unwritten memory.
# So only their batch is dynamic.
NEED_WHOLE_IMAGES = {"Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter", "MaxPoolGrad"}
CRASH_ON_OLD_RUNTIME = {"ADD", "BATCH_MATMUL", "CONV_2D", "TRANSPOSE"}
LOSE_SHAPE_ON_XNNPACK = {
    "AVERAGE_POOL_2D",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "DEPTH_TO_SPACE",
    "MAX_POOL_2D",
    "SPACE_TO_DEPTH",
    "TRANSPOSE_CONV",
}


def is_documented(error, row, call, operators, lite, xnnpack):
    text, is_empty = str(error), any(x.size == 0 for x in call)
    if isinstance(error, runtime.Crash):
        return lite is runtime.OLD and is_empty and CRASH_ON_OLD_RUNTIME & set(operators)
    if isinstance(error, runtime.Failure):
        return "Invalid tensor size" not in text
    if "has shape (0," in text and ", not (0," in text:
        return xnnpack and LOSE_SHAPE_ON_XNNPACK & set(operators)
    if "inf location" in text:
        return "QuantizeAndDequantizeV4" in row.ops and "DIV" in operators
    if "nan location" in text and call[0].dtype.kind == "c":
        return "Mean" in row.ops
    return row.ops[0] in UNSPECIFIED and UNSPECIFIED[row.ops[0]] in text


def rows():
    seen = set()
    for name, row in sweep.named_rows():
        if not row.refused and tuple(row.ops) not in seen:
            seen.add(tuple(row.ops))
            yield pytest.param(row, id=name)


def dynamic_shapes(inputs):
    """From all dimensions dynamic to few, since many ops need their channels or their operands fixed."""

    def shapes(is_dynamic):
        return [
            [None if is_dynamic(index, x, axis) else size for axis, size in enumerate(x.shape)]
            for index, x in enumerate(inputs)
        ]

    yield shapes(lambda index, x, axis: True)
    yield shapes(lambda index, x, axis: index == 0)
    yield shapes(lambda index, x, axis: index == 0 and axis < x.ndim - 1)
    yield shapes(lambda index, x, axis: index == 0 and axis == 0)


def shortened(inputs, shapes):
    """The calls in which all dynamic dimensions of one length, or just one axis, are cut."""
    dynamic = [
        (index, axis)
        for index, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if size is None
    ]
    length = {(index, axis): inputs[index].shape[axis] for index, axis in dynamic}
    groups = {tuple(at for at in dynamic if length[at] == size) for size in length.values()}
    for group in sorted(groups | {(at,) for at in dynamic if at[0] == 0}):
        for kept in (0, 1):
            yield tuple(
                x[
                    (
                        ...,
                        *(
                            slice(kept if (index, axis) in group else None)
                            for axis in range(x.ndim)
                        ),
                    )
                ]
                for index, x in enumerate(inputs)
            )


def convert_dynamic(row, inputs):
    choices = list(dynamic_shapes(inputs))
    for shapes in choices[-1:] if NEED_WHOLE_IMAGES & set(row.ops) else choices:
        try:
            specs = [harness.spec_of(x, shape) for x, shape in zip(inputs, shapes, strict=True)]
            function = harness.trace(row.function, *specs)
        except REJECTED:
            continue
        converted = harness.attempt(harness.save_stateless(function), *row.flags)
        if not isinstance(converted, str):
            return shapes, function, converted
    pytest.skip("it converts with no dynamic dimension")


@pytest.mark.parametrize("row", list(rows()))
def test_empty_and_short_inputs(row):
    inputs = [harness.array(x) for x in row.inputs]
    shapes, function, converted = convert_dynamic(row, inputs)
    first, faults = function(*map(tf.constant, inputs)), []
    converted.matches([tuple(inputs)], [first], row.tolerance, interpreted=False)
    for call in shortened(inputs, shapes):
        try:
            expected = function(*map(tf.constant, call))
        except REJECTED:
            continue
        for lite in runtime.promised(converted.report["min_runtime_version"], [call]):
            for xnnpack in (False, True):
                try:
                    # The first call leaves memory that a kernel could hand back as its result.
                    outputs = converted.run([tuple(inputs), call], xnnpack, lite)
                    harness.assert_outputs(outputs[1:], [expected], row.tolerance, "")
                except AssertionError as error:
                    if not is_documented(error, row, call, converted.operators, lite, xnnpack):
                        faults.append(
                            f"{list(map(np.shape, call))} {lite.name} {xnnpack=}: {error}"
                        )
    assert not faults, "\n".join(" ".join(fault.split()) for fault in faults)


@pytest.mark.parametrize("op", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
def test_no_images_keep_their_fixed_shape(op):
    filters = harness.floats(3, 3, 2, 4)
    model = harness.export(
        lambda x: op(tf.nn.conv2d(x, filters, 1, "SAME"), 2, 2, "SAME") * 2,
        harness.spec(None, 6, 8, 2),
    )
    calls = [harness.floats(2, 6, 8, 2), harness.floats(0, 6, 8, 2)]
    results = harness.convert(model).run(calls)
    harness.assert_outputs(results, harness.tensorflow_outputs(model, calls), 1e-4, "XNNPACK")


@pytest.mark.parametrize("keras_name", ["keras", "tf_keras"])
@pytest.mark.parametrize("kind", ["LSTM", "SimpleRNN"])
def test_no_steps_leave_the_state_of_a_stateful_layer(keras_name, kind):
    keras = pytest.importorskip(keras_name)
    x = keras.Input((None, 3), batch_size=2)
    layer = getattr(keras.layers, kind)(4, stateful=True, return_sequences=True)
    model = harness.export(harness.shake(keras.Model(x, layer(x))))
    first, none, last = (harness.floats(2, steps, 3) for steps in (3, 0, 2))
    converted = harness.convert(model, "--require-fusion")
    expected = harness.tensorflow_outputs(model, [first, last])
    for xnnpack in (False, True):
        with subtest(f"{xnnpack=}"):
            results = converted.run([first, none, last], xnnpack)
            assert [y.shape for y in results.pop(1).values()] == [(2, 0, 4)]
            harness.assert_outputs(results, expected, 1e-4, f"{xnnpack=}")


def test_an_empty_tile_or_range_can_be_read():
    count = harness.spec(dtype=tf.int32)
    model = harness.export(lambda x, n: [tf.tile(x, [n]), tf.range(n)], harness.spec(3), count)
    harness.check(model, [(harness.floats(3), np.int32(n)) for n in (2, 0, 1)])


@pytest.mark.parametrize(
    ("function", "operators"),
    [
        (tf.nn.softmax, "SOFTMAX"),
        (lambda x: tf.nn.max_pool2d(x, 3, 1, "VALID"), "MAX_POOL_2D"),
        (lambda x: tf.reduce_max(x, 1), "REDUCE_MAX"),
        (lambda x: tf.matmul(x, tf.sin(x)), "SIN BATCH_MATMUL"),
        # The GPU accelerator exits on a product of one tensor with itself.
        (lambda x: tf.matmul(x, x), "RESHAPE BATCH_MATMUL"),
        (lambda x: tf.pad(x[0, :, :, :, None], [[0, 0], [1, 1], [0, 0], [0, 0]]), "RESHAPE PAD"),
        (lambda x: tf.broadcast_to(x, [2, 3, 4, 4, 4]), "BROADCAST_TO"),
    ],
)
def test_fixed_shapes_pay_nothing(function, operators):
    converted = harness.convert(harness.export(function, harness.spec(1, 4, 4, 4)))
    assert converted.operators == Counter(operators.split())


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_images_of_no_rows_are_all_border(dtype):
    def serve(x):
        return [tf.pad(x, [[0, 0], [2, 1], [1, 0], [0, 0]], constant_values=c) for c in (0, 3)]

    model = harness.export(serve, harness.spec(None, None, 4, 3, dtype=dtype))
    harness.check(model, [harness.ints(3, n, 4, 3, low=1, dtype=dtype) for n in (5, 0, 1)])


@pytest.mark.parametrize("border", [1, 2, 3])
def test_a_window_over_nothing_but_border(border):
    def serve(x):
        padded = tf.pad(x, [[0, 0], [border, 1], [1, 0], [0, 0]])
        return tf.nn.avg_pool2d(padded, 3, 2, "VALID")

    model = harness.export(serve, harness.spec(None, None, 6, 2))
    converted = harness.check(model, [harness.floats(3, rows, 6, 2) for rows in (6, 0, 1)])
    assert converted.operators["PAD"] == 1


@pytest.mark.parametrize("shape", [[], [1, 1], [None, None], [None, 3]])
def test_a_broadcast_to_no_rows(shape):
    def serve(x, like):
        return tf.broadcast_to(x, tf.shape(like))

    model = harness.export(serve, harness.spec(*shape), harness.spec(None, None, 3))
    x = harness.floats(*(size or 1 for size in shape))
    harness.check(model, [(x, harness.floats(*sizes, 3)) for sizes in [(2, 4), (0, 4), (2, 0)]])
