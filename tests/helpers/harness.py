"""Exports a model, converts it, and compares LiteRT's results with TensorFlow's.

    from harness import check, export, floats, refused, spec

    def test_tanh():
        model = export(lambda x: tf.tanh(x), spec(None, 3))
        converted = check(model, [floats(2, 3), floats(5, 3)], "--require-fusion")
        assert converted.operators == {"TANH": 1}
        assert converted.report["fusions"] == []

    def test_svd():
        refused(export(lambda x: tf.linalg.svd(x), spec(3, 3)), "Svd")

A call is one array, a tuple of arrays in the order of the sorted input names, a dict by name, or
`call("signature", name=array)`. `export` names its inputs x0, x1, ... unless the specs have names,
and its outputs y0, y1, ... unless the function returns a dict.

The binary is `target/debug/tflite-fuse`, which `cargo build` makes, or `$TFLITE_FUSE_BINARY`.
Random arrays are seeded by the test's name. For tables of single ops, see `sweep.py`.
"""

import functools
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.util import tf_stack

import interpreter
import micro_forms
import old_micro
import runtime
import targets
from subcases import subtest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TFLITE_FUSE_BINARY", ROOT / "target/debug/tflite-fuse")).resolve()
LSTM = ROOT / "fixtures/keras_lstm"
DEFAULT = "serving_default"
TOLERANCE = 1e-4

# TensorFlow records the Python stack of each op that it traces, which only its error messages use.
tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
tf.debugging.disable_traceback_filtering()

rng = np.random.default_rng(0)
covered_ops = set()
_converted_models = []


def reseed(seed):
    rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def floats(*shape, scale=1.0, dtype=np.float32):
    """Normally distributed values."""
    return np.asarray(rng.standard_normal(shape) * scale, dtype)


def uniform(*shape, low=0.0, high=1.0, dtype=np.float32):
    return np.asarray(rng.uniform(low, high, shape), dtype)


def ints(*shape, low=-9, high=10, dtype=np.int32):
    """Values from `low` up to, but without, `high`."""
    return np.asarray(rng.integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(rng.random(shape) < 0.5)


def complexes(*shape):
    return np.asarray(floats(*shape) + 1j * floats(*shape), np.complex64)


def array(value):
    """NumPy values keep their type. Python's get TensorFlow's: float32, int32 or bytes."""
    is_number = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
    result = np.asarray(value if is_number else tf.constant(value).numpy())
    return np.asarray(result, object if result.dtype.kind == "S" else None, order="C")


def spec(*shape, dtype=tf.float32, name=None):
    return tf.TensorSpec(shape, dtype, name)


def spec_of(example, shape=None):
    """The spec of an example input, with `shape` in place of its own if one is given."""
    tensor = tf.constant(array(example))
    return tf.TensorSpec(tensor.shape if shape is None else shape, tensor.dtype)


def shake(model, scale=0.1):
    """Moves every weight of a Keras model off its first value, so that zeros hide nothing."""
    for weight in model.weights:
        value = weight.numpy()
        if value.dtype == np.float32:
            noise = floats(*value.shape, scale=scale)
            weight.assign(value + (np.abs(noise) if "variance" in weight.name else noise))
    return model


def scratch():
    """A new folder inside pytest's temporary one."""
    return Path(tempfile.mkdtemp())


def trace(function, *specs):
    """A concrete function that can serve as a signature. A spec may be an example input.

    AutoGraph is off. To use it, pass a `tf.function`.
    """

    def serve(*inputs):
        outputs = function(*inputs)
        if isinstance(outputs, dict):
            return outputs
        return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(outputs))}

    return tf.function(serve, autograph=False).get_concrete_function(*_named_specs(specs))


def _named_specs(specs):
    specs = [s if isinstance(s, tf.TensorSpec) else spec_of(s) for s in specs]
    return [tf.TensorSpec.from_spec(s, s.name or f"x{index}") for index, s in enumerate(specs)]


def save(signatures, track=None, options=None):
    """Saves a concrete function, or a dict of them. `track` holds their variables and tables."""
    root, path = tf.Module(), scratch() / "model"
    root.tracked = track
    tf.saved_model.save(root, str(path), signatures, options)
    return path


def save_stateless(signatures):
    """Leaves out the functions that save and restore variables, which take half of the time."""
    return save(signatures, options=tf.saved_model.SaveOptions(experimental_skip_saver=True))


