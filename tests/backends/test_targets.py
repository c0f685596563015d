"""`--target`: the file loads and is right on that runtime, or conversion says what stands in the way."""

import itertools
import json
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import runtime
import targets
from annotated import implements, warp
from harness import attempt, check, cli, convert, export, floats, inspect, ints, refused, spec
from layers import APIS, LSTM, RNN, SEQUENCES, build, reasons
from subcases import subtest

SHAPE = (1, 9, 5)


@pytest.fixture(params=targets.ALL)
def target(request):
    targets.need(request.param)
    return request.param


def masked(kind):
    return lambda layers, x: getattr(layers, kind)(6, **SEQUENCES)(layers.Masking(0.0)(x))


LAYERS = {
    "lstm": lambda layers, x: layers.LSTM(6)(x),
    "relu lstm": lambda layers, x: layers.LSTM(6, activation="relu", **SEQUENCES)(x),
    "bidirectional": lambda layers, x: layers.Bidirectional(layers.LSTM(3, **SEQUENCES))(x),
    "stateful": lambda layers, x: layers.LSTM(6, stateful=True)(x),
    "simple": lambda layers, x: layers.SimpleRNN(6, **SEQUENCES)(x),
    "gru": lambda layers, x: layers.GRU(6, go_backwards=True, **SEQUENCES)(x),
    "masked lstm": masked("LSTM"),
    "masked gru": masked("GRU"),
}


def recurrent(name, api="keras3", shape=SHAPE):
    model, _ = build(APIS[api], LAYERS[name], shape)
    calls = [floats(*SHAPE) for _ in range(3)]
    calls[1][:, 5:] = 0
    return model, calls


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_target_picks_the_recurrent_form(name, api):
    model, calls = recurrent(name, api)
    expected = harness.tensorflow_outputs(model, calls)
    plain = convert(model)
    for target in targets.present():
        with subtest(target):
            made = convert(
                model, "--target", target, "--require-fusion" if name == "lstm" else "--portable"
            )
            made.matches(calls, expected, interpreted=False)
            is_fused = target == "micro" and name in ("lstm", "bidirectional", "stateful")
            assert (LSTM in made.operators, RNN in made.operators) == (is_fused, False)
            assert ("WHILE" in made.operators) == (target != "gpu" and not is_fused)
            assert is_fused or reasons(made)
            assert target != "gpu" or name == "stateful" or not made.report["cpu_operators"]
            if target in plain.report["runs_on"]:
                plain.matches_on(target, calls, expected)


def test_an_explicit_form_wins(target):
    model, calls = recurrent("bidirectional")
    expected = harness.tensorflow_outputs(model, calls)
    for form, optimize in itertools.product(["loop", "unrolled"], [[], ["--no-optimize"]]):
        with subtest(form, optimize):
            made = convert(model, "--target", target, "--rnn", form, *optimize)
            made.matches(calls, expected)
            assert ("WHILE" in made.operators, LSTM in made.operators) == (form == "loop", False)


@pytest.mark.parametrize(
    ("name", "target", "form", "reason"),
    [
        ("lstm", "compiled", "fused", "refuses the variable tensors"),
        ("lstm", "gpu", "fused-keep-state", "refuses the variable tensors"),
        ("relu lstm", "micro", "fused", "computes an LSTM wrongly"),
        ("simple", "micro", "fused", f"has no kernel for {RNN}"),
    ],
)
def test_a_form_that_the_target_cannot_run_is_an_error(name, target, form, reason):
    error = refused(recurrent(name)[0], reason, "--target", target, "--rnn", form)
    assert "at node" in error and "help: leave out --rnn" in error


def test_a_long_loop_is_not_unrolled_for_the_gpu():
    model, _ = build(keras, LAYERS["gru"], (1, 2000, 5))
    made = check(model, [floats(1, 2000, 5)], "--target", "gpu", interpreted=False)
    assert "WHILE" in {alike["operator"] for alike in made.report["cpu_operators"]}


