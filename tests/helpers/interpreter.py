"""Runs a source model on the converter's own interpreter, through its hidden command."""

import json
import subprocess

import numpy as np


def _packed(array):
    is_text = array.dtype.kind == "O"
    return {
        "dtype": "string" if is_text else array.dtype.name,
        "shape": array.shape,
        "bytes": [list(item) for item in (array.flat if is_text else [array.tobytes()])],
    }


def _unpacked(array):
    items = [bytes(item) for item in array["bytes"]]
    is_text = array["dtype"] == "string"
    flat = np.array(items, object) if is_text else np.frombuffer(items[0], array["dtype"])
    return flat.reshape(array["shape"])


def answers(binary, model, calls, *flags):
    """For each `(signature, inputs)` call, its outputs and the seconds that it took."""
    requests = [
        {"signature": key, "inputs": {name: _packed(x) for name, x in inputs.items()}}
        for key, inputs in calls
    ]
    done = subprocess.run(
        [binary, "interpret", model, *map(str, flags)],
        input=json.dumps(requests),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, f"the interpreter failed on {model} {flags}:\n{done.stderr}"
    return [
        ({name: _unpacked(y) for name, y in answer["outputs"].items()}, answer["seconds"])
        for answer in json.loads(done.stdout)
    ]
