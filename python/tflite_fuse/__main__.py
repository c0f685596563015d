"""The `tflite-fuse` command. `verify` and the export of Keras files run here, and the rest in Rust."""

import argparse
import contextlib
import math
import os
import signal
import sys
from pathlib import Path
from typing import get_args

from . import _native
from ._report import Target
from ._saved import Source
from ._source import is_keras_file, on_disk
from ._verification import VerificationError, first_line, printable
from ._verify import GPU_TOLERANCE, MIN_SNR, TOLERANCE, verify


def _verify(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tflite-fuse verify",
        description="Run a model on TensorFlow and its conversion on LiteRT, and compare them.",
    )
    parser.add_argument("model", metavar="MODEL", help="a SavedModel, GraphDef, .keras or .h5 file")
    parser.add_argument("converted", metavar="OUT.tflite")
    parser.add_argument(
        "--target",
        type=str.lower,
        choices=get_args(Target),
        default="interpreter",
        help="the runtime to run it on (default: %(default)s)",
    )
    parser.add_argument("--data", metavar="FILE.npz", help="inputs by NAME, or as 0/NAME, 1/NAME")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="the error allowed, as a share of an output's largest value "
        f"(default: {TOLERANCE}, and {GPU_TOLERANCE} on the GPU)",
    )
    parser.add_argument(
        "--min-snr",
        type=float,
        metavar="DB",
        help=f"the decibels that each output needs (default: {MIN_SNR:g} for an integer model)",
    )
    parser.add_argument(
        "--layers",
        action="store_true",
        help="compare inner tensors too, and name the layer that goes wrong or those that lose most",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the inputs (default: 0)")
    parser.add_argument("--tags", type=lambda text: text.split(","), default=[], metavar="TAG,TAG")
    parser.add_argument(
        "--trust-code", action="store_true", help="let a Keras file run the Python code in it"
    )
    options = parser.parse_args(arguments)
    if options.seed < 0 or not 0 <= (options.tolerance or 0) < math.inf:
        parser.error("--seed and --tolerance must be finite and not negative")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        result = verify(**vars(options))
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
                export = stack.enter_context(on_disk(model, trust_code=trust_code))
        except (ImportError, OSError, TypeError, ValueError) as error:
            print(f"error: {printable(first_line(error))}", file=sys.stderr)
            return 1
        return _run_natively(export)


def main() -> int:
    if sys.argv[1:2] == ["verify"]:
        return _verify(sys.argv[2:])
    given = _native.model_of(sys.argv)
    return _run_on_keras(*given) if given and is_keras_file(given[0]) else _run_natively()


if __name__ == "__main__":
    sys.exit(main())