@pytest.mark.parametrize("target", ["gpu", "micro"])
def test_a_dynamic_batch_is_pinned_and_other_dynamic_dimensions_are_errors(target):
    model = export(lambda x, y: x * y, spec(None, 3), spec(None, 3))
    made = check(model, [(floats(1, 3), floats(1, 3))], "--target", target)
    assert "`x0`, `x1` is pinned to 1" in made.summary
    assert [x["shape"] for x in made.report["signatures"][0]["inputs"]] == [[1, 3]] * 2
    pins = "--input-shape=x0=4,3", "--input-shape=x1=4,3"
    assert "pinned" not in check(model, [(floats(4, 3),) * 2], "--target", target, *pins).summary

    model = export(lambda x, y: x * y, spec(None, None, 3), spec(2, None, 1))
    refused(model, "--input-shape x0=1,N,3 --input-shape x1=2,N,1", "--target", target)


def test_compiled_keeps_dynamic_dimensions():
    made = convert(recurrent("lstm", shape=(None, None, 5))[0], "--target", "compiled")
    assert made.report["signatures"][0]["inputs"][0]["shape"] == [None, None, 5]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", ["lstm", "gru", "bidirectional", "masked gru"])
@pytest.mark.parametrize("shape", [(None, 40, 5), (1, None, 5), (None, None, 5)], ids=str)
def test_compiled_resizes_the_outputs_of_a_loop(name, api, shape):
    model, _ = recurrent(name, api, shape)
    sizes = (1, 1), (3, 20), (2, 530), (2, 4)
    calls = [floats(shape[0] or batch, shape[1] or steps, 5) for batch, steps in sizes]
    expected = harness.tensorflow_outputs(model, calls)
    convert(model, "--target", "compiled").matches(calls, expected, interpreted=False)
    plain = convert(model, "--rnn", "loop")
    for target in {"compiled", "gpu"} & {*plain.report["runs_on"]} & {*targets.present()}:
        with subtest(target):
            plain.matches_on(target, calls, expected)


def test_compiled_refuses_an_output_of_dynamic_shape_behind_a_dynamic_tensor():
    def serve(x):
        return x * tf.reduce_sum(tf.boolean_mask(x, x > 0))

    model = export(serve, spec(None))
    refused(model, "the size of `y0` is not known", "--target", "compiled")
    assert convert(model).report["runs_on"] == ["interpreter"]


def test_each_node_at_fault_is_named_with_what_to_do():
    def model(x):
        return tf.math.top_k(x, 2, name="best")[0], tf.nn.lrn(x[None, None], name="local")

    model = export(model, spec(2, 4))
    error = refused(model, "TFLite Micro has no kernel for TOPK_V2", "--target", "micro")
    assert re.findall(r"at node `(\w+)`", error) == ["best", "local"]
    found = inspect(model, "--target", "micro")
    assert [(one["code"], bool(one["help"])) for one in found["problems"]] == [
        ("unsupported-by-target", True)
    ] * 2
    assert found["runs_on"] == []


@pytest.mark.parametrize("target", targets.ALL)
def test_a_size_that_contents_decide_is_refused(target):
    model = export(lambda x: tf.boolean_mask(x, x > 0), spec(4))
    assert target not in convert(model).report["runs_on"]
    refused(model, "unsupported-by-target", "--target", target)


def test_the_npu_needs_an_integer_model():
    model = export(lambda x: tf.nn.relu(x @ floats(4, 3)), spec(1, 4))
    refused(model, "only integer models", "--target", "npu")
    vela = [
        sys.executable,
        "-m",
        "ethosu.vela",
        convert(model).path,
        "--output-dir",
        harness.scratch(),
    ]
    assert (
        "NPU operators = 0"
        in subprocess.run(vela, capture_output=True, text=True, check=True).stdout
    )


