"""Runs the rows of the sweep on each target: a file is right there, or conversion refuses it."""

import numpy as np
import pytest
import tensorflow as tf

import harness
import sweep
import targets

# They look at what `docs/targets.md` says a GPU does not keep: NaN, and tiny results of tanh.
BEYOND_A_GPU = {"binary-Less-1", "unary-Erf-2", "unary-Expm1-1"}

ROWS = [pytest.param(name, row, id=name) for name, row in sweep.named_rows() if not row.refused]


@pytest.mark.parametrize(("name", "row"), ROWS)
def test_row(name, row):
    inputs = tuple(harness.array(x) for x in row.inputs)
    function = harness.trace(row.function, *inputs)
    model = harness.save({harness.DEFAULT: function})
    calls, expected = [inputs] * 2, [function(*map(tf.constant, inputs))] * 2
    plain = harness.convert(model, *row.flags)

    def holds(converted, target):
        if target == "gpu" and name in BEYOND_A_GPU:
            with pytest.raises(AssertionError, match="y[0-9]+ of call"):
                converted.matches_on(target, calls, expected, row.tolerance)
        else:
            converted.matches_on(target, calls, expected, row.tolerance)

    for target in targets.present():
        made = harness.attempt(model, *row.flags, "--target", target)
        differs = isinstance(made, str) or made.path.read_bytes() != plain.path.read_bytes()
        if isinstance(made, str):
            assert made.startswith("error[unsupported-by-target]") and "help:" in made, made
            assert target not in plain.report["runs_on"]
        else:
            assert target in made.report["runs_on"]
            holds(made, target)
            if differs:
                harness.assert_outputs(made.run(calls), expected, row.tolerance, f"{target}'s file")
        if differs and target in plain.report["runs_on"]:
            holds(plain, target)
        elif target == "gpu" and is_unannounced(plain):
            feed = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs)}
            if targets.run("gpu", plain.path, [(harness.DEFAULT, feed)]).loaded:
                holds(plain, target)


@pytest.mark.parametrize(("name", "row"), [row for row in ROWS if row.values[1].shapes])
def test_free_sizes_on_compiled(name, row):
    """Each output's buffer must follow a resize, or the runtime writes past it."""
    specs = [harness.spec_of(x, shape) for x, shape in zip(row.inputs, row.shapes, strict=True)]
    function = harness.trace(row.function, *specs)
    model = harness.save({harness.DEFAULT: function})
    made = harness.attempt(model, *row.flags, "--target", "compiled")
    if isinstance(made, str):
        assert made.startswith("error[unsupported-by-target]") and "help:" in made, made
        return
    calls = [row.inputs, *(x if isinstance(x, tuple) else (x,) for x in row.more)]
    calls = [tuple(map(harness.array, call)) for call in calls]
    results = [function(*map(tf.constant, call)) for call in calls]
    # `CompiledModel` makes no empty buffer.
    kept = [
        (call, result)
        for call, result in zip(calls, results, strict=True)
        if all(np.size(x) for x in [*call, *result.values()])
    ]
    made.matches_on("compiled", [call for call, _ in kept], [y for _, y in kept], row.tolerance)


def is_unannounced(converted):
    """Whether only a failure to load keeps a user from running the file on the GPU."""
    runs_on, warnings = converted.report["runs_on"], converted.report["warnings"]
    return "compiled" in runs_on and "gpu" not in runs_on and "GPU" not in " ".join(warnings)
