import numpy as np
import tensorflow as tf

from detections import awkward, boxes, detections, grid_boxes
from harness import floats, uniform
from sweep import row

raw = tf.raw_ops
ANY_COUNT = {"shapes": [[None, 4], [None]], "more": [awkward(50), detections(0), detections(1)]}


def v1(**attrs):
    return lambda b, s: raw.NonMaxSuppression(boxes=b, scores=s, max_output_size=6, **attrs)


def v2(slots, iou):
    return lambda b, s: raw.NonMaxSuppressionV2(
        boxes=b, scores=s, max_output_size=slots, iou_threshold=iou
    )


def v3(slots, iou, floor=-np.inf):
    return lambda b, s: tf.image.non_max_suppression(b, s, slots, iou, floor)


def later(op, slots, iou, floor, pad, **more):
    limits = {"max_output_size": slots, "iou_threshold": iou, "score_threshold": floor}
    return lambda b, s: op(boxes=b, scores=s, pad_to_max_output_size=pad, **limits, **more)


def v4(*limits, pad):
    return later(raw.NonMaxSuppressionV4, *limits, pad)


def v5(*limits, sigma, pad=False):
    return later(raw.NonMaxSuppressionV5, *limits, pad, soft_nms_sigma=sigma)


def combined(*limits, **flags):
    return lambda b, s: tuple(tf.image.combined_non_max_suppression(b, s, *limits, **flags))


def head(images, anchors, box_sets, classes):
    """Boxes that reach past the unit square, and scores on both sides of -1."""
    return boxes(images, anchors, box_sets) * 1.5 - 0.2, floats(images, anchors, classes)


def flat_boxes(count):
    """Ordinary boxes, of which every third has no height."""
    result = boxes(count)
    result[::3, 2] = result[::3, 0]
    return result


def with_non_finite(count):
    b, s = detections(count)
    s[[1, 4, 7]] = np.nan, -np.inf, np.inf
    return b, s


V3, V4, V5 = "NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"
COMBINED = "CombinedNonMaxSuppression"

ROWS = [
    row("NonMaxSuppression", v1(), *detections(20), more=[awkward(20)]),
    row("NonMaxSuppression", v1(iou_threshold=0.125), *awkward(20)),
    row("NonMaxSuppressionV2", v2(30, 0.25), *awkward(20), more=[with_non_finite(20)]),
    row(V3, v3(8, 0.4, 0.5), *detections(30), more=[awkward(30), (boxes(30), -uniform(30))]),
    row(V3, v3(40, 0.0), *awkward(30), more=[detections(30)]),
    row(V3, v3(40, 1.0, 0.0), *awkward(30)),
    row(V3, v3(0, 0.5), *detections(5)),
    row(V3, v3(5, 0.5), *detections(0)),
    row(V3, v3(2**31 - 1, 0.5, 0.25), *detections(9), **ANY_COUNT),
    row(V3, v3(8, 0.5), *(x.astype(np.float16) for x in awkward(20))),
    row(V4, v4(25, 0.5, 0.25, pad=True), *awkward(20), more=[detections(20)]),
    row(V4, v4(6, 0.25, 0.0, pad=True), *detections(9), **ANY_COUNT),
    row(V4, v4(25, 0.5, 0.25, pad=False), *awkward(20)),
    row(V5, v5(25, 0.5, -0.25, sigma=0.0), *awkward(20), **ANY_COUNT),
    row(V5, v5(25, 0.5, -0.25, sigma=0.0, pad=True), *awkward(20), **ANY_COUNT),
    row(V5, v5(30, 0.3, 0.05, sigma=0.5), *detections(20), more=[(flat_boxes(20), uniform(20))]),
    row(V5, v5(30, 0.3, -np.inf, sigma=2.0, pad=True), boxes(20), floats(20)),
    row(V5, v5(6, 0.3, 0.1, sigma=0.5, pad=True), boxes(1).repeat(4, 0), np.ones(4, np.float32)),
    row(V5, v5(0, 0.3, 0.1, sigma=0.5), *detections(4)),
    row(V5, v5(3, 0.3, 0.1, sigma=0.5, pad=True), *detections(0)),
    row(COMBINED, combined(4, 9, 0.4, 0.3), *head(1, 20, 1, 3)),
    row(COMBINED, combined(4, 9, 0.4, 0.3, clip_boxes=False), *head(2, 20, 3, 3)),
    row(COMBINED, combined(3, 20, 0.4, pad_per_class=True), *head(2, 20, 1, 3)),
    row(COMBINED, combined(30, 50, 0.2), *head(1, 12, 1, 1)),
    row(COMBINED, combined(2**31 - 1, 7, 0.5, 9.0), *head(2, 5, 2, 2)),
    row(COMBINED, combined(9, 40, 0.25, 0.0), grid_boxes(2, 20, 3), floats(2, 20, 3)),
    row(
        COMBINED,
        combined(5, 12, 0.3),
        *head(2, 9, 1, 3),
        shapes=[[None, None, 1, 4], [None, None, 3]],
        more=[head(1, 30, 1, 3), head(3, 2, 1, 3), head(2, 0, 1, 3)],
    ),
    row(
        COMBINED,
        combined(2, 7, 0.3, 0.0, pad_per_class=True),
        *head(2, 9, 3, 3),
        shapes=[[2, 9, None, 4], [2, 9, None]],
        more=[head(2, 9, 1, 5), head(2, 9, 2, 2)],
    ),
]
