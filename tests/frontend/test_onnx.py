"""ONNX as a source: its files, functions, layout, quantized forms and Python's API."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import harness
import integers
import streams
import targets
import tflite_fuse
from harness import convert, floats, refused, rng, uniform
from onnx_harness import Ops, check, model, outputs, save
from subcases import subtest

IMAGE = 1, 3, 16, 16


def conv(o, x, inputs, units, size=3, **more):
    filters = floats(units, inputs, size, size, scale=(inputs * size * size) ** -0.5)
    return o.Conv(x, filters, floats(units), pads=[size // 2] * 4, **more)


def classifier(o, x):
    x = o.Relu(conv(o, x, 3, 16, strides=[2, 2], name="stem"))
    x = o.MaxPool(o.Add(x, conv(o, x, 16, 16), name="sum"), kernel_shape=[2, 2], strides=[2, 2])
    return o.Gemm(o.Flatten(x), floats(20, 256, scale=0.06), floats(20), transB=1)


def test_the_schema_is_onnxs():
    text = (harness.ROOT / "schema/onnx.rs").read_text()
    nested = {"Tensor": onnx.TypeProto.Tensor, "Dimension": onnx.TensorShapeProto.Dimension}
    messages = re.findall(r"^    (\w+) \{\n(.*?)^    \}", text, re.DOTALL | re.MULTILINE)
    assert len(messages) > 10
    for name, lines in messages:
        fields = (nested.get(name) or getattr(onnx, name)).DESCRIPTOR.fields_by_name
        for number, field, label in re.findall(r"(\d+) (?:r#)?(\w+): .*\[(.*)\]", lines):
            assert (fields[field].number, fields[field].is_repeated) == (
                int(number),
                "repeated" in label,
            )


def test_names_order_and_dynamic_sizes_stay():
    proto = model(lambda o, x, y: [o.Neg(y), o.Abs(x)], floats(2, 3), floats(2, 3), free=[0])
    proto.graph.input[0].name = proto.graph.node[1].input[0] = "z:0 <b>"
    (signature,) = convert(save(proto)).report["signatures"]
    assert signature["key"] == "serving_default"
    assert [(x["name"], x["shape"]) for x in signature["inputs"]] == [
        ("z:0 <b>", [None, 3]),
        ("x1", [None, 3]),
    ]


def test_weights_are_the_same_inside_and_outside():
    proto, x = model(classifier, floats(*IMAGE)), floats(*IMAGE)
    inside = save(proto)
    converted = convert(inside).matches([x], outputs(inside, [(x,)]))
    for options in ({"location": "weights"}, {"all_tensors_to_one_file": False}):
        outside = save(onnx.load(inside), save_as_external_data=True, size_threshold=0, **options)
        assert convert(outside).path.read_bytes() == converted.path.read_bytes()
    for name in ("MODEL.ONNX", "model.bin"):
        inside = inside.rename(inside.with_name(name))
        assert convert(inside).report == converted.report


def test_external_data_stays_in_the_folder():
    path = save(model(classifier, floats(*IMAGE)), save_as_external_data=True, location="weights")
    weights, elsewhere = path.with_name("weights"), harness.scratch() / "weights"
    for location in (f"../{path.parent.name}/weights", str(weights)):
        proto = onnx.load(path, load_external_data=False)
        for tensor in (tensor for tensor in proto.graph.initializer if tensor.external_data):
            tensor.external_data[0].value = location
        path.with_name("other.onnx").write_bytes(proto.SerializeToString())
        refused(path.with_name("other.onnx"), "does not stay inside")
    weights.symlink_to(weights.rename(elsewhere))
    refused(path, "a link that leads out")
    # A model cache links both into one folder.
    path.symlink_to(path.rename(elsewhere.with_name("blob")))
    convert(path)
    elsewhere.write_bytes(elsewhere.read_bytes()[:-9])
    refused(path, "past the end")


def test_damage_is_an_error():
    path = save(model(classifier, floats(*IMAGE)))
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    refused(path, "truncated or damaged")
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.integers(900)] = rng.integers(256)
        path.write_bytes(damaged)
        harness.attempt(path)


def test_every_unknown_op_is_listed():
    def function(o, x):
        return o.of("acme").Warp(o.Relu(o.of("acme").Blur(x))), o.Future(x)

    text = refused(save(model(function, floats(2))), "acme.Blur is not supported")
    assert "acme.Warp" in text and "onnx.Future" in text
    refused(
        save(model(lambda o, x: o.Relu(o.Abs(x)), floats(2), opset=99)),
        "opset 99: Abs, Identity, Relu",
    )


def test_nodes_may_come_in_any_order():
    proto, x = model(classifier, floats(*IMAGE)), floats(*IMAGE)
    proto.graph.node.reverse()
    convert(path := save(proto)).matches([x], outputs(path, [(x,)]))
    proto.graph.node[-1].input[0] = "sum"
    refused(save(proto), "depends on itself")


def test_a_cut_goes_by_the_names_of_tensors():
    path, x = save(model(classifier, floats(*IMAGE))), floats(*IMAGE)
    (middle,) = convert(path, "--outputs", "sum").run([x])
    convert(path, "--inputs", "sum").matches([middle["sum"]], outputs(path, [(x,)]))


def local_function(domain, name, body, inputs, *attributes):
    o = Ops()
    result = body(o, *inputs)
    imports = [helper.make_opsetid("", 22)]
    return helper.make_function(domain, name, inputs, [result], o.nodes, imports, attributes)


def test_a_function_is_an_annotation():
    leaky = local_function("my", "Leaky", lambda o, x: o.LeakyRelu(x), ["x"], "slope")
    leaky.node[0].attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)

    def function(o, x):
        return o.of("my").Leaky(o.of("my").Leaky(x, slope=0.5), slope=0.25)

    converted = check(function, floats(2, 3), functions=[leaky])
    assert {(it["annotation"], it["fused"]) for it in converted.report["fusions"]} == {
        ("my.Leaky", False)
    }
    assert convert(*converted.source, "--custom-op", "my.Leaky").operators == {"my.Leaky": 2}
    leaky.node[0].op_type, leaky.node[0].domain = "Leaky", "my"
    refused(save(model(function, floats(2), functions=[leaky])), "nested more than")


@pytest.mark.parametrize("op, gates", [("LSTM", 4), ("RNN", 1)])
def test_recurrent_layers_fuse(op, gates):
    def function(o, x, h):
        weights = floats(2, gates * 5, 4), floats(2, gates * 5, 5, scale=0.3), floats(2, gates * 10)
        return getattr(o, op)(
            x, *weights, None, h, hidden_size=5, direction="bidirectional", results=2
        )

    calls = [(floats(steps, 3, 4), floats(2, 3, 5)) for steps in (6, 6, 6)]
    converted = check(function, *calls[0], more=calls[1:], flags=["--require-fusion"])
    assert converted.operators[f"UNIDIRECTIONAL_SEQUENCE_{op}"] == 2


def group_norm(o, x):
    rows = o.InstanceNormalization(o.Reshape(x, [0, 2, -1]), floats(2), floats(2))
    return o.Mul(o.Reshape(rows, o.Shape(x)), floats(8, 1, 1))


def excite(o, x):
    return o.Mul(x, o.Sigmoid(conv(o, o.GlobalAveragePool(x), 8, 8, 1)))


def tokens(o, x):
    rows = o.Transpose(o.Reshape(x, [0, 8, -1]), perm=[0, 2, 1])
    rows = o.MatMul(o.LayerNormalization(rows, floats(8)), floats(8, 8))
    return o.Reshape(o.Transpose(rows, perm=[0, 2, 1]), o.Shape(x))


BLOCKS = {
    "split": lambda o, x: o.Concat(*o.Split(x, [3, 5], axis=1, results=2)[::-1], axis=1),
    "slices": lambda o, x: o.Pad(o.Slice(x, [2, 1], [9, 99], [1, 3]), [0, 2, 1, 0, 0, 0, 0, 2]),
    "group_norm": group_norm,
    "excite": excite,
    "tokens": tokens,
    "shuffle": lambda o, x: o.DepthToSpace(conv(o, x, 8, 32), blocksize=2, mode="CRD"),
    "softmax": lambda o, x: o.Add(o.Softmax(x, axis=1), o.ReduceMax(x, [1])),
    "resize": lambda o, x: o.Resize(
        o.PRelu(x, floats(8, 1, 1)), None, [1.0, 1, 2, 2], mode="cubic"
    ),
}


@pytest.mark.parametrize("free", [(), (0,)])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_transpose_stays_only_at_each_end(block, free):
    def function(o, x):
        return conv(o, BLOCKS[block](o, conv(o, x, 3, 8)), 8, 4)

    more = [(floats(3, 3, 6, 5),)] if free else []
    converted = check(function, floats(1, 3, 6, 5), more=more, free=free)
    assert converted.operators["TRANSPOSE"] == 2


@pytest.mark.parametrize("seed", range(40))
def test_random_reshapes_and_transposes(seed):
    def function(o, x):
        x, shape = conv(o, x, 3, 6), [2, 6, 4, 5]
        for _ in range(5):
            axis = rng.integers(len(shape))
            match rng.integers(5):
                case 0:
                    order = rng.permutation(len(shape)).tolist()
                    x, shape = o.Transpose(x, perm=order), [shape[at] for at in order]
                case 1 if len(shape) > 2:
                    shape[axis : axis + 2] = [np.prod(shape[axis : axis + 2])]
                case 2 if len(shape) < 5:
                    shape[axis : axis + 1] = (
                        [2, shape[axis] // 2] if shape[axis] % 2 == 0 else [1, shape[axis]]
                    )
                case 3:
                    x = o.Sub(o.Tanh(x), o.ReduceMean(x, [axis]))
                case _:
                    x = o.Mul(x, floats(*shape[axis:]))
            x = o.Reshape(x, [-1, *shape[1:]])
        return x

    check(function, floats(2, 3, 4, 5), free=(0,) if seed % 2 else ())


def test_channels_last_leaves_no_transpose():
    path, x = (
        save(model(lambda o, x: conv(o, conv(o, x, 3, 8), 8, 2), floats(*IMAGE))),
        floats(*IMAGE),
    )
    converted = convert(
        path, "--channels-last", "x0", "--channels-last", "y0", "--normalize", "x0=1,2"
    )
    wanted = [{"y0": y["y0"].transpose(0, 2, 3, 1)} for y in outputs(path, [(x,)])]
    assert converted.matches([x.transpose(0, 2, 3, 1).copy()], wanted).operators == {"CONV_2D": 2}
    assert tflite_fuse.verify(path, converted.path, channels_last=["x0", "y0"]).ok
    refused(path, "no input or output `z`", "--channels-last", "z")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_model_keeps_its_scales(form):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        rows = iter([{"x0": floats(*IMAGE)} for _ in range(16)])

        def get_next(self):
            return next(self.rows, None)

    proto = model(classifier, floats(*IMAGE))
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    path, calls = save(proto), [(floats(*IMAGE),) for _ in range(4)]
    activations = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
    options = {"per_channel": True, "activation_type": activations}
    quantization.quantize_static(path, path, Samples(), quantization.QuantFormat[form], **options)
    expected, converted = (
        outputs(path, calls),
        convert(path, "--quantize", "int8", "--io-type", "int8"),
    )
    scales = {it.name: onnx.numpy_helper.to_array(it) for it in onnx.load(path).graph.initializer}
    (signature,) = converted.report["signatures"]
    assert np.float32(signature["inputs"][0]["scale"]) == scales["x0_scale"]
    assert not {"ROUND", "CAST", "DEQUANTIZE"} & converted.operators.keys()
    for made in (convert(path), convert(path, "--quantize", "int8")):
        assert integers.decibels(made.run(calls), expected)["y0"] > 33


def test_targets_budgets_and_streams_work():
    path, calls = save(model(classifier, floats(*IMAGE))), [(floats(*IMAGE),) for _ in range(8)]
    for target in targets.present():
        with subtest(target):
            convert(path, "--target", target).matches(
                calls, outputs(path, calls), interpreted=False
            )
    flags = (
        "--target",
        "micro",
        *integers.flags_for(integers.one_by_one(calls)),
        "--max-ram",
        "least",
    )
    assert integers.decibels(convert(path, *flags).run(calls), outputs(path, calls))["y0"] > 28

    def denoiser(o, x):
        rows = o.Transpose(o.Conv(x, floats(4, 2, 3), pads=[1, 1]), perm=[2, 0, 1])
        return o.GRU(rows, floats(1, 9, 4), floats(1, 9, 3), hidden_size=3)

    signal = floats(1, 2, 24)
    path = save(model(denoiser, signal, free=[2]))
    converted = convert(path, "--stream", "x0=2,2")
    found = streams.joined(converted, converted.run(streams.hops(signal, 2, 2)))["y0"]
    harness.assert_close(found[:20], outputs(path, [(signal,)])[0]["y0"][:20])


def test_the_gpu_has_every_operator_of_a_warp():
    targets.need("gpu")
    calls = floats(1, 4, 9, 8), uniform(1, 9, 8, 2, low=-1.2, high=1.2)
    converted = check(lambda o, x, grid: o.GridSample(x, grid), *calls, flags=["--target", "gpu"])
    left = [it for it in converted.report["cpu_operators"] if it["operator"] != "IF"]
    assert all("float16" in it["reason"] for it in left)


def test_python_takes_a_proto_and_verifies_without_tensorflow():
    proto, other = (model(classifier, floats(*IMAGE), free=[0]) for _ in range(2))
    file = tflite_fuse.convert(proto).model
    assert file == tflite_fuse.convert(proto.SerializeToString()).model
    assert tflite_fuse.verify(proto, file).ok and not tflite_fuse.verify(other, file).ok
    code = "import sys, tflite_fuse as t; assert t.verify(*sys.argv[1:]).ok and 'tensorflow' not in sys.modules"
    arguments = [sys.executable, "-c", code, path := save(proto), convert(path).path]
    subprocess.run(arguments, check=True, cwd=Path(tflite_fuse.__file__).parents[1])