def export(source, *specs, track=None):
    """Saves a function, a callable `tf.Module`, or a Keras 2 or 3 model in the way its users do."""
    keras = {
        cls.__module__.split(".")[0] for cls in type(source).__mro__ if cls.__name__ == "Model"
    }
    if not keras:
        return save(trace(source, *specs), source if isinstance(source, tf.Module) else track)
    path = scratch() / "model"
    specs = specs or [tf.TensorSpec(x.shape, x.dtype) for x in source.inputs]
    if "tf_keras" in keras:
        serve = trace(lambda *xs: source(list(xs) if xs[1:] else xs[0], training=False), *specs)
        source.save(path, save_format="tf", signatures=serve, save_traces=source.stateful)
    else:
        named = _named_specs(specs)
        source.export(str(path), input_signature=[named] if named[1:] else named, verbose=False)
    return path


def graph_ops(graph_def):
    functions = graph_def.library.function
    return {node.op for node in [*graph_def.node, *(n for f in functions for n in f.node_def)]}


def source_ops(model):
    """The TensorFlow ops in a SavedModel, a GraphDef or an MLIR file."""
    model = Path(model)
    if model.is_dir():
        saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
        return set().union(*(graph_ops(meta.graph_def) for meta in saved.meta_graphs))
    if model.suffix == ".onnx":
        return set()
    if model.suffix == ".mlir":
        return set(re.findall(r"\btf(?:_executor)?\.(\w+)", model.read_text()))
    if model.suffix == ".pbtxt":
        return graph_ops(text_format.Parse(model.read_text(), tf.compat.v1.GraphDef()))
    return graph_ops(tf.compat.v1.GraphDef.FromString(model.read_bytes()))


def covers(*ops):
    """Names a test as the one for ops that no row of the sweep can reach.

    The test fails unless the models that it converts hold all of them.
    """
    covered_ops.update(ops)

    def decorate(test):
        @functools.wraps(test)
        def checked(*args, **kwargs):
            _converted_models.clear()
            test(*args, **kwargs)
            missing = set(ops).difference(*map(source_ops, _converted_models))
            assert not missing, f"no model of this test holds {sorted(missing)}"

        return checked

    return decorate


