"""Runs `.tflite` files on the runtime of a target for `targets.py`, each in a process of its own."""

import contextlib
import os
import pickle
import signal
import sys
import tempfile

import numpy as np

from runtime import items, view

TIMEOUT_SECONDS = 110

FORCE_FLOAT16 = 4


def compiled(path, answer, gpu=False, half=False):
    from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, GpuOptions, Options
    from ai_edge_litert.compiled_model import HardwareAccelerator as On

    where = On.GPU | On.CPU if gpu else On.CPU
    options = Options(where) if half else Options(where, gpu_options=GpuOptions(enforce_f32=True))
    if half and not gpu:
        options = Options(where, cpu_options=CpuOptions(xnnpack_flags=FORCE_FLOAT16))
    model = CompiledModel.from_file(path, options=options)
    answer["wholly"] = gpu and model.is_fully_accelerated()

    def read(buffer):
        detail = buffer.get_tensor_details()
        count, dtype = int(np.prod(detail["shape"])), np.dtype(detail["dtype"])
        return np.asarray(buffer.read(count, dtype.type), dtype).reshape(detail["shape"])

    def run(key, feed):
        for name, detail in model.get_input_tensor_details(key).items():
            if feed[name].ndim and list(feed[name].shape) != list(detail["shape"]):
                model.resize_input_tensor_by_name(key, name, feed[name].shape)
        details = model.get_output_tensor_details(key)
        inputs = {name: model.create_input_buffer_by_name(key, name) for name in feed}
        outputs = {name: model.create_output_buffer_by_name(key, name) for name in details}
        for name, value in feed.items():
            inputs[name].write(np.ascontiguousarray(value))
        model.run_by_name(key, inputs, outputs)
        return {name: read(buffer) for name, buffer in outputs.items()}

    return run


def gpu(path, answer):
    return compiled(path, answer, gpu=True)


def compiled_half(path, answer):
    return compiled(path, answer, half=True)


def gpu_half(path, answer):
    """With the default options, as in an app."""
    return compiled(path, answer, gpu=True, half=True)


def micro(path, answer):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    model = Interpreter.from_file(path, arena_size=answer["arena"])
    model.print_allocations()
    file = view(path)
    graph, signature = file.Subgraphs(0), file.SignatureDefs(0)

    def places(side):
        tensors = items(graph, side)
        return {x.Name().decode(): tensors.index(x.TensorIndex()) for x in items(signature, side)}

    inputs, outputs = places("Inputs"), places("Outputs")

    def run(key, feed):
        for name, place in inputs.items():
            model.set_input(feed[name], place)
        model.invoke()
        return {name: model.get_output(place) for name, place in outputs.items()}

    return run


def attempt(target, path, calls, arena, result):
    """Saves how far it has come before each step that may end the process."""
    answer = {"loaded": False, "arena": arena}
    try:
        run = globals()[target](path, answer)
        answer["loaded"] = True
        pickle.dump(answer, result)
        result.flush()
        answer["outputs"] = [run(key, feed) for key, feed in calls]
    except (RuntimeError, ValueError, TypeError) as error:
        answer["error"] = str(error)
    result.seek(0)
    pickle.dump(answer, result)
    result.flush()


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as result:
            if not (child := os.fork()):
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                signal.alarm(TIMEOUT_SECONDS)
                attempt(*request, result)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            result.seek(0)
            answer = pickle.loads(result.read() or pickle.dumps({"loaded": False}))
            answer |= {"log": log.read().decode(errors="replace"), "status": status}
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    # The children then need not import them. Neither starts a thread or opens a device.
    import ai_edge_litert.compiled_model  # noqa: F401

    with contextlib.suppress(ImportError):
        import tflite_micro.python.tflite_micro.runtime  # noqa: F401
    serve()
