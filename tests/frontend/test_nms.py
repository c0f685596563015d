"""The padded NMS function, and what the sweep's rows cannot show of the NMS ops."""

import numpy as np
import pytest
import tensorflow as tf

import runtime
from detections import awkward, boxes, detections
from harness import check, export, floats, refused, spec, uniform

KERNEL = "NON_MAX_SUPPRESSION_V4"
SLOTS = spec(dtype=tf.int32)


def padded(slots, iou=0.4, floor=0.3, pad=True, **flags):
    return lambda b, s: tf.image.non_max_suppression_padded(b, s, slots, iou, floor, pad, **flags)


def specs(*lead):
    return spec(*lead, 4), spec(*lead)


def fused(model, calls):
    converted = check(model, calls, "--require-fusion")
    # The second has boxes only if the first selects one without a positive coordinate.
    assert converted.operators[KERNEL] == 2
    return converted


def assert_static(converted):
    """A delegate that cannot handle dynamic tensors can take such a model."""
    for subgraph in runtime.read_model(converted.path).subgraphs:
        assert all(t.shapeSignature is None for t in subgraph.tensors)
    interpreter = runtime.interpreter(converted.path, xnnpack=False)
    interpreter.allocate_tensors()
    for output in interpreter.get_output_details():
        # A dynamic tensor has no memory until the first invocation.
        assert interpreter.get_tensor(output["index"]).size


@pytest.mark.parametrize("floor", [-np.inf, -0.25, 0.25])
@pytest.mark.parametrize("iou", [0.25, 1.0, 1.5])
def test_ties_flat_and_swapped_boxes_and_scores_at_the_threshold(iou, floor):
    calls = [awkward(30) for _ in range(20)]
    calls[0][1][::2] = -np.inf if floor == -np.inf else floor
    fused(export(padded(25, iou, floor), *specs(30)), calls)


@pytest.mark.parametrize("flag", ["sorted_input", "canonicalized_coordinates"])
def test_flags_are_believed_even_when_untrue(flag):
    model = export(padded(12, 0.25, 0.0, **{flag: True}), *specs(30))
    converted = fused(model, [detections(30), *(awkward(30) for _ in range(10))])
    assert ("TOPK_V2" in converted.operators) == (flag != "sorted_input")


def test_an_iou_at_the_threshold_suppresses_only_in_the_padded_function():
    def serve(b, s):
        return padded(2, 0.5)(b, s)[1], tf.size(tf.image.non_max_suppression(b, s, 2, 0.5))

    halves = np.float32([[0, 0, 2, 2], [0, 0, 1, 2]]), np.float32([0.9, 0.8])
    assert check(export(serve, *specs(2)), [halves]).run([halves]) == [{"y0": 1, "y1": 2}]


def test_no_survivors_and_fewer_boxes_than_slots():
    calls = [detections(5), (boxes(5), -uniform(5)), (-boxes(5), uniform(5)), detections(5)]
    converted = fused(export(padded(20), *specs(5)), calls)
    assert "WHILE" not in converted.operators
    assert_static(converted)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_boxes_without_a_positive_coordinate_suppress_but_take_no_slot(batch):
    calls = [(boxes(*batch, 40) - shift, uniform(*batch, 40)) for shift in (0.6, 0.7, 0.8, 0)]
    fused(export(padded(5, 0.2, 0.1), *specs(*batch, 40)), calls)


def test_boxes_far_smaller_than_what_is_added_to_a_union_overlap_nothing():
    fused(export(padded(20), *specs(20)), [(boxes(20) * 1e-5, uniform(20))])


def test_a_threshold_of_zero_at_run_time_keeps_only_the_first_tile():
    model = export(lambda b, s, iou: padded(20, iou, -0.3, tile_size=8)(b, s), *specs(30), spec())
    fused(model, [(boxes(30), floats(30, scale=x), iou) for x in (0.2, 3) for iou in (0.0, 0.4)])


def test_more_boxes_than_one_tile():
    fused(export(padded(200, tile_size=16), *specs(100)), [detections(100), awkward(100)])


def test_unpadded_with_any_box_count():
    calls = [detections(30), detections(1), awkward(70)]
    fused(export(padded(8, pad=False), *specs(None)), calls)


@pytest.mark.parametrize("batch", [(1,), (3,), (2, 3)])
def test_batched(batch):
    calls = [detections(*batch, 20), *(awkward(*batch, 20) for _ in range(6))]
    assert_static(fused(export(padded(8), *specs(*batch, 20)), calls))


@pytest.mark.parametrize("count", [20, None])
def test_dynamic_batch(count):
    calls = [detections(2, 20), awkward(5, count or 7), detections(1, count or 40)]
    fused(export(padded(8), *specs(None, count)), calls)


