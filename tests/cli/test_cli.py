"""The command line: usage, exit codes, and what it leaves on disk and on the terminal."""

import ctypes
import json
import os
import pty
import re
import resource
import select
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import harness
import runtime
from harness import BINARY, LSTM, ROOT, cli, export, spec
from subcases import subtest
from tflite_fuse import _native, _verify

OLD = b"the old output"


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "out.tflite"
    path.write_bytes(OLD)
    return path


@pytest.fixture(scope="module")
def converted():
    return harness.convert(LSTM).path.read_bytes()


def assert_untouched(out):
    assert out.read_bytes() == OLD
    assert os.listdir(out.parent) == [out.name]


def stalled(out, **options):
    """A conversion that has its temporary file, and waits for a reader of its report."""
    pipe = harness.scratch() / "pipe"
    os.mkfifo(pipe)
    process = subprocess.Popen([BINARY, "convert", LSTM, "-o", out, "--report", pipe], **options)
    deadline = time.monotonic() + 60
    while len(os.listdir(out.parent)) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process, pipe


def test_summary_and_report(out, converted):
    report = out.with_suffix(".json")
    done = cli("convert", LSTM, "-o", out, "--report", report)
    assert (done.returncode, done.stderr) == (0, "")
    assert "-> UNIDIRECTIONAL_SEQUENCE_LSTM" in done.stdout
    assert out.read_bytes() == converted
    report = json.loads(report.read_text())
    assert report["size"] == len(converted)
    assert report["operators"] == harness.runtime.operators(out)
    assert report["fusions"][0] in harness.inspect(LSTM)["fusions"]


