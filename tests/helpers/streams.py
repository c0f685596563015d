"""Feeds signals to streaming files, and compares with TensorFlow on whole windows or signals."""

import numpy as np

import runtime
import targets
from harness import DEFAULT, assert_close, convert, tensorflow_outputs
from subcases import subtest


def hops(signal, hop, axis=1):
    return np.split(signal, signal.shape[axis] // hop, axis)


def on_every_runtime(converted, calls):
    """The outputs of these calls, by a label."""
    named, target = converted.named(calls), converted.report["target"]
    if target != "interpreter":
        return {target: targets.run(target, converted.path, named).results()}
    return {f"{xnnpack=}": converted.run(calls, xnnpack) for xnnpack in (False, True)}


def handing_on(converted, feeds, xnnpack=True):
    """Runs a file whose state is its inputs and outputs."""
    shapes = {x["name"]: x for x in converted.report["signatures"][0]["inputs"]}
    pairs = [(state["input"], state["output"]) for state in converted.report["stream"]["states"]]
    state = {
        x: np.full(shapes[x]["shape"], shapes[x].get("zero_point", 0), shapes[x]["dtype"])
        for x, _ in pairs
    }
    for feed in feeds:
        (outputs,) = runtime.CURRENT.run(converted.path, [(DEFAULT, feed | state)], xnnpack)
        state = {x: outputs.pop(y) for x, y in pairs}
        yield outputs


def windows(signal, hop, window):
    padded = np.concatenate([np.zeros_like(signal[:, :window]), signal], 1)
    return [padded[:, end : end + window] for end in range(hop, signal.shape[1] + 1, hop)]


def joined(converted, results):
    """Each output of a sequence without its delay."""
    whole = {}
    for y in converted.report["stream"]["outputs"]:
        frames = np.concatenate([one[y["name"]] for one in results], y["axis"])
        whole[y["name"]] = np.delete(frames, range(y["delay"]), y["axis"])
    return whole


def assert_streams(model, converted, signal, results, tolerance=1e-4):
    stream = converted.report["stream"]
    hop, window = stream["inputs"][0]["hop"], stream["inputs"][0].get("window")
    if window:
        expected = tensorflow_outputs(model, windows(signal, hop, window))
        for at, (found, wanted) in enumerate(zip(results, expected, strict=True)):
            for name, y in wanted.items():
                assert_close(found[name], y, tolerance, f"{name} of call {at}")
        return
    (expected,), found = tensorflow_outputs(model, [signal]), joined(converted, results)
    for y in stream["outputs"]:
        ours, theirs = found[y["name"]], expected[y["name"]].numpy()
        count = min(ours.shape[y["axis"]], theirs.shape[y["axis"]])
        assert count > theirs.shape[y["axis"]] / 2
        ours, theirs = (side.take(range(count), y["axis"]) for side in (ours, theirs))
        assert_close(ours, theirs, tolerance, y["name"])


def check(model, signal, hop, *flags, name="x0"):
    """Streams axis 1 of the only input."""
    converted = convert(model, "--stream", f"{name}=1,{hop}", *flags)
    if converted.report["stream"]["states"]:
        runs = {"io": list(handing_on(converted, [{name: x} for x in hops(signal, hop)]))}
    else:
        runs = on_every_runtime(converted, hops(signal, hop))
    for label, results in runs.items():
        with subtest(label):
            assert_streams(model, converted, signal, results)
    return converted
