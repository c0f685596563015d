"""The result of a verification, and its error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise


class VerificationError(Exception):
    """The comparison could not be made, so nothing is known about the converted model."""


def first_line(error: Exception) -> str:
    """TensorFlow puts a stack trace before the cause, and marks the cause with the node."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [a for a, b in pairwise(lines) if b.startswith("[[")]
    return (causes or lines or [type(error).__name__])[0]


def printable(text: object) -> str:
    """Text from a model, in a form that cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@dataclass(frozen=True)
class OutputError:
    """The worst result of one output, over all calls."""

    signature: str
    """It is empty for a file that has none."""
    name: str
    error: float
    """The largest difference, as a share of the largest expected value. It is infinite if shapes,
    types, NaNs or any values that are not floats differ."""
    ok: bool
    detail: str
    """Which call it was, and what differed if that was more than a number."""
    decibels: float | None = None
    """For real numbers, the signal-to-noise ratio over all calls."""
    noisiest_part: tuple[str, float] | None = None
    """If decibels decide and it is joined from several tensors, the name and the figure of the worst."""

    def __str__(self) -> str:
        verdict = "ok      " if self.ok else "MISMATCH"
        place = f"{self.signature}/{self.name}" if self.signature else self.name
        line = f"{verdict} {place}: error {self.error:.2g}"
        if self.decibels is not None and math.isfinite(self.decibels):
            line += f", {self.decibels:.1f} dB"
        if self.noisiest_part and math.isfinite(self.noisiest_part[1]):
            line += ", and {1:.1f} dB in the part from {0}".format(*self.noisiest_part)
        return printable(line if self.ok else f"{line} {self.detail}")


@dataclass(frozen=True)
class LayerError:
    """How far one inner tensor is from the source's, over all calls."""

    signature: str
    name: str
    operator: str
    error: float
    """As for an output."""
    decibels: float
    input_decibels: float
    """Those of the worst tensor that was compared on the way into it."""


@dataclass(frozen=True)
class Layers:
    """What the comparison of inner tensors found."""

    compared: list[LayerError]
    """In the order in which they are computed."""
    first_wrong: LayerError | None = None
    """In a float model, the first that is past the tolerance and leads to a wrong output."""
    lossiest: Sequence[LayerError] = ()
    """In a quantized model, those that add the most noise."""

    def __str__(self) -> str:
        lines = [f"compared {len(self.compared)} tensors on LiteRT's own kernels"]
        if x := self.first_wrong:
            place = f"{x.signature}/{x.name} ({x.operator})"
            lines.append(f"first wrong layer: {place}, error {x.error:.2g}")
        elif not self.lossiest:
            lines.append("no layer goes wrong there")
        for x in self.lossiest:
            before = f"{x.input_decibels:.1f} dB" if math.isfinite(x.input_decibels) else "exact"
            place = f"{x.signature}/{x.name} ({x.operator})"
            lines.append(f"loses most: {place}, from {before} to {x.decibels:.1f} dB")
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Verification:
    """True if every output matched."""

    outputs: list[OutputError]
    calls: int
    tolerance: float
    min_snr: float | None = None
    """The decibels that each output needed, if those decided and not the tolerance."""
    layers: Layers | None = None
    stand_in: str | None = None
    """What ran the file, if that was not the target's own runtime."""

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "matches" if self.ok else "does not match"
        bar = f"within {self.tolerance:g}" if self.min_snr is None else f"to {self.min_snr:g} dB"
        last = f"the model {verdict} its source {bar}, over {self.calls} calls"
        last += f" on {self.stand_in}" if self.stand_in else ""
        return "\n".join(
            [*map(str, self.outputs), *([str(self.layers)] if self.layers else []), last]
        )


class Rejected(VerificationError):
    """The source did not accept the inputs of a call."""
