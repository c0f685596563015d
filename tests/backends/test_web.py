"""`--target web` on LiteRT.js in Chromium: each file must be right in wasm and on WebGPU.

`WEB_SWEEP=0:40` runs more of the seeded pairs of operators than the usual one model of each kind.
"""

import itertools
import os
import random
import re
import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import targets
import test_gpu_sweep as pairs
import web
from gpu_checks import on_cpu, share_off
from harness import bools, convert, export, floats, ints, refused, spec

WEB = "--target", "web"
SEEDS = range(*map(int, os.environ.get("WEB_SWEEP", "0:1").split(":")))
PAIRS_PER_MODEL = 16


def errors(made, calls, expected):
    """For each accelerator and output, the largest error as a share of the largest element."""
    signature, *_ = made.report["signatures"]
    types = {x["name"]: x["dtype"] for x in signature["inputs"]}
    calls = [
        (key, {name: x.astype(types[name]) for name, x in feed.items()})
        for key, feed in made.named(calls)
    ]
    found = {}
    for accelerator in web.ACCELERATORS:
        results = web.run(accelerator, made.path, calls).results()
        for actual, wanted in zip(results, expected, strict=True):
            assert sorted(actual) == sorted(wanted)
            for name, y in wanted.items():
                error = share_off(actual[name].astype(np.asarray(y).dtype), y)
                found[accelerator, name] = max(found.get((accelerator, name), 0), float(error))
    return found


def check(model, calls, *flags, tolerance=targets.GPU_TOLERANCE):
    web.need()
    made = convert(model, *flags)
    assert "web" in made.report["runs_on"]
    found = errors(made, calls, harness.tensorflow_outputs(model, calls))
    assert {key: error for key, error in found.items() if error > tolerance} == {}
    return made


def types(made, side):
    return [x["dtype"] for x in made.report["signatures"][0][side]]


def calibration(**arrays):
    path = harness.scratch() / "samples.npz"
    np.savez(path, **arrays)
    return "--calibration", path


def test_inputs_and_outputs_get_the_three_types():
    narrow = [ints(2, 3, low=0, dtype=kind) for kind in ("int8", "uint8", "int16", "uint16")]
    call = (
        *narrow,
        np.uint32([7, 2**32 - 2]),
        np.int64([-(2**31), 2**31 - 1]),
        bools(5),
        floats(2, 3, dtype=np.float16),
    )
    made = check(export(lambda *xs: [x[::-1] for x in xs], *call), [call], *WEB)
    carriers = ["int32", "uint8", "int32", "int32", "int32", "int32", "uint8", "float32"]
    assert types(made, "inputs") == types(made, "outputs") == carriers
    assert "LiteRT.js takes no int64, so `x5`, `y5` are int32." in made.summary
    assert "no bool, so `x6`, `y6` are uint8, with 0 for false" in made.summary


def test_int64_outputs_that_fit_are_narrowed():
    def serve(x, ids):
        best = tf.argmax(x, -1)
        return [
            best * 1000 - 5,
            tf.gather(np.int64([10, -20, 2**31 - 1]), best),
            tf.math.count_nonzero(x > 0, 1),
            (ids * 1_000_003) % 97,
            tf.cond(x[0, 0] > 0, lambda: best + 1, lambda: tf.maximum(ids, 0)),
        ]

    calls = [(x, np.int64([2**31 - 1, -77])) for x in [floats(2, 3)] for x in (x, -x)]
    assert types(check(export(serve, *calls[0]), calls, *WEB), "outputs") == ["int32"] * 5


@pytest.mark.parametrize(
    ("function", "example", "text"),
    [
        (lambda x: x + 1, np.int64([1]), "may not fit in int32"),
        (lambda x: -x, np.int64([1]), "may not fit in int32"),
        (tf.reduce_sum, np.int64([1, 2]), "may not fit in int32"),
        (lambda x: tf.cast(x, tf.int64), floats(2), "may not fit in int32"),
        (lambda x: tf.gather(np.int64([0, 2**31]), x), np.int32([1]), "may not fit in int32"),
        (lambda x: tf.cast(x, tf.float64), np.int32([1]), "cast it to float32"),
        (lambda x: x == "a", ["a"], "`x0` is string"),
        (tf.signal.rfft, floats(8), "real and imaginary parts"),
        (lambda x: x[:0], floats(2), "`y0`, which is empty"),
        (lambda x: tf.boolean_mask(x, x > 0), floats(3), "dynamic dimension of `y0`"),
    ],
)
def test_what_has_no_exact_type_is_refused(function, example, text):
    refused(export(function, example), text, *WEB)


