"""Switch, Merge, Enter, Exit and TensorArrayV3, as TF1 builds them and as TF2 lowers to them."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import control_flow_ops
from tf_keras.src.layers.rnn import legacy_cells

from graphs import check_graph, tf1_graph, v1, write
from harness import convert, floats, graph_ops, refused, spec, trace


def calls():
    pairs = [(0, 1.0), (1, -1.0), (3, 1.0), (4, -1.0)]
    return [{"x": sign * np.abs(floats(4, 3)), "n": np.int32(n)} for n, sign in pairs]


def positive(x):
    return tf.reduce_sum(x) > 0


def count_to(n, step, *state):
    return tf.while_loop(lambda i, *_: i < n, lambda i, *s: (i + 1, *step(i, *s)), (0, *state))[1:]


def branch(x, n):
    return tf.cond(n > 1, lambda: (x * 2, x + 1, n), lambda: (tf.tanh(x), x, tf.constant(7)))


def branch_feeding_one_on_the_same_predicate(x, n):
    predicate = n > 1
    y = tf.cond(predicate, lambda: x * 2, lambda: x - 1) + 3
    return tf.cond(predicate, lambda: y * x, lambda: -y)


def nested_branches(x, n):
    outer = n > 1

    def inner():
        y = tf.cond(positive(x), lambda: x + 5, lambda: x * x)
        return tf.cond(outer, lambda: y + 1, lambda: y - 1)

    return tf.cond(outer, inner, lambda: tf.cond(positive(x), lambda: -x, lambda: x * 3))


def indexed_branches(x, n):
    return tf.switch_case(n, [lambda: x + 1, lambda: x * 2, lambda: -x, lambda: x * x])


def loop(x, n):
    return count_to(n, lambda i, a, b: (b + x, a * 0.5 + tf.cast(i, tf.float32)), x, -x)


def nested_loops(x, n):
    return count_to(n, lambda i, a: count_to(i + 1, lambda _, b: [b * 0.5 + x + a], a), x)


def branch_in_loop(x, n):
    return count_to(n, lambda i, a: [tf.cond(i % 2 > 0, lambda: a + x, lambda: a * 2)], x)


def loop_in_branch(x, n):
    return tf.cond(positive(x), lambda: count_to(n, lambda _, a: [a * x], x)[0], lambda: x - 1)


def branch_in_loop_condition(x, n):
    def condition(i, _):
        return i < tf.cond(positive(x), lambda: n, lambda: n + 2)

    return tf.while_loop(condition, lambda i, a: (i + 1, a + x), (0, x))


def growing_loop_variable(x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(
        lambda i, _: i < n, lambda i, a: (i + 1, tf.concat([a, x], 0)), (0, x), shapes
    )[1]


def map_and_scan(x, n):
    scale = tf.cast(n, tf.float32)
    return tf.map_fn(lambda row: row * scale, x), tf.scan(lambda total, row: total + row, x)


def growing_array(x, n):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    (array,) = count_to(n + 1, lambda i, a: [a.write(i, x * tf.cast(i, tf.float32))], array)
    return array.stack(), array.size()


def array_without_a_loop(x, n):
    array = tf.TensorArray(tf.float32, 2, clear_after_read=False).split(x, [2, 2])
    return array.concat(), array.read(n % 2), array.gather([1, 0])


def assertion(x, n):
    with tf.control_dependencies([tf.Assert(n >= 0, [x])]):
        return x + tf.cast(n, tf.float32)


PROGRAMS = [
    branch,
    branch_feeding_one_on_the_same_predicate,
    nested_branches,
    indexed_branches,
    loop,
    nested_loops,
    branch_in_loop,
    loop_in_branch,
    branch_in_loop_condition,
    growing_loop_variable,
    map_and_scan,
    growing_array,
    array_without_a_loop,
    assertion,
]


def placeholders():
    return v1.placeholder(tf.float32, [4, 3], "x"), v1.placeholder(tf.int32, [], "n")


@pytest.mark.parametrize("program", PROGRAMS)
def test_built_by_tf1(program):
    with tf1_graph() as session:
        outputs = program(*placeholders())
        assert not graph_ops(session.graph_def) & {"While", "StatelessWhile", "If", "StatelessIf"}
        check_graph(session, outputs, calls())


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("lowered", [True, False])
def test_frozen_by_tf2(program, lowered):
    function = trace(program, spec(4, 3, name="x"), spec(dtype=tf.int32, name="n"))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=lowered)
    names = [output.op.name for output in frozen.outputs]
    given = calls()
    results = (frozen(*map(tf.constant, one.values())) for one in given)
    expected = [dict(zip(names, result, strict=True)) for result in results]
    convert(write(frozen.graph.as_graph_def())).matches(given, expected)


def test_dynamic_rnn_with_lengths():
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        lengths = v1.placeholder(tf.int32, [None], "lengths")
        outputs = v1.nn.dynamic_rnn(legacy_cells.LSTMCell(4), x, lengths, dtype=tf.float32)
        session.run(v1.global_variables_initializer())
        given = [
            {"x": floats(2, 5, 3), "lengths": np.int32([5, 2])},
            {"x": floats(3, 4, 3), "lengths": np.int32([1, 3, 0])},
        ]
        check_graph(session, outputs, given)


def test_a_constant_learning_phase_leaves_one_branch():
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, [4, 3], "x")
        training = v1.placeholder_with_default(False, [])
        y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.tanh(x))
        assert check_graph(session, y, [{"x": floats(4, 3)}]).operators == {"TANH": 1}


def test_an_output_inside_a_branch_is_refused():
    with tf1_graph() as session:
        x, n = placeholders()
        tf.cond(n > 0, lambda: tf.tanh(x, "inner"), lambda: x, name="c")
        refused(write(session.graph_def), "inside a loop or branch", "--outputs", "c/inner")


def test_a_merge_that_races_is_refused():
    with tf1_graph() as session:
        x, _ = placeholders()
        control_flow_ops.merge([x + 1, x * 2], name="y")
        refused(write(session.graph_def), "one from each branch", "--outputs", "y")


def test_a_write_that_only_a_control_edge_orders_is_refused():
    with tf1_graph() as session:
        x, _ = placeholders()
        array = tf.TensorArray(tf.float32, 1, element_shape=[4, 3])
        with tf.control_dependencies([array.write(0, x).flow]):
            tf.identity(array.read(0), "y")
        refused(write(session.graph_def), "this write returns must be used", "--outputs", "y")
