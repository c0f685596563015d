"""Runs a row of the sweep on each target: a file is right there, or conversion refuses it."""

import numpy as np

import harness
import sweep
import targets
from subcases import failing, subtest

# They look at what `docs/targets.md` says a GPU does not keep: NaN, and tiny results of tanh.
BEYOND_A_GPU = {"binary-Less-1", "unary-Erf-2", "unary-Expm1-1"}
# The trial in float16 notices these, so the file for the GPU keeps them on the CPU.
NOTICED = {"unary-Expm1-1"}


def check_fixed_sizes(export, name):
    row, model, flags = export.row, export.model, export.flags(export.fixed)
    call = export.fixed, {f"x{index}": x for index, x in enumerate(export.inputs)}
    calls, expected = [call] * 2, export.expected[:1] * 2
    plain = harness.convert(model, *flags) if row.shapes else export.converted

    def holds(converted, target):
        is_noticed = converted is not plain and name in NOTICED
        if target == "gpu" and name in BEYOND_A_GPU and not is_noticed:
            with failing("y[0-9]+ of call"):
                converted.matches_on(target, calls, expected, row.tolerance)
        else:
            converted.matches_on(target, calls, expected, row.tolerance)

    for target in targets.present():
        with subtest(target):
            made = harness.attempt(model, *flags, "--target", target)
            differs = isinstance(made, str) or made.path.read_bytes() != plain.path.read_bytes()
            if isinstance(made, str):
                assert made.startswith("error[unsupported-by-target]") and "help:" in made, made
                assert target not in plain.report["runs_on"]
            else:
                assert target in made.report["runs_on"]
                sweep.check_inspected(made)
                holds(made, target)
                if differs:
                    harness.assert_outputs(
                        made.run(calls), expected, row.tolerance, f"{target}'s file"
                    )
            is_promised = differs and target in plain.report["runs_on"]
            if is_promised or target == "gpu" and loads_unannounced(plain, call):
                holds(plain, target)


def check_dynamic_shapes(export):
    """On `compiled`, each output's buffer must follow a resize, or the runtime writes past it."""
    made = harness.attempt(export.model, *export.flags(), "--target", "compiled")
    if isinstance(made, str):
        assert made.startswith("error[unsupported-by-target]") and "help:" in made, made
        return
    sweep.check_inspected(made)
    # `CompiledModel` makes no empty buffer.
    kept = [
        (call, result)
        for call, result in zip(export.calls, export.expected, strict=True)
        if all(np.size(x) for x in [*call, *result.values()])
    ]
    calls, expected = [call for call, _ in kept], [y for _, y in kept]
    made.matches_on("compiled", calls, expected, export.row.tolerance)


def loads_unannounced(converted, call):
    """Whether the file loads on the GPU, although the report does not promise that."""
    runs_on = converted.report["runs_on"]
    is_silent = "compiled" in runs_on and "gpu" not in runs_on
    return is_silent and targets.run("gpu", converted.path, [call]).loaded