def test_runs_on_lists_it_only_where_a_file_is_right():
    weights = floats(4, 3)
    dense = export(lambda x: tf.nn.relu(x @ weights), spec(None, 4))
    check(dense, [floats(2, 4)], "--input-shape", "x0=2,4")
    assert "batch size of `x0` is pinned to 1" in check(dense, [floats(1, 4)], *WEB).summary
    x = floats(1, 4)
    others = [lambda x: tf.argmax(x, 1), lambda x: tf.gather(x, [3, 0, 0], axis=1)]
    for model in [dense, *(export(function, x) for function in others)]:
        made = convert(model)
        assert "gpu" in made.report["runs_on"] and "web" not in made.report["runs_on"]
        assert web.run("webgpu", made.path, made.named([x])).error


def test_forms_that_fail_on_webgpu_are_rewritten():
    filters = floats(3, 3, 2, 6)

    def serve(x):
        return [
            tf.gather(x, [4, 0, 0, 2], axis=1),
            tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 1, 1], [1] * 4, "SAME"),
            tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME") + np.arange(6.0)),
            tf.pad(tf.exp(x[..., :3]), [[0, 0], [1, 0], [0, 0], [0, 2]]),
            tf.concat([tf.exp(x[..., 1:]), tf.zeros([2, 5, 5, 2])], -1),
        ]

    x = floats(2, 5, 5, 4)
    made = check(export(serve, x), [x], *WEB)
    assert on_cpu(made) == set() and "jspi" not in made.summary


def test_state_carries_over():
    total = tf.Variable(floats(1, 4))
    model = export(lambda x: total.assign_add(tf.tanh(x)) * 2, spec(1, 4), track=total)
    assert "{jspi: true}" in check(model, [floats(1, 4) for _ in range(3)], *WEB).summary


@pytest.fixture(scope="module")
def classifier():
    rng = np.random.default_rng(0)
    filters, weights = (np.float32(rng.normal(0, 0.2, s)) for s in [(3, 3, 4, 32), (32, 64)])

    def serve(x):
        features = tf.nn.relu(tf.nn.conv2d(x, filters, 2, "SAME"))
        return tf.reduce_mean(features, [1, 2]) @ weights

    return export(serve, spec(1, 6, 6, 4))


@pytest.mark.parametrize(
    ("mode", "tolerance"),
    [("fp16", 0.003), ("dynamic-int8", 0.03), ("dynamic-int4", 0.2), ("int8", 0.05)],
)
def test_quantized(classifier, mode, tolerance):
    samples = floats(16, 6, 6, 4)
    flags = calibration(x0=samples) if mode == "int8" else ()
    made = check(classifier, [samples[:1]], *WEB, "--quantize", mode, *flags, tolerance=tolerance)
    assert made.report["size"] < 0.7 * convert(classifier, *WEB).report["size"]
    assert "IF" not in made.operators


def test_int8_inputs_and_outputs_become_uint8(classifier):
    web.need()
    flags = *WEB, "--quantize", "int8", *calibration(x0=floats(16, 6, 6, 4))
    made, asked = (convert(classifier, *flags, "--io-type", kind) for kind in ("int8", "uint8"))
    assert made.report["signatures"] == asked.report["signatures"] and "no int8" in made.summary
    calls = made.named([ints(1, 6, 6, 4, low=64, high=192, dtype=np.uint8)])
    ((expected,),) = (outputs.values() for outputs in asked.run(calls))
    for accelerator in web.ACCELERATORS:
        ((actual,),) = (y.values() for y in web.run(accelerator, made.path, calls).results())
        assert np.abs(np.int32(actual) - expected).max() <= 2


