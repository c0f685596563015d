"""Small files that describe huge or endless models end quickly, within 4 GB of address space."""

import resource
import sys

import numpy as np
import pytest

import runtime
from harness import cli, scratch
from subcases import subtest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

F, BOOL, INT = "tensor<f32>", "tensor<i1>", "tensor<i32>"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


def capped(text, *flags, name="model.mlir"):
    """The error text, which is empty after a success, and the output's path."""
    (model := scratch() / name).write_text(text)
    output = model.with_suffix(".tflite")
    done = cli("convert", model, "-o", output, *flags, preexec_fn=cap)
    assert output.exists() == (done.returncode == 0)
    assert len(done.stderr) < 5000
    return done.stderr, output


def function(name, *lines, takes=F, gives=F):
    """A function of `%x` that returns `%y`."""
    body = "\n".join(lines)
    visibility = "" if name == "main" else "private"
    return (
        f"func.func {visibility} @{name}(%x: {takes}) -> {gives} {{ {body} return %y : {gives} }}\n"
    )


def op(result, name, operands, attrs="", takes=None, gives=F):
    takes = takes or [F] * len(operands)
    return f'{result} = "tf.{name}"({", ".join(operands)}) {{{attrs}}} : ({", ".join(takes)}) -> {gives}'


def constant(result, value, kind):
    return op(result, "Const", [], f"value = dense<{value}> : {kind}", gives=kind)


def call(result, callee, operand="%x"):
    return op(result, "PartitionedCall", [operand], f"f = @{callee}")


def tower(depth, level):
    """`main`, `depth` functions made by `level(callee)`, and a negation at the bottom."""
    functions = [function(f"f{n}", *level(f"f{n + 1}")) for n in range(depth)]
    bottom = function(f"f{depth}", op("%y", "Neg", ["%x"]))
    return function("main", call("%y", "f0")) + "".join(functions) + bottom


POSITIVE = function(
    "positive", constant("%0", 0.0, F), op("%y", "Greater", ["%x", "%0"], gives=BOOL), gives=BOOL
)
SAME = function("same", op("%y", "Identity", ["%x"]))


def loop(callee):
    return [op("%y", "While", ["%x"], f"cond = @positive, body = @{callee}")]


def branch(callee):
    return [op("%y", "If", ["%x", "%x"], f"then_branch = @{callee}, else_branch = @same")]


def test_a_cycle():
    nodes = [("x", "Placeholder", ""), ("a", "Add", "x b"), ("b", "Neg", "a")]
    text = "".join(
        f"node {{ name: '{name}' op: '{kind}' input: {inputs.split()} "
        "attr { key: 'dtype' value { type: DT_FLOAT } } }"
        for name, kind, inputs in nodes
    )
    assert "cycle" in capped(text, "--outputs", "b", name="model.pbtxt")[0]


@pytest.mark.parametrize("level", [lambda callee: [call("%y", callee)], loop, branch])
def test_recursion(level):
    text = (
        function("main", call("%y", "a")) + function("a", *level("b")) + function("b", *level("a"))
    )
    assert "calls itself" in capped(text + POSITIVE + SAME)[0]


def test_calls_that_double_at_every_level():
    text = tower(200, lambda callee: [call("%0", callee), call("%y", callee, "%0")])
    assert "more than 2000000 nodes" in capped(text)[0]


def test_calls_may_nest_to_any_depth():
    error, output = capped(tower(20_000, lambda callee: [call("%y", callee)]))
    assert (error, runtime.operators(output)) == ("", {"NEG": 1})


@pytest.mark.parametrize("level", [loop, branch])
def test_nested_control_flow(level):
    error, output = capped(tower(32, level) + POSITIVE + SAME)
    assert error == ""
    operators = runtime.operators(output)
    assert operators["WHILE"] + operators["IF"] == 32
    for depth in (33, 20_000):
        with subtest(depth):
            assert "nested more than 32 deep" in capped(tower(depth, level) + POSITIVE + SAME)[0]


def test_nested_loops_that_each_change_a_shape():
    """Each body is lowered twice for each time that the body around it is."""
    dynamic, one = "tensor<?xf32>", "tensor<1xf32>"

    def level(name, callee):
        return function(
            name,
            constant("%0", 0, INT),
            op("%1", "Sum", ["%x", "%0"], "keep_dims = true", [dynamic, INT], one),
            op("%2", "While", ["%1"], f"cond = @short, body = @{callee}", [one], dynamic),
            op("%y", "ConcatV2", ["%x", "%2", "%0"], "", [dynamic, dynamic, INT], dynamic),
            takes=dynamic,
            gives=dynamic,
        )

    short = function(
        "short",
        op("%0", "Size", ["%x"], "", [dynamic], INT),
        constant("%1", 3, INT),
        op("%y", "Less", ["%0", "%1"], "", [INT, INT], BOOL),
        takes=dynamic,
        gives=BOOL,
    )
    names = ["main", *(f"f{n}" for n in range(8))]
    bottom = function(
        names[-1], op("%y", "Neg", ["%x"], "", [dynamic], dynamic), takes=dynamic, gives=dynamic
    )
    error, output = capped("".join(map(level, names, names[1:])) + bottom + short)
    assert (error, runtime.operators(output)["WHILE"]) == ("", 8)


