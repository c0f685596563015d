"""Runs `.tflite` files for `runtime.py`. The argument is the package that has the interpreter."""

import importlib
import os
import pickle
import sys


def serve(package):
    lite = importlib.import_module(f"{package}.interpreter")
    # The runtime may print, so the answers get the real standard output to themselves.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        path, calls, xnnpack = pickle.load(sys.stdin.buffer)
        kinds = lite.OpResolverType
        resolver = kinds.AUTO if xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            model = lite.Interpreter(model_path=path, experimental_op_resolver_type=resolver)
            runners = {key: model.get_signature_runner(key) for key, _ in calls}
            answer = [runners[key](**inputs) for key, inputs in calls]
        except (RuntimeError, ValueError) as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
