"""Whole models from Flax and Keras, and the ways in which a module can arrive."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from flax import linen as nn
from jax import lax
from jax.experimental import jax2tf

import harness
import jax_harness
import runtime
import tflite_fuse
from harness import floats, ints, refused, spec
from jax_harness import check, export, initialized, write
from subcases import subtest

layers = keras.layers


def compact(function):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return function(x)

    return Model()


def flax_cnn(x):
    norm = partial(nn.BatchNorm, use_running_average=True)
    x = nn.max_pool(nn.relu(norm()(nn.Conv(8, (3, 3), 2)(x))), (3, 3), (2, 2), "SAME")
    y = nn.hard_swish(norm()(nn.Conv(8, (3, 3), feature_group_count=8, use_bias=False)(x)))
    y *= nn.sigmoid(nn.Conv(8, (1, 1))(y.mean((1, 2), keepdims=True)))
    x = nn.leaky_relu(x + nn.Conv(8, (1, 1))(y))
    x = jax.image.resize(x, (x.shape[0], 8, 8, 8), "bilinear")
    x = nn.avg_pool(nn.relu(nn.ConvTranspose(4, (2, 2), (2, 2))(x)), (2, 2), (2, 2))
    return nn.softmax(nn.Dense(5)(x.reshape(x.shape[0], -1)))


def keras_cnn(x):
    x = layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same")(x))
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(x))
    y = layers.BatchNormalization()(layers.DepthwiseConv2D(3, 1, "same", use_bias=False)(x))
    y = layers.Activation("hard_swish")(y)
    y *= layers.Conv2D(8, 1, activation="sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(y))
    x = layers.UpSampling2D(interpolation="bilinear")(
        layers.LeakyReLU()(x + layers.Conv2D(8, 1)(y))
    )
    x = layers.AvgPool2D(2)(layers.Conv2DTranspose(4, 2, 2, activation="relu")(x))
    return layers.Dense(5, "softmax")(layers.Flatten()(x))


def flax_encoder(tokens):
    x = nn.Embed(40, 16)(tokens)
    for _ in range(3):
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        x += nn.Dense(16)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x)), approximate=False))
    return nn.Dense(40)(x)


def keras_encoder(tokens):
    x = layers.Embedding(40, 16)(tokens)
    for _ in range(3):
        y = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(2, 8)(y, y)
        x += layers.Dense(16)(layers.Dense(32, "gelu")(layers.LayerNormalization()(x)))
    return layers.Dense(40)(x)


def flax_lstm(x):
    return nn.Dense(3)(nn.RNN(nn.OptimizedLSTMCell(6))(nn.RNN(nn.LSTMCell(6))(x))[:, -1])


def keras_lstm(x):
    return layers.Dense(3)(layers.LSTM(6)(layers.LSTM(6, return_sequences=True)(x)))


TWINS = {
    "cnn": (flax_cnn, keras_cnn, lambda batch: floats(batch, 16, 16, 3)),
    "encoder": (flax_encoder, keras_encoder, lambda batch: ints(batch, 9, low=0, high=40)),
    "lstm": (flax_lstm, keras_lstm, lambda batch: floats(batch, 7, 5)),
}


@pytest.mark.parametrize("batch", [1, 2, None])
@pytest.mark.parametrize("name", TWINS)
def test_a_flax_model_is_as_lean_as_its_keras_twin(name, batch):
    ours, twin, draw = TWINS[name]
    calls = [draw(batch or size) for size in (3, 1)]
    function = initialized(compact(ours), calls[0])
    converted = check(function, calls, shapes=None if batch else ["b, ..."])
    x = keras.Input(calls[0].shape[1:], batch, str(calls[0].dtype))
    expected = harness.convert(harness.export(harness.shake(keras.Model(x, twin(x))))).operators
    assert converted.operators.total() <= 1.1 * expected.total(), (converted.operators, expected)
    assert not {"BROADCAST_TO", "WHILE"} & set(converted.operators)


@pytest.mark.parametrize("target", ["compiled", "gpu", "micro"])
@pytest.mark.parametrize("name", TWINS)
def test_targets(name, target):
    ours, _, draw = TWINS[name]
    calls = [draw(1), draw(1)]
    function = initialized(compact(ours), calls[0])
    check(function, calls, "--target", target, shapes=["b, ..."], interpreted=False)


@pytest.mark.parametrize("target", ["interpreter", "micro"])
@pytest.mark.parametrize("name", TWINS)
def test_integers(name, target):
    ours, _, draw = TWINS[name]
    samples, calls = draw(32), [draw(1) for _ in range(4)]
    function = initialized(compact(ours), calls[0])
    np.save(path := harness.scratch() / "samples.npy", samples)
    flags = "--quantize", "int8", "--calibration", path, "--target", target
    converted = jax_harness.convert(export(function, calls[0]), *flags)
    assert target == "interpreter" or not converted.report["quantization"]["float_operators"]
    actual, expected = (
        [y["y0"] for y in run]
        for run in (converted.run(calls), jax_harness.results(function, calls))
    )
    assert (
        10 * np.log10(np.square(expected).sum() / np.square(np.subtract(actual, expected)).sum())
        > 15
    )


def scanned_lstm(x, reverse):
    weights, bias = floats(9, 16, scale=0.4), floats(16)

    def step(state, row):
        h, c = state
        i, f, g, o = jnp.split(jnp.concatenate([row, h], 1) @ weights + bias, 4, 1)
        c = nn.sigmoid(f + 1) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lambda x: lax.scan(step, (jnp.zeros((x.shape[1], 4)),) * 2, x, reverse=reverse)


@pytest.mark.parametrize("shapes", [None, ["t, b, 5"]])
@pytest.mark.parametrize(
    ("make", "operator", "count"),
    [
        (partial(scanned_lstm, reverse=False), "LSTM", 1),
        (partial(scanned_lstm, reverse=True), "LSTM", 1),
        (lambda x: initialized(nn.RNN(nn.SimpleCell(4), return_carry=True), x), "RNN", 1),
        (lambda x: initialized(nn.RNN(nn.SimpleCell(4, activation_fn=nn.relu)), x), "RNN", 1),
        (
            lambda x: initialized(nn.Bidirectional(*(nn.RNN(nn.LSTMCell(3)) for _ in "fb")), x),
            "LSTM",
            2,
        ),
    ],
)
def test_a_scan_fuses(make, operator, count, shapes):
    calls = [floats(6, 2, 5), floats(3, 4, 5) if shapes else floats(6, 2, 5)]
    converted = check(make(calls[0]), calls, "--require-fusion", shapes=shapes)
    assert converted.operators[f"UNIDIRECTIONAL_SEQUENCE_{operator}"] == count


def test_a_scan_that_is_no_known_cell_says_why():
    x = floats(2, 6, 5)
    (fusion,) = check(initialized(nn.RNN(nn.GRUCell(4)), x), [x]).report["fusions"]
    assert "GRU" in fusion["reason"]


def saved(function, *specs, **options):
    return harness.export(jax2tf.convert(function, with_gradient=False, **options), *specs)


@harness.covers("XlaCallModule")
def test_modules_among_tensorflow_ops_and_variables():
    weights = tf.Variable(floats(3, 4))
    first, second = (
        jax2tf.convert(f, polymorphic_shapes=["b, _", None])
        for f in (jnp.matmul, lambda x, w: nn.relu(x) @ w.T)
    )
    model = harness.export(
        lambda x: second(tf.tanh(first(x, weights)), weights), spec(None, 3), track=weights
    )
    converted = harness.check(model, [floats(2, 3), floats(5, 3)])
    assert converted.operators == {"FULLY_CONNECTED": 2, "TANH": 1, "RELU": 1}


def test_a_graph_def():
    function = harness.trace(jax2tf.convert(jnp.cumsum, with_gradient=False), spec(5))
    x = floats(5)
    graph_def = function.graph.as_graph_def()
    for path in [write(graph_def.SerializeToString(), "m.pb"), write(str(graph_def), "m.pbtxt")]:
        with subtest(path):
            harness.convert(path).matches([x], [{"Identity": x.cumsum()}])


def test_the_code_for_the_cpu_is_taken():
    def function(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    model = saved(function, spec(3), native_serialization_platforms=["tpu", "cpu"])
    assert harness.check(model, [floats(3)]).operators == {"SIN": 1}
    exported = export(function, floats(3), platforms=["tpu", "cpu"])
    assert tflite_fuse.convert(exported).report["operators"] == {"SIN": 1}
    assert tflite_fuse.verify(exported, tflite_fuse.convert(exported).model).ok
    whole = write(exported.serialize())
    assert harness.convert(whole).operators == {"SIN": 1}
    refused(whole, "the file lists its own", "--platforms", "cpu,tpu")
    for module in [write(exported.mlir_module_serialized), write(exported.mlir_module(), "m.mlir")]:
        with subtest(module):
            refused(module, "none is known to be the CPU")
            refused(module, "jax.platform_index", "--allow-custom-ops")
            assert harness.convert(module, "--platforms", "tpu,cpu").operators == {"SIN": 1}
    refused(model, "only for a StableHLO module on its own", "--platforms", "cpu")
    others = export(
        partial(lax.platform_dependent, tpu=jnp.sin, cuda=jnp.cos),
        floats(3),
        platforms=["tpu", "cuda"],
    )
    refused(write(others.serialize()), "none is known to be the CPU")


@pytest.mark.parametrize(
    "function", [jnp.sin, partial(lax.platform_dependent, cpu=jnp.sin, default=jnp.sin)]
)
def test_unknown_platforms_do_not_matter_if_their_code_is_the_same(function):
    exported = export(function, floats(3), platforms=["tpu", "cpu"])
    assert jax_harness.convert(exported).operators == {"SIN": 1}


def test_a_module_without_ops_has_a_signature():
    x = floats(3)
    exported = jax.export.export(jax.jit(lambda x: x))(x)
    bare = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }"
    texts = [write(text, "m.mlir") for text in (exported.mlir_module(), bare)]
    for path in [*texts, write(exported.mlir_module_serialized)]:
        with subtest(path):
            harness.convert(path).matches([x], [{"output_0": x}])


def test_tokens_are_no_inputs_or_outputs():
    text = """func.func @main(%t: !stablehlo.token, %x: tensor<2xf32>) -> (!stablehlo.token, tensor<2xf32>) {
      %u = stablehlo.after_all %t : !stablehlo.token
      %y = stablehlo.negate %x : tensor<2xf32>
      return %u, %y : !stablehlo.token, tensor<2xf32>
    }"""
    x = floats(2)
    for path in [write(text, "m.mlir"), write(jax_harness.serialize(text))]:
        with subtest(path):
            harness.convert(path).matches([x], [{"output_0": -x}])


def test_a_size_that_breaks_a_shape_assertion_is_refused():
    exported = export(lambda x: x.reshape(-1, 2).sum(1), floats(6), ["2 * n"])
    model = write(exported.mlir_module_serialized)
    refused(model, "remainder 1", "--inputs", "x", "--input-shape", "x=7")
    converted = harness.convert(model, "--inputs", "x", "--input-shape", "x=8")
    assert converted.report["signatures"][0]["outputs"][0]["shape"] == [4]


def test_names_come_from_python():
    def function(image, extra):
        return {"scores": image * extra["gains"][0], "all": (image, -image)}

    x = floats(2)
    exported = jax.export.export(jax.jit(function))(x, {"gains": [x]})
    text = "\ufeff" + exported.mlir_module().replace("\n", "\r\n")
    whole, module = exported.serialize(), exported.mlir_module_serialized
    files = {"M.BIN": module, "m.jax": whole, "M.MLIR": text, "m.txt": text}
    expected = {"all_0": x, "all_1": -x, "scores": x * x}
    refused(write(whole[: whole.index(module) + 40], "m.jax"), "StableHLO bytecode is truncated")
    for path in (write(content, name) for name, content in files.items()):
        with subtest(path):
            (signature,) = harness.convert(path).matches([(x, x)], [expected]).report["signatures"]
            assert [x["name"] for x in signature["inputs"]] == ["image", "extra_gains_0"]
            assert [y["name"] for y in signature["outputs"]] == ["all_0", "all_1", "scores"]
            refused(path, "which has 2, not 1", "--inputs", "x")


def test_an_error_names_the_layer():
    x = floats(3, 3)
    model = compact(lambda x: jax.named_call(jnp.linalg.eigvalsh, name="spectrum")(nn.Dense(3)(x)))
    error = jax_harness.refused(initialized(model, x), x, "custom_call @lapack_ssyevd")
    assert "eigh" in error and "help:" in error


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.float8_e4m3fn])
def test_weights_of_a_narrow_type_are_refused(dtype):
    weights = np.ones(4, dtype)
    serve = lambda x: x * lax.convert_element_type(weights, x.dtype)
    jax_harness.refused(serve, floats(4), "such as a 4-bit integer, an 8-bit float")


def test_a_newer_version_of_an_op_is_named():
    module = export(jnp.matmul, (floats(2, 2), floats(2, 2))).mlir_module_serialized
    refused(write(module.replace(b"dot_general_v2", b"dot_general_v3")), "vhlo.dot_general_v3")


def test_damaged_bytecode_gives_an_error_or_a_model():
    x = floats(1, 7, 5)
    module = export(initialized(compact(flax_lstm), x), x).mlir_module_serialized
    for end in range(4, len(module), len(module) // 20):
        with subtest(end):
            refused(write(module[:end]), "truncated or damaged")
    outcomes = set()
    for place in ints(150, low=4, high=len(module)):
        with subtest(place):
            damaged = bytearray(module)
            damaged[place] ^= 1 << place % 8
            outcomes.add(isinstance(harness.attempt(write(damaged)), str))
    assert outcomes == {True, False}


@pytest.mark.parametrize("version", ["1.0.0", "1.5.0", "1.9.0", "1.13.0"])
def test_older_versions(version):
    def function(x, i):
        y = lax.composite(lambda x: jnp.tanh(x @ x.T), "my.gram")(jnp.exp(x))
        return y.at[i].add(1.0)[i], jnp.sort(x)

    call = floats(3, 4), np.int32([2, 0])
    path = write(jax_harness.serialize(export(function, call).mlir_module(), version))
    converted = harness.convert(path, *jax_harness.names(2, 2))
    converted.matches([call], jax_harness.results(function, [call]))


@pytest.mark.parametrize("holder", ["module", "saved_model"])
def test_weights_in_a_module_are_streamed(holder):
    weights = [floats(2048, 2048, scale=0.02) for _ in range(6)]

    def function(x):
        for matrix in weights:
            x @= matrix
        return x

    x = floats(1, 2048)
    model = (
        saved(function, x)
        if holder == "saved_model"
        else write(export(function, x).mlir_module_serialized)
    )
    output = harness.scratch() / "model.tflite"
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, harness.BINARY, "convert", model, "-o", output]
    assert (
        int(subprocess.check_output(command).split()[-1]) < 64 << 10 < output.stat().st_size >> 10
    )
    (signature,) = harness.inspect(model)["signatures"]
    feed = {signature["inputs"][0]["name"]: x}
    (results,) = runtime.CURRENT.run(output, [(harness.DEFAULT, feed)])
    harness.assert_close(*results.values(), function(x.copy()))


WITHOUT_TENSORFLOW = """
import os, sys
os.environ["KERAS_BACKEND"] = "jax"
sys.modules["tensorflow"] = None
import jax, keras, numpy as np, tflite_fuse

