"""Finds what would make Keras run a file's own code, or any function that the file names.

Keras's `safe_mode` is not enough. Keras 2 ignores it in `.h5` files, imports any module that a file
names, and calls any function of TensorFlow. So only what is known to build layers may be named.
"""

import builtins
import importlib
import re
from collections.abc import Iterator
from typing import Any

PACKAGES = r"(tf_keras|keras(_hub|_cv|_nlp)?)"
OF_CLASSES = re.compile(rf"{PACKAGES}(\.\w+)*")
OF_FUNCTIONS = re.compile(rf"{PACKAGES}(\.src)?\.(activations|ops|losses|metrics)(\.\w+)*")

# They unpickle a module, or load another file.
LOADERS = ("TorchModuleWrapper", "TFSMLayer")

# The functions of TensorFlow that take tensors, but reach past the model.
WITH_EFFECTS = re.compile(r"\b(io|raw_ops|data|summary|print|Print)\b|_file|py_func|numpy_func")


def code_in(config: object, keras: Any) -> str | None:
    """The first such part of a model's configuration, in words."""
    return next(filter(None, (_code_of(entry, keras) for entry in _entries(config))), None)


def _entries(config: object) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        # The model is loaded without its losses and its optimizer.
        config = {key: value for key, value in config.items() if key != "compile_config"}
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)


def _code_of(entry: dict[str, Any], keras: Any) -> str | None:
    kind, config = entry.get("class_name"), entry.get("config")
    # Keras 2 marks the bytecode of a Lambda layer, or of a cell's wrapper, in a key beside it.
    is_marked = any(key.endswith("_type") and value == "lambda" for key, value in entry.items())
    if kind == "__lambda__" or is_marked:
        return "a Lambda layer or another Python function"
    if kind in LOADERS:
        return f"a {kind}"
    if kind is not None and not _names_are_harmless(entry, keras):
        name = config if kind == "function" else kind
        return f"`{name}` of the module `{entry['module']}`"
    if not isinstance(config, dict):
        return None
    # It would copy any file of this machine into the converted model.
    if isinstance(config.get("vocabulary"), str):
        return f"a layer that reads the file `{config['vocabulary']}`"
    called = _odd_call(kind, config)
    return called and f"a layer that calls `{called}`"


def _names_are_harmless(entry: dict[str, Any], keras: Any) -> bool:
    """Whether all that Keras may look up in the entry's module is part of a model."""
    kind, module, registered = (
        entry.get(key) for key in ("class_name", "module", "registered_name")
    )
    if not module:
        return True
    name = entry.get(
        {"function": "config", "__typespec__": "spec_name"}.get(str(kind), "class_name")
    )
    # What the caller has registered is the caller's own code, and takes precedence.
    own = name if kind == "function" else entry.get("registered_name", name)
    if isinstance(own, str) and keras.utils.get_registered_object(own) is not None:
        return True
    # A registered name has a `>`, so it is no attribute of a module.
    names = [
        str(x) for x in (name, registered) if x is not None and not re.fullmatch(r"\w*>\w+", str(x))
    ]
    if not all(x.isidentifier() for x in names):
        return False
    if kind == "__typespec__":
        return set(names) == {"TensorSpec"} and str(module).startswith(
            "tensorflow.python.framework."
        )
    if module == "builtins":
        return not any(hasattr(builtins, x) for x in names)
    if kind == "function":
        return bool(OF_FUNCTIONS.fullmatch(str(module)))
    return bool(OF_CLASSES.fullmatch(str(module))) and all(x[0].isupper() for x in names)


def _odd_call(kind: object, config: dict[str, Any]) -> str | None:
    """What a layer of Keras 2 that stands for a call names, unless that is an op on tensors."""
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        name = str(config.get("function"))
        symbols = importlib.import_module("tensorflow.python.util.tf_export")
        # Keras makes such a layer only of a function that dispatches on its tensors.
        is_op = hasattr(symbols.get_symbol_from_name(name), "_tf_fallback_dispatchers")
        return None if is_op and not WITH_EFFECTS.search(name) else f"tf.{name}"
    if kind == "ClassMethod":
        owner, name = config.get("cls_symbol"), str(config.get("method_name"))
        return (
            None if owner == "RaggedTensor" and name.startswith("from_") else f"tf.{owner}.{name}"
        )
    if kind in ("InstanceMethod", "InstanceProperty"):
        name = str(config.get("attr_name"))
        return name if name.startswith("_") else None
    return None
