"""Converts to an integer model, and measures it against TensorFlow on the real runtimes.

converted = quantize(model, {"x0": floats(40, 8)}, "--target", "micro")
assert holds(converted, calls, tensorflow_outputs(model, calls)) > 30
"""

import re

import numpy as np

import harness
import micro_forms
import old_micro
import runtime
import targets
from subcases import subtest

TYPES = runtime.schema.TensorType

# Past this, the kernels' own arithmetic is what is lost, and the estimate does not model it.
FAITHFUL_DECIBELS = 50

_vela = runtime.Runtime("Vela", "vela_worker.py")


def saved(samples):
    path = harness.scratch() / "samples.npz"
    np.savez(path, **samples)
    return path


def one_by_one(calls):
    """Calibration arrays for calls that are tuples of arrays, each a whole input."""
    return {f"{n}/arr_{at}": x for n, call in enumerate(calls) for at, x in enumerate(call)}


def flags_for(samples, mode="int8"):
    return "--quantize", mode, "--calibration", saved(samples)


def quantize(model, samples, *flags, mode="int8"):
    return harness.convert(model, *flags_for(samples, mode), *flags)


def float_tensors(converted):
    """The names of those that are not the model's own inputs or outputs."""
    model = runtime.view(converted.path)
    specs = {
        (signature.SubgraphIndex(), spec.TensorIndex())
        for signature in runtime.items(model, "SignatureDefs")
        for spec in runtime.items(signature, "Inputs") + runtime.items(signature, "Outputs")
    }
    return [
        tensor.Name()
        for number, graph in enumerate(runtime.items(model, "Subgraphs"))
        for index, tensor in enumerate(runtime.items(graph, "Tensors"))
        if tensor.Type() == TYPES.FLOAT32 and (number, index) not in specs
    ]


def decibels(results, expected):
    """For each real output over all calls. Others give the share of equal elements, times 100."""
    figures = {}
    for name in {name for outputs in expected for name in outputs}:
        pairs = [(r[name], np.asarray(e[name])) for r, e in zip(results, expected) if name in e]
        assert all(found.shape == wanted.shape for found, wanted in pairs), name
        found, wanted = (np.concatenate([x.ravel() for x in side]) for side in zip(*pairs))
        assert found.dtype == wanted.dtype, name
        if wanted.dtype.kind == "f":
            found, wanted = (x[np.isfinite(wanted)].astype(np.float64) for x in (found, wanted))
            noise = np.sum((found - wanted) ** 2)
            figures[name] = 10 * np.log10(np.sum(wanted**2) / noise) if noise else np.inf
        else:
            figures[name] = 100 * np.mean(found == wanted)
    return figures


def runs(converted, calls):
    """Real-valued outputs on each runtime that the file is promised to, by its name."""
    specs = {
        (signature["key"], side, spec["name"]): spec
        for signature in converted.report["signatures"]
        for side in ("inputs", "outputs")
        for spec in signature[side]
    }

    def quantized(x, spec):
        if "scale" not in spec:
            return x
        limits = np.iinfo(spec["dtype"])
        rounded = np.round(x / spec["scale"]) + spec["zero_point"]
        return np.asarray(np.clip(rounded, limits.min, limits.max), spec["dtype"])

    def reals(y, spec):
        if "scale" not in spec:
            return y
        return np.asarray((y.astype(np.float32) - spec["zero_point"]) * spec["scale"], np.float32)

    fed = [
        (key, {name: quantized(x, specs[key, "inputs", name]) for name, x in feed.items()})
        for key, feed in converted.named(calls)
    ]
    report, results = converted.report, {}
    for lite in runtime.promised(report["min_runtime_version"], [x.values() for _, x in fed]):
        for xnnpack in (False, True):
            with subtest(lite.name, f"{xnnpack=}"):
                results[f"{lite.name} ({xnnpack=})"] = lite.run(converted.path, fed, xnnpack)
    for target in {"compiled", "micro"} & set(report["runs_on"]) & set(targets.present()):
        with subtest(target):
            # They are given the shapes that the file declares, and CompiledModel's binding lacks int16.
            can_feed = target == "micro" or all(spec["dtype"] != "int16" for spec in specs.values())
            if can_feed and (report["target"] == target or is_fixed(report)):
                outcome = targets.run(target, converted.path, fed)
                results[target] = outcome.results()
                if "arena_bytes" in report and target == "micro":
                    converted.check_arena(outcome.arena_used)
                if target == "micro":
                    assert not micro_forms.faulty(converted.path)
                    results |= old_micro.runs(converted, fed)
    return {
        label: [
            {name: reals(y, specs[key, "outputs", name]) for name, y in outputs.items()}
            for (key, _), outputs in zip(fed, all_outputs, strict=True)
        ]
        for label, all_outputs in results.items()
    }


def is_fixed(report):
    return all(None not in x["shape"] for one in report["signatures"] for x in one["inputs"])


def holds(converted, calls, expected, slack=2):
    """The worst figure of any output on any runtime. The report's estimate is within `slack`."""
    estimates = {
        output["name"]: output.get("snr_db", 100 * output.get("agreement", 0))
        for output in converted.report["quantization"]["outputs"]
    }
    worst = np.inf
    for label, results in runs(converted, calls).items():
        with subtest(label):
            for name, figure in decibels(results, expected).items():
                worst = min(worst, figure)
                pair = figure, estimates.get(name, figure)
                assert min(pair) > FAITHFUL_DECIBELS or abs(pair[0] - pair[1]) <= slack, (
                    f"{name} has {figure:.1f} dB on {label}, and {pair[1]} in the report: {converted.path}"
                )
    if "npu" in converted.report["runs_on"]:
        left = sum(alike["count"] for alike in converted.report.get("cpu_operators", []))
        if converted.report["target"] == "npu":
            assert (left_by_vela(converted) > 0) == (left > 0), converted.report["cpu_operators"]
    return worst


def left_by_vela(converted):
    """How many operators Arm's compiler leaves to the CPU."""
    log = _vela.ask((str(converted.path), str(harness.scratch())), "Vela failed")["log"]
    left = re.search(r"CPU operators = (\d+)", log)
    assert left, log
    return int(left[1])
