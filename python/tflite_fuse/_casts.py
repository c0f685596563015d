"""For a runtime with few types, whose files take and give others than their sources do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._file import Arrays
from ._runners import Call, Input


class Casts:
    def __init__(self, inputs: Mapping[str, Mapping[str, Input]]) -> None:
        """`inputs` are the file's, by signature and name."""
        self._inputs = inputs

    def source_inputs(
        self, types: Mapping[str, Mapping[str, np.dtype[Any]]]
    ) -> dict[str, dict[str, Input]]:
        """The file's shapes with the source's `types`."""
        return {
            key: {name: Input(types[key][name], x.shape) for name, x in inputs.items()}
            for key, inputs in self._inputs.items()
        }

    def to_file(self, key: str, feed: Arrays) -> Call:
        return key, {name: x.astype(self._inputs[key][name].dtype) for name, x in feed.items()}


def to_source(outputs: Arrays | str, expected: Arrays) -> Arrays | str:
    """A real output stays one, so that a fraction cannot pass for an integer."""
    if isinstance(outputs, str):
        return outputs
    return outputs | {
        name: y.astype(expected[name].dtype)
        for name, y in outputs.items()
        if name in expected and (y.dtype.kind in "iub") == (expected[name].dtype.kind in "iub")
    }