def both(model, **options):
    conversion = tflite_fuse.convert(model, **options)
    result = tflite_fuse.verify(model, conversion.model, **options)
    assert result.ok, result
    (signature,) = conversion.report["signatures"]
    return conversion, [[x["name"] for x in signature[side]] for side in ("inputs", "outputs")]

(b,) = jax.export.symbolic_shape("b")
def function(x, unused, *, gain):
    return {"y": jax.nn.softmax(x * gain)}
specs = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(b, 3), (2,), ()]]
exported = jax.export.export(jax.jit(function))(*specs[:2], gain=specs[2])
conversion, names = both(exported)
assert names == [["x", "unused", "gain"], ["y"]], names
other = jax.export.export(jax.jit(lambda x, unused, gain: {"y": x * gain}))(*specs)
assert not tflite_fuse.verify(other, conversion.model).ok

words, extra = keras.Input((7,), dtype="int32", name="words"), keras.Input((4, 4, 2), name="extra")
text = keras.layers.LSTM(5)(keras.layers.Dropout(0.5)(keras.layers.Embedding(9, 4)(words)))
image = keras.layers.GlobalAvgPool2D()(keras.layers.BatchNormalization()(keras.layers.Conv2D(3, 2)(extra)))
model = keras.Model([words, extra], [keras.layers.Dense(2, name="z")(text), keras.layers.Dense(2, name="a")(image)])
conversion, names = both(model)
assert names == [["words", "extra"], ["z", "a"]], names
assert conversion.report["operators"]["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1, conversion.summary
model.save(sys.argv[1])
assert tflite_fuse.convert(sys.argv[1]).report["operators"] == conversion.report["operators"]

try:
    tflite_fuse.convert(keras.Sequential([keras.Input((3, 2), 1), keras.layers.LSTM(2, stateful=True)]))
    sys.exit("a stateful layer lost its state")
except ValueError as error:
    assert "stateful" in str(error)
"""


def test_python_needs_no_tensorflow():
    package = Path(tflite_fuse.__file__).parent.parent
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, harness.scratch() / "model.keras"]
    done = subprocess.run(command, cwd=package, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
def test_a_strided_same_pool_at_dynamic_dimensions(pool):
    calls = [floats(1, 8, 8, 3), floats(2, 7, 4, 3), floats(1, 1, 5, 3)]
    check(lambda x: pool(x, (3, 3), (2, 2), "SAME"), calls, shapes=["b, h, w, 3"])


@pytest.mark.parametrize(("old", "new"), [(14, 49), (32, 47), (224, 97), (98, 49), (7, 14)])
def test_a_nearest_resize_takes_jax_s_pixels(old, new):
    check(lambda x: jax.image.resize(x, (1, new, 2, 1), "nearest"), [floats(1, old, 2, 1)])


@pytest.mark.parametrize("length", [64, 40])
def test_the_phase_of_real_bins(length):
    x = floats(16, length)
    check(lambda x: jnp.angle(jnp.fft.rfft(x)), [x], tolerance=1e-3)
    model = harness.export(lambda x: tf.math.angle(tf.signal.rfft(x)), x)
    harness.check(model, [x], tolerance=1e-3)


def test_one_row_of_a_cache_is_written_on_micro():
    calls = [(floats(1, 6, 4), floats(1, 4), np.int32(at)) for at in (2, -1, 6, -9)]
    check(lambda cache, x, at: cache.at[:, at].set(x), calls, "--target", "micro")


def test_keys_as_arguments_and_as_names():
    def step(key, logits):
        return jax.random.categorical(key, logits), {"k": logits * 2}

    exported = jax.export.export(jax.jit(step))(jax.random.key(0), floats(2, 3))
    conversion = tflite_fuse.convert(exported)
    outputs = conversion.report["signatures"][0]["outputs"]
    assert [y["name"] for y in outputs] == ["output_0", "output_1_k"]
    assert tflite_fuse.verify(exported, conversion.model).ok


def test_a_scan_over_layers_says_how_to_quantize_it():
    weights = floats(3, 48, 48)

    def converted(unroll):
        def layers(x):
            return lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights, unroll=unroll)[0]

        return jax_harness.convert(export(layers, floats(2, 48)), "--quantize", "dynamic-int8")

    assert "Unroll" in converted(False).report["float_weights"][0]["reason"]
    assert converted(True).report["size"] < weights.nbytes / 2
