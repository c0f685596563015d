"""Brings the keywords for TFLite metadata into the form that the converter takes."""

import json
import os
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet

from ._source import StrPath

Numbers = float | Iterable[float]
Labels = Mapping[str, StrPath | Iterable[str]]
Normalizations = Mapping[str, tuple[Numbers, Numbers]]


def settings(
    labels: Labels | None,
    normalize: Normalizations | None,
    normalize_in_model: bool,
    metadata: StrPath | Mapping[str, object] | None,
) -> dict[str, object]:
    if not all(isinstance(given, Mapping | None) for given in (labels, normalize)):
        raise TypeError("labels must be a dict by output name, and normalize one by input name")
    if isinstance(metadata, Mapping):
        card: object = {"value": json.dumps(dict(metadata))}
    else:
        card = None if metadata is None else {"file": os.fsencode(metadata)}
    return {
        "labels": {
            name: {"file": os.fsencode(x)}
            if isinstance(x, str | os.PathLike)
            else {"value": _listed(x)}
            for name, x in (labels or {}).items()
        },
        "normalizations": {name: _channels(*pair) for name, pair in (normalize or {}).items()},
        "normalizes_in_model": normalize_in_model,
        "json": card,
    }


def _listed(labels: Iterable[str]) -> list[str]:
    """A dict such as Keras's `class_indices` need not be in the order of its classes."""
    listed = list(labels)
    if isinstance(labels, Mapping | AbstractSet) or not all(isinstance(x, str) for x in listed):
        raise TypeError("labels must be a file, or a list of strings in the order of the classes")
    return listed


def _channels(mean: Numbers, std: Numbers) -> dict[str, list[float]]:
    """A single number stands for each channel of the other."""
    means, stds = (list(x) if isinstance(x, Iterable) else [x] for x in (mean, std))
    return {
        "mean": means * len(stds) if len(means) == 1 else means,
        "std": stds * len(means) if len(stds) == 1 else stds,
    }
