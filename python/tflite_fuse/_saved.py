"""A model that lies on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    input_order: Sequence[str] = ()
    output_order: Sequence[str] = ()
