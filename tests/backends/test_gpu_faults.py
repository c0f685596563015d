"""What the GPU accelerator gets wrong in float32, in files for it and in files for a CPU."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import harness
import onnx_harness
import targets
from gpu_checks import check_half
from harness import check, export, floats, spec, uniform


def check_everywhere(model, calls):
    """Gives the file that was made without a target."""
    expected = harness.tensorflow_outputs(model, calls)
    plain = harness.convert(model).matches(calls, expected)
    assert "gpu" in plain.report["runs_on"] and plain.report["warnings"] == []
    plain.matches_on("gpu", calls, expected)
    check_half(model, calls)
    return plain


def dense(x, width):
    return tf.tensordot(x, floats(x.shape[-1], width), 1)


def both(first, second):
    return lambda x: [y := first(x), second(y)]


def pool(x):
    return tf.nn.max_pool1d(x, 2, 1, "VALID")


FAULTS = {
    "scaled output": both(lambda x: dense(x, 4), lambda y: y * 0.5),
    "pooled output": both(lambda x: x + tf.sin(x), lambda y: tf.reduce_mean(y, 1)),
    "centred output": both(
        lambda x: x - tf.reduce_mean(x, -1, True),
        lambda y: y * tf.math.rsqrt(tf.reduce_mean(tf.square(y), -1, True) + 1e-3),
    ),
    "widened result": lambda x: dense(x, 1) + floats(6),
    "widened operand": lambda x: dense(x[..., :1] * floats(6), 2),
    "log in a layer": lambda x: dense(tf.math.log(x), 4),
    "quotient in a sum": lambda x: tf.reduce_sum(x / tf.exp(x) / x[:, ::-1], -1),
    "single log": lambda x: dense(tf.math.log(x[:, 0, :1]), 4),
    "unstack": lambda x: tf.concat(tf.unstack(tf.sin(x), axis=1), 0),
    "split": lambda x: tf.concat(tf.split(tf.sin(x), 2, 1), 2),
    "border of a sequence": lambda x: pool(tf.pad(-x, [[0, 0], [1, 1], [0, 0]])),
    "joined border": lambda x: pool(tf.concat([tf.zeros([1, 2, 3]), -x], 1)),
    "multiplier": lambda x: tf.nn.depthwise_conv2d(x[None], floats(1, 1, 3, 2), [1] * 4, "SAME"),
    "cube": lambda x: (-x) ** 3,
    "power": lambda x: tf.pow(-x, tf.cast(x > 1, tf.float32) + 2),
    "powers": lambda x: tf.pow(-x, [2.0, 3.0, -1.0]),
    "angle": lambda x: tf.atan2(tf.nn.relu(x - 1), tf.nn.relu(x[..., :1] - 1)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    x = uniform(1, 6, 3, low=0.5, high=2)
    check_everywhere(export(FAULTS[name], x), [x])


def test_a_file_without_such_forms_gains_no_operator():
    def serve(x):
        y = tf.tanh(dense(x / 3, 5))
        return y, tf.nn.softmax(dense(y, 3))

    assert sum(check_everywhere(export(serve, spec(2, 3)), [floats(2, 3)]).operators.values()) == 4


@pytest.mark.parametrize("flags", [[], ["--target", "compiled"]])
def test_a_node_on_the_cpu_follows_dynamic_dimensions(flags):
    model = export(lambda x: tf.pow(-tf.exp(x), [2.0, 3.0, -1.0]) + 1, spec(None, None, 3))
    calls = [floats(1, 1, 3), floats(2, 5, 3), floats(1, 2, 3)]
    made, expected = check(model, calls, *flags), harness.tensorflow_outputs(model, calls)
    assert made.report["warnings"] == [] and made.operators["IF"] == 1
    made.matches_on("compiled", calls, expected)
    made.matches_on("gpu", calls[:1], expected[:1])


@pytest.mark.parametrize("flags", [[], ["--target", "gpu"]])
def test_a_negative_corner_is_clamped(flags):
    x, part = floats(1, 5, 4), floats(1, 2, 4)

    def update(x, part, at):
        return jax.lax.dynamic_update_slice(x, part, (0, at, 0), allow_negative_indices=False)

    path = harness.scratch() / "update.jax"
    path.write_bytes(jax.export.export(jax.jit(update))(x, part, np.int32(0)).serialize())
    made = harness.convert(path, *flags)
    (signature,) = made.report["signatures"]
    names, (output,) = ([x["name"] for x in signature[side]] for side in ("inputs", "outputs"))
    calls = [(x, part, np.int32(at)) for at in (-1, 2, 9)]
    expected = [{output: np.asarray(jax.jit(update)(*call))} for call in calls]
    made.matches_on("gpu", [dict(zip(names, call, strict=True)) for call in calls], expected)


@pytest.mark.parametrize("target", ["compiled", "gpu"])
@pytest.mark.parametrize("dtype", ["int64", "int32", "float32"])
def test_a_variable_before_and_after_a_loop(target, dtype):
    count = tf.Variable(np.array(3, dtype))

    def serve(x):
        def step(i, x):
            count.assign_add(np.array(2, dtype))
            return i + 1, x * 2

        before = count.read_value()
        _, x = tf.while_loop(lambda i, x: tf.cast(i, tf.float32) < x[0] % 3, step, (0, x))
        return before, count.read_value(), x

    check(export(serve, spec(2), track=count), [np.float32([1, 2])] * 3, "--target", target)


@pytest.mark.parametrize("shape", [(2, None), (None, 5), (None, None), (None,)], ids=str)
def test_top_k_over_a_dynamic_dimension_is_right_on_compiled_or_refused(shape):
    model = export(lambda x: tf.math.top_k(x, 3), spec(*shape))
    made = harness.attempt(model, "--target", "compiled")
    if isinstance(made, str):
        assert "unsupported-by-target" in made and "--input-shape" in made
    else:
        calls = [floats(*(size or dynamic for size in shape)) for dynamic in (4, 9)]
        made.matches(calls, harness.tensorflow_outputs(model, calls))


RESIZED = {
    "softmax": tf.nn.softmax,
    "mask": lambda x: x * tf.reduce_sum(tf.boolean_mask(x, x > 0)),
    "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x * 2),
    "selection": lambda x: tf.boolean_mask(x, x > 0),
}


@pytest.mark.parametrize("name", RESIZED)
def test_a_default_file_is_right_on_compiled_model_after_a_resize_or_does_not_load(name):
    model, calls = export(RESIZED[name], spec(2, None)), [floats(2, 1), floats(2, 3000)]
    made = check(model, calls)
    if "compiled" in made.report["runs_on"]:
        made.matches_on("compiled", calls, harness.tensorflow_outputs(model, calls))
    else:
        outcome = targets.run("compiled", made.path, made.named(calls))
        assert (outcome.loaded, outcome.status) == (False, 0)
        assert "CompiledModel refuses this file" in made.summary


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("shape", [(5, None, 4, 1), (None, None, 4, 2), (5, None, 3)], ids=str)
def test_a_border_next_to_a_dynamic_dimension(shape, first):
    def serve(x):
        padded = tf.pad(x, [[first, 0], [1, 2], *[[0, 0]] * (len(shape) - 2)])
        return padded, tf.nn.convolution(padded, floats(*[2] * (len(shape) - 2), shape[-1], 2))

    calls = [floats(*(size or dynamic for size in shape)) for dynamic in (1, 3)]
    check(export(serve, spec(*shape)), calls)


@pytest.mark.parametrize("name", ["scaled output", "log in a layer", "multiplier"])
def test_inspect_does_not_vouch_for_such_a_file_from_tensorflow(name):
    model, path = export(FAULTS[name], spec(1, 6, 3)), harness.scratch() / "theirs.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(model)).convert())
    assert harness.cli("inspect", path, "--check", "--target", "gpu").returncode == 1


def test_a_dense_layer_with_computed_weights_keeps_its_bias():
    bias = floats(1, 48)

    def cell(o, x, weights):
        return o.GRU(x, weights, floats(1, 24, 8, scale=0.3), bias, hidden_size=8, results=2)[1]

    calls = [(floats(1, 2, 5), floats(1, 24, 5))]
    path = onnx_harness.save(onnx_harness.model(cell, *calls[0]))
    for flags in ["--rnn", "unrolled"], ["--target", "gpu"]:
        converted = harness.convert(path, *flags)
        assert converted.operators["FULLY_CONNECTED"]
        converted.matches_on("gpu", calls, onnx_harness.outputs(path, calls))


def test_a_large_constant_needs_no_broadcast_on_a_cpu():
    factors = floats(9, 1)
    converted = check_everywhere(
        export(lambda x: x * factors, spec(60, 1, 40)), [floats(60, 1, 40)]
    )
    assert converted.operators == {"RESHAPE": 1, "MUL": 1}
