"""`--format c`, against the system's compilers and TFLite Micro."""

import json
import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import targets
import tflite_fuse
from annotated import implements
from harness import DEFAULT, LSTM, ROOT, cli, convert, export, spec, tensorflow_outputs
from subcases import subtest

DENSE = ROOT / "fixtures/dense.mlir"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
COMPILERS = {".c": ["gcc", "-std=c99"], ".cc": ["g++", "-std=c++11"]}
MICRO = "--target", "micro"


def write_c(model, path, *flags):
    """Returns the report."""
    done = cli("convert", model, "-o", path, "--format", "c", "--report", "-", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def build(source, main, language=".cc"):
    """A program that has the model's header and is linked with its source."""
    program, built = source.with_name(f"program{language}"), source.with_name("built.o")
    program.write_text(f"#include <stdio.h>\n{main}\n")
    subprocess.run([*COMPILERS[source.suffix], *STRICT, "-c", source, "-o", built], check=True)
    header = ["-include", source.with_suffix(".h")] * 2
    command = [*COMPILERS[language], *STRICT, *header, program, built, "-o", built.with_suffix("")]
    subprocess.run(command, check=True)
    return built.with_suffix("")


def run(source, main, language=".cc"):
    return subprocess.run(build(source, main, language), check=True, capture_output=True).stdout


def dump(array):
    body = f"fwrite({array}, 1, {array}_size, stdout); return (int)((size_t){array} % 16);"
    return f"int main(void) {{ {body} }}"


def resolver(methods):
    """Like Micro's, its methods return an enum whose 0 is success."""
    each = (f'Status {name}() {{ puts("{name}"); return answer; }}' for name in methods)
    custom = "Status AddCustom(const char* name, const int*) { puts(name); return answer; }"
    return f"enum Status {{ Ok, Error }}; struct Resolver {{ Status answer; {''.join(each)} {custom} }};"


@pytest.mark.parametrize("language", COMPILERS)
@pytest.mark.parametrize("suffix", COMPILERS)
def test_the_array_is_the_file(tmp_path, suffix, language):
    source = tmp_path / f"my_model{suffix}"
    write_c(DENSE, source, *MICRO)
    assert run(source, dump("my_model"), language) == convert(DENSE, *MICRO).path.read_bytes()
    symbols = subprocess.run(["nm", tmp_path / "built.o"], check=True, capture_output=True).stdout
    assert re.search(rb" [RS] _?my_model\n", symbols), "it must lie in read-only memory"


def test_the_header_has_shapes_and_labels(tmp_path):
    labels, source = ['say "hi"', "??/", "a\\", "é */"], tmp_path / "m.c"
    model = export(lambda x: {"y": tf.reduce_sum(x, 1)}, spec(1, 3, 4, name="x"))
    (tmp_path / "labels.txt").write_text("\n".join(labels), encoding="utf-8")
    write_c(model, source, *MICRO, "--labels", f"y={tmp_path / 'labels.txt'}")
    main = r"""int main(void) {
        const int shape[M_INPUT_X_RANK] = M_INPUT_X_SHAPE;
        const char* const labels[M_OUTPUT_Y_LABEL_COUNT] = M_OUTPUT_Y_LABELS;
        printf("%d %d %d %d\n", shape[1], shape[2], M_INPUT_X_SIZE, M_INPUT_X_BYTES);
        for (int i = 0; i < M_OUTPUT_Y_SIZE; i++) puts(labels[i]);
        return 0;
    }"""
    assert run(source, main, ".c").decode().splitlines() == ["3 4 12 48", *labels]


def test_a_build_with_cmsis_nn_registers_only_the_int8_kernels(tmp_path):
    source, micro = tmp_path / "m.cc", tmp_path / "tensorflow/lite/micro"
    samples = "--quantize", "int8", "--calibration", ROOT / "fixtures/keras_lstm.npz"
    report = write_c(LSTM, source, *MICRO, "--input-shape", "frames=1,20,8", *samples)
    micro.mkdir(parents=True)
    kernels = (f"inline int Register_{name}_INT8() {{ return 8; }}" for name in report["operators"])
    (micro / "micro_mutable_op_resolver.h").write_text(f"namespace tflite {{{''.join(kernels)}}}")
    source.with_suffix(".h").write_text("#define CMSIS_NN\n" + source.with_suffix(".h").read_text())
    methods = "".join(
        f'int {name}(int bits = 0) {{ if (bits) puts("{name}"); return 0; }}'
        for name in report["register"]
    )
    main = f"struct R {{ {methods} }}; int main() {{ R r; return !m_register_operators(r); }}"
    narrow = set(run(source, main).decode().split())
    assert "AddUnidirectionalSequenceLSTM" in narrow and "AddQuantize" not in narrow


def test_the_name_of_a_source_file_needs_no_format(tmp_path):
    assert cli("convert", DENSE, "-o", tmp_path / "m.cc").returncode == 0
    assert run(tmp_path / "m.cc", dump("m"))[4:8] == b"TFL3"


@pytest.mark.parametrize("name", ["m.cc", "m.h"])
def test_only_its_own_files_are_replaced(tmp_path, name):
    source, own = tmp_path / "m.cc", tmp_path / name
    write_c(DENSE, source)
    # As a checkout on Windows has it.
    own.write_bytes(b"\xef\xbb\xbf" + own.read_bytes().replace(b"\n", b"\r\n"))
    write_c(LSTM, source)
    own.write_text("int mine;")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("convert", DENSE, "-o", source)
    assert done.returncode and f"{name} is there already" in done.stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_the_header_has_all_that_micro_needs(tmp_path):
    samples, source = ROOT / "fixtures/keras_lstm.npz", tmp_path / "m.cc"
    integers = "--quantize", "int8", "--calibration", samples, "--io-type", "int8"
    flags = *MICRO, "--kernels", "reference", "--input-shape", "frames=1,20,8", *integers
    report = write_c(LSTM, source, *flags)
    main = r"""int main() {
        Resolver roomy = {Ok}, full = {Error};
        printf("%d %d %a %d %a %d\n", M_ARENA_BYTES, M_OPERATOR_COUNT, M_INPUT_FRAMES_SCALE,
               M_INPUT_FRAMES_ZERO_POINT, M_OUTPUT_SCORES_SCALE, M_OUTPUT_SCORES_ZERO_POINT);
        return !m_register_operators(roomy) || m_register_operators(full);
    }"""
    figures, *added, _ = run(source, resolver(report["register"]) + main).decode().splitlines()
    numbers = (float.fromhex(x) if "x" in x else int(x) for x in figures.split())
    arena, count, in_scale, in_zero, out_scale, out_zero = numbers
    assert arena == report["arena_bytes"]
    assert added == report["register"] and count == len(report["operators"])
    assert in_scale == np.float32(report["signatures"][0]["inputs"][0]["scale"])

    targets.need("micro")
    (tmp_path / "m.tflite").write_bytes(run(source, dump("m")))
    frames = np.load(samples)["frames"][:1]
    quantized = np.int8(np.clip(np.round(frames / in_scale) + in_zero, -128, 127))
    calls = [(DEFAULT, {"frames": quantized})]
    (result,) = targets.run("micro", tmp_path / "m.tflite", calls, arena).results()
    (expected,) = tensorflow_outputs(LSTM, [frames])
    scores = (np.float32(result["scores"]) - out_zero) * out_scale
    np.testing.assert_allclose(scores, expected["scores"], atol=0.02)


# It stands for a MicroInterpreter, and has the test run each call on the real one.
RELAY = r"""
#include <stdlib.h>
struct Tensor { struct { void* data; } data; };
struct Relay {
  Tensor x, y;
  Tensor* input(int) { return &x; }
  Tensor* output(int) { return &y; }
  int Invoke() {
    fwrite(x.data.data, 1, INPUT_BYTES, stdout);
    fflush(stdout);
    return fread(y.data.data, 1, 1 << 16, stdin) == 0;
  }
};
int main() {
  Relay relay = {{{calloc(1 << 16, 1)}}, {{calloc(1 << 16, 1)}}};
  return CALL;
}"""


@pytest.mark.parametrize("mode", ["float32", "int8", "int16x8"])
def test_the_self_test_tells_a_right_build_from_a_wrong_one(tmp_path, mode):
    targets.need("micro")
    samples, source = ROOT / "fixtures/keras_lstm.npz", tmp_path / "m.cc"
    dtype = np.dtype(mode.removesuffix("x8"))
    integers = "--quantize", mode, "--calibration", samples, "--io-type", dtype.name
    write_c(LSTM, source, *MICRO, "--input-shape", "frames=1,20,8", *integers * (mode != "float32"))
    (tmp_path / "m.tflite").write_bytes(run(source, dump("m")))
    relay = RELAY.replace("INPUT_BYTES", str(160 * dtype.itemsize))

    def passes(answer):
        program = build(source, relay.replace("CALL", "!m_self_test(relay)"))
        done = subprocess.run(program, input=answer, capture_output=True, check=False)
        return done.returncode == 0, done.stdout

    def on_micro(frames):
        call = DEFAULT, {"frames": frames.reshape(1, 20, 8)}
        return targets.run("micro", tmp_path / "m.tflite", [call]).results()[0]["scores"].tobytes()

    has_passed, stored = passes(b"")
    frames = np.frombuffer(stored, dtype)
    assert not has_passed and passes(on_micro(frames))[0]
    assert not passes(on_micro(frames[::-1].copy()))[0]
    assert stored in build(source, relay.replace("CALL", "m_self_test(relay)")).read_bytes()
    assert stored not in build(source, relay.replace("CALL", "relay.Invoke()")).read_bytes()


@pytest.mark.parametrize(
    ("stem", "array"),
    [
        ("3d model-v1.2", "model_3d_model_v1_2"),
        ("int", "model_int"),
        ("sinf", "model_sinf"),
        ("__模型", "model"),
    ],
)
def test_any_file_name_gives_an_identifier(tmp_path, stem, array):
    write_c(DENSE, tmp_path / f"{stem}.c")
    assert run(tmp_path / f"{stem}.c", dump(array))[4:8] == b"TFL3"


def test_names_from_the_model_stay_text(tmp_path):
    kernel, total = 'm"??/*', tf.Variable([0.0])
    doubled = implements("KERNEL", lambda x: x * 2)

    def serve(x):
        names = ["a b", "a-b", "*/\n#error \\", "é"]
        return {name: doubled(x) + total.assign_add(x) * at for at, name in enumerate(names)}

    model, source = export(serve, spec(1), track=total), tmp_path / "m.cc"
    saved = model / "saved_model.pb"
    saved.write_bytes(saved.read_bytes().replace(b"KERNEL", kernel.encode()))
    flags = *MICRO, "--custom-op", kernel, "--allow-custom-ops"
    report = write_c(model, source, *flags)
    main = """int main() {
        Resolver resolver = {Ok};
        int kernel = M_OUTPUT_A_B_INDEX + M_OUTPUT_A_B_2_INDEX + M_RESOURCE_VARIABLES;
        return !m_register_operators(resolver, &kernel);
    }"""
    builtins = [name for name in report["register"] if name.isidentifier()]
    assert run(source, resolver(builtins) + main).decode().split() == [*builtins, kernel]


def test_both_files_are_written_or_neither(tmp_path):
    source, header = tmp_path / "m.cc", tmp_path / "m.h"
    write_c(LSTM, source)
    header.unlink()
    old = source.read_text()

    def fails(model, text, *flags):
        done = cli("convert", model, "-o", source, "--format", "c", *flags)
        assert done.returncode == 1 and text in done.stderr and source.read_text() == old

    fails(ROOT / "fixtures/unsupported.mlir", "unsupported-op")
    fails(DENSE, "need different paths", "--report", header)
    assert list(tmp_path.iterdir()) == [source]
    header.mkdir()
    fails(DENSE, "m.h: it is a folder")
    header.rmdir()
    header.symlink_to(source)
    fails(DENSE, "need different paths")
    for output in (tmp_path / "m.h", "-"):
        with subtest(output):
            done = cli("convert", DENSE, "-o", output, "--format", "c")
            assert done.returncode == 2 and "must end in .c, .cc" in done.stderr


def test_python_writes_the_same(tmp_path):
    made = tflite_fuse.convert(DENSE, tmp_path / "m.cc", format="c")
    assert made.model == run(tmp_path / "m.cc", dump("m")) == tflite_fuse.convert(DENSE).model
    with pytest.raises(ValueError, match="needs an output"):
        tflite_fuse.convert(DENSE, format="c")
