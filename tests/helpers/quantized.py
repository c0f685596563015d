"""Helpers for files whose weights are smaller than float32."""

import keras
import numpy as np

import runtime
import targets
from harness import export, shake, tensorflow_outputs


def stack(shape, *layers, api=keras, dtype="float32", batch=None):
    x = y = api.Input(shape, batch, dtype=dtype)
    for layer in layers:
        y = layer(y)
    return export(shake(api.Model(x, y), 0.05))


def constants(converted):
    """Each constant tensor with the size of its data."""
    model = runtime.read_model(converted.path)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    return [(t, len(model.buffers[t.buffer].data)) for t in tensors if t.buffer]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def worst_error(converted, model, calls):
    """Of any output of any call, on each runtime that the file is promised to."""
    named, report = converted.named(calls), converted.report
    if report["target"] == "interpreter":
        lites = runtime.promised(report["min_runtime_version"], [x.values() for _, x in named])
        runs = [lite.run(converted.path, named, on) for lite in lites for on in (False, True)]
    else:
        targets.need(report["target"])
        runs = [targets.run(report["target"], converted.path, named).results()]
    expected = tensorflow_outputs(model, calls)
    return max(
        relative_error(actual[name], value.numpy())
        for run in runs
        for actual, wanted in zip(run, expected, strict=True)
        for name, value in wanted.items()
    )
