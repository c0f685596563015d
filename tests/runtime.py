"""Runs `.tflite` files on LiteRT in a worker process, because a bad file can abort or hang it."""

import multiprocessing
from collections import Counter
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TIMEOUT_SECONDS = 120
BUILTINS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

_worker = None


def interpreter(path, xnnpack=True):
    """An interpreter in this process, for tests that look inside one."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    resolver = OpResolverType.AUTO if xnnpack else plain
    return Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)


def read_model(path):
    """The file as objects of LiteRT's own schema."""
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())


def operators(path):
    """How often each operator occurs, in all subgraphs."""
    model = read_model(path)
    names = [
        code.customCode.decode() if code.customCode else BUILTINS[code.builtinCode]
        for code in model.operatorCodes or []
    ]
    return Counter(names[op.opcodeIndex] for sub in model.subgraphs for op in sub.operators or [])


def _serve(pipe):
    while True:
        path, calls, xnnpack = pipe.recv()
        try:
            model = interpreter(path, xnnpack)
            runners = {key: model.get_signature_runner(key) for key, _ in calls}
            pipe.send([runners[key](**inputs) for key, inputs in calls])
        except (RuntimeError, ValueError) as error:
            pipe.send(str(error))


def run(path, calls, xnnpack=True):
    """The outputs of each `(signature, inputs)` call, made in turn on one interpreter."""
    global _worker
    if _worker is None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        _worker = context.Process(target=_serve, args=(theirs,), daemon=True), ours
        _worker[0].start()
        theirs.close()
    process, pipe = _worker
    try:
        pipe.send((str(path), calls, xnnpack))
        if not pipe.poll(TIMEOUT_SECONDS):
            raise TimeoutError
        answer = pipe.recv()
    except (EOFError, OSError) as error:
        process.kill()
        process.join()
        _worker = None
        answer = "it hung" if isinstance(error, TimeoutError) else f"exit {process.exitcode}"
    assert not isinstance(answer, str), f"LiteRT failed on {path} ({xnnpack=}): {answer}"
    return answer
