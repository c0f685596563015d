"""The types of reports and errors. The dicts are the command line's JSON."""

import json
from typing import Literal, TypedDict

Target = Literal["interpreter", "compiled", "gpu", "micro", "npu"]
Kernels = Literal["cmsis-nn", "esp-nn", "reference"]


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


class _AnyTensor(TypedDict):
    name: str
    dtype: str
    shape: list[int | None] | None


class TensorSpec(_AnyTensor, total=False):
    scale: float
    zero_point: int


class Signature(TypedDict):
    key: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class CustomKernel(TypedDict):
    name: str
    source: str


class CpuOperator(TypedDict):
    operator: str
    count: int
    reason: str
    origin: Origin


class _AnyOutput(TypedDict):
    signature: str
    name: str


class OutputQuality(_AnyOutput, total=False):
    snr_db: float
    agreement: float


class PartQuality(TypedDict):
    signature: str
    output: str
    origin: Origin
    snr_db: float


class LayerLoss(TypedDict):
    origin: Origin
    snr_db: float
    at_outputs: bool


class FloatOperator(TypedDict):
    operator: str
    count: int
    reason: str
    origin: Origin


class IntegerModel(TypedDict):
    samples: int
    outputs: list[OutputQuality]
    parts: list[PartQuality]
    worst_layers: list[LayerLoss]
    float_operators: list[FloatOperator]
    lifted: list[Origin]
    extreme_samples: list[int]
    refinements: list[str]


class Float16(TypedDict):
    samples: int
    outputs: list[OutputQuality]
    rescaled: list[Origin]


class RankedOutput(OutputQuality, total=False):
    top1_agreement: float


class WeightsOnly(TypedDict):
    samples: int
    outputs: list[RankedOutput]


class _AnyReport(TypedDict):
    size: int
    min_runtime_version: str
    target: Target
    runs_on: list[Target]
    signatures: list[Signature]
    operators: dict[str, int]
    fusions: list[Fusion]
    custom_kernels: list[CustomKernel]
    notes: list[str]
    warnings: list[str]


class FloatWeights(TypedDict):
    origin: Origin
    shape: list[int]
    bytes: int
    reason: str


class Report(_AnyReport, total=False):
    float_weights: list[FloatWeights]
    cpu_operators: list[CpuOperator]
    float16: Float16
    kernels: Kernels
    arena_bytes: int
    min_micro_release: str
    register: list[str]
    quantization: IntegerModel
    weights_only: WeightsOnly
    could_be_int8: bool


class ConversionWarning(UserWarning):
    """The model was converted, but its results differ from the source's in the case described."""


class ConversionError(Exception):
    """The model was not converted. `diagnostics` has an entry for each node at fault."""

    def __init__(self, text: str, diagnostics_json: str) -> None:
        super().__init__(text, diagnostics_json)
        self.diagnostics: list[Diagnostic] = json.loads(diagnostics_json)

    def __str__(self) -> str:
        return str(self.args[0])
