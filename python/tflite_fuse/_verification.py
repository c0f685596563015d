"""The result of a verification, and its error."""

import math
from dataclasses import dataclass


class VerificationError(Exception):
    """The comparison could not be made, so nothing is known about the converted model."""


def printable(text: object) -> str:
    """Text from a model, in a form that cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@dataclass(frozen=True)
class OutputError:
    """The worst result of one output, over all calls."""

    signature: str
    name: str
    error: float
    """The largest difference, as a share of the largest expected value. It is infinite if shapes,
    types, NaNs or any values that are not floats differ."""
    ok: bool
    detail: str
    """Which call it was, and what differed if that was more than a number."""
    decibels: float | None = None
    """For real numbers, the signal-to-noise ratio over all calls."""

    def __str__(self) -> str:
        verdict = "ok      " if self.ok else "MISMATCH"
        line = f"{verdict} {self.signature}/{self.name}: error {self.error:.2g}"
        if self.decibels is not None and math.isfinite(self.decibels):
            line += f", {self.decibels:.1f} dB"
        return printable(line if self.ok else f"{line} {self.detail}")


@dataclass(frozen=True)
class Verification:
    """True if every output matched."""

    outputs: list[OutputError]
    calls: int
    tolerance: float
    min_snr: float | None = None
    """The decibels that each output needed, if those decided and not the tolerance."""

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "matches" if self.ok else "does not match"
        bar = f"within {self.tolerance:g}" if self.min_snr is None else f"to {self.min_snr:g} dB"
        last = f"the model {verdict} its source {bar}, over {self.calls} calls"
        return "\n".join([*map(str, self.outputs), last])


class Rejected(VerificationError):
    """The source did not accept the inputs of a call."""