def test_the_bundled_model_matches_tensorflow():
    harness.check(LSTM, [harness.floats(2, 5, 8), harness.floats(2, 5, 8), harness.floats(1, 9, 8)])


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--frobnicate"],
        ["--rnn", "fast"],
        ["--quantize", "int4"],
        ["--input-shape", "frames"],
        ["--input-shape", "=1"],
        ["--input-shape", "frames=1,,8"],
        ["--input-shape", "frames=1,-2,8"],
        ["--input-shape", "frames=1,4294967296,8"],
        ["--input-shape", "frames=1,2,8", "--input-shape", "frames=1,3,8"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_2(arguments, out):
    done = cli("convert", LSTM, *(["-o", out, *arguments] if arguments else []))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")
    assert_untouched(out)


@pytest.mark.parametrize("dynamic", ["?", "-1"])
def test_input_shape(dynamic):
    (signature,) = harness.inspect(LSTM, "--input-shape", f"frames=2,{dynamic},8")["signatures"]
    assert signature["inputs"] == [{"name": "frames", "dtype": "float32", "shape": [2, None, 8]}]


def test_help_version_and_verify():
    assert cli("--help").returncode == 0
    assert cli("--version").stdout.startswith("tflite-fuse 0.")
    done = cli("verify", LSTM, "out.tflite", "--data", "data.npz")
    assert done.returncode == 2
    assert "[verify]" in done.stderr


def test_the_flags_of_verify_are_keywords_with_the_same_defaults():
    keywords = _native.verify_keywords(["tflite-fuse", "verify", "a", "b"])
    assert [keywords.pop("model"), keywords.pop("converted")] == [Path("a"), Path("b")]
    keywords |= {name: tuple(keywords[name]) for name in ("tags", "channels_last")}
    assert keywords == {name: _verify.verify.__kwdefaults__[name] for name in keywords}
    text = cli("verify", "--help").stdout
    assert f"default: {_verify.TOLERANCE}, and {_verify.GPU_TOLERANCE} on the GPU" in text
    assert f"default: {_verify.MIN_SNR:g} for an integer model" in text
    for wrong in ["--tolerance=-1", "--tolerance=nan", "--seed=-1", "--target=tpu"]:
        with subtest(wrong):
            assert _native.verify_keywords(["tflite-fuse", "verify", "a", "b", wrong]) is None


def test_many_unsupported_nodes_make_one_short_error(out):
    def chain(x):
        for _ in range(500):
            x = tf.linalg.sqrtm(x)
        return tf.linalg.svd(x)

    model = export(chain, spec(2, 2))
    done = cli("convert", model, "-o", out, "--report", out.with_suffix(".json"))
    assert (done.returncode, done.stdout) == (1, "")
    assert "MatrixSquareRoot" in done.stderr and "Svd" in done.stderr
    assert len(done.stderr.splitlines()) < 20
    assert_untouched(out)
    origins = [problem["origin"] for problem in harness.inspect(model)["problems"]]
    assert len({(origin["node"], origin["function"]) for origin in origins}) == 501


def test_control_characters_stay_off_the_terminal(tmp_path):
    name = "a\x1b[2J\x9b\u202e\x07z"
    annotated = tf.function(lambda x: -x, experimental_implements=name)
    model = harness.save({name: harness.trace(lambda x: {name: annotated(x)}, spec(2))})
    for arguments in [
        ["convert", model, "-o", tmp_path / name],
        ["convert", model, "-o", tmp_path / name, "--report", "-"],
        ["convert", model, "-o", tmp_path / name, "--require-fusion"],
        ["convert", model, "-o", tmp_path / name, "--signature", "other"],
        ["inspect", model],
        ["inspect", model, "--json"],
        ["inspect", tmp_path / name],
        ["inspect", model, name],
    ]:
        with subtest(arguments):
            done = cli(*arguments)
            assert (done.stdout + done.stderr).replace("\n", "").isprintable(), arguments
    assert harness.inspect(model)["signatures"][0]["key"] == name


@pytest.mark.parametrize("arguments", [["ops"], ["--help"], ["inspect", LSTM, "--json"]])
def test_a_closed_pipe_is_no_failure(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BINARY, *arguments], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_permissions_are_those_of_an_ordinary_write(out):
    out.chmod(0o604)
    cli("convert", LSTM, "-o", out, "--report", out.with_suffix(".json"), umask=0o027)
    assert stat.S_IMODE(out.stat().st_mode) == 0o604
    assert stat.S_IMODE(out.with_suffix(".json").stat().st_mode) == 0o640


def test_a_bare_file_name(tmp_path, converted):
    assert cli("convert", LSTM, "-o", "out.tflite", cwd=tmp_path).returncode == 0
    assert (tmp_path / "out.tflite").read_bytes() == converted


def test_a_write_that_runs_out_of_room(out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    done = cli("convert", LSTM, "-o", out, "--report", out.with_suffix(".json"), preexec_fn=limit)
    assert done.returncode == 1
    assert "error[io]" in done.stderr
    assert_untouched(out)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
def test_a_report_that_runs_out_of_room(out):
    done = cli("convert", LSTM, "-o", out, "--report", "/dev/full")
    assert (done.returncode, "No space left" in done.stderr) == (1, True)
    assert_untouched(out)


def obey_permissions():
    """Root can write to any folder, unless it gives that capability up."""
    pr_capbset_drop, cap_dac_override = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


def test_an_unwritable_folder(out):
    out.parent.chmod(0o555)
    done = cli("convert", LSTM, "-o", out, preexec_fn=obey_permissions)
    out.parent.chmod(0o755)
    assert (done.returncode, str(out) in done.stderr) == (1, True)
    assert_untouched(out)


@pytest.mark.parametrize("flag", ["-o", "--report"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent/x", "No such file"),
        ("out.tflite/x", "Not a directory"),
        (".", "it is a folder"),
        ("new/", "it is a folder"),
        ("./out.tflite", "different paths"),
    ],
)
def test_a_bad_path_stops_the_whole_job(flag, path, cause, out):
    other = "--report" if flag == "-o" else "-o"
    done = cli("convert", LSTM, other, out, flag, path, cwd=out.parent)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert_untouched(out)


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.index"])
def test_the_source_is_never_overwritten(part, tmp_path):
    model = shutil.copytree(LSTM, tmp_path / "model")
    (tmp_path / "link").symlink_to(model / part)
    for source in model, model / "saved_model.pb":
        for paths in (
            [model / part],
            [tmp_path / "link"],
            [tmp_path / "x", "--report", model / part],
        ):
            with subtest(source, paths):
                assert "overwrite the source" in cli("convert", source, "-o", *paths).stderr
    assert (model / part).read_bytes() == (LSTM / part).read_bytes()
    for _ in range(2):
        with subtest():
            assert cli("convert", model, "-o", model / "model.tflite").returncode == 0


def test_links_stay_links(out, converted):
    for name, target in ("link", out.name), ("dangling", "new.tflite"):
        with subtest(name, target):
            link = out.with_name(name)
            link.symlink_to(target)
            cli("convert", LSTM, "-o", link)
            assert link.is_symlink()
            assert out.with_name(target).read_bytes() == converted
    out.with_name("cycle").symlink_to("cycle")
    assert "symbolic links" in cli("convert", LSTM, "-o", out.with_name("cycle")).stderr


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_holds_only_what_was_sent_there(name, out, converted):
    command = [BINARY, "convert", LSTM, "-o", name]
    piped = subprocess.run(command, capture_output=True, check=True)
    assert (piped.stdout, b"fused" in piped.stderr) == (converted, True)
    with out.open("w+b") as file:
        subprocess.run(command, stdout=file, check=True)
        assert file.read() == converted
    assert json.loads(cli("convert", LSTM, "-o", out, "--report", name).stdout)["fusions"]


def test_a_model_is_not_written_to_a_terminal():
    ours, theirs = pty.openpty()
    done = cli("convert", LSTM, "-o", os.ttyname(theirs))
    os.close(ours)
    os.close(theirs)
    assert (done.returncode, "terminal" in done.stderr) == (1, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(number, out):
    process, _ = stalled(out, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    process.send_signal(number)
    assert process.wait(60) == -number
    assert_untouched(out)


def test_an_ignored_signal_stays_ignored(out, converted):
    process, pipe = stalled(out, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    pipe.read_text()
    assert (process.wait(60), out.read_bytes()) == (0, converted)


def test_progress_shows_only_on_a_terminal(out):
    process, pipe = stalled(out, stderr=subprocess.PIPE)
    time.sleep(0.8)
    pipe.read_text()
    assert process.communicate()[1] == b""

    ours, theirs = pty.openpty()
    process, pipe = stalled(out, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    shown = b""
    while b"converting" not in shown:
        assert select.select([ours], [], [], 30)[0], shown
        shown += os.read(ours, 1000)
    pipe.read_text()
    assert process.wait(60) == 0
    os.close(ours)
    os.close(theirs)


def test_the_table_of_ops_is_current():
    page = (ROOT / "docs/ops.md").read_text()
    assert page == cli("ops", "--markdown").stdout, "run: tflite-fuse ops --markdown > docs/ops.md"
    names = [line.split("  ")[0] for line in cli("ops").stdout.splitlines()]
    assert "Conv2D" in names
    assert all(f"| `{name}` |" in page for name in names)


def test_the_order_of_inputs_and_outputs():
    model = export(lambda a, b: {f"output_{n}": a * n + b for n in range(12)}, spec(2), spec(2))
    numbered = [f"output_{n}" for n in range(12)]

    def order(converted):
        lite = runtime.interpreter(converted.path)
        sides = lite.get_input_details(), lite.get_output_details()
        return [[tensor["name"] for tensor in side] for side in sides]

    default = harness.convert(model)
    assert order(default) == [["x0", "x1"], numbered]
    flags = ["--input-order", "x1", "--output-order", "output_5"]
    ordered = harness.check(model, [(harness.floats(2), harness.floats(2))], *flags)
    assert order(ordered) == [["x1", "x0"], ["output_5", *numbered[:5], *numbered[6:]]]
    harness.refused(model, "no signature has an output `y`", "--output-order", "y")
    assert harness.inspect(model, *flags)["signatures"] == ordered.report["signatures"]
    (problem,) = harness.inspect(model, "--output-order", "y")["problems"]
    assert "no signature has an output `y`" in problem["message"]


def test_bash_completes_flags_and_their_values():
    def offered(*words):
        script = cli("completions", "bash").stdout
        function = re.search(r"complete -F (\S+)", script)[1]
        script += f"""
        COMP_WORDS=(tflite-fuse {" ".join(words)}) COMP_CWORD={len(words)}
        {function} tflite-fuse {words[-1]} {words[-2]}
        echo "${{COMPREPLY[@]}}"
        """
        done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
        return done.stdout.split()

    assert offered("convert", "--quant") == ["--quantize"]
    assert offered("convert", "--target", "m") == ["micro"]
    assert offered("help", "in") == ["inspect"]
    assert offered("verify", "--target", "g") == ["gpu"]
    assert all("quantize" in cli("completions", shell).stdout for shell in ["zsh", "fish"])


def test_help_groups_the_flags_and_its_examples_run(tmp_path):
    text = cli("convert", "--help").stdout
    ungrouped = re.search(r"^Options:\n(.*?)^\S", text, re.DOTALL | re.MULTILINE)[1]
    assert re.findall(r"^ +(?:-\w, )?(--[\w-]+)", ungrouped, re.MULTILINE) == ["--help"]
    examples = re.findall(r"^ +tflite-fuse (convert MODEL .*)", text, re.MULTILINE)
    assert len(examples) == 3 and all(example in cli("--help").stdout for example in examples)
    model = export(lambda x: x @ harness.floats(40, 40), spec(None, 40))
    np.savez(tmp_path / "samples.npz", x0=harness.floats(20, 40))
    for example in examples:
        with subtest(example):
            done = cli(*example.replace("MODEL", str(model)).split(), cwd=tmp_path)
            assert done.returncode == 0, done.stderr


def test_no_input_file_is_overwritten(tmp_path):
    labels, samples = tmp_path / "labels.txt", tmp_path / "samples.npz"
    labels.write_text("a\nb\nc\nd\n")
    shutil.copy(LSTM.with_suffix(".npz"), samples)
    for file, *flags in [
        (labels, "-o", labels, "--labels", f"scores={labels}"),
        (
            samples,
            "-o",
            tmp_path / "out",
            "--report",
            samples,
            "--quantize",
            "int8",
            "--calibration",
            samples,
        ),
    ]:
        with subtest(file, flags):
            before, done = file.read_bytes(), cli("convert", LSTM, *flags)
            assert done.returncode == 1 and "overwrite an input" in done.stderr
            assert file.read_bytes() == before


def test_the_name_of_the_output_picks_the_format(tmp_path):
    for name in ["a.cc", "b.C"]:
        with subtest(name):
            assert harness.cli("convert", harness.LSTM, "-o", tmp_path / name).returncode == 0
            assert "const unsigned char" in (tmp_path / name).read_text()
    assert harness.cli("convert", harness.LSTM, "-o", tmp_path / "c.h").returncode == 2
    harness.cli("convert", harness.LSTM, "-o", tmp_path / "d.cc", "--format", "tflite")
    assert (tmp_path / "d.cc").read_bytes()[4:8] == b"TFL3"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.cc", "a.h", "b.C", "b.h", "d.cc"]


def test_inputs_and_outputs_can_have_different_types():
    samples = harness.LSTM.with_suffix(".npz")
    flags = "--quantize", "int8", "--calibration", samples, "--io-type"
    (signature,) = harness.convert(harness.LSTM, *flags, "UINT8,float32").report["signatures"]
    assert [signature[side][0]["dtype"] for side in ("inputs", "outputs")] == ["uint8", "float32"]
    for wrong in ["int8,", "int8,int8,int8", "int4"]:
        with subtest(wrong):
            assert harness.cli("inspect", harness.LSTM, *flags, wrong).returncode == 2
