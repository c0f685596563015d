"""`inspect`: what a `.tflite` file holds. The dicts are the command line's JSON."""

import json
from typing import Literal, TypedDict

from . import _native
from ._report import Signature, Target, TensorSpec
from ._source import StrPath


class Weight(TensorSpec):
    bytes: int
    scales: int


class EndMetadata(TypedDict):
    name: str
    mean: list[float]
    std: list[float]
    files: list[str]


class _AnyMetadata(TypedDict):
    inputs: list[EndMetadata]
    outputs: list[EndMetadata]
    files: list[str]


class AppMetadata(_AnyMetadata, total=False):
    name: str
    description: str
    version: str
    author: str
    license: str


class TargetVerdict(TypedDict):
    target: Target
    verdict: Literal["runs", "fails", "unknown"]
    reasons: list[str]


class TfliteFile(TypedDict):
    size: int
    description: str | None
    min_runtime_version: str | None
    signatures: list[Signature]
    operators: dict[str, int]
    custom_operators: list[str]
    flex_operators: list[str]
    weight_bytes: int
    largest_weights: list[Weight]
    metadata_entries: dict[str, int]
    metadata: AppMetadata | None
    runs_on: list[Target]
    targets: list[TargetVerdict]
    warnings: list[str]


def inspect(model: StrPath | bytes) -> TfliteFile:
    """Describes a `.tflite` file from any converter, given its path or its bytes.

    Raises `ConversionError` if the file cannot be read, or is damaged.
    """
    described: TfliteFile = json.loads(_native.inspect_tflite(model))
    return described