@pytest.mark.parametrize(
    "sizes", [[2**31 - 1] * 3, [2**62, 4], [2**32], [1] * 33, [2**20, 2**20, 2]], ids=str
)
@pytest.mark.parametrize("name", ["Fill", "BroadcastTo"])
def test_shapes_that_overflow(name, sizes):
    kind, anything = f"tensor<{len(sizes)}xi64>", "tensor<*xf32>"
    operands = [("%0", kind), ("%x", F)][:: 1 if name == "Fill" else -1]
    values, kinds = zip(*operands, strict=True)
    lines = constant("%0", sizes, kind), op("%y", name, values, "", kinds, anything)
    assert "error[limit]" in capped(function("main", *lines, gives=anything))[0]


def test_a_splat_of_gigabytes_is_left_to_the_device():
    kind = "tensor<65536x65536xf32>"
    lines = constant("%0", 1.5, kind), op("%y", "MatMul", ["%x", "%0"], "", [kind, kind], kind)
    error, output = capped(function("main", *lines, takes=kind, gives=kind))
    assert error == ""
    assert output.stat().st_size < 1 << 20


@pytest.mark.parametrize("name", ["Mul", "MatMul", "Tile", "OneHot", "Range"])
def test_a_fold_of_gigabytes_is_left_to_the_device(name):
    size = 40_000
    column, row = f"tensor<{size}x1xf32>", f"tensor<1x{size}xf32>"
    numbers = f'"0x{np.arange(size, dtype=np.float32).tobytes().hex()}"'
    indices = f'"0x{np.arange(size, dtype=np.int32).tobytes().hex()}"'
    operands = {
        "Mul": [(numbers, column), (numbers, row)],
        "MatMul": [(numbers, column), (numbers, row)],
        "Tile": [(numbers, column), ([1, size], "tensor<2xi32>")],
        "OneHot": [(indices, f"tensor<{size}xi32>"), (size, INT), (1.0, F), (0.0, F)],
        "Range": [(0.0, F), (1.0e9, F), (1.0, F)],
    }[name]
    lines = [constant(f"%{n}", *operand) for n, operand in enumerate(operands)]
    values, kinds = [f"%{n}" for n in range(len(lines))], [kind for _, kind in operands]
    lines.append(op("%y", name, values, "", kinds, "tensor<*xf32>"))
    error, output = capped(function("main", *lines, gives="tensor<*xf32>"))
    assert error == ""
    assert output.stat().st_size < 1 << 20


def test_a_constant_that_doubles_at_every_step():
    dynamic = "tensor<?xf32>"
    lines = [constant("%axis", 0, INT), constant("%0", [1.0, 2.0], "tensor<2xf32>")]
    for n in range(29):
        operands = [f"%{n}", f"%{n}", "%axis"]
        lines.append(op(f"%{n + 1}", "ConcatV2", operands, "", [dynamic, dynamic, INT], dynamic))
    lines.append(op("%y", "Mul", ["%x", "%29"], "", [F, dynamic], dynamic))
    error, output = capped(function("main", *lines, gives=dynamic))
    assert error == ""
    assert output.stat().st_size < 32 << 20


def test_a_loop_too_long_to_unroll():
    steps, kind = 2**31 - 1, INT
    both = f"(%i: {kind}, %x: {F})"
    text = f"""
    func.func private @more{both} -> {BOOL} {{
      {constant("%0", steps, kind)}
      {op("%1", "Less", ["%i", "%0"], "", [kind, kind], BOOL)}
      return %1 : {BOOL}
    }}
    func.func private @step{both} -> ({kind}, {F}) {{
      {constant("%0", 1, kind)}
      {op("%1", "AddV2", ["%i", "%0"], "", [kind, kind], kind)}
      {op("%2", "Sin", ["%x"])}
      return %1, %2 : {kind}, {F}
    }}"""
    attrs = "cond = @more, body = @step"
    repeat = op("%1, %y", "While", ["%0", "%x"], attrs, [kind, F], f"({kind}, {F})")
    error, _ = capped(text + function("main", constant("%0", 0, kind), repeat), "--rnn", "unrolled")
    assert "more than 2000000 nodes" in error
