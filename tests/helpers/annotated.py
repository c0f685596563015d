"""Annotated functions that several tests convert."""

import tensorflow as tf

from harness import export, spec

STRINGS, SPLITS = spec(None, dtype=tf.string), spec(None, dtype=tf.int64)
NGRAMS = {"axis": -1, "reduction_type": "STRING_JOIN", "string_separator": "|", "width": 2}
DETECTION = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "use_regular_nms": True,
    "detections_per_class": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def implements(name, function, **attrs):
    def value(x):
        if isinstance(x, list):
            return f"list {{ {' '.join(map(value, x))} }}"
        return {bool: f"b: {x}", int: f"i: {x}", float: f"f: {x}", str: f's: "{x}"'}[type(x)]

    entries = "".join(f' attr {{ key: "{k}" value {{ {value(x)} }} }}' for k, x in attrs.items())
    annotation = f'name: "{name}"{entries}' if attrs else name
    return tf.function(function, experimental_implements=annotation, autograph=False)


def warp(image, flow):
    """Samples bilinearly, by weighting every pixel."""
    weights = []
    for axis, size in enumerate(image.shape[1:3]):
        grid = tf.range(size, dtype=tf.float32)
        position = tf.reshape(grid, [-1, 1] if axis == 0 else [-1]) - flow[..., axis]
        position = tf.clip_by_value(position, 0.0, size - 1.0)
        weights.append(tf.nn.relu(1.0 - tf.abs(position[..., None] - grid)))
    rows = tf.einsum("bhwy,byxc->bhwxc", weights[0], image)
    return tf.reduce_sum(weights[1][..., None] * rows, 3)


def detector(anchors, **attrs):
    stub = implements("TFLite_Detection_PostProcess", lambda *_: (tf.zeros([]),) * 4, **attrs)
    return export(lambda *xs: stub(*xs, tf.constant(anchors)), spec(1, 3, 4), spec(1, 3, 3))
