"""Converts TensorFlow models to `.tflite`, with fused operators.

TensorFlow is imported only to export a model that is not yet saved, and to verify one.
"""

from ._convert import Conversion, convert
from ._inspect import TfliteFile, inspect
from ._lite import OpsSet, Optimize, TargetSpec, TFLiteConverter, UnsupportedSettingError
from ._native import __version__
from ._report import ConversionError, ConversionWarning, Diagnostic, Fusion, Report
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
