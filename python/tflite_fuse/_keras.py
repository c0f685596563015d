"""What Keras models need on either backend. Importing this imports no framework."""

import importlib
import json
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._keras_code import code_in


def package_of(model: Any) -> Any:
    """The Keras package that a model belongs to, if any."""
    for base in type(model).__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ == "Model" and package in ("keras", "tf_keras"):
            return importlib.import_module(package)
    return None


def load(path: Path, folder: Path, trust_code: bool) -> Any:
    """Loads a file with the Keras that wrote it, since Keras 3 reads only some of Keras 2's."""
    try:
        if is_archive := zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                config = json.loads(archive.read("config.json"))
        else:
            with importlib.import_module("h5py").File(path, "r") as file:
                version = file.attrs["keras_version"]
                config = json.loads(file.attrs["model_config"])
    except (OSError, KeyError, RecursionError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a whole Keras model: {error}") from error
    keras = importlib.import_module("keras")
    if not str(version).startswith("3") and keras.__version__.startswith("3"):
        try:
            keras = importlib.import_module("tf_keras")
        except ModuleNotFoundError as error:
            raise ImportError(f"Keras 2 wrote {path}, so run `pip install tf-keras`") from error
    if not trust_code and (code := code_in(config, keras)):
        raise ValueError(
            f"{path} has {code}, so loading it is not safe. If you trust the file, pass "
            "--trust-code (trust_code=True), or load it in Python and pass the model"
        )
    source, suffix = path, ".keras" if is_archive else ".h5"
    if path.suffix != suffix:
        # Keras picks the format by the exact extension.
        source = Path(shutil.copy(path, folder / f"source{suffix}"))
    try:
        unsafe = {"safe_mode": False} if trust_code else {}
        return keras.models.load_model(str(source), compile=False, **unsafe)
    except Exception as error:  # Loading runs the layers' own code, which may raise anything.
        raise ValueError(
            f"Keras cannot load {path}: {_last_cause(error)}. If it has custom layers, "
            "load it in Python and pass the model to tflite_fuse.convert"
        ) from error


def _last_cause(error: BaseException) -> str:
    """Keras wraps the cause in a message for each layer around it, and then advises at length."""
    cause = str(error).rpartition("Exception encountered: ")[2].strip()
    sentence = re.split(r"\. |\n", cause)[0].rstrip(".")
    return f"{type(error).__name__}: {sentence}"


def graph_of(model: Any) -> Any:
    """The functional model that declares its inputs and outputs, if there is one."""
    # A Sequential model of Keras 3 keeps its graph in a Functional one. A subclass has none.
    graph = getattr(model, "_functional", None) or model
    if not (getattr(graph, "output_names", None) and graph.inputs):
        return None
    if any(getattr(x, "sparse", False) or getattr(x, "ragged", False) for x in graph.inputs):
        raise ValueError("a .tflite model takes only dense inputs, not sparse or ragged ones")
    return graph


def built_shape(model: Any) -> list[int | None]:
    """What a subclassed model of Keras 3 was first called with, with a dynamic batch dimension."""
    shape = (model.get_build_config() or {}).get("input_shape")
    if shape and all(isinstance(size, int | None) for size in shape):
        return [None, *shape[1:]]
    raise ValueError("the Keras model does not declare its inputs, so pass input_signature")


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def leaf_names(structure: Any, declared: Sequence[str]) -> tuple[list[str], list[str]]:
    """Unique names for the leaves: in flattened order, which sorts dicts, and as declared."""
    if isinstance(structure, Mapping) and not any(map(_is_nested, structure.values())):
        return [str(key) for key in sorted(structure)], [str(key) for key in structure]
    unique: list[str] = []
    for name in declared:
        # A layer with several outputs gives its name to each.
        candidate, number = name, 0
        while candidate in unique or (number and candidate in declared):
            number += 1
            candidate = f"{name}_{number}"
        unique.append(candidate)
    return unique, unique
