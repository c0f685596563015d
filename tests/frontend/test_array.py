"""Slices and reshapes on seeded random cases, and what shape arithmetic leaves in the file."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import runtime
import sweep
from harness import check, export, floats, ints, rng, spec

CASES = 60


def random_subscript(shape):
    """A subscript that is valid for every tensor at least as large as `shape`."""

    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

    def item(size):
        if size and rng.random() < 0.25:
            return int(rng.integers(-size, size))
        return slice(bound(), bound(), int(rng.choice([1, 1, 1, 2, 3, -1, -2])))

    items = [item(size) for size in shape]
    start, end = sorted(rng.integers(0, len(shape) + 1, 2))
    if rng.random() < 0.5:
        items[start:end] = [...]
    else:
        del items[end:]
    for _ in range(rng.integers(0, 3)):
        items.insert(rng.integers(0, len(items) + 1), None)
    return tuple(items)


def check_against_numpy(function, reference, inputs, shape):
    """Runs the lowered form on each of the inputs, and the folded form on the first."""
    lowered = harness.trace(function, harness.spec_of(inputs[0], shape))
    folded = harness.trace(lambda: function(tf.constant(inputs[0])))
    converted = harness.convert(harness.save({harness.DEFAULT: lowered, "folded": folded}))
    calls = [*inputs, harness.call("folded")]
    expected = [{f"y{n}": y for n, y in enumerate(reference(x))} for x in [*inputs, inputs[0]]]
    converted.matches(calls, expected, tolerance=0)


@pytest.mark.parametrize(
    "shapes",
    [[(5, 1, 4, 3)], [(2, 3, 1), (6, 3, 5)], [(4, 0, 2), (4, 3, 2)], [(2, 1, 2, 3, 1, 2, 2)]],
    ids=["fixed", "dynamic", "empty", "deep"],
)
def test_random_subscripts(shapes):
    subscripts = [random_subscript(shapes[0]) for _ in range(CASES)]

    def apply(x):
        return [x[subscript] for subscript in subscripts]

    dynamic = [first if first == last else None for first, last in zip(shapes[0], shapes[-1])]
    check_against_numpy(apply, apply, [floats(*shape) for shape in shapes], dynamic)


def test_random_subscripts_of_a_shape():
    subscripts = [random_subscript([4]) for _ in range(CASES)]
    check_against_numpy(
        lambda x: [tf.shape(x)[subscript] for subscript in subscripts],
        lambda x: [np.int32(x.shape)[subscript] for subscript in subscripts],
        [floats(2, 3, 4, 5), floats(6, 3, 1, 5)],
        [None, 3, None, 5],
    )


def test_random_bounds_at_run_time():
    model = export(lambda x, at: x[at[0] : at[1] : at[2]], spec(None, 2), spec(3, dtype=tf.int32))
    bounds = [[*ints(2, low=-7, high=8), rng.choice([1, 2, -1, -3])] for _ in range(CASES)]
    check(model, [(floats(rng.integers(0, 6), 2), np.int32(at)) for at in bounds])


def test_random_transposes_and_reshapes():
    plans = [
        [(rng.permutation(4), rng.permutation(4), rng.integers(5)) for _ in range(2)]
        for _ in range(CASES // 2)
    ]

    def run(plan, x, shape, transpose, reshape):
        for order, sizes, stretched in plan:
            x = transpose(x, order)
            x = reshape(x, [-1 if axis == stretched else shape(x)[axis] for axis in sizes])
        return x

    check_against_numpy(
        lambda x: [run(plan, x, tf.shape, tf.transpose, tf.reshape) for plan in plans],
        lambda x: [run(plan, x, np.shape, np.transpose, np.reshape) for plan in plans],
        [floats(2, 3, 1, 4), floats(5, 3, 1, 2)],
        [None, 3, 1, None],
    )


def attention_heads(x):
    batch, length, _ = tf.unstack(tf.shape(x))
    heads = tf.transpose(tf.reshape(x, [batch, length, 2, -1]), [0, 2, 1, 3])
    return heads + tf.zeros([batch, 1, length, 3])[:, :, :length]


def test_shape_arithmetic_vanishes_with_pinned_sizes():
    model = export(attention_heads, spec(None, None, 6))
    converted = check(model, [floats(2, 4, 6)], "--input-shape", "x0=2,4,6")
    assert set(converted.operators) <= {"RESHAPE", "TRANSPOSE", "ADD"}


def test_dynamic_dimensions_are_known_before_the_model_runs():
    converted = check(
        export(attention_heads, spec(None, None, 6)), [floats(2, 4, 6), floats(1, 3, 6)]
    )
    interpreter = runtime.interpreter(converted.path, xnnpack=False)
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [5, 7, 6])
    interpreter.allocate_tensors()
    assert list(interpreter.get_output_details()[0]["shape"]) == [5, 2, 7, 3]


def test_large_repetitions_are_made_at_run_time():
    def repeated(x):
        row = tf.range(1200.0)
        large = (
            tf.fill([1200, 1200], 2.0),
            tf.tile(row[None], [1200, 1]),
            tf.broadcast_to(row, [1200, 1200]),
        )
        return [tf.gather(y, x) for y in large]

    assert check(export(repeated, spec(dtype=tf.int32)), [7]).path.stat().st_size < 20_000


def tensorflow_functions(x):
    lengths = tf.range(tf.shape(x)[0]) % 3
    return [
        tf.repeat(x, 2, 1),
        tf.repeat(x, lengths, 0),
        tf.sequence_mask(lengths),
        tf.meshgrid(x[0], x[:, 0]),
        tf.linspace(x[0], x[1], 4),
        tf.one_hot(tf.argmax(x, 1), 4),
        tf.gather(x, tf.argsort(x), batch_dims=1),
        tf.ragged.boolean_mask(x, x > 0).to_tensor(),
        tf.RaggedTensor.from_tensor(x, lengths).value_rowids(),
        tf.sparse.to_dense(tf.sparse.from_dense(tf.nn.relu(x))),
        tf.signal.frame(x, 3, 2, pad_end=True),
        tf.signal.overlap_and_add(x, 3),
        tf.signal.fftshift(x),
        tf.image.rot90(x[..., None]),
        tf.image.resize_with_crop_or_pad(x[..., None], 4, 3),
        tf.linalg.trace(x),
    ]


def keras_functions(x):
    ops = keras.ops
    picks = ops.argsort(x, -1)
    return [
        ops.take(x, [-1, 0], 1),
        ops.take_along_axis(x, picks, 1),
        ops.slice_update(x, [1, 1], x[:1, :2]),
        ops.scatter_update(x, [[0, 1]], [5.0]),
        ops.tril(x, 1),
        ops.triu(x, -1),
        ops.diagonal(x, 1),
        ops.diag(x[0]),
        ops.flip(x),
        ops.roll(x, 3),
        ops.moveaxis(x[None], 0, 2),
        ops.split(x, [1, 3], 1),
        ops.diff(x),
        ops.median(x, 1),
        ops.pad(x, [[1, 0], [0, 2]], "reflect"),
        ops.multi_hot(picks[:, :2], 4, axis=-1),
        ops.segment_sum(ops.transpose(x), picks[0], 4),
        ops.bincount(picks[0]),
        ops.nonzero(x > 0),
    ]


@pytest.mark.parametrize("function", [tensorflow_functions, keras_functions])
def test_functions_made_of_many_ops(function):
    row = sweep.row("StridedSlice", function, floats(3, 4), shapes=[[None, 4]], more=[floats(5, 4)])
    export = sweep.Export(row)
    sweep.check_lowered(export)
    sweep.check_folded(export)
