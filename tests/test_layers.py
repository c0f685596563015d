"""Layers that TensorFlow exports but cannot run on a CPU, held against an equivalent that it can."""

import pytest
import tensorflow as tf

from harness import check, covers, export, floats, refused, scratch, spec, uniform

nn, raw = tf.nn, tf.raw_ops


def same(function, equivalent, x, shape=None):
    signature = spec(*shape or x.shape)
    return check(export(function, signature), [x], reference=export(equivalent, signature))


def arranged(items, layout):
    """A batch item, spatial items and a channel item, in the order of `layout`."""
    return [items[0], items[-1], *items[1:-1]] if layout.startswith("NC") else items


LAYERS = {
    "conv": lambda x, w, layout: nn.conv2d(
        x, w, arranged([1, 2, 1, 1], layout), arranged([[0, 0], [1, 0], [2, 1], [0, 0]], layout), layout
    ),
    "depthwise": lambda x, w, layout: nn.depthwise_conv2d(x, w, [1] * 4, "SAME", layout, [2, 1]),
    "transposed": lambda x, w, layout: nn.conv2d_transpose(
        x, w, arranged([2, 10, 6, 3], layout), [2, 1], "SAME", layout
    ),
    "max": lambda x, _, layout: nn.max_pool2d(x, [3, 2], [1, 2], "SAME", layout),
    "conv 3-D": lambda x, w, layout: nn.conv3d(x, w, arranged([1, 1, 2, 1, 1], layout), "SAME", layout),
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

    same(lambda x: LAYERS[name](x, weights, f"NC{axes}"), through_channels_last, floats(2, 3, *sizes))


def test_a_channels_first_network_transposes_only_at_its_ends():
    weights, bias = floats(3, 3, 3, 3), floats(3)

    def network(x, layout):
        x = nn.conv2d(x, weights, 1, "SAME", layout)
        for _ in range(2):
            y = nn.bias_add(nn.conv2d(x, weights, 1, "SAME", layout), bias, layout)
            y = raw.FusedBatchNormV3(
                x=y, scale=bias, offset=bias, mean=bias, variance=bias**2, is_training=False, data_format=layout
            )[0]
            x = nn.max_pool2d(nn.relu(y + x), 2, 1, "SAME", layout)
        return x

    def equivalent(x):
        return tf.transpose(network(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    converted = same(lambda x: network(x, "NCHW"), equivalent, floats(2, 3, 5, 6), [None, 3, 5, 6])
    assert converted.operators == {"TRANSPOSE": 2, "CONV_2D": 3, "ADD": 2, "MAX_POOL_2D": 2}


def spread(weights, dilations):
    """The undilated filter that does the same."""
    for axis, dilation in enumerate(dilations):
        taps = weights.shape[axis]
        places = tf.one_hot(tf.range(taps) * dilation, (taps - 1) * dilation + 1)
        weights = tf.experimental.numpy.moveaxis(tf.tensordot(weights, places, [[axis], [0]]), -1, axis)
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
    same(lambda x: there_and_back(x, weights, dilations), lambda x: there_and_back(x, *undilated), x)


def test_a_transposed_convolution_with_groups_is_refused():
    weights = floats(2, 2, 2, 4)
    model = export(lambda x: nn.conv2d_transpose(x, weights, [1, 3, 3, 4], 1), spec(1, 3, 3, 4))
    refused(model, "groups are not supported")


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
