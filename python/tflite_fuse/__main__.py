"""The `tflite-fuse` command. `verify` and the export of Keras files run here, and the rest in Rust."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

from . import _native
from ._saved import Source
from ._source import is_keras_file, readable
from ._verification import VerificationError, first_line, printable
from ._verify import verify


def _verify(keywords: dict[str, Any]) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        result = verify(**keywords)
    except (ImportError, ValueError, VerificationError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, ImportError) else 1
    print(result)
    return 0 if result.ok else 1


def _run_natively(export: Source | None = None) -> int:
    # Python's handler would hold Ctrl-C back until the Rust code returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(sys.argv, export)


def _run_on_keras(model: Path, trust_code: bool) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # An export computes nothing, and oneDNN would print a notice whatever the level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with contextlib.ExitStack() as stack:
        try:
            # Standard output may be for the converted model.
            with contextlib.redirect_stdout(sys.stderr):
                export = stack.enter_context(readable(model, trust_code=trust_code))
        except (ImportError, OSError, TypeError, ValueError) as error:
            print(f"error: {printable(first_line(error))}", file=sys.stderr)
            return 1
        return _run_natively(export)


def main() -> int:
    if keywords := _native.verify_keywords(sys.argv):
        return _verify(keywords)
    given = _native.model_of(sys.argv)
    return _run_on_keras(*given) if given and is_keras_file(given[0]) else _run_natively()


if __name__ == "__main__":
    sys.exit(main())
