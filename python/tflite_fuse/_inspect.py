"""`inspect`: what a `.tflite` file holds."""

import json

from . import _native
from ._source import StrPath
from ._types import TfliteFile


def inspect(model: StrPath | bytes) -> TfliteFile:
    """Describes a `.tflite` file from any converter, given its path or its bytes.

    Raises `ConversionError` if the file cannot be read, or is damaged.
    """
    described: TfliteFile = json.loads(_native.inspect_tflite(model))
    return described
