"""A stand-in for `tf.lite.TFLiteConverter`. It refuses every setting that it would not honour."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ._convert import convert
from ._report import Report
from ._source import StrPath

_FULL_INTEGER = "convert to float, then quantize with ai-edge-quantizer"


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


class OpsSet(enum.Enum):
    """The supported part of `tf.lite.OpsSet`, whose members work too."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"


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
        "representative_dataset": (None, _FULL_INTEGER),
        "inference_input_type": ("float32", _FULL_INTEGER),
        "inference_output_type": ("float32", _FULL_INTEGER),
        "experimental_new_converter": (True, "remove it"),
        "experimental_new_quantizer": (True, "remove it"),
        "experimental_enable_resource_variables": (True, "variables are always kept"),
        "_experimental_lower_tensor_list_ops": (
            True,
            "remove it, as tensor lists need no Flex ops",
        ),
    }
    _OWN = ("optimizations", "target_spec", "allow_custom_ops", "options", "report", "_model")

    def __init__(self, model: object, **options: Any) -> None:
        self._model = model
        self.options = options
        self.optimizations: Iterable[object] = set()
        self.target_spec = TargetSpec()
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
        self._check_target()
        settings: dict[str, Any] = {
            "quantize": self._quantization(),
            "allow_custom_ops": self.allow_custom_ops,
        }
        chosen = {name: value for name, value in settings.items() if value}
        conversion = convert(self._model, **chosen, **self.options)
        self.report = conversion.report
        return conversion.model

    def _check_target(self) -> None:
        for setting, value in vars(self.target_spec).items():
            if value and setting not in ("supported_ops", "supported_types"):
                raise UnsupportedSettingError(f"target_spec.{setting}", "remove it")
        for ops in sorted(_set_of_names(self.target_spec.supported_ops) - {"TFLITE_BUILTINS"}):
            advice = _FULL_INTEGER if "INT8" in ops else "remove it, as no Flex op is written"
            raise UnsupportedSettingError(f"{ops} in target_spec.supported_ops", advice)

    def _quantization(self) -> Literal["fp16", "dynamic-int8"] | None:
        optimizations = _set_of_names(self.optimizations)
        types = _set_of_names(self.target_spec.supported_types)
        # tf.lite treats these three alike.
        for other in sorted(
            optimizations - {"DEFAULT", "OPTIMIZE_FOR_SIZE", "OPTIMIZE_FOR_LATENCY"}
        ):
            raise UnsupportedSettingError(f"{other} in optimizations", "remove it")
        for other in sorted(types - {"float32", "float16"}):
            raise UnsupportedSettingError(f"{other} in target_spec.supported_types", _FULL_INTEGER)
        if "float16" in types and not optimizations:
            setting = "float16 in target_spec.supported_types without optimizations"
            raise UnsupportedSettingError(setting, "set optimizations = [Optimize.DEFAULT]")
        if "float16" in types:
            return "fp16"
        # With float32 as the smallest type, there is nothing to quantize to.
        return "dynamic-int8" if optimizations and not types else None
