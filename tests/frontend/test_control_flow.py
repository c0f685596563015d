"""Loops and branches: nesting, changing shapes, lists, and the runtime's traps."""

import time

import numpy as np
import pytest
import tensorflow as tf

import runtime
from harness import check, convert, export, floats, inspect, ints, refused, spec
from subcases import subtest

COUNT = spec(dtype=tf.int32)
# Around the sizes of the windows through which a loop fills a list.
LENGTHS = (3, 1, 16, 17, 40, 512, 1100, 2)


def counted(count, step, *state, shapes=None):
    """The state after `step(i, *state)` has run `count` times."""
    invariants = shapes and [tf.TensorShape(shape) for shape in ([], *shapes)]
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, *s: [i + 1, *step(i, *s)], [0, *state], invariants
    )[1:]


def running(x, reverse):
    return tf.scan(lambda total, row: total * 0.5 + row, x, reverse=reverse)


def test_a_body_may_swap_and_repeat_its_variables():
    model = export(
        lambda n, a, b, c: counted(n, lambda _, a, b, c: (b, a, a), a, b, c), COUNT, *[spec(4)] * 3
    )
    check(model, [(n, floats(4), floats(4), floats(4)) for n in (1, 2, 3, 0)])


def test_a_branch_may_return_one_tensor_twice_or_an_input_or_a_constant():
    def serve(p, x):
        return tf.cond(p, lambda: [x * 2] * 2 + [x], lambda: [x, -x, tf.ones(4)])

    check(export(serve, True, spec(4)), [(p, floats(4)) for p in (True, False, True)])


def test_a_branch_may_return_a_shape_or_a_tensor_that_it_also_reads():
    def branch(x):
        y = x + 1
        return tf.shape(x), tf.shape(x)[0] * 2, tf.shape(x)[0] > 2, y, tf.reshape(y, [-1, 1]) * 3

    def serve(p, x):
        return tf.cond(p, lambda: branch(x), lambda: branch(-x))

    calls = [(p, floats(n)) for p, n in ((True, 2), (True, 2), (False, 2), (False, 5), (True, 5))]
    check(export(serve, True, spec(None)), calls)
    check(export(lambda p, x: serve(p, x)[::3], True, spec(None)), calls)


def test_branches_may_differ_in_size():
    model = export(lambda p, x: tf.cond(p, lambda: x[:1], lambda: x) + 1, True, spec(4))
    check(model, [(p, floats(4)) for p in (True, False, True)])


def test_branches_that_differ_in_rank_are_refused_only_if_the_result_is_used():
    def both(p, x):
        return tf.cond(p, lambda: (x, x[0]), lambda: (-x, x))

    check(export(lambda p, x: both(p, x)[0], True, spec(4)), [(False, floats(4))])
    refused(export(both, True, spec(4)), "either float32[] or float32[4]")


def test_loops_and_branches_nest():
    def inner(i, j, x):
        return [tf.switch_case((i + j) % 3, [lambda: x + 1, lambda: x * 0.5, lambda: -x])]

    def serve(n, x):
        return counted(n, lambda i, x: counted(i, lambda j, x: inner(i, j, x), x), x)

    check(export(serve, COUNT, spec(None)), [(n, floats(n + 1)) for n in (4, 0, 6)])


@pytest.mark.parametrize("start", [0, 1])
def test_a_variable_may_grow(start):
    def serve(n, x):
        grow = lambda _, rows: [tf.concat([rows, x[None]], 0)]
        return counted(n, grow, tf.zeros([start, 2]), shapes=[[None, 2]])

    check(export(serve, COUNT, spec(2)), [(n, floats(2)) for n in (0, 3, 1, 20)])


def test_a_variable_may_shrink_to_nothing():
    def serve(x):
        shapes = [tf.TensorShape([None]), tf.TensorShape([])]
        step = lambda x, total: (x[1:], total + x[0])
        return tf.while_loop(lambda x, _: tf.size(x) > 0, step, (x, 0.0), tuple(shapes))[1]

    check(export(serve, spec(None)), [floats(n) for n in (1, 4, 2)])


@pytest.mark.parametrize("shape", [(None, 3), (None, None), (None,), (700, 9)])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_at_any_length(shape, reverse):
    model = export(lambda x: running(x, reverse), spec(*shape))
    sizes = [[fixed or dynamic for fixed, dynamic in zip(shape, (n, n % 5 + 1))] for n in LENGTHS]
    check(model, [floats(*size) for size in sizes])


def test_map_fills_several_lists_of_several_types():
    def serve(x):
        types = tf.float32, tf.bool, tf.int64
        return tf.map_fn(lambda r: (r * 2, r > 0, tf.argmax(r)), x, fn_output_signature=types)

    check(export(serve, spec(None, 3)), [floats(n, 3) for n in (0, *LENGTHS)])


