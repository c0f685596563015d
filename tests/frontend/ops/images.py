"""Normalizing, resizing, warping and colours."""

import numpy as np
import tensorflow as tf

from harness import floats, ints, uniform
from sweep import row

raw = tf.raw_ops
IMAGE, BYTES = floats(2, 5, 7, 3), ints(1, 9, 7, 2, low=0, high=256, dtype="uint8")
DYNAMIC = {"shapes": [[None, None, None, 3]], "more": [floats(1, 9, 4, 3)]}
SAMPLINGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
MOMENTS = {"scale": floats(3), "offset": floats(3), "mean": floats(3), "variance": uniform(3)}
BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.23, 0.8, 0.61], [0.9, 1.2, -0.3, 0.1]])
WARPS = np.float32(
    [[1.71, -2.13, 0.37, 0.93, 1.41, -4.2, 0.01, 0.02], [1, 0, -0.5, 0, 1, 0.25, -0.25, 0]]
)
COLORS = np.concatenate([uniform(1, 6, 5, 3), uniform(1, 6, 5, 3).round()])
KERNELS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]


def batch_norm(op, x, options=None, **attrs):
    return row(op, lambda x: getattr(raw, op)(x=x, **MOMENTS, **attrs)[:3], x, **options or {})


def resize(op, x, size, options=None, **attrs):
    return row(op, lambda x: getattr(raw, op)(images=x, size=size, **attrs), x, **options or {})


def doubled(op):
    return row(
        op, lambda x: getattr(raw, op)(images=x, size=2 * tf.shape(x)[1:3]), IMAGE, **DYNAMIC
    )


def crop(x, size, **attrs):
    def function(x, boxes):
        return tf.image.crop_and_resize(x, boxes, [0, x.shape[0] - 1, 0], size, **attrs)

    return row("CropAndResize", function, x, BOXES)


def project(x, interpolation, fill_mode, op="ImageProjectiveTransformV3", options=None):
    attrs = {"interpolation": interpolation, "fill_mode": fill_mode, "output_shape": [6, 8]}
    attrs |= {"fill_value": 2.0} if op.endswith("3") else {}
    transforms = WARPS[: 1 if options else len(x)]
    function = getattr(raw, op)
    return row(op, lambda x: function(images=x, transforms=transforms, **attrs), x, **options or {})


def halved(x):
    size = tf.shape(x)[1:3] // 2
    methods = ["area", "bilinear", "bicubic", "lanczos3", "gaussian"]
    return [tf.image.resize(x, size, method, antialias=True) for method in methods]


ROWS = [
    batch_norm("FusedBatchNorm", IMAGE, is_training=False),
    batch_norm("FusedBatchNormV2", IMAGE.astype("float16"), {"tolerance": 4e-3}, is_training=False),
    batch_norm("FusedBatchNormV3", IMAGE, DYNAMIC, is_training=False, epsilon=0.1),
    batch_norm("FusedBatchNormV3", floats(2, 3, 4, 5), is_training=False, data_format="NCHW"),
    batch_norm("FusedBatchNormV3", floats(2, 2, 4, 2, 3), is_training=False, data_format="NDHWC"),
    batch_norm("FusedBatchNormV3", IMAGE, DYNAMIC),
    batch_norm(
        "FusedBatchNormV3", floats(2, 3, 2, 2, 2), data_format="NCDHW", exponential_avg_factor=0.25
    ),
    row("LRN", tf.nn.lrn, floats(2, 3, 2, 14), operators={"LOCAL_RESPONSE_NORMALIZATION": 1}),
    row("LRN", lambda x: tf.nn.lrn(x, 1, 2.0, 0.3, 0.75), IMAGE, **DYNAMIC),
    *(resize("ResizeBilinear", IMAGE, [8, 3], **sampling) for sampling in SAMPLINGS),
    resize("ResizeBilinear", IMAGE, [1, 9], DYNAMIC, align_corners=True),
    resize("ResizeBilinear", BYTES, [4, 11], half_pixel_centers=True),
    doubled("ResizeBilinear"),
    *(resize("ResizeNearestNeighbor", IMAGE, [9, 3], **sampling) for sampling in SAMPLINGS),
    *(resize("ResizeNearestNeighbor", BYTES, [6, 21], **sampling) for sampling in SAMPLINGS),
    resize(
        "ResizeNearestNeighbor",
        ints(1, 3, 4, 2, dtype="int64"),
        [5, 2],
        {"shapes": [[1, None, None, 2]]},
    ),
    doubled("ResizeNearestNeighbor"),
    *(resize("ResizeBicubic", IMAGE, [11, 4], **sampling) for sampling in SAMPLINGS),
    resize("ResizeBicubic", IMAGE, [4, 4], DYNAMIC),
    resize("ResizeArea", BYTES, [4, 10]),
    resize("ResizeArea", IMAGE, [3, 4], align_corners=True),
    row("ResizeArea ScaleAndTranslate", halved, IMAGE, **DYNAMIC),
    *(
        resize(
            "ScaleAndTranslate",
            IMAGE,
            [9, 4],
            scale=[1.7, 0.55],
            translation=[0.8, -0.3],
            kernel_type=kernel,
            antialias=kernel != "lanczos5",
        )
        for kernel in KERNELS
    ),
    row("ScaleAndTranslate", lambda x: tf.image.resize(x, [3, 3], antialias=True), BYTES),
    crop(IMAGE, [3, 4], extrapolation_value=7.0),
    crop(IMAGE, [1, 5]),
    crop(BYTES, [4, 3], method="nearest"),
    *(project(IMAGE, "BILINEAR", mode) for mode in ("CONSTANT", "REFLECT", "WRAP")),
    project(IMAGE, "BILINEAR", "NEAREST", options=DYNAMIC),
    project(IMAGE, "NEAREST", "CONSTANT", "ImageProjectiveTransformV2"),
    project(BYTES, "NEAREST", "REFLECT"),
    row("AdjustContrastv2", lambda x: tf.image.adjust_contrast(x, 1.7), IMAGE, **DYNAMIC),
    row("AdjustHue", lambda x: tf.image.adjust_hue(x, -0.3), COLORS),
    row("AdjustHue", lambda x: tf.image.adjust_hue(x, 0.8), IMAGE, **DYNAMIC),
    row("AdjustSaturation", lambda x: tf.image.adjust_saturation(x, 1.5), COLORS),
    row("RGBToHSV", tf.image.rgb_to_hsv, COLORS),
    row("RGBToHSV", tf.image.rgb_to_hsv, floats(9, 3)),
    row("HSVToRGB", tf.image.hsv_to_rgb, COLORS),
]
