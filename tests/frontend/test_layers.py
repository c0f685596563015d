"""Layers that the sweep cannot reach, since TensorFlow does not run them on a CPU, or at all."""

import numpy as np
import pytest
import tensorflow as tf

from harness import check, convert, covers, export, floats, refused, scratch, spec, uniform

nn, raw = tf.nn, tf.raw_ops


def same(function, equivalent, x, shape=None):
    signature = spec(*shape or x.shape)
    return check(export(function, signature), [x], reference=export(equivalent, signature))


def arranged(items, layout):
    """A batch item, spatial items and a channel item, in the order of `layout`."""
    return [items[0], items[-1], *items[1:-1]] if layout.startswith("NC") else items


LAYERS = {
    "conv": lambda x, w, layout: nn.conv2d(
        x,
        w,
        arranged([1, 2, 1, 1], layout),
        arranged([[0, 0], [1, 0], [2, 1], [0, 0]], layout),
        layout,
    ),
    "depthwise": lambda x, w, layout: nn.depthwise_conv2d(x, w, [1] * 4, "SAME", layout, [2, 1]),
    "transposed": lambda x, w, layout: nn.conv2d_transpose(
        x, w, arranged([2, 10, 6, 3], layout), [2, 1], "SAME", layout
    ),
    "max": lambda x, _, layout: nn.max_pool2d(x, [3, 2], [1, 2], "SAME", layout),
    "conv 3-D": lambda x, w, layout: nn.conv3d(
        x, w, arranged([1, 1, 2, 1, 1], layout), "SAME", layout
    ),
    "transposed 3-D": lambda x, w, layout: nn.conv3d_transpose(
        x, w, arranged([2, 8, 5, 6, 3], layout), [2, 1, 1], "SAME", layout
    ),
    "average 3-D": lambda x, _, layout: nn.avg_pool3d(x, [2, 3, 1], [1, 2, 1], "SAME", layout),
}


@pytest.mark.parametrize("name", LAYERS)
def test_channels_first(name):
    sizes, axes = ((4, 5, 6), "DHW") if "3-D" in name else ((5, 6), "HW")
    weights, rank = floats(*[2] * len(sizes), 3, 3), len(sizes) + 2

    def through_channels_last(x):
        y = LAYERS[name](tf.transpose(x, [0, *range(2, rank), 1]), weights, f"N{axes}C")
        return tf.transpose(y, arranged(list(range(rank)), "NC"))

    same(
        lambda x: LAYERS[name](x, weights, f"NC{axes}"), through_channels_last, floats(2, 3, *sizes)
    )


