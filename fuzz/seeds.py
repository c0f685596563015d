"""Fills `corpus/` from the models that the tests left in a folder: `python seeds.py FOLDER`."""

import contextlib
import hashlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

CORPUS = Path(__file__).parent / "corpus"
SEPARATOR = b"\n=FILE=\n"
MAX_BYTES = 1 << 16
CHECKPOINT = ["variables/variables.index", "variables/variables.data-00000-of-00001"]
v1 = tf.compat.v1


def add(target: str, *files: bytes) -> None:
    data = SEPARATOR.join(files)
    if len(data) <= MAX_BYTES:
        (CORPUS / target).mkdir(parents=True, exist_ok=True)
        (CORPUS / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


def add_flat_graph(file: Path) -> None:
    """Adds the model's own function without the wrappers, so that most changes hit its ops."""
    graph = SavedModel.FromString(file.read_bytes()).meta_graphs[0].graph_def
    functions = {function.signature.name: function for function in graph.library.function}
    for name in [name for name in functions if "_serve_" in name and "wrapper" not in name][:1]:
        shapes = [tf.TensorShape(s) for s in functions[name].attr["_input_shapes"].list.shape]
        flat, _ = function_def_to_graph_def(functions[name], shapes or None, True)
        for node in flat.node:
            node.attr.pop("_output_shapes", None)
        add("saved_model", flat.SerializeToString())
        add("text_proto", " ".join(str(flat).split()).encode())
        add("mlir", tf.mlir.experimental.convert_graph_def(flat, "").encode())


def save(target: str, session: Any, outputs: list[Any], **options: Any) -> Path:
    """Saves the fixed model of a target."""
    folder = Path(tempfile.mkdtemp()) / "model"
    builder = v1.saved_model.Builder(str(folder))
    described = {f"y{i}": v1.saved_model.build_tensor_info(y) for i, y in enumerate(outputs)}
    signatures = {"serving_default": v1.saved_model.build_signature_def({}, described)}
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, **options)
    builder.save()
    (CORPUS / f"{target}.pb").write_bytes((folder / "saved_model.pb").read_bytes())
    return folder


def add_checkpoint() -> None:
    with tf.Graph().as_default(), v1.Session() as session:
        sliced = v1.get_variable("w", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        variables = [sliced, v1.Variable(["one", "two"]), v1.Variable([[1, 2], [3, 4]])]
        session.run(v1.global_variables_initializer())
        folder = save("checkpoint", session, [tf.transpose(x) for x in variables])
    index, shard = ((folder / name).read_bytes() for name in CHECKPOINT)
    # The footer starts with the offset of what follows the data block and its checksum.
    end = index[-48] & 0x7F | index[-47] << 7
    add("checkpoint", index[: end - 4], shard)


def add_vocabulary() -> None:
    path = Path(tempfile.mkdtemp()) / "words.txt"
    path.write_text("one\t1\t0.5\ntwo\t2\t1e3\n")
    add("vocabulary", path.read_bytes())
    columns = [
        (tf.string, -2, tf.int64, -1),
        (tf.string, 0, tf.float32, 2),
        (tf.int64, 1, tf.string, 0),
    ]
    with tf.Graph().as_default() as graph, v1.Session() as session:
        outputs = []
        for key, key_index, value, value_index in columns:
            source = tf.lookup.TextFileInitializer(str(path), key, key_index, value, value_index)
            table = v1.lookup.StaticHashTable(source, tf.zeros([], value))
            outputs.append(table.lookup(tf.zeros([2], key)))
        assets = graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        save(
            "vocabulary",
            session,
            outputs,
            assets_collection=assets,
            main_op=v1.tables_initializer(),
        )


def main() -> None:
    CORPUS.mkdir(exist_ok=True)
    add_checkpoint()
    add_vocabulary()
    folder = Path(sys.argv[1])
    patterns = {
        "mlir": "*.mlir",
        "onnx": "*.onnx",
        "stablehlo": "*.mlirbc",
        "text_proto": "*.pbtxt",
        "tflite": "*.tflite",
    }
    for target, pattern in patterns.items():
        for file in filter(Path.is_file, folder.rglob(pattern)):
            add(target, file.read_bytes())
    for file in folder.rglob("saved_model.pb"):
        files = [file, *(file.parent / name for name in CHECKPOINT)]
        if all(map(Path.is_file, files)) and file.stat().st_size <= MAX_BYTES:
            add("saved_model", *map(Path.read_bytes, files))
            # Some models are damaged on purpose, and others call functions that a flat graph lacks.
            with contextlib.suppress(Exception):
                add_flat_graph(file)


if __name__ == "__main__":
    main()
