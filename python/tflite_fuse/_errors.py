"""What a conversion raises and warns."""

import json

from ._types import Diagnostic


class ConversionWarning(UserWarning):
    """The model was converted, but its results differ from the source's in the case described."""


class ConversionError(Exception):
    """The model was not converted. `diagnostics` has an entry for each node at fault."""

    def __init__(self, text: str, diagnostics_json: str) -> None:
        super().__init__(text, diagnostics_json)
        self.diagnostics: list[Diagnostic] = json.loads(diagnostics_json)

    def __str__(self) -> str:
        return str(self.args[0])
