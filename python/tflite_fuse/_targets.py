"""Loads a converted model on the runtime of a target."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._file import Arrays, entries
from ._runners import LiteModel, Runner
from ._verification import VerificationError

# Its pages are touched only as far as the model needs them.
_ARENA_BYTES = 1 << 30


def loaders(target: str) -> dict[str, Callable[[LiteModel], Runner]]:
    """Each way in which the target runs a file, by the words for it in a message."""
    plain = {"without XNNPACK": partial(LiteModel.runner, xnnpack=False)}
    match target:
        case "interpreter":
            return {"with XNNPACK": partial(LiteModel.runner, xnnpack=True), **plain}
        # No NPU is at hand, so the file that Vela would be given runs on the Interpreter's own kernels.
        case "npu":
            return {**plain}
        case "compiled" | "gpu" | "micro":
            return {f"on {target}": partial(_load, target)}
        case "web":
            return {"on CompiledModel": partial(_load, target)}
    raise VerificationError(f"Python has no runtime for `{target}`, so verify on another target")


def stand_in(target: str) -> str | None:
    """What runs the file, if the target's own runtime does not."""
    return {
        "npu": "the Interpreter's own kernels",
        "web": "CompiledModel's CPU, not in a browser",
    }.get(target)


def narrows_types(target: str) -> bool:
    """Whether a file's inputs and outputs may have other types than its source's."""
    return target == "web"


def _load(target: str, file: LiteModel) -> Runner:
    try:
        return _micro(file) if target == "micro" else _compiled(file, target == "gpu")
    except (RuntimeError, ValueError) as error:
        cause = f"`{target}` cannot load the converted model ({' '.join(str(error).split())})"
        raise VerificationError(f"{cause}; convert it with --target {target}") from error


def _carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The Python API of `CompiledModel` copies no int16, so its bits pass as float16."""
    return np.dtype(np.float16) if dtype == np.int16 else dtype


def _compiled(file: LiteModel, on_gpu: bool) -> Runner:
    from ai_edge_litert import compiled_model as litert

    where = litert.HardwareAccelerator.CPU
    if on_gpu:
        where |= litert.HardwareAccelerator.GPU
    model = litert.CompiledModel.from_buffer(file.content, options=litert.Options(where))

    def read(buffer: Any) -> np.ndarray:
        details = buffer.get_tensor_details()
        dtype, shape = np.dtype(details["dtype"]), details["shape"]
        stored = _carrier(dtype)
        found = np.asarray(buffer.read(int(np.prod(shape)), stored.type), stored)
        return np.asarray(found.view(dtype).reshape(shape))

    def write(buffer: Any, x: np.ndarray) -> None:
        buffer.write(np.ascontiguousarray(x).view(_carrier(x.dtype)))

    def by_name(key: str, feed: Arrays) -> Arrays:
        declared = model.get_input_tensor_details(key)
        for name, value in feed.items():
            if list(value.shape) != list(declared[name]["shape"]):
                model.resize_input_tensor_by_name(key, name, list(value.shape))
        inputs = {name: model.create_input_buffer_by_name(key, name) for name in feed}
        names = model.get_output_tensor_details(key)
        outputs = {name: model.create_output_buffer_by_name(key, name) for name in names}
        for name, value in feed.items():
            write(inputs[name], value)
        model.run_by_name(key, inputs, outputs)
        return {name: read(buffer) for name, buffer in outputs.items()}

    def by_position(key: str, feed: Arrays) -> Arrays:
        signature, graph = file.signatures[key], file.model.Subgraphs(0)
        for at, (name, tensor) in enumerate(signature.inputs.items()):
            if list(feed[name].shape) != entries(graph.Tensors(tensor), "Shape"):
                model.resize_input_tensor(at, list(feed[name].shape))
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        for name, buffer in zip(signature.inputs, inputs, strict=True):
            write(buffer, feed[name])
        model.run_by_index(0, inputs, outputs)
        return dict(zip(signature.outputs, map(read, outputs), strict=True))

    return by_name if file.model.SignatureDefsLength() else by_position


def _micro(file: LiteModel) -> Runner:
    try:
        from tflite_micro.python.tflite_micro.runtime import Interpreter
    except ModuleNotFoundError as error:
        raise ImportError(f"the target micro needs the package `tflite-micro`: {error}") from error

    if any(signature.subgraph for signature in file.signatures.values()):
        raise ValueError("it runs only one signature")
    model = Interpreter.from_bytes(file.content, arena_size=_ARENA_BYTES)
    inputs, outputs = (entries(file.model.Subgraphs(0), side) for side in ("Inputs", "Outputs"))

    def invoke(key: str, feed: Arrays) -> Arrays:
        signature = file.signatures[key]
        for name, tensor in signature.inputs.items():
            model.set_input(feed[name], inputs.index(tensor))
        model.invoke()
        return {name: model.get_output(outputs.index(y)) for name, y in signature.outputs.items()}

    return invoke
