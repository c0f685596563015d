"""Convolutions, pools and patches."""

import tensorflow as tf

from harness import floats, ints
from sweep import row

raw = tf.raw_ops
IMAGE, VOLUME = floats(2, 7, 8, 4), floats(2, 5, 6, 7, 4)
DYNAMIC = {"shapes": [[None, None, None, 4]], "more": [floats(1, 10, 7, 4), floats(3, 6, 9, 4)]}
DYNAMIC_3D = {"shapes": [[None] * 4 + [4]], "more": [floats(1, 6, 7, 5, 4)]}
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
PER_AXIS = ("strides", "dilations", "rates", "ksize", "ksizes")


def layer(op, x, *weights, options=None, **attrs):
    """Attributes name only the spatial axes. Results with a name of their own are all kept."""
    attrs = {"padding": "SAME", "strides": [1] * (x.ndim - 2)} | attrs
    attrs |= {name: [1, *attrs[name], 1] for name in PER_AXIS if name in attrs}
    function = getattr(raw, op).__wrapped__
    return row(op, lambda x: function(x, *weights, **attrs), x, **options or {})


def transposed(op, sizes, kernel, strides, padding="SAME", **attrs):
    """The input has the shape that the forward convolution gives."""
    rank = len(sizes)
    attrs |= {"strides": [1, *strides, 1], "padding": padding}
    forward = raw.Conv2D if rank == 4 else raw.Conv3D
    x = floats(
        *tf.function(lambda: forward(input=tf.zeros(sizes), filter=kernel, **attrs))
        .get_concrete_function()
        .output_shapes
    )
    function = getattr(raw, op)
    return row(op, lambda x: function(input_sizes=sizes, filter=kernel, out_backprop=x, **attrs), x)


def upsample(x, kernel):
    batch, height, width, _ = tf.unstack(tf.shape(x))
    return tf.nn.conv2d_transpose(x, kernel, [batch, 2 * height, 2 * width - 1, 5], 2, "SAME")


KERNEL, KERNEL_UP = floats(3, 2, 4, 6), floats(3, 3, 5, 4)
HALF = {"tolerance": 1e-2}

