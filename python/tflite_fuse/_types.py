"""The types of reports, which are the command line's JSON, and of options.

Do not edit. It is written from the Rust types by
`UPDATE_PYTHON_TYPES=1 cargo test --lib python_types`.
"""

from typing import Literal, TypedDict

Check = Literal["agrees", "differs", "unchecked"]
Code = Literal[
    "io",
    "unsupported-format",
    "corrupt",
    "invalid-model",
    "invalid-option",
    "unsupported-op",
    "unsupported-use",
    "fusion-declined",
    "limit",
    "unsupported-by-target",
    "too-noisy",
    "over-budget",
    "cancelled",
]
IoType = Literal["float32", "int8", "uint8", "int16"]
Kernels = Literal["cmsis-nn", "esp-nn", "reference"]
Quantization = Literal["fp16", "dynamic-int8", "int8", "int16x8", "dynamic-int4"]
RangeMethod = Literal["auto", "min-max", "robust"]
RnnForm = Literal["fused", "fused-keep-state", "loop", "unrolled"]
StreamStorage = Literal["variables", "io"]
Target = Literal["interpreter", "compiled", "gpu", "web", "micro", "npu"]
Verdict = Literal["runs", "fails", "unknown"]
WeightType = Literal["float32", "fp16", "int8", "int4"]


class Origin(TypedDict):
    function: str
    node: str
    op: str


class CpuOperator(TypedDict):
    count: int
    operator: str
    origin: Origin
    reason: str


class CustomKernel(TypedDict):
    name: str
    source: str


class _OutputQuality(TypedDict):
    name: str
    signature: str


class OutputQuality(_OutputQuality, total=False):
    agreement: float
    snr_db: float


class Float16(TypedDict):
    outputs: list[OutputQuality]
    rescaled: list[Origin]
    samples: int


class FloatWeights(TypedDict):
    bytes: int
    origin: Origin
    reason: str
    shape: list[int]


class _Fusion(TypedDict):
    annotation: str
    check: Check
    function: str
    fused: bool
    notes: list[str]


class Fusion(_Fusion, total=False):
    call: Origin
    check_reason: str
    operator: str
    reason: str


class LayerCost(TypedDict):
    flash_bytes: int
    live_bytes: int
    operator: str
    origin: Origin
    work: int


class FloatOperator(TypedDict):
    count: int
    operator: str
    origin: Origin
    reason: str


class LayerLoss(TypedDict):
    at_outputs: bool
    origin: Origin
    snr_db: float


class PartQuality(TypedDict):
    origin: Origin
    output: str
    signature: str
    snr_db: float


class IntegerModel(TypedDict):
    extreme_samples: list[int]
    float_operators: list[FloatOperator]
    int4_layers: list[Origin]
    layer_losses: list[LayerLoss]
    lifted: list[Origin]
    outputs: list[OutputQuality]
    parts: list[PartQuality]
    refinements: list[str]
    samples: int
    worst_layers: list[LayerLoss]


class _TensorSpec(TypedDict):
    dtype: str
    name: str
    shape: list[int | None] | None


class TensorSpec(_TensorSpec, total=False):
    scale: float
    zero_point: int


class Signature(TypedDict):
    inputs: list[TensorSpec]
    key: str
    outputs: list[TensorSpec]


class _StreamedInput(TypedDict):
    axis: int
    hop: int
    name: str


class StreamedInput(_StreamedInput, total=False):
    window: int


class StreamedOutput(TypedDict):
    axis: int
    delay: int
    frames: int
    name: str


class StreamState(TypedDict):
    input: str
    output: str


class _Stream(TypedDict):
    delay: int
    inputs: list[StreamedInput]
    outputs: list[StreamedOutput]
    state_bytes: int
    states: list[StreamState]
    work: int


class Stream(_Stream, total=False):
    reset: str
    window_work: int


class _RankedOutput(TypedDict):
    name: str
    signature: str


class RankedOutput(_RankedOutput, total=False):
    agreement: float
    snr_db: float
    top1_agreement: float


class WeightsOnly(TypedDict):
    outputs: list[RankedOutput]
    samples: int


class _Report(TypedDict):
    custom_kernels: list[CustomKernel]
    fusions: list[Fusion]
    layers: list[LayerCost]
    min_runtime_version: str
    notes: list[str]
    operators: dict[str, int]
    runs_on: list[Target]
    signatures: list[Signature]
    size: int
    target: Target
    warnings: list[str]


class Report(_Report, total=False):
    arena_bytes: int
    could_be_int8: bool
    cpu_operators: list[CpuOperator]
    float16: Float16
    float_weights: list[FloatWeights]
    kernels: Kernels
    min_micro_release: str
    quantization: IntegerModel
    register: list[str]
    stream: Stream
    weights_only: WeightsOnly


class Diagnostic(TypedDict):
    code: Code
    excerpt: str | None
    help: str | None
    message: str
    origin: Origin | None


class _Weight(TypedDict):
    bytes: int
    dtype: str
    name: str
    scales: int
    shape: list[int | None] | None


class Weight(_Weight, total=False):
    scale: float
    zero_point: int


class EndMetadata(TypedDict):
    files: list[str]
    mean: list[float]
    name: str
    std: list[float]


class _AppMetadata(TypedDict):
    files: list[str]
    inputs: list[EndMetadata]
    outputs: list[EndMetadata]


class AppMetadata(_AppMetadata, total=False):
    author: str
    description: str
    license: str
    name: str
    version: str


class TargetVerdict(TypedDict):
    reasons: list[str]
    target: Target
    verdict: Verdict


class TfliteFile(TypedDict):
    arena_bytes: int | None
    custom_operators: list[str]
    description: str | None
    flex_operators: list[str]
    largest_weights: list[Weight]
    layers: list[LayerCost]
    metadata: AppMetadata | None
    metadata_entries: dict[str, int]
    min_runtime_version: str | None
    operators: dict[str, int]
    runs_on: list[Target]
    signatures: list[Signature]
    size: int
    targets: list[TargetVerdict]
    warnings: list[str]
    weight_bytes: int
