"""The types of reports and errors. The dicts are the command line's JSON."""

import json
from typing import Literal, TypedDict


class Origin(TypedDict):
    function: str
    node: str
    op: str


class Diagnostic(TypedDict):
    code: str
    message: str
    origin: Origin | None
    excerpt: str | None
    help: str | None


class _Verdict(TypedDict):
    function: str
    annotation: str
    fused: bool
    check: Literal["agrees", "differs", "unchecked"]
    notes: list[str]


class Fusion(_Verdict, total=False):
    operator: str
    reason: str
    call: Origin
    check_reason: str


class TensorSpec(TypedDict):
    name: str
    dtype: str
    shape: list[int | None] | None


class Signature(TypedDict):
    key: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class CustomKernel(TypedDict):
    name: str
    source: str


class Report(TypedDict):
    size: int
    min_runtime_version: str
    signatures: list[Signature]
    operators: dict[str, int]
    fusions: list[Fusion]
    custom_kernels: list[CustomKernel]
    notes: list[str]


class ConversionError(Exception):
    """The model was not converted. `diagnostics` has an entry for each node at fault."""

    def __init__(self, text: str, diagnostics_json: str) -> None:
        super().__init__(text, diagnostics_json)
        self.diagnostics: list[Diagnostic] = json.loads(diagnostics_json)

    def __str__(self) -> str:
        return str(self.args[0])