def test_weights_that_keras_quantized_stay_exact():
    """In wasm, a kernel with int8 weights would round the other inputs away beside the large one."""
    model, x = keras.Sequential([keras.Input((300,), 1), keras.layers.Dense(8)]), floats(1, 300)
    kernel, bias = model.get_weights()
    kernel[0], x[0, 0] = 0, 1000
    model.set_weights([kernel, bias])
    model.quantize("int8")
    check(export(model), [x], *WEB)


@pytest.mark.parametrize("is_integer", [False, True], ids=["float", "int8"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pairs(seed, is_integer):
    """Its build of the accelerator may merge other pairs than the one that `gpu` is tested on."""
    web.need()
    rng, cases = random.Random(seed), []
    for first, second in rng.sample(pairs.PAIRS, PAIRS_PER_MODEL):
        steps = [(first, 0), (second, 1)]
        inputs = (x for x in (pairs.draw_input(rng) for _ in range(12)) if pairs.is_sound(steps, x))
        cases += [(x, steps) for x in itertools.islice(inputs, 1)]

    def serve(*inputs):
        pools = [pairs.run_steps(steps, x) for x, (_, steps) in zip(inputs, cases, strict=True)]
        # Every other first result is an output too.
        return {f"y{n}_{at}": pool[at] for n, pool in enumerate(pools) for at in (1, 2)[n % 2 :]}

    call = tuple(x for x, _ in cases)
    samples = calibration(**{f"x{number}": x[None] for number, x in enumerate(call)})
    flags = ("--quantize", "int8", "--min-snr=-100", *samples) if is_integer else ()
    made = convert(harness.save_stateless(harness.trace(serve, *call)), *WEB, *flags)
    expected = serve(*map(tf.constant, call))
    (on_litert,) = made.run([call])
    wrong = [
        f"{name} is off by {error:.2g} on {accelerator}: {cases[int(name[1:-2])][1]}"
        for (accelerator, name), error in errors(made, [call], [expected]).items()
        if error > (0.03 + 2 * share_off(on_litert[name], expected[name]) if is_integer else 0.003)
    ]
    assert not wrong, "\n".join(wrong)


def test_the_example_of_the_docs(tmp_path):
    web.need()
    page = (harness.ROOT / "docs/web.md").read_text()
    command, script = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("sh", "js")
    )
    (tmp_path / "fixtures").symlink_to(harness.ROOT / "fixtures")
    assert harness.cli(*shlex.split(command)[1:], cwd=tmp_path).returncode == 0
    (tmp_path / "example.js").write_text(script)
    outcome = web.run_script(tmp_path / "example.js", tmp_path / "model.tflite")
    assert not outcome.error, outcome.error
    printed = re.search(r"^scores: (.*)", outcome.log, re.MULTILINE)[1].split(",")
    (expected,) = harness.tensorflow_outputs(harness.LSTM, [np.full((1, 20, 8), 0.5, np.float32)])
    (scores,) = expected.values()
    harness.assert_close(np.float32(printed), np.ravel(scores), targets.GPU_TOLERANCE)


PRECISION_PROBE = """
import { loadLiteRt, loadAndCompile, Tensor } from "@litertjs/core";

// The device in software lacks float16, so it is made to claim it, as a real one would.
const { get } = Object.getOwnPropertyDescriptor(GPUDevice.prototype, "features");
Object.defineProperty(GPUDevice.prototype, "features", {
  get() { return new Set([...get.call(this), "shader-f16"]); },
});
await loadLiteRt("/node_modules/@litertjs/core/wasm/");
for (const gpuOptions of [undefined, { precision: "fp16" }]) {
  const model = await loadAndCompile("/model.tflite", { accelerator: "webgpu", gpuOptions });
  const [y] = await model.run([new Tensor(new Float32Array(4).fill(2049), [1, 4])]);
  console.log(`result: ${(await y.data())[0]}`);
}
"""


def test_webgpu_computes_in_float32_unless_it_is_asked_not_to(tmp_path):
    """The target relies on this. Float16 has no 2049."""
    web.need()
    (tmp_path / "probe.js").write_text(PRECISION_PROBE)
    made = convert(export(tf.abs, spec(1, 4)), *WEB)
    outcome = web.run_script(tmp_path / "probe.js", made.path)
    assert not outcome.error, outcome.error
    default, half = re.findall(r"^result: (.*)", outcome.log, re.MULTILINE)
    assert default == "2049" != half