ROWS = [
    layer("Conv2D", IMAGE, KERNEL, options={"operators": {"CONV_2D": 1}}),
    layer("Conv2D", IMAGE, KERNEL, strides=[2, 3], options=DYNAMIC),
    layer("Conv2D", IMAGE, KERNEL, dilations=[2, 3], padding="VALID", options=DYNAMIC),
    layer("Conv2D", IMAGE, KERNEL, dilations=[2, 3], strides=[2, 2]),
    layer("Conv2D", IMAGE, KERNEL, strides=[2, 1], **EXPLICIT),
    layer("Conv2D", IMAGE, floats(1, 1, 4, 3), strides=[2, 2]),
    layer("Conv2D", IMAGE, floats(3, 3, 2, 6), options={"operators": {"CONV_2D": 1}}),
    layer(
        "Conv2D",
        IMAGE,
        floats(3, 3, 1, 8),
        strides=[1, 2],
        dilations=[2, 1],
        options={"operators": {"DEPTHWISE_CONV_2D": 1}},
    ),
    layer("Conv2D", IMAGE.astype("float16"), KERNEL.astype("float16"), options=HALF),
    layer(
        "Conv2D", IMAGE.astype("float64"), KERNEL.astype("float64"), options={"refused": "float64"}
    ),
    layer("Conv2D", ints(1, 4, 4, 2), ints(2, 2, 2, 1), options={"refused": "int32"}),
    row("Conv2D", lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), IMAGE, KERNEL),
    row(
        "Conv2D",
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"),
        IMAGE,
        KERNEL,
        shapes=[[None] * 4] * 2,
        more=[(floats(1, 5, 5, 2), floats(2, 4, 2, 3))],
    ),
    layer("DepthwiseConv2dNative", IMAGE, floats(3, 3, 4, 1), options=DYNAMIC),
    layer("DepthwiseConv2dNative", IMAGE, floats(2, 3, 4, 3), strides=[2, 2], padding="VALID"),
    layer("DepthwiseConv2dNative", IMAGE, floats(3, 3, 4, 2), **EXPLICIT),
    row(
        "DepthwiseConv2dNative",
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
        IMAGE,
        KERNEL,
    ),
    layer("Conv3D", VOLUME, floats(2, 3, 2, 4, 3), strides=[2, 1, 3], options=DYNAMIC_3D),
    layer("Conv3D", VOLUME, floats(3, 3, 4, 4, 3)),
    layer("Conv3D", VOLUME, floats(3, 1, 2, 4, 2), padding="VALID"),
    layer("Conv", IMAGE, KERNEL, strides=[2, 1]),
    layer("Conv", VOLUME, KERNEL, strides=[1, 2], batch_dims=2),
    layer("Conv", VOLUME, floats(2, 2, 2, 4, 3), padding="VALID"),
    transposed("Conv2DBackpropInput", [2, 7, 8, 5], KERNEL_UP, [2, 2]),
    transposed("Conv2DBackpropInput", [1, 8, 10, 5], KERNEL_UP, [2, 3], "VALID"),
    transposed("Conv2DBackpropInput", [1, 7, 8, 4], floats(2, 1, 4, 3), [3, 2]),
    transposed("Conv2DBackpropInput", [1, 7, 9, 4], floats(2, 1, 4, 3), [3, 2], "VALID"),
    transposed("Conv2DBackpropInput", [1, 7, 8, 5], KERNEL_UP, [2, 2], **EXPLICIT),
    row("Conv2DBackpropInput", lambda x: upsample(x, KERNEL_UP), IMAGE, **DYNAMIC),
    row("Conv2DBackpropInput", upsample, IMAGE, KERNEL_UP),
    row(
        "Conv2DBackpropInput",
        lambda x: raw.Conv2DBackpropInput(
            input_sizes=[14, 16],
            filter=KERNEL_UP,
            out_backprop=x,
            strides=[1, 2, 2, 1],
            padding="SAME",
        ),
        IMAGE,
    ),
    transposed("Conv3DBackpropInputV2", [2, 4, 5, 6, 3], floats(2, 3, 4, 3, 2), [2, 1, 2]),
    transposed("Conv3DBackpropInputV2", [1, 6, 5, 7, 3], floats(3, 2, 2, 3, 2), [2, 2, 3], "VALID"),
    layer("MaxPool", IMAGE, ksize=[3, 2], strides=[2, 2], options=DYNAMIC),
    layer("MaxPool", IMAGE, ksize=[1, 2], strides=[2, 3], padding="VALID"),
    layer("MaxPool", IMAGE - 9, ksize=[3, 3], **EXPLICIT),
    layer("MaxPool", ints(1, 5, 5, 2, dtype="int8"), ksize=[2, 2]),
    layer("MaxPool", ints(1, 5, 5, 2), ksize=[2, 2], options={"refused": "int32"}),
    row("MaxPool", lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGE),
    layer(
        "MaxPoolV2", IMAGE, ksize=[2, 2], strides=[2, 1], options={"operators": {"MAX_POOL_2D": 1}}
    ),
    layer("AvgPool", IMAGE, ksize=[3, 4], strides=[2, 3], options=DYNAMIC),
    layer("AvgPool", IMAGE, ksize=[9, 9]),
    layer("AvgPool", IMAGE, ksize=[1, 1], strides=[2, 2]),
    layer("AvgPool", IMAGE.astype("float16"), ksize=[2, 2], padding="VALID", options=HALF),
    layer("MaxPool3D", VOLUME, ksize=[2, 3, 2], strides=[2, 2, 1], options=DYNAMIC_3D),
    layer("MaxPool3D", VOLUME, ksize=[1, 2, 2], padding="VALID"),
    layer("AvgPool3D", VOLUME, ksize=[3, 3, 2], strides=[2, 1, 2]),
    layer(
        "AvgPool3D", VOLUME, ksize=[2, 2, 2], strides=[2, 2, 2], padding="VALID", options=DYNAMIC_3D
    ),
    layer("MaxPoolWithArgmax", IMAGE, ksize=[3, 2], strides=[2, 2], options=DYNAMIC),
    layer("MaxPoolWithArgmax", IMAGE.round(), ksize=[3, 3], include_batch_in_index=True),
    layer("MaxPoolWithArgmax", IMAGE.round(), ksize=[2, 2], strides=[2, 2], padding="VALID"),
    layer(
        "ExtractImagePatches", IMAGE, ksizes=[3, 2], strides=[2, 3], rates=[2, 1], options=DYNAMIC
    ),
    layer("ExtractImagePatches", ints(1, 6, 7, 2), ksizes=[2, 2], rates=[1, 3], padding="VALID"),
    layer("ExtractImagePatches", IMAGE, ksizes=[4, 1], strides=[4, 3], rates=[1, 1]),
    layer("ExtractVolumePatches", VOLUME, ksizes=[2, 3, 2], strides=[2, 1, 3]),
    layer("Dilation2D", IMAGE - 5, floats(3, 2, 4), strides=[1, 2], rates=[2, 1], options=DYNAMIC),
    layer("Dilation2D", IMAGE, floats(2, 2, 4), rates=[1, 1], padding="VALID"),
]
