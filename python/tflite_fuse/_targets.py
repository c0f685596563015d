"""Runs a converted model on the runtime of a target other than the Interpreter."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ._report import Target
from ._runners import Arrays, Call
from ._source import StrPath
from ._verification import VerificationError

Runner = Callable[[str, Arrays], Arrays]

# Its pages are touched only as far as the model needs them.
_ARENA_BYTES = 1 << 30


def run(
    target: Target, converted: StrPath | bytes, calls: Sequence[Call]
) -> Iterator[Arrays | str]:
    """The outputs of each call on one load of the model, up to the first failure's message."""
    content = converted if isinstance(converted, bytes) else Path(converted).read_bytes()
    try:
        runner = _micro(content) if target == "micro" else _compiled(content, target == "gpu")
    except (RuntimeError, ValueError) as error:
        cause = f"`{target}` cannot load the converted model ({' '.join(str(error).split())})"
        raise VerificationError(f"{cause}; convert it with --target {target}") from error
    try:
        for key, feed in calls:
            yield runner(key, feed)
    except (RuntimeError, ValueError) as error:
        yield " ".join(str(error).split())


def _compiled(content: bytes, on_gpu: bool) -> Runner:
    from ai_edge_litert import compiled_model as litert

    where = litert.HardwareAccelerator.CPU
    if on_gpu:
        where |= litert.HardwareAccelerator.GPU
    model = litert.CompiledModel.from_buffer(content, options=litert.Options(where))

    def read(buffer: Any) -> np.ndarray:
        details = buffer.get_tensor_details()
        dtype, shape = np.dtype(details["dtype"]), details["shape"]
        return np.asarray(buffer.read(int(np.prod(shape)), dtype.type), dtype).reshape(shape)

    def invoke(key: str, feed: Arrays) -> Arrays:
        declared = model.get_input_tensor_details(key)
        for name, value in feed.items():
            if list(value.shape) != list(declared[name]["shape"]):
                model.resize_input_tensor_by_name(key, name, list(value.shape))
        inputs = {name: model.create_input_buffer_by_name(key, name) for name in feed}
        names = model.get_output_tensor_details(key)
        outputs = {name: model.create_output_buffer_by_name(key, name) for name in names}
        for name, value in feed.items():
            inputs[name].write(np.ascontiguousarray(value))
        model.run_by_name(key, inputs, outputs)
        return {name: read(buffer) for name, buffer in outputs.items()}

    return invoke


def _micro(content: bytes) -> Runner:
    try:
        from tflite_micro.python.tflite_micro.runtime import Interpreter
    except ModuleNotFoundError as error:
        raise ImportError(f"the target micro needs the package `tflite-micro`: {error}") from error

    file = schema.ModelT.InitFromPackedBuf(content)
    graph = file.subgraphs[0]
    signatures = {one.signatureKey.decode(): one for one in file.signatureDefs}
    if any(one.subgraphIndex for one in signatures.values()):
        raise ValueError("it runs only one signature")
    model = Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)

    def places(ends: Any, tensors: Any) -> dict[str, int]:
        return {end.name.decode(): list(tensors).index(end.tensorIndex) for end in ends or []}

    def invoke(key: str, feed: Arrays) -> Arrays:
        for name, place in places(signatures[key].inputs, graph.inputs).items():
            model.set_input(feed[name], place)
        model.invoke()
        outputs = places(signatures[key].outputs, graph.outputs)
        return {name: model.get_output(place) for name, place in outputs.items()}

    return invoke
