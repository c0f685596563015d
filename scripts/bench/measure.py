"""Times commands and `.tflite` files."""

import contextlib
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

HERE = Path(__file__).resolve().parent
BINARY = HERE.parent.parent / "target/release/tflite-fuse"
CONVERSIONS = 5
INVOCATIONS = 21


@dataclass
class Run:
    output: Path
    seconds: float
    megabytes: float
    printed: str


def run(output: Path, *command: object, times: int = CONVERSIONS) -> Run:
    """The run of median length. GNU time gives the peak, which here would count this process's."""

    def once() -> Run:
        output.unlink(missing_ok=True)
        words = ["time", "--format", "%M", *map(str, command)]
        start = time.perf_counter()
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
        return Run(output, seconds, int(done.stderr.split()[-1]) / 1024, done.stdout)

    return sorted((once() for _ in range(times)), key=lambda one: one.seconds)[times // 2]


def ours(model: Path, *flags: str, times: int = CONVERSIONS) -> Run:
    output = model.with_name(f"ours{''.join(Path(flag).name for flag in flags)}.tflite")
    return run(output, BINARY, "convert", model, "-o", output, *flags, times=times)


def theirs(model: Path, quantize: str = "", samples: str = "") -> Run:
    """Its time leaves out the import of TensorFlow."""
    output = model.with_name(f"theirs{quantize}.tflite")
    command = sys.executable, HERE / "reference.py", model, output, quantize, samples
    done = run(output, *command, times=1)
    done.seconds = float(done.printed.split()[-1])
    return done


def copy(model: Path) -> Run:
    (shard,), output = model.glob("variables/*.data-*"), model.with_name("copy")
    done = run(output, "dd", f"if={shard}", f"of={output}", "bs=1M", "status=none")
    output.unlink()
    return done


def by_quantizer(file: Path, block_size: int | None) -> Path:
    """The file with `ai-edge-quantizer`'s weights: int4 in blocks, or else int8."""
    from ai_edge_quantizer import quantizer, recipe

    rules = recipe.dynamic_wi4b32_afp32() if block_size else recipe.dynamic_wi8_afp32()
    for rule in rules if block_size else []:
        rule["op_config"]["weight_tensor_config"]["granularity"] = f"BLOCKWISE_{block_size}"
    output = file.with_name(f"quantizer{block_size}.tflite")
    with contextlib.redirect_stdout(sys.stderr):
        quantizer.Quantizer(str(file), rules).quantize().export_model(str(output))
    return output


def error(file: Path, exact: Path) -> float:
    """The length of the difference as a share of the output's, over 16 normally distributed inputs."""
    models = runner(file), runner(exact)
    inputs = np.random.default_rng(0).standard_normal((16, *example(models[0]).shape), np.float32)
    y, wanted = (np.array([list(model(x=x).values()) for x in inputs]) for model in models)
    return float(np.linalg.norm(y - wanted) / np.linalg.norm(wanted))


def runner(file: Path, threads: int = 1) -> Any:
    model = Interpreter(model_path=str(file), num_threads=threads)
    return model.get_signature_runner("serving_default")


def example(model: Any, name: str = "x") -> Any:
    details = model.get_input_details()[name]
    return np.random.default_rng(0).random(details["shape"]).astype(details["dtype"])


def interpreted_milliseconds(model: Path, x: Any, threads: int) -> float:
    """The median time of the converter's own interpreter, whose first call also loads the weights."""
    array = {"dtype": x.dtype.name, "shape": x.shape, "bytes": [list(x.tobytes())]}
    calls = json.dumps([{"signature": "serving_default", "inputs": {"x": array}}] * 8)
    command = [str(BINARY), "interpret", str(model), "--threads", str(threads)]
    done = subprocess.run(command, input=calls, capture_output=True, text=True, check=True)
    return 1000 * median(float(answer["seconds"]) for answer in json.loads(done.stdout)[1:])


def milliseconds(*files: Path, threads: int = 1) -> list[float]:
    """The median inference time of each file. They take turns, so that noise hits all alike."""
    models = [runner(file, threads) for file in files]
    inputs = [
        {name: example(model, name) for name in model.get_input_details()} for model in models
    ]

    def once(model: Any, feed: dict[str, Any]) -> float:
        start = time.perf_counter()
        model(**feed)
        return (time.perf_counter() - start) * 1000

    rounds = [list(map(once, models, inputs)) for _ in range(1 + INVOCATIONS)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def operators(conversion: Run) -> int:
    """The count in the first line of the summary."""
    return int(conversion.printed.split(" operators")[0].split()[-1])


def megabytes(file: Path) -> float:
    """The peak memory of a process that loads the file and runs it once."""
    return run(file.with_name("none"), sys.executable, __file__, file, times=1).megabytes


if __name__ == "__main__":
    loaded = runner(Path(sys.argv[1]))
    loaded(x=example(loaded))