@pytest.mark.parametrize("batch", [3, None])
def test_inside_map_fn(batch):
    def each_image(b, s):
        types = (tf.int32, tf.int32)
        return tf.map_fn(lambda image: padded(8)(*image), (b, s), fn_output_signature=types)

    fused(export(each_image, *specs(batch, 20)), [detections(3, 20), awkward(batch or 2, 20)])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_limits_and_flags_at_run_time(batch):
    def serve(b, s, slots, iou, floor, is_sorted, is_canonical):
        flags = {"sorted_input": is_sorted, "canonicalized_coordinates": is_canonical}
        return padded(slots, iou, floor, **flags)(b, s)

    flag = spec(dtype=tf.bool)
    model = export(serve, *specs(*batch, 20), SLOTS, spec(), spec(), flag, flag)
    limits = [(5, 0.5, 0.25), (30, 0.25, -np.inf), (9, 0.0, 0.0), (1, 1.0, -1.0), (12, 2.0, 0.0)]
    flags = [(False, False), (True, False), (False, True)]
    fused(model, [(*awkward(*batch, 20), *x, *y) for x in limits for y in flags])


def test_threshold_of_zero_is_declined_and_the_body_is_lowered():
    converted = check(export(padded(12, 0.0, tile_size=8), *specs(20)), [detections(20)])
    (fusion,) = converted.report["fusions"]
    assert fusion["reason"] == "argument `iou_threshold` must be above 0, not 0"
    assert KERNEL not in converted.operators


def test_raw_limits_at_run_time():
    model = export(tf.image.non_max_suppression, *specs(30), SLOTS, spec(), spec())
    below_half = np.nextafter(np.float32(0.5), np.float32(0))
    thresholds = [0.0, 0.25, np.float32(1 / 3), below_half, 0.5, 0.75, 1.0]
    check(model, [(*awkward(30), slots, iou, -0.25) for iou in thresholds for slots in (0, 7, 99)])


def test_sigma_at_run_time():
    def serve(b, s, sigma):
        return tf.image.non_max_suppression_with_scores(b, s, 20, 0.3, 0.1, sigma)

    check(export(serve, *specs(30), spec()), [(*detections(30), x) for x in (0.5, 0.0, 0.05)])


@pytest.mark.parametrize(("count", "floor"), [(12, 0.05), (None, -np.inf)])
def test_soft_nms_with_copies_and_equal_scores(count, floor):
    def serve(b, s, sigma):
        return tf.image.non_max_suppression_with_scores(b, s, 10, 0.3, floor, sigma)

    copies = boxes(4)[np.arange(12) % 4]
    nearly = np.where(uniform(12, 4) < 0.2, np.nextafter(copies, np.float32(2)), copies)
    equal = np.repeat(np.float32([0.5, 1.0, 0.25]), 4)
    given = [(copies, uniform(12)), (nearly, uniform(12)), (copies, floats(12)), (boxes(12), equal)]
    given += [detections(12), detections(count or 0), detections(count or 1)]
    converted = check(
        export(serve, *specs(count), spec()), [(*x, y) for x in given for y in (0.5, 0.0)]
    )
    if count:
        outputs = runtime.interpreter(converted.path, xnnpack=False).get_output_details()
        assert [list(y["shape"]) for y in outputs] == [[10], [10]]


def test_combined_limits_at_run_time():
    def serve(*inputs):
        return tuple(tf.image.combined_non_max_suppression(*inputs))

    model = export(serve, spec(2, 20, 1, 4), spec(2, 20, 3), SLOTS, SLOTS, spec(), spec())
    limits = [(4, 9, 0.4, 0.3), (2, 15, 0.0, -9.0), (50, 3, 1.0, 0.0)]
    check(model, [(boxes(2, 20, 1), floats(2, 20, 3), *x) for x in limits])


def test_a_large_head_is_a_small_graph():
    def serve(b, s):
        return tuple(tf.image.combined_non_max_suppression(b, s, 100, 100, 0.45, 0.25))

    head = export(serve, spec(1, 8400, 1, 4), spec(1, 8400, 80))
    distinct = np.argsort(uniform(8400 * 80)).reshape(1, 8400, 80) / (8400 * 80)
    large = check(head, [(boxes(1, 8400, 1), distinct.astype(np.float32))])
    assert large.operators["NON_MAX_SUPPRESSION_V5"] == 1
    # The GPU accelerator needs the loop's lists at rank 4.
    assert large.operators["RESHAPE"] < 30
    assert large.operators.total() - large.operators["RESHAPE"] < 70
    assert large.path.stat().st_size < 100_000
    assert_static(large)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ((5, 1.5, 0.0, 0.0), "iou_threshold must be between 0 and 1"),
        ((5, 0.5, 0.0, -1.0), "soft_nms_sigma must be at least 0"),
    ],
)
def test_limits_that_tensorflow_rejects(limits, message):
    model = export(lambda b, s: tf.image.non_max_suppression_with_scores(b, s, *limits), *specs(9))
    refused(model, message)