def cli(*arguments, **options):
    """Runs the binary. A panic or a signal fails the test."""
    command = [BINARY, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert done.returncode in (0, 1, 2), f"{command} ended with {done.returncode}:\n{done.stderr}"
    return done


def inspect(model, *flags):
    """The result of `inspect --json`."""
    done = cli("inspect", model, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def call(signature, /, **inputs):
    return signature, inputs


def _named(calls, input_names):
    """Each call as `(signature, arrays by name)`."""
    for one in calls:
        if not (isinstance(one, tuple) and len(one) == 2 and isinstance(one[1], dict)):
            one = DEFAULT, one
        key, inputs = one
        if not isinstance(inputs, dict):
            names = sorted(
                input_names(key), key=lambda name: (name.rstrip("0123456789"), len(name), name)
            )
            inputs = dict(
                zip(names, inputs if isinstance(inputs, tuple) else [inputs], strict=True)
            )
        yield key, {name: array(value) for name, value in inputs.items()}


@dataclass
class Converted:
    path: Path
    report: dict
    summary: str
    source: tuple

    @functools.cached_property
    def operators(self):
        """A `Counter` of operator names, such as `CONV_2D`, over all subgraphs."""
        return runtime.operators(self.path)

    @functools.cached_property
    def _input_names(self):
        return {
            one.SignatureKey().decode(): [x.Name().decode() for x in runtime.items(one, "Inputs")]
            for one in runtime.items(runtime.view(self.path), "SignatureDefs")
        }

    def named(self, calls):
        """Each call as `(signature, arrays by name)`."""
        return list(_named(calls, lambda key: self._input_names[key]))

    def run(self, calls, xnnpack=True, lite=runtime.CURRENT):
        """A dict of outputs for each call. All calls share one interpreter."""
        return lite.run(self.path, self.named(calls), xnnpack)

    def interpret(self, calls, *flags):
        """Like `run`, on the converter's own interpreter."""
        model, *given = self.source
        given = [flag for flag in given if flag != "--require-fusion"]
        named = self.named(calls)
        return [y for y, _ in interpreter.answers(BINARY, model, named, *given, *flags)]

    def matches(self, calls, expected, tolerance=TOLERANCE, interpreted=True):
        """Asserts that the calls give these dicts of outputs.

        They run on each runtime that the file is promised to, with XNNPACK on and off. If
        `interpreted`, they also run on the converter's interpreter, before legalization and after.
        """
        assert expected, "there is nothing to compare"
        named = self.named(calls)
        for lite in runtime.promised(
            self.report["min_runtime_version"], [x.values() for _, x in named]
        ):
            for xnnpack in (False, True):
                with subtest(lite.name, f"{xnnpack=}"):
                    label = f"{self.path} on {lite.name} ({xnnpack=})"
                    assert_outputs(lite.run(self.path, named, xnnpack), expected, tolerance, label)
        if (target := self.report["target"]) != "interpreter":
            self.matches_on(target, calls, expected, tolerance)
        for flags in ([], ["--meaning"]) if interpreted else ():
            with subtest(flags):
                label = f"{self.source} on our interpreter {flags}"
                assert_outputs(self.interpret(calls, *flags), expected, tolerance, label)
        return self

    def matches_on(self, target, calls, expected, tolerance=TOLERANCE):
        """Like `matches`, on one target. It also compares the report with what the runtime does."""
        targets.need(target)
        named = self.named(calls)
        outcome = targets.run(target, self.path, named)
        label = f"{self.path} on {target}"
        assert_outputs(outcome.results(), expected, targets.tolerance(target, tolerance), label)
        if target == "gpu" and "cpu_operators" in self.report:
            left = sum(alike["count"] for alike in self.report["cpu_operators"])
            # The log counts the first graph only, and says nothing if it has no operator.
            if runtime.view(self.path).SubgraphsLength() == 1 and self.operators:
                assert outcome.on_cpu == left and (left or outcome.wholly), outcome.log
        if target == "micro" and "arena_bytes" in self.report:
            self.check_arena(outcome.arena_used)
        if target == "micro":
            assert not micro_forms.faulty(self.path)
            for release, results in old_micro.runs(self, named).items():
                with subtest(release):
                    assert_outputs(results, expected, tolerance, f"{self.path} on {release}")
        return outcome

    def check_arena(self, used):
        """The estimate is enough to load the model, and 10% or 1 KB less is too little."""
        is_reference = self.report["kernels"] == "reference"
        made = self if is_reference else convert(*self.source, "--kernels", "reference")
        estimate = made.report["arena_bytes"]
        if made.path.read_bytes() != self.path.read_bytes():
            used = targets.run("micro", made.path, []).arena_used
        assert estimate >= used
        assert targets.run("micro", made.path, [], estimate).loaded, f"{estimate} are too few"
        least = int(min(estimate / 1.1, estimate - 1024))
        assert least <= used or not targets.run("micro", made.path, [], least).loaded, (
            f"{estimate} are far more than it needs; it uses {used}"
        )


def assert_outputs(results, expected, tolerance, label):
    for index, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        assert sorted(actual) == sorted(wanted)
        for name, value in wanted.items():
            assert_close(actual[name], value, tolerance, f"{name} of call {index} of {label}")


def attempt(model, *flags):
    """A `Converted`, or the error text if the model is refused."""
    folder = scratch()
    output, report = folder / "model.tflite", folder / "report.json"
    done = cli("convert", model, "-o", output, "--report", report, *flags)
    assert done.returncode != 2, done.stderr
    if done.returncode:
        assert not output.exists()
        return done.stderr
    _converted_models.append(model)
    return Converted(output, json.loads(report.read_text()), done.stdout, (model, *flags))


def convert(model, *flags):
    result = attempt(model, *flags)
    assert isinstance(result, Converted), f"{model} was refused:\n{result}"
    return result


def refused(model, text, *flags):
    """Asserts that conversion stops with an error that holds `text`, and returns the error."""
    result = attempt(model, *flags)
    assert isinstance(result, str), f"{model} was converted"
    assert text in result, result
    return result


def tensorflow_outputs(model, calls):
    """A dict of outputs for each call. All calls share one load of the SavedModel."""
    loaded = tf.saved_model.load(str(model))
    named = _named(calls, lambda key: loaded.signatures[key].structured_input_signature[1])
    # For a few calls, the graph optimizer takes far longer than it saves.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        return [loaded.signatures[key](**tf.nest.map_structure(tf.constant, x)) for key, x in named]
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def check(model, calls, *flags, tolerance=TOLERANCE, reference=None, interpreted=True):
    """Converts a model and asserts that it computes what TensorFlow does, call after call.

    `reference` is the SavedModel that TensorFlow runs, if `model` is in another format.
    """
    converted = convert(model, *flags)
    expected = tensorflow_outputs(reference or model, calls)
    return converted.matches(calls, expected, tolerance, interpreted)


def assert_close(actual, expected, tolerance=TOLERANCE, label="the result"):
    """Type and shape must be equal, and so must integers, strings, NaNs and infinities.

    A float may be off by `tolerance` times the sum of its own size and of the largest finite
    element's. The latter counts as 1 at most, so that a huge element hides no error in the others.
    """
    actual, expected = array(actual), array(expected)
    assert actual.dtype == expected.dtype, f"{label} is {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{label} has shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    actual, expected = (x.astype(np.result_type(x, np.float64)) for x in (actual, expected))
    floor = min(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0.0))
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * floor, err_msg=label)