def test_elements_whose_size_only_the_body_knows():
    def serve(x, keep):
        return tf.map_fn(lambda row: tf.boolean_mask(row, keep), x)

    model = export(serve, spec(None, 4), spec(4, dtype=tf.bool))
    check(model, [(floats(n, 4), np.arange(4) < k) for n, k in ((3, 2), (40, 4), (600, 1), (2, 3))])


def test_elements_of_different_sizes_are_read_and_joined():
    def serve(n, x):
        blank = tf.TensorArray(tf.float32, n, infer_shape=False, element_shape=[None, 2])
        (rows,) = counted(n, lambda i, rows: [rows.write(i, x[: i % 4])], blank)
        return rows.concat(), rows.read(n - 1)

    check(export(serve, COUNT, spec(3, 2)), [(n, floats(3, 2)) for n in (3, 2, 50)])


@pytest.mark.parametrize("size", [0, 5])
def test_a_list_may_grow_until_the_data_says_stop(size):
    def serve(limit):
        blank = tf.TensorArray(tf.float32, size, dynamic_size=True, element_shape=[2])
        step = lambda i, x, rows: (i + 1, x + 1, rows.write(i, [x, -x]))
        return tf.while_loop(lambda _, x, __: x < limit, step, (0, 0.0, blank))[2].stack()

    check(export(serve, 1.0), [float(n) for n in (0, *LENGTHS)])


def test_a_loop_may_push_onto_a_list():
    def serve(n, x):
        empty = tf.raw_ops.EmptyTensorList(
            element_shape=[2], max_num_elements=-1, element_dtype="float32"
        )
        push = lambda _, rows, x: (tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=x), -x)
        rows, _ = counted(n, push, empty, x)
        return tf.raw_ops.TensorListStack(
            input_handle=rows, element_shape=[2], element_dtype="float32"
        )

    check(export(serve, COUNT, spec(2)), [(n, floats(2)) for n in LENGTHS])


def test_a_loop_may_read_the_list_that_it_fills():
    def serve(n):
        rows = tf.TensorArray(tf.int32, n + 2, clear_after_read=False).write(0, 1).write(1, 1)
        step = lambda i, rows: [rows.write(i + 2, rows.read(i) + rows.read(i + 1))]
        return counted(n, step, rows)[0].stack()

    check(export(serve, COUNT), [5, 0, 30])


def test_rows_that_a_loop_does_not_reach_keep_their_values():
    def serve(n, x):
        rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
        return counted(n, lambda i, rows: [rows.write(i, tf.fill([2], 7.0))], rows)[0].stack()

    check(export(serve, COUNT, spec(None, 2)), [(n, floats(600, 2)) for n in (0, 20, 590, 600)])


def test_a_branch_may_write_a_list():
    def serve(x):
        def step(i, count, rows):
            keep = lambda: (count + 1, rows.write(count, x[i]))
            return tf.cond(x[i] > 0, keep, lambda: (count, rows))

        return counted(6, step, 0, tf.TensorArray(tf.int32, 6))[1].stack()

    check(export(serve, ints(6)), [ints(6, low=-1) for _ in range(3)])