def test_a_channels_first_network_transposes_only_its_inputs_and_outputs():
    weights, bias = floats(3, 3, 3, 3), floats(3)

    def network(x, layout):
        x = nn.conv2d(x, weights, 1, "SAME", layout)
        for _ in range(2):
            y = nn.bias_add(nn.conv2d(x, weights, 1, "SAME", layout), bias, layout)
            y = raw.FusedBatchNormV3(
                x=y,
                scale=bias,
                offset=bias,
                mean=bias,
                variance=bias**2,
                is_training=False,
                data_format=layout,
            )[0]
            x = nn.max_pool2d(nn.relu(y + x), 2, 1, "SAME", layout)
        return x

    def equivalent(x):
        return tf.transpose(network(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    converted = same(lambda x: network(x, "NCHW"), equivalent, floats(2, 3, 5, 6), [None, 3, 5, 6])
    # The RESHAPE gives the output its shape when there are no images.
    assert converted.operators == {
        "TRANSPOSE": 2,
        "CONV_2D": 3,
        "ADD": 2,
        "MAX_POOL_2D": 2,
        "RESHAPE": 1,
    }


def spread(weights, dilations):
    """The undilated filter that does the same."""
    for axis, dilation in enumerate(dilations):
        taps = weights.shape[axis]
        places = tf.one_hot(tf.range(taps) * dilation, (taps - 1) * dilation + 1)
        weights = tf.experimental.numpy.moveaxis(
            tf.tensordot(weights, places, [[axis], [0]]), -1, axis
        )
    return weights


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("dilations", [[2, 3], [2, 1, 3]], ids=["2-D", "3-D"])
def test_dilation_attributes(dilations, padding):
    rank = len(dilations) + 2
    weights, x = floats(*[3, 2, 2][: rank - 2], 2, 2), floats(1, *[7] * (rank - 2), 2)
    forward = raw.Conv2D if rank == 4 else raw.Conv3D
    backward = raw.Conv2DBackpropInput if rank == 4 else raw.Conv3DBackpropInputV2

    def there_and_back(x, weights, dilations):
        attrs = {"strides": [1] * rank, "padding": padding, "dilations": [1, *dilations, 1]}
        y = forward(input=x, filter=weights, **attrs)
        return y, backward(input_sizes=x.shape, filter=weights, out_backprop=y, **attrs)

    undilated = spread(weights, dilations), [1] * (rank - 2)
    same(
        lambda x: there_and_back(x, weights, dilations), lambda x: there_and_back(x, *undilated), x
    )


def test_a_transposed_convolution_with_groups():
    weights = floats(2, 2, 2, 4)
    model = export(lambda x: nn.conv2d_transpose(x, weights, [1, 3, 3, 4], 1), spec(1, 3, 3, 4))
    # TensorFlow cannot run it on a CPU, so each group is computed on its own.
    x = floats(1, 3, 3, 4)
    groups = zip(np.split(x, 2, 3), np.split(weights, 2, 3), strict=True)
    expected = [nn.conv2d_transpose(part, own, [1, 3, 3, 2], 1) for part, own in groups]
    convert(model).matches([x], [{"y0": tf.concat(expected, 3)}])


@covers("BatchNormWithGlobalNormalization")
@pytest.mark.parametrize("scaled", [False, True])
def test_global_batch_norm(scaled):
    """TensorFlow no longer builds this op, so it takes the place of another in a GraphDef."""
    mean, variance, offset, scale = floats(3), uniform(3), floats(3), floats(3)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [1, 2, 2, 3], "x0")
        operands = [x, *map(tf.constant, (mean, variance, offset, scale))]
        tf.identity_n(operands, "y0")
    graph_def = graph.as_graph_def()
    node = graph_def.node[-1]
    node.op = "BatchNormWithGlobalNormalization"
    node.attr["T"].type = tf.float32.as_datatype_enum
    node.attr["variance_epsilon"].f = 0.01
    node.attr["scale_after_normalization"].b = scaled
    path = scratch() / "model.pb"
    path.write_bytes(graph_def.SerializeToString())

    def equivalent(x):
        return nn.batch_normalization(x, mean, variance, offset, scale if scaled else None, 0.01)

    check(path, [floats(1, 2, 2, 3)], reference=export(equivalent, spec(1, 2, 2, 3)))


IMAGE, FILTER = [1, 4, 4, 2], [2, 2, 2, 2]
WINDOW = {"strides": [1] * 4, "padding": "SAME"}
HUGE = 2**62

BROKEN = [
    ("MatMul", [[2, 3], [4, 2]], {}, "cannot multiply"),
    ("BatchMatMulV2", [[3], [3, 2]], {}, "is not a matrix"),
    ("Conv2D", [[4, 2], FILTER], WINDOW, "must have rank 4"),
    ("Conv2D", [IMAGE, [2, 2, 3, 2]], WINDOW, "channels do not fit"),
    ("Conv2D", [IMAGE, [2, 2, 0, 2]], WINDOW, "the filter is empty"),
    ("Conv2D", [IMAGE, FILTER], WINDOW | {"strides": [1, 0, 1, 1]}, "strides and dilations"),
    ("Conv2D", [IMAGE, FILTER], WINDOW | {"strides": [1]}, "must cover 4 axes"),
    ("Conv2D", [IMAGE, FILTER], WINDOW | {"dilations": [1, HUGE, 1, 1]}, "strides and dilations"),
    ("Conv2D", [IMAGE, [9, 9, 2, 2]], WINDOW | {"padding": "VALID"}, "does not fit"),
    ("Conv", [IMAGE, FILTER], WINDOW | {"batch_dims": -HUGE}, "does not fit"),
    ("MaxPool", [IMAGE], WINDOW | {"ksize": [1, HUGE, 1, 1]}, "cannot have size"),
    ("AvgPool3D", [IMAGE], {"strides": [1] * 5, "ksize": [1] * 5, "padding": "SAME"}, "rank 5"),
    ("ExtractImagePatches", [IMAGE], WINDOW | {"ksizes": [1, -1, 1, 1]}, "cannot have size"),
    ("Einsum", [[2, 3]], {"equation": "abc->a"}, "does not fit"),
    ("Einsum", [[2, 3]], {"equation": "ab->c"}, "no operand has"),
    ("Einsum", [[2, 3]], {"equation": "aa->a"}, "two sizes"),
    ("Einsum", [[2], [3]], {"equation": "a,a->"}, "sizes 2 and 3"),
    ("LRN", [IMAGE], {"depth_radius": -1}, "depth_radius"),
    ("FusedBatchNormV3", [IMAGE, [3], [2], [2], [2]], {}, "3 values for 2 channels"),
]


@pytest.mark.parametrize("op, shapes, attrs, cause", BROKEN)
def test_a_node_that_contradicts_itself_is_refused(op, shapes, attrs, cause):
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(tf.float32, shape).op.name for shape in shapes]
    graph_def = graph.as_graph_def()
    node = graph_def.node.add(name="y", op=op, input=inputs)
    for name, value in attrs.items():
        if isinstance(value, list):
            node.attr[name].list.i.extend(value)
        elif isinstance(value, str):
            node.attr[name].s = value.encode()
        else:
            node.attr[name].i = value
    path = scratch() / "model.pb"
    path.write_bytes(graph_def.SerializeToString())
    refused(path, cause)
