"""Brings any kind of model into a form that the converter reads."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import _keras, _onnx
from ._saved import Source

StrPath = str | os.PathLike[str]

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


def names(given: Iterable[str]) -> list[str]:
    """A string stands for one name, not for its letters."""
    return [given] if isinstance(given, str) else list(given)


def examples_or_specs(
    example_inputs: Sequence[object] | None, input_signature: Sequence[object] | None
) -> Sequence[object] | None:
    if example_inputs is not None and input_signature is not None:
        raise ValueError(
            "example_inputs is for PyTorch and input_signature for the others, so give one"
        )
    return input_signature if example_inputs is None else example_inputs


def is_keras_file(path: Path) -> bool:
    return path.suffix.lower() in KERAS_SUFFIXES and path.is_file()


def _is_jax_export(model: object) -> bool:
    return type(model).__module__.startswith("jax.") and hasattr(model, "mlir_module_serialized")


def _keyed(model: object) -> Mapping[str, object]:
    """The models of a dict or of a list of paths, by their signature keys. TensorFlow's functions are none."""
    if isinstance(model, list | tuple) and all(isinstance(x, str | os.PathLike) for x in model):
        by_name = {Path(path).stem: path for path in model}
        if len(by_name) < len(model):
            raise ValueError("two models have one name, so pass a dict of them by signature key")
        model = by_name
    if not isinstance(model, Mapping):
        return {}
    are_whole = [
        isinstance(part, str | os.PathLike) or _is_jax_export(part) or bool(_onnx.package_of(part))
        for part in model.values()
    ]
    if any(are_whole) and not all(are_whole):
        raise TypeError(
            "a dict holds either TensorFlow functions, or paths and exports of JAX, ONNX and PyTorch"
        )
    return model if any(are_whole) else {}


@contextmanager
def readable(
    model: object,
    input_signature: Sequence[object] | None = None,
    trackable: object = None,
    written: Iterable[StrPath | None] = (),
    trust_code: bool = False,
) -> Iterator[Source]:
    """The model as it is, or a temporary export. `written` must not be the model."""
    if parts := _keyed(model):
        with ExitStack() as stack:
            sources = {
                key: stack.enter_context(readable(part, input_signature, trackable, written))
                for key, part in parts.items()
            }
            yield Source(Path("signatures"), parts=sources)
        return
    if isinstance(model, str | os.PathLike):
        model = Path(model)
    as_it_is: Source | None
    if isinstance(model, bytes | bytearray | memoryview):
        is_onnx = bytes(model[:1]) == b"\x08" and bytes(model[4:8]) != b"TFL3"
        as_it_is = None if is_onnx else Source(Path("model.tflite"), content=bytes(model))
    else:
        as_it_is = Source(model) if isinstance(model, Path) and not is_keras_file(model) else None
    if as_it_is:
        if input_signature is not None or trackable is not None:
            raise ValueError(
                "example_inputs, input_signature and trackable are for models that are not yet exported; "
                "use input_shapes to pin the sizes of this one"
            )
        yield as_it_is
        return
    if isinstance(model, Path) and any(
        path and os.path.exists(path) and model.samefile(path) for path in written
    ):
        raise ValueError(f"cannot write {model}: that would overwrite the source model")

    with tempfile.TemporaryDirectory(prefix="tflite-fuse-") as folder:
        yield _exported(model, Path(folder), input_signature, trackable, trust_code)


def _exported(
    model: object, folder: Path, specs: Sequence[object] | None, trackable: object, trust_code: bool
) -> Source:
    if _onnx.package_of(model) or isinstance(model, bytes | bytearray | memoryview):
        return _onnx.export(model, folder, specs)
    try:
        if isinstance(model, Path):
            model = _keras.load(model, folder, trust_code)
        keras = _keras.package_of(model)
        if _is_jax_export(model) or (keras and keras.backend.backend() == "jax"):
            from . import _jax

            return _jax.export(model, folder, specs)
        from . import _export
    except ModuleNotFoundError as error:
        raise ImportError(f"exporting this model needs TensorFlow: {error}") from error
    return _export.export(model, folder, specs, trackable)
