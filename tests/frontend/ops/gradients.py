"""The ops that backpropagation adds. Most rows take the gradients of a forward function."""

import numpy as np
import tensorflow as tf

from harness import floats, ints, uniform
from sweep import row

raw, nn = tf.raw_ops, tf.nn


def backward(ops, forward, *inputs, dynamic=(), **options):
    """The gradients of each result by all real inputs. `dynamic` are further sizes for the first input.

    A different weight for each element of a result shows where its gradient goes.
    """

    def gradients(*xs):
        reals = [x for x in xs if x.dtype.is_floating]
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(reals)
            results = tf.nest.flatten(forward(*xs))
        found = []
        for y in results:
            weights = tf.sin(tf.cast(tf.reshape(tf.range(tf.size(y)), tf.shape(y)), y.dtype))
            found += [g for g in tape.gradient(y, reals, weights) if g is not None]
        return [tf.convert_to_tensor(g) for g in found]

    if dynamic:
        first, *others = inputs
        sizes = zip(first.shape, *dynamic, strict=True)
        shapes = [
            [same[0] if len(set(same)) == 1 else None for same in sizes],
            *[None] * len(others),
        ]
        options |= {"shapes": shapes, "more": [(floats(*shape), *others) for shape in dynamic]}
    return row(ops, gradients, *inputs, **options)


def compiled(function):
    """TensorFlow has gradients for groups only through XLA."""
    return tf.function(function, jit_compile=True)


def convolutions(x, kernel):
    return [
        nn.bias_add(nn.conv2d(x, kernel, 1, "SAME"), kernel[0, 0, 0]),
        nn.conv2d(x, kernel, [2, 3], "SAME"),
        nn.conv2d(x, kernel, 2, "VALID"),
        nn.conv2d(x, kernel, 2, [[0, 0], [3, 1], [0, 2], [0, 0]]),
    ]


def depthwise(x, kernel):
    return [
        nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"),
        nn.depthwise_conv2d(x, kernel[..., :1], [1, 1, 1, 1], "VALID"),
    ]


@compiled
def grouped(x, kernel):
    attrs = {"strides": [1, 2, 1, 1], "dilations": [1, 1, 2, 1], "padding": "SAME"}
    y = raw.Conv2D(input=x, filter=kernel, **attrs)
    return [
        raw.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=kernel, out_backprop=y, **attrs),
        raw.Conv2DBackpropFilter(input=x, filter_sizes=kernel.shape, out_backprop=y, **attrs),
    ]


def pools(x):
    # Rounding makes ties, of which the first gets the gradient.
    coarse = x + tf.stop_gradient(tf.round(x) - x)
    return [
        nn.max_pool2d(coarse, 2, 2, "VALID"),
        nn.max_pool2d(coarse, [3, 4], [2, 1], "SAME"),
        raw.MaxPoolV2(input=x, ksize=[1, 1, 2, 1], strides=[1, 2, 3, 1], padding="SAME"),
        nn.max_pool_with_argmax(x, 3, 2, "SAME")[0],
        nn.avg_pool2d(x, 2, 2, "VALID"),
        nn.avg_pool2d(x, [3, 4], [2, 1], "SAME"),
    ]


def volumes(x, kernel):
    coarse = x + tf.stop_gradient(tf.round(x) - x)
    return [
        nn.conv3d(x, kernel, [1, 2, 1, 2, 1], "SAME"),
        nn.max_pool3d(coarse, [2, 3, 2], 2, "SAME"),
        nn.avg_pool3d(x, [2, 3, 2], 2, "SAME"),
    ]


def batch_norms(x, scale, offset):
    moments = {"mean": tf.stop_gradient(offset), "variance": tf.stop_gradient(scale)}
    return [
        op(x=x, scale=scale, offset=offset, is_training=training, **moments)[0]
        for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
        for training in (True, False)
    ]


def slices(x):
    return [
        x[:, 1:3],
        x[:, -1],
        x[::-2, None, ..., 1::2],
        x[1:, 0, 2],
        tf.concat([x, x[:, :2], x], 1),
    ]


def borders(x):
    return [
        tf.pad(x, [[0, 0], [2, 1], [0, 3]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
    ]


def broadcasts(x, y):
    return [x * y, x - tf.reduce_mean(y, 0), tf.broadcast_to(y, tf.shape(x + y)), x @ y[..., :1, :]]


def activations(x):
    return [nn.leaky_relu(x, 0.1), nn.selu(x), nn.softsign(x)]


def resizes(x):
    return [
        tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
        tf.image.resize(x, [3, 11]),
        tf.compat.v1.image.resize_bilinear(x, [7, 4], align_corners=True),
    ]


IMAGES, OTHER_IMAGES = floats(2, 7, 8, 4), [(3, 6, 9, 4)]
CONV = "Conv2DBackpropFilter Conv2DBackpropInput BiasAddGrad"
DEPTHWISE = "DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput"

ROWS = [
    backward(CONV, convolutions, IMAGES, floats(3, 2, 4, 5), dynamic=OTHER_IMAGES),
    backward(DEPTHWISE, depthwise, IMAGES, floats(3, 2, 4, 2), dynamic=OTHER_IMAGES),
    row(
        "Conv2DBackpropInput Conv2DBackpropFilter",
        grouped,
        *(IMAGES, floats(3, 2, 2, 6)),
        shapes=[[None, 7, 8, 4], None],
        more=[(floats(1, 7, 8, 4), floats(3, 2, 2, 6))],
    ),
    backward(
        "MaxPoolGrad MaxPoolGradV2 MaxPoolGradWithArgmax AvgPoolGrad",
        pools,
        IMAGES,
        dynamic=OTHER_IMAGES,
    ),
    backward(
        "Conv3DBackpropFilterV2 MaxPool3DGrad AvgPool3DGrad",
        volumes,
        *(floats(2, 4, 5, 3, 2), floats(2, 3, 2, 2, 3)),
        dynamic=[(1, 4, 5, 3, 2)],
    ),
    backward(
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
        batch_norms,
        *(floats(2, 3, 2, 4), uniform(4, low=0.5), floats(4)),
        dynamic=[(3, 3, 2, 4)],
    ),
    backward("StridedSliceGrad ConcatOffset", slices, floats(3, 4, 5), dynamic=[(2, 6, 5)]),
    backward("MirrorPadGrad", borders, floats(2, 3, 4), dynamic=[(1, 5, 4)]),
    # Which operand is repeated is known only at run time.
    backward(
        "BroadcastGradientArgs",
        broadcasts,
        *(floats(2, 3, 1), floats(2, 1, 4)),
        shapes=[[None, 3, 1], [None, 1, 4]],
        more=[(floats(1, 3, 1), floats(3, 1, 4)), (floats(3, 3, 1), floats(1, 1, 4))],
    ),
    backward("LeakyReluGrad SoftsignGrad", activations, floats(3, 4)),
    row(
        "SeluGrad InvGrad",
        lambda dy, y: [raw.SeluGrad(gradients=dy, outputs=y), raw.InvGrad(y=y, dy=dy)],
        *(floats(3, 4), floats(3, 4)),
    ),
    backward(
        "ResizeBilinearGrad ResizeNearestNeighborGrad",
        resizes,
        floats(2, 4, 5, 2),
        dynamic=[(1, 3, 6, 2)],
    ),
    row(
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y),
        *(floats(3, 4, scale=20), np.int64([3, 0, 1])),
        shapes=[[None, 4], [None]],
        more=[(floats(1, 4), ints(1, low=0, high=4, dtype="int64"))],
    ),
]