def test_runs_on_is_in_the_report_the_summary_and_inspect():
    model = export(lambda x: tf.nn.relu(x @ floats(4, 3)), spec(None, 4))
    made, everywhere = convert(model), ["interpreter", *targets.ALL]
    assert made.report["runs_on"] == inspect(model)["runs_on"] == everywhere
    line = f"\nruns on: {', '.join(everywhere)}\n"
    assert line in made.summary and line in cli("inspect", model).stdout
    assert convert(harness.LSTM).report["runs_on"] == ["interpreter"]
    assert not {"arena_bytes", "register", "cpu_operators"} & set(made.report)
    assert made.path.read_bytes() == convert(model, "--target", "Interpreter").path.read_bytes()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.reshape(x, [-1, 6]) @ floats(6, 2),
        lambda x: tf.zeros_like(x) + tf.cast(tf.shape(x)[0], tf.float32),
        lambda x: tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), [1, 1, 1])),
        lambda x: tf.pad(x, [[0, 0], [2, 0], [0, 0]]),
    ],
)
def test_runs_on_is_true_of_a_dynamic_batch(function, target):
    model = export(function, spec(None, 4, 3))
    made, calls = convert(model), [floats(1, 4, 3)]
    if target in made.report["runs_on"]:
        made.matches_on(target, calls, harness.tensorflow_outputs(model, calls))
    check(model, calls, "--target", target)


@pytest.mark.parametrize("batch", [1, None])
@pytest.mark.parametrize("name", ["gru", "masked gru"])
def test_a_default_loop_is_right_on_the_gpu_or_does_not_load(name, batch):
    targets.need("gpu")
    model, calls = recurrent(name, shape=(batch, *SHAPE[1:]))
    made = convert(model)
    if targets.run("gpu", made.path, []).loaded:
        made.matches_on("gpu", calls, harness.tensorflow_outputs(model, calls))


@pytest.mark.parametrize("flags", [[], ["--target", "compiled"]])
def test_a_power_in_a_file_for_the_cpu_is_right_on_the_gpu(flags):
    model = export(tf.pow, spec(2, 2), spec(2, 2))
    calls = [(-np.ones((2, 2), "f"), np.full((2, 2), 3, "f"))]
    made = check(model, calls, *flags)
    assert "gpu" in made.report["runs_on"] and made.report["warnings"] == []
    made.matches_on("gpu", calls, harness.tensorflow_outputs(model, calls))


def check_on_gpu(model, calls):
    """The default file and that for the GPU are both right there. Gives the first."""
    check(model, calls, "--target", "gpu")
    plain = check(model, calls)
    assert "gpu" in plain.report["runs_on"]
    plain.matches_on("gpu", calls, harness.tensorflow_outputs(model, calls))
    return plain


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
def test_a_border_of_zeros_counts_in_the_pool_that_follows(pool):
    def padded(x):
        return pool(tf.pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]]), 3, 2, "VALID")

    check_on_gpu(export(padded, spec(1, 6, 6, 4)), [-np.abs(floats(1, 6, 6, 4))])
    rectified = check_on_gpu(
        export(lambda x: padded(tf.nn.relu(x)), spec(1, 6, 6, 4)), [floats(1, 6, 6, 4)]
    )
    assert ("STRIDED_SLICE" in rectified.operators) == (pool is tf.nn.avg_pool2d)


@pytest.mark.parametrize("shape", [(8, 1), (1, 8, 1), (2, 3, 1), (2, 3, 4, 1), (2, 1, 1, 1)])
@pytest.mark.parametrize("width", [3, 8])
def test_a_constant_row_stretches_a_column_without_a_broadcast(shape, width):
    row = harness.uniform(width, low=1, high=3)
    ops = tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.less, tf.math.floormod

    def serve(x):
        return [op(*pair) for op in ops for pair in [(x, row), (row, tf.exp(x))]]

    plain = check_on_gpu(export(serve, spec(*shape)), [floats(*shape)])
    assert not plain.operators.keys() & {"BROADCAST_TO", "RESHAPE"}


def test_constant_integers_are_compared_from_the_right():
    numbers = ints(5, low=0, high=3)
    ops = tf.less, tf.less_equal, tf.greater, tf.greater_equal
    model = export(lambda x: [op(numbers, x) for op in ops], spec(4, 5, dtype=tf.int32))
    assert "ADD" not in check_on_gpu(model, [ints(4, 5, low=0, high=3)]).operators


@pytest.mark.parametrize("length", [2, 70])
def test_the_first_of_equal_maxima_wins_on_the_gpu(length):
    x = np.float32([[-np.inf], [2]]).repeat(length, 1)
    check_on_gpu(export(lambda x: tf.argmax(x, 1, tf.int32), x), [x])


