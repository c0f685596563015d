"""A stand-in for `tf.lite.TFLiteConverter`. It refuses every setting that it would not honour."""

import enum
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ._convert import Conversion, convert
from ._errors import ConversionError, ConversionWarning
from ._source import StrPath
from ._types import Report
from ._verification import printable

_SPARSITY = "EXPERIMENTAL_SPARSITY"
_SIXTEEN_BITS = "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"


class UnsupportedSettingError(ValueError):
    """A setting of `tf.lite.TFLiteConverter` that tflite-fuse does not have."""

    def __init__(self, setting: str, advice: str) -> None:
        super().__init__(setting, advice)
        self.setting = setting

    def __str__(self) -> str:
        return f"{self.setting} is not supported: {self.args[1]}"


class Optimize(enum.Enum):
    """The supported part of `tf.lite.Optimize`, whose members work too."""

    DEFAULT = "DEFAULT"
    EXPERIMENTAL_SPARSITY = _SPARSITY


class OpsSet(enum.Enum):
    """The supported part of `tf.lite.OpsSet`, whose members work too."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = _SIXTEEN_BITS


@dataclass
class TargetSpec:
    """The supported part of `tf.lite.TargetSpec`, which works too."""

    supported_ops: Iterable[object] = field(default_factory=lambda: {OpsSet.TFLITE_BUILTINS})
    supported_types: Iterable[object] = field(default_factory=set)


def _name(value: object) -> str:
    """The name of an enum member, or of a type of TensorFlow or NumPy."""
    return str(getattr(value, "name", None) or getattr(value, "__name__", value))


def _set_of_names(values: object) -> set[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return set(map(_name, values))
    return set() if values is None else {_name(values)}


class TFLiteConverter:
    """Converts as `tf.lite.TFLiteConverter` does. Make one with a `from_` method.

    `options` takes further keywords of `tflite_fuse.convert`. `convert()` sets `report`.
    """

    # Settings of tf.lite that may be given only the value that says what happens anyway.
    _FIXED: ClassVar[dict[str, tuple[object, str]]] = {
        "experimental_new_converter": (True, "remove it"),
        "experimental_new_quantizer": (True, "remove it"),
        "experimental_enable_resource_variables": (True, "variables are always kept"),
        "_experimental_lower_tensor_list_ops": (
            True,
            "remove it, as tensor lists need no Flex ops",
        ),
    }
    _OWN = (
        "optimizations",
        "representative_dataset",
        "inference_input_type",
        "inference_output_type",
        "target_spec",
        "allow_custom_ops",
        "options",
        "report",
        "_model",
    )

    def __init__(self, model: object, **options: Any) -> None:
        self._model = model
        self.options = options
        self.optimizations: Iterable[object] = set()
        self.target_spec = TargetSpec()
        self.representative_dataset: object = None
        self.inference_input_type: object = "float32"
        self.inference_output_type: object = "float32"
        self.allow_custom_ops = False
        self.report: Report | None = None

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: StrPath,
        signature_keys: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> "TFLiteConverter":
        return cls(saved_model_dir, signatures=signature_keys or (), tags=tags or ())

    @classmethod
    def from_keras_model(cls, model: object) -> "TFLiteConverter":
        return cls(model)

    @classmethod
    def from_concrete_functions(
        cls, funcs: Iterable[object], trackable_obj: object = None
    ) -> "TFLiteConverter":
        return cls(list(funcs), trackable=trackable_obj)

    def __setattr__(self, setting: str, value: Any) -> None:
        if setting in self._FIXED:
            allowed, advice = self._FIXED[setting]
            if _name(value) != _name(allowed):
                raise UnsupportedSettingError(setting, advice)
        elif setting not in self._OWN:
            raise UnsupportedSettingError(setting, "tflite-fuse has no such setting")
        super().__setattr__(setting, value)

    def convert(self) -> bytes:
        """The `.tflite` file. Raises `UnsupportedSettingError` or `ConversionError`."""
        ops = self._supported_ops()
        settings = self._quantization(ops)
        conversion = self._convert(settings)
        if settings.get("quantize") == "dynamic-int8" and conversion.report.get("could_be_int8"):
            try:
                conversion = self._convert({"quantize": "int8"})
            except ConversionError as error:
                note = (
                    f"The activations stay float32, as the trained ranges do not suffice: {error}"
                )
                warnings.warn(note, ConversionWarning, stacklevel=2)
        forbids_floats = bool(ops) and "TFLITE_BUILTINS" not in ops
        if forbids_floats and "weights_only" in conversion.report:
            conversion = self._convert(settings | {"min_snr": 25})
        model = conversion.report.get("quantization")
        if model and model["float_operators"] and forbids_floats:
            names = ", ".join(sorted({one["operator"] for one in model["float_operators"]}))
            setting = "target_spec.supported_ops without TFLITE_BUILTINS"
            raise UnsupportedSettingError(setting, f"add it, as {printable(names)} must stay float")
        self.report = conversion.report
        return conversion.model

    def _convert(self, settings: dict[str, Any]) -> Conversion:
        custom: dict[str, Any] = {"allow_custom_ops": True} if self.allow_custom_ops else {}
        custom |= {"sparse": True} if _SPARSITY in _set_of_names(self.optimizations) else {}
        return convert(self._model, **settings, **custom, **self.options)

    def _supported_ops(self) -> set[str]:
        for setting, value in vars(self.target_spec).items():
            if value and setting not in ("supported_ops", "supported_types"):
                raise UnsupportedSettingError(f"target_spec.{setting}", "remove it")
        ops = _set_of_names(self.target_spec.supported_ops)
        for other in sorted(ops - set(OpsSet.__members__)):
            advice = "remove it, as no Flex op is written"
            raise UnsupportedSettingError(f"{other} in target_spec.supported_ops", advice)
        return ops

    def _quantization(self, ops: set[str]) -> dict[str, Any]:
        """The keywords of `convert` that say how to quantize."""
        optimizations = _set_of_names(self.optimizations) - {_SPARSITY}
        types = _set_of_names(self.target_spec.supported_types)
        # tf.lite treats these three alike.
        for other in sorted(
            optimizations - {"DEFAULT", "OPTIMIZE_FOR_SIZE", "OPTIMIZE_FOR_LATENCY"}
        ):
            raise UnsupportedSettingError(f"{other} in optimizations", "remove it")
        for other in sorted(types - {"float32", "float16", "int8"}):
            raise UnsupportedSettingError(f"{other} in target_spec.supported_types", "remove it")
        io_types = _name(self.inference_input_type), _name(self.inference_output_type)
        samples = getattr(self.representative_dataset, "input_gen", self.representative_dataset)
        wishes = {
            "representative_dataset": samples is not None and "float16" not in types,
            "inference_input_type": io_types[0] != "float32",
            "inference_output_type": io_types[1] != "float32",
            "int8 in target_spec.supported_types": "int8" in types,
        } | {f"{name} in target_spec.supported_ops": True for name in ops - {"TFLITE_BUILTINS"}}
        for_integers = [setting for setting, is_set in wishes.items() if is_set]
        for_halves = ["float16 in target_spec.supported_types"] if "float16" in types else []
        for setting in [] if optimizations else for_integers + for_halves:
            advice = "set optimizations = [Optimize.DEFAULT]"
            raise UnsupportedSettingError(f"{setting} without optimizations", advice)
        if for_integers and for_halves:
            raise UnsupportedSettingError(f"{for_halves[0]} with {for_integers[0]}", "remove one")
        if for_integers:
            mode = "int16x8" if _SIXTEEN_BITS in ops else "int8"
            return {"quantize": mode, "calibration": samples, "io_type": io_types}
        if for_halves:
            return {"quantize": "fp16"}
        # With float32 as the smallest type, there is nothing to quantize to.
        return {"quantize": "dynamic-int8"} if optimizations and not types else {}
