"""Runs Vela for `integers.py`. Importing it takes far longer than compiling a small file."""

import os
import pickle
import sys
import tempfile
import traceback

from ethosu.vela import vela


def compile_logged(path, directory, log):
    """In a child, since Vela keeps state from one file to the next."""
    if not (child := os.fork()):
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        try:
            vela.main([path, "--output-dir", directory])
        except Exception:  # noqa: BLE001
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.waitpid(child, 0)


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        with tempfile.TemporaryFile() as log:
            compile_logged(*pickle.load(sys.stdin.buffer), log)
            log.seek(0)
            pickle.dump({"log": log.read().decode(errors="replace")}, sys.stdout.buffer)
        sys.stdout.buffer.flush()
