"""A model in a form that the converter reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    input_order: Sequence[str] = ()
    output_order: Sequence[str] = ()
    inputs: Sequence[str] = ()
    """Names for the inputs of a StableHLO module, in their order."""
    outputs: Sequence[str] = ()
    exported: object = None
    """The `jax.export.Exported` that was saved, if one was."""
    content: bytes | None = None
    """A `.tflite` file in memory, for which `path` is only a name."""
    parts: Mapping[str, "Source"] = field(default_factory=dict)
    """Several models by their signature keys, for which `path` is only a name."""
