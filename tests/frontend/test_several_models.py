"""Several models as the signatures of one file, in which they share their weights."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest

import integers
import onnx_harness
import tflite_fuse
from harness import LSTM, call, cli, convert, floats, refused, scratch, spec, trace


def saved(kernel, tokens, name, **options):
    """Its loop has the same name in each file, and its weights another place."""

    def network(o, x):
        y = o.MatMul(o.Add(x, floats(tokens, 128)), kernel)
        branches = (
            onnx_harness.graph(lambda o, op=op: getattr(o, op)(y))
            for op in (["Relu", "Tanh"] if tokens > 1 else ["Neg", "Abs"])
        )
        return o.If(
            o.Greater(o.ReduceSum(x, keepdims=0), np.float32(0)),
            **dict(zip(["then_branch", "else_branch"], branches, strict=True)),
        )

    path = scratch() / f"{name}.onnx"
    onnx.save(onnx_harness.model(network, floats(tokens, 128)), path, **options)
    return path


@pytest.fixture
def parts():
    kernel = floats(128, 256, scale=0.1)
    return saved(kernel, 40, "prefill"), saved(kernel, 1, "decode", save_as_external_data=True)


def test_onnx_files(parts):
    prefill, decode = parts
    converted = convert(prefill, f"step={decode}")
    feeds = [
        (key, path, floats(tokens, 128) + shift)
        for shift in (1, -1)
        for key, path, tokens in (("prefill", prefill, 40), ("step", decode, 1))
    ]
    expected = [onnx_harness.outputs(path, [[x]])[0] for _, path, x in feeds]
    converted.matches([call(key, x0=x) for key, _, x in feeds], expected, interpreted=False)
    command = [
        sys.executable,
        "-m",
        "tflite_fuse",
        "verify",
        prefill,
        f"step={decode}",
        converted.path,
    ]
    assert (
        subprocess.run(command, cwd=Path(tflite_fuse.__file__).parents[1], check=False).returncode
        == 0
    )
    by_name = tflite_fuse.convert([prefill, decode])
    assert [one["key"] for one in by_name.report["signatures"]] == ["prefill", "decode"]
    assert (
        by_name.model
        == tflite_fuse.convert({"prefill": onnx.load(prefill), "decode": decode}).model
    )


@pytest.mark.parametrize("mode", [None, "fp16", "dynamic-int8", "dynamic-int4", "int8"])
def test_weights_are_stored_once(parts, mode):
    flags = ["--quantize", mode] if mode else []
    samples = {
        f"{n}/{key}/x0": floats(tokens, 128)
        for n, (key, tokens) in enumerate([("prefill", 40), ("decode", 1)] * 15)
    }
    alone = {key.replace("prefill/", ""): x for key, x in samples.items() if "prefill" in key}
    both, one = (
        [*flags, "--calibration", integers.saved(own)] if mode == "int8" else flags
        for own in (samples, alone)
    )
    assert convert(*parts, *both).report["size"] < convert(parts[0], *one).report["size"] + 12_000


def test_jax_exports():
    kernel = floats(64, 128)
    exports = {
        key: jax.export.export(jax.jit(lambda x: jax.nn.gelu(x @ kernel)))(floats(tokens, 64))
        for key, tokens in (("prefill", 9), ("decode", 1))
    }
    made = tflite_fuse.convert(exports)
    assert len(made.model) < 1.2 * kernel.nbytes
    result = tflite_fuse.verify(exports, made.model)
    assert result.ok and {output.signature for output in result.outputs} == set(exports)
    swapped = {
        "prefill": exports["prefill"],
        "decode": jax.export.export(jax.jit(lambda x: x @ kernel))(floats(1, 64)),
    }
    assert not tflite_fuse.verify(swapped, made.model).ok


def test_refusals(parts):
    prefill, decode = parts
    refused(prefill, "two models have the signature key `prefill`", prefill)
    refused(prefill, "cannot be one of several models", LSTM)
    refused(prefill, "are for one model", decode, "--outputs", "y0")
    before = decode.read_bytes()
    done = cli("convert", prefill, decode, "-o", decode)
    assert "overwrite the source model" in done.stderr and decode.read_bytes() == before
    with pytest.raises(TypeError, match="either TensorFlow functions"):
        tflite_fuse.convert({"a": prefill, "b": trace(abs, spec(1))})
