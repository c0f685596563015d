"""Converts TensorFlow, PyTorch, ONNX, JAX and `.tflite` models to `.tflite`, with fused operators.

TensorFlow is imported only to export a model that is not yet saved, and to run one for `verify`.
"""

from ._convert import Conversion, convert
from ._errors import ConversionError, ConversionWarning
from ._inspect import inspect
from ._lite import OpsSet, Optimize, TargetSpec, TFLiteConverter, UnsupportedSettingError
from ._native import __version__
from ._types import Diagnostic, Fusion, Report, TfliteFile
from ._verification import LayerError, Layers, OutputError, Verification, VerificationError
from ._verify import verify

__all__ = [
    "Conversion",
    "ConversionError",
    "ConversionWarning",
    "Diagnostic",
    "Fusion",
    "LayerError",
    "Layers",
    "OpsSet",
    "Optimize",
    "OutputError",
    "Report",
    "TFLiteConverter",
    "TargetSpec",
    "TfliteFile",
    "UnsupportedSettingError",
    "Verification",
    "VerificationError",
    "__version__",
    "convert",
    "inspect",
    "verify",
]