WIDE = {
    "copy": (tf.identity, "int64"),
    "sum": (lambda x: x + x, "int64"),
    "from": (lambda x: tf.cast(x, tf.float32), "int64"),
    "to": (lambda x: tf.cast(x, tf.int64), "float32"),
    "index": (tf.argmax, "float32"),
}


@pytest.mark.parametrize("name", WIDE)
def test_int64_in_the_inputs_and_outputs_of_a_branch_stays_off_the_gpu(name):
    function, dtype = WIDE[name]
    x = ints(4, dtype=dtype)
    model = export(lambda p, x: tf.cond(p, lambda: function(x), lambda: -function(x)), True, x)
    check_on_gpu(model, [(True, x), (False, x)])


def test_an_int64_counter_stays_off_the_gpu():
    def serve(first, x):
        def step(n, x):
            return n + 1, x * tf.cast(n, tf.float32)

        return tf.while_loop(lambda n, _: n < 5, step, (first, x))

    call = np.int64(2), floats(2, 4)
    check_on_gpu(export(serve, *call), [call])


def test_the_report_lists_what_stays_on_the_cpu():
    model = export(lambda x: tf.exp(tf.nn.lrn(tf.sin(tf.cos(x)), name="local")), spec(1, 2, 2, 4))
    made = check(model, [floats(1, 2, 2, 4)], "--target", "gpu")
    left = [
        (one["operator"], one["count"], one["origin"]["node"])
        for one in made.report["cpu_operators"]
    ]
    assert left == [("LOCAL_RESPONSE_NORMALIZATION", 1, "local"), ("EXP", 1, "Exp")]
    assert "on the CPU: 2 of the operators" in made.summary


def test_high_ranks_and_broadcasts_are_wholly_on_the_gpu():
    def windows(x):
        tiles = tf.transpose(tf.reshape(x, [1, 2, 4, 2, 4, 3]), [0, 1, 3, 2, 4, 5])
        return (
            tf.reshape(tf.nn.softmax(tiles * 2), [4, 16, 3])
            + tf.broadcast_to(x[0, 0, :1], [4, 16, 3])[::-1]
        )

    made = check(export(windows, spec(1, 8, 8, 3)), [floats(1, 8, 8, 3)], "--target", "gpu")
    assert "wholly on the GPU" in made.summary and "BROADCAST_TO" not in made.operators
    assert max(len(x.shape) for x in runtime.read_model(made.path).subgraphs[0].tensors) == 4


def test_embeddings(target):
    table = floats(40, 6)
    look_up = implements("embedding_matmul", lambda table, ids: tf.one_hot(ids, 40) @ table)
    model = export(
        lambda ids: [look_up(tf.constant(table), ids[0]), tf.gather(table, ids)],
        spec(2, 5, dtype=tf.int32),
    )
    made = check(model, [ints(2, 5, low=0, high=40)], "--target", target, "--require-fusion")
    assert made.operators["EMBEDDING_LOOKUP"] == 1


@pytest.mark.parametrize("length", [64, 400, 512, 2048])
def test_spectrograms(target, length):
    model = export(lambda x: tf.abs(tf.signal.stft(x, length, 160)), spec(1, 2400))
    made = check(model, [floats(1, 2400)], "--target", target, tolerance=3e-4)
    assert ("RFFT2D" in made.operators) == (target == "compiled")
    assert made.report["size"] < 100_000


def test_a_custom_kernel_needs_the_flag(target):
    call = floats(1, 6, 8, 3), floats(1, 6, 8, 2)
    model = export(implements("addons:DenseImageWarp", warp), *call)
    assert convert(model).report["runs_on"] == ["interpreter"]
    assert f"--target {target}" in reasons(check(model, [call], "--target", target))
    asked = convert(model, "--target", target, "--allow-custom-ops")
    assert [kernel["name"] for kernel in asked.report["custom_kernels"]] == ["DenseImageWarp"]


@pytest.mark.parametrize("mode", ["fp16", "dynamic-int8"])
def test_smaller_weights_are_right_or_refused(target, mode):
    ids = keras.Input((4, 4), batch_size=1, dtype="int32")
    x = keras.layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same")(
        keras.layers.Embedding(50, 64)(ids)
    )
    x = keras.layers.Conv2D(16, 3)(x)
    model = export(
        harness.shake(keras.Model(ids, keras.layers.Dense(32)(keras.layers.Flatten()(x))))
    )
    flags = "--quantize", mode, "--target", target
    if target == "micro":
        refused(model, "use --quantize int8, or leave it out", *flags)
    else:
        check(model, [ints(1, 4, 4, low=0, high=50)], *flags, tolerance=0.05, interpreted=False)


