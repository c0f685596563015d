"""The converted side of a verification, on LiteRT, and what it needs of the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType

from ._source import StrPath
from ._verification import VerificationError, first_line

Arrays = dict[str, np.ndarray]
Call = tuple[str, Arrays]


class SourceModel(Protocol):
    input_types: dict[str, dict[str, np.dtype[Any]]]
    """By signature and name."""

    def run(self, key: str, feed: Arrays) -> Arrays:
        """Raises `Rejected` if the inputs do not suit the model."""


@dataclass(frozen=True)
class Input:
    dtype: np.dtype[Any]
    shape: list[int]
    """A free size is -1."""


class LiteModel:
    def __init__(self, converted: StrPath | bytes, registerers: Sequence[object]) -> None:
        self._arguments: dict[str, Any] = {"custom_op_registerers": list(registerers)}
        if isinstance(converted, bytes):
            self._arguments["model_content"] = converted
        else:
            self._arguments["model_path"] = str(Path(converted))
        self.signatures: dict[str, dict[str, list[str]]] = self._load(False).get_signature_list()
        if not self.signatures:
            raise VerificationError("the converted model has no signature to match with its source")

    def keeping_tensors(self) -> Any:
        """An interpreter whose inner tensors can be read after a call."""
        return self._load(False, experimental_preserve_all_tensors=True)

    def _load(self, xnnpack: bool, **options: bool) -> Any:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        resolver = OpResolverType.AUTO if xnnpack else plain
        try:
            return InterpreterWithCustomOps(
                **self._arguments, **options, experimental_op_resolver_type=resolver
            )
        except (RuntimeError, ValueError) as error:
            raise VerificationError(f"LiteRT cannot load the converted model: {error}") from error

    def inputs(self, declared: bool) -> dict[str, dict[str, Input]]:
        """The inputs of each signature, by name. As `declared`, a free size is 1."""
        sizes = "shape" if declared else "shape_signature"
        interpreter = self._load(False)
        return {
            key: {
                name: Input(np.dtype(detail["dtype"]), detail[sizes].tolist())
                for name, detail in sorted(
                    interpreter.get_signature_runner(key).get_input_details().items()
                )
            }
            for key in self.signatures
        }

    def run(self, calls: Sequence[Call], xnnpack: bool) -> Iterator[Arrays | str]:
        """The outputs of each call on one interpreter, up to the first failure's message."""
        interpreter = self._load(xnnpack)
        runners = {key: interpreter.get_signature_runner(key) for key in self.signatures}
        try:
            for key, feed in calls:
                yield runners[key](**feed)
        except (RuntimeError, ValueError) as error:
            if "unresolved custom op" in str(error):
                raise VerificationError(f"LiteRT lacks a kernel: {first_line(error)}") from error
            yield first_line(error)
