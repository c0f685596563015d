"""Brings calibration samples into a file, from which the converter streams them."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def as_file(samples: Any) -> Iterator[Path | None]:
    """The path of `samples`, or that of a temporary `.npz` file with their arrays."""
    if samples is None or isinstance(samples, str | os.PathLike):
        yield None if samples is None else Path(samples)
        return
    import numpy as np

    with tempfile.TemporaryDirectory(prefix="tflite-fuse-") as folder:
        path = Path(folder, "samples.npz")
        with zipfile.ZipFile(path, "w") as archive:
            for key, value in _arrays(samples):
                array = np.asarray(value)
                if array.dtype == object:
                    array = _as_text(key, array)
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        yield path


def _as_text(key: str, array: Any) -> Any:
    """TensorFlow's strings arrive as objects."""
    import numpy as np

    if not all(isinstance(x, str | bytes) for x in array.flat):
        raise TypeError(f"the calibration array {key} holds neither numbers nor strings")
    texts = [x.encode() if isinstance(x, str) else x for x in array.flat]
    return np.array(texts, bytes).reshape(array.shape)


def _arrays(samples: Any) -> Iterator[tuple[str, Any]]:
    """An array or a dict is a stack of samples. Anything else gives one call at a time."""
    if isinstance(samples, Mapping) or hasattr(samples, "__array__"):
        yield from _named(samples)
        return
    for number, sample in enumerate(samples() if callable(samples) else samples):
        match sample:
            case (str(signature), Mapping() as inputs):
                yield from ((f"{number}/{signature}/{name}", x) for name, x in inputs.items())
            case _:
                yield from ((f"{number}/{name}", x) for name, x in _named(sample))


def _named(inputs: Any) -> Iterator[tuple[str, Any]]:
    """Inputs that go by position get the names that `numpy.savez` would give them."""
    if isinstance(inputs, Mapping):
        yield from inputs.items()
    else:
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        yield from ((f"arr_{position}", x) for position, x in enumerate(arrays))