def test_tables_and_random_numbers(target):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], np.int64([1])), 0)
    words = export(table.lookup, spec(2, dtype=tf.string), track=table)
    refused(words, "unsupported-by-target", "--target", target)

    def noise(x):
        return (
            tf.random.uniform([99]) + x,
            tf.random.normal([99]),
            tf.random.categorical(x[None], 9, tf.int32),
        )

    made = attempt(export(noise, spec(1)), "--target", target)
    if target == "micro":
        assert all(f"no kernel for {name}" in made for name in ("RANDOM_UNIFORM", "MULTINOMIAL"))
    elif target == "gpu":
        assert "dynamic tensor that MULTINOMIAL makes" in made
    else:
        (outputs,) = targets.run(
            target, made.path, [(harness.DEFAULT, {"x0": np.float32([1])})]
        ).results()
        assert 1.3 < outputs["y0"].mean() < 1.7 and 0.6 < outputs["y1"].std() < 1.4


def test_micro_takes_one_signature():
    model = harness.save({key: harness.trace(f, spec(3)) for key, f in [("a", abs), ("b", tf.exp)]})
    assert "micro" not in convert(model).report["runs_on"]
    refused(model, "--signature", "--target", "micro")
    check(model, [harness.call("b", x0=floats(3))], "--target", "micro", "--signature", "b")


def test_the_operators_to_register_are_methods_of_micros_resolver():
    made = convert(harness.LSTM, "--target", "micro", "--input-shape", "frames=1,20,8")
    wanted = [
        "AddFill",
        "AddFullyConnected",
        "AddSoftmax",
        "AddStridedSlice",
        "AddUnidirectionalSequenceLSTM",
    ]
    assert made.report["register"] == wanted
    assert f"\narena: {made.report['arena_bytes']} bytes" in made.summary
    assert f"\nregister: {', '.join(wanted)}\n" in made.summary


SMALL_MODELS = {
    "gru": lambda layers, x: layers.Dense(4)(layers.GRU(32)(x)),
    "gru sequence": lambda layers, x: layers.GRU(16, **SEQUENCES)(x),
    "lstm": lambda layers, x: layers.Dense(4)(layers.LSTM(16)(x)),
    "simple": lambda layers, x: layers.SimpleRNN(16)(x),
    "conv1d": lambda layers, x: layers.Dense(4)(
        layers.GlobalAveragePooling1D()(
            layers.Conv1D(16, 3, activation="relu")(
                layers.MaxPool1D()(layers.Conv1D(16, 3, activation="relu")(x))
            )
        )
    ),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_the_arena_is_no_larger_than_tensorflows(name):
    targets.need("micro")
    model, _ = build(keras, SMALL_MODELS[name], (1, 20, 8))
    theirs = harness.scratch() / "theirs.tflite"
    theirs.write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(model), [harness.DEFAULT]).convert()
    )
    ours = check(model, [floats(1, 20, 8)], "--target", "micro", interpreted=False).path
    used = [targets.run("micro", path, []).arena_used for path in (ours, theirs)]
    assert used[0] <= used[1]


def test_a_faster_form_is_named_for_a_large_lstm():
    for units, is_named in [(8, False), (256, True)]:
        with subtest(units):
            model, _ = build(
                keras, lambda layers, x, units=units: layers.LSTM(units)(x), (1, 4, units)
            )
            assert ("--rnn loop is faster" in convert(model).summary) == is_named
            assert "faster" not in convert(model, "--rnn", "loop").summary


def test_json_of_the_report_names_its_target():
    report = cli(
        "convert",
        harness.LSTM,
        "-o",
        harness.scratch() / "x",
        "--report",
        "-",
        "--target",
        "compiled",
    )
    assert json.loads(report.stdout)["target"] == "compiled"


def test_this_machine_has_the_runtime(target):
    """Tests that go through all targets leave out a missing one. This test says so."""
    assert target in targets.present()
