"""Times each feature through the command, Python and Rust."""

import subprocess
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any

import measure

import tflite_fuse

RUST = measure.BINARY.with_name("examples") / "timed"

# Python's keywords. `timed.rs` has the same under each name, and `calibration` stands for the samples.
FEATURES: dict[str, dict[str, Any]] = {
    "float": {},
    "gpu": {"target": "gpu"},
    "web": {"target": "web"},
    "micro": {"target": "micro"},
    "dynamic-int8": {"quantize": "dynamic-int8"},
    "dynamic-int4": {"quantize": "dynamic-int4"},
    "weight-type": {"quantize": "fp16", "weight_types": {"*": "int8"}},
    "sparse": {"sparse": True},
    "int8": {"quantize": "int8", "min_snr": 0, "calibration": None},
    "float16-arithmetic": {"quantize": "fp16", "float16_arithmetic": True, "calibration": None},
}


def _flags(keywords: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in keywords.items():
        if isinstance(value, dict):
            flags += [f"--weight-type={pattern}={kind}" for pattern, kind in value.items()]
        else:
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return flags


def seconds(feature: str, model: Path, samples: Path) -> list[float]:
    """The command's time includes its start. The others are measured inside their processes."""
    keywords: dict[str, Any] = {
        key: samples if value is None else value for key, value in FEATURES[feature].items()
    }
    output, times = model.with_name("timed.tflite"), 1 if "calibration" in keywords else 5

    def in_python() -> float:
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            tflite_fuse.convert(model, output, **keywords)
        return time.perf_counter() - start

    def in_rust() -> float:
        output.unlink(missing_ok=True)
        return float(subprocess.check_output([RUST, feature, model, samples, output]))

    command = measure.run(
        output, measure.BINARY, "convert", model, "-o", output, *_flags(keywords), times=times
    )
    return [
        command.seconds,
        *(median(once() for _ in range(times)) for once in (in_python, in_rust)),
    ]