def test_what_only_gradients_need_is_dropped():
    @tf.function
    def layer(x):
        return counted(
            3, lambda _, x: [tf.cond(x[0] > 0, lambda: tf.sin(x) * x, lambda: x * x)], x
        )[0]

    def serve(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        tape.gradient(y, x)
        return y

    converted = check(export(serve, spec(3)), [floats(3) for _ in range(3)])
    assert converted.operators["WHILE"] == 1


def test_unsupported_ops_in_loops_and_branches_are_all_listed():
    def serve(p, x):
        rotation, _ = tf.linalg.qr(x)
        (x,) = counted(3, lambda _, x: [tf.math.digamma(x)], rotation)
        return tf.cond(p, lambda: tf.linalg.expm(x) * 0, lambda: tf.linalg.sqrtm(x))

    error = refused(export(serve, True, spec(2, 2)), "Qr is not supported")
    assert "Digamma is not supported" in error
    assert "MatrixSquareRoot is not supported" in error


@pytest.mark.parametrize("form", ["loop", "unrolled"])
@pytest.mark.parametrize(("first", "last"), [(2, 40), (40, 2), (3, 3)])
def test_a_loop_may_count_from_anywhere_in_either_direction(first, last, form):
    step = 1 if last >= first else -1

    def serve(x, start):
        rows = tf.TensorArray(tf.float32, 50, element_shape=[100]).write(0, x)
        proceeds = (lambda i, _: i <= last) if step > 0 else (lambda i, _: i > last)
        write = lambda i, rows: (i + step, rows.write(i + 1, x * tf.cast(i, tf.float32)))
        i, rows = tf.while_loop(proceeds, write, (start if form == "loop" else first, rows))
        return i, rows.stack()

    check(
        export(serve, spec(100), COUNT), [(floats(100), first + n) for n in (0, 5)], "--rnn", form
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_time_is_linear_in_the_length(reverse):
    model = export(lambda x: running(x, reverse), spec(None, 256))
    run = runtime.interpreter(convert(model).path).get_signature_runner()

    def seconds_per_step(length):
        x = floats(length, 256)

        def once():
            start = time.process_time()
            run(x0=x)
            return time.process_time() - start

        return min(once() for _ in range(4)) / length

    # Copying the whole list at each step would make this ratio about 16.
    assert seconds_per_step(8000) < 5 * seconds_per_step(500)


@pytest.mark.parametrize("place", ["loop", "inner loop", "branch"])
def test_a_refused_loop_variable_keeps_its_reason(place):
    def wave(x):
        return tf.sin(x) * tf.exp(x)

    def step(i, x):
        if place == "branch":
            return [tf.cond(i > 1, lambda: x, lambda: wave(x))]
        return counted(i, lambda _, y: [wave(y)], x) if place == "inner loop" else [wave(x)]

    model = export(lambda n, x: counted(n, step, x), COUNT, spec(2, dtype=tf.float64))
    refused(model, "Sin: ")
    assert [p["origin"]["op"] for p in inspect(model)["problems"]] == ["Sin", "Exp"]


def between_cached_weights(function):
    """BATCH_MATMUL transposes constant weights once. They are lost if the runtime's plan changes."""
    few, many = (tf.constant(floats(count, 8, 8, scale=0.3)) for count in (2, 5))
    mix = lambda x, weights: tf.reduce_sum(x[:, None] @ weights, 1)
    return export(lambda x: mix(function(mix(x, few)), many), spec(None, None, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.cond(tf.shape(x)[0] > 1, lambda: x[:1], lambda: tf.tanh(x)),
        lambda x: counted(tf.shape(x)[0], lambda _, x: [x[:, ::2]], x, shapes=[[None, None, 8]])[0],
    ],
    ids=["branch", "loop"],
)
def test_shapes_may_agree_at_first_and_differ_after_a_resize(function):
    calls = [floats(*size, 8) for size in [(1, 1), (1, 1), (2, 3), (5, 5), (1, 30), (1, 1)]]
    check(between_cached_weights(function), calls)


@pytest.mark.parametrize(
    "guarded",
    [
        lambda x: x + np.float32([1, 2, 3, 4]),
        lambda x: tf.reduce_sum(x[:, None] * np.float32([[1], [2], [3], [4]]), 1),
    ],
    ids=["vector", "matrix"],
)
def test_a_branch_that_is_not_taken_need_not_fit_the_input(guarded):
    model = export(lambda x: tf.cond(tf.size(x) == 4, lambda: guarded(x), lambda: -x), spec(None))
    check(model, [floats(n) for n in (4, 3, 1, 4, 7)])


def test_a_body_that_changes_shape_and_never_runs_need_not_fit_the_input():
    def serve(x):
        halve = lambda x: [tf.reduce_sum(tf.reshape(x, [-1, 2]), 1)]
        return tf.while_loop(lambda x: tf.size(x) % 2 == 0, halve, [x], [tf.TensorShape([None])])

    check(export(serve, spec(None)), [floats(n) for n in (4, 3, 1, 12)])


def test_a_loop_that_is_no_layer_is_not_reported():
    table, weights = floats(7, 4), floats(4, 7)

    def decode(cache):
        def step(index, token, cache):
            row = tf.gather(table, token)
            cache = tf.tensor_scatter_nd_update(cache, [[index]], row)
            attended = tf.nn.softmax(tf.matmul(row, cache, transpose_b=True)) @ cache
            return index + 1, tf.argmax(attended @ weights, 1, tf.int32), cache

        return tf.while_loop(lambda i, *_: i < 5, step, (0, tf.zeros([1], tf.int32), cache))[1:]

    def iterate(x):
        def step(index, x):
            return index + 1, tf.tanh(x @ weights) @ table

        return tf.while_loop(lambda index, _: index < 5, step, (0, x))[1]

    for function in (decode, iterate):
        with subtest(function.__name__):
            converted = check(export(function, spec(5, 4)), [floats(5, 4)], "--require-fusion")
            assert converted.report["fusions"] == []
