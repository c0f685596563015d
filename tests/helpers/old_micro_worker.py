"""Runs `.tflite` files for `old_micro.py`, each in a process of its own, since a kernel may abort."""

import importlib.util
import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

ARENA_BYTES, RESOURCE_VARIABLES, TIMEOUT_SECONDS = 64 << 20, 32, 110


def load_extension():
    """The packages' own Python code imports TensorFlow, so the extension is loaded alone."""
    (path,) = Path(os.environ["PYTHONPATH"]).glob("tflite_micro/python/tflite_micro/_runtime*.so")
    spec = importlib.util.spec_from_file_location("_runtime", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run(micro, path, feeds, output_count):
    content, config = Path(path).read_bytes(), getattr(micro, "PythonInterpreterConfig", None)
    extra = [config.kAllocationRecording] if config else []
    model = micro.InterpreterWrapper(content, [], ARENA_BYTES, RESOURCE_VARIABLES, *extra)
    results = []
    for feed in feeds:
        for place, x in enumerate(feed):
            model.SetInputTensor(x, place)
        if model.Invoke():
            raise RuntimeError("the invocation failed")
        results.append([np.array(model.GetOutputTensor(place)) for place in range(output_count)])
    return results


def serve():
    micro, answers = load_extension(), os.fdopen(os.dup(1), "wb")
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as result:
            if not (child := os.fork()):
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                signal.alarm(TIMEOUT_SECONDS)
                try:
                    result.write(pickle.dumps(run(micro, *request)))
                    result.flush()
                except (RuntimeError, ValueError) as error:
                    print(error, file=sys.stderr, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            log.seek(0)
            result.seek(0)
            results = pickle.loads(result.read() or pickle.dumps(None))
            pickle.dump((results, log.read().decode(errors="replace")), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
