"""In an integer model, a 3-D convolution that is flat in time or in space is a 2-D one."""

import keras
import pytest

import integers
import sweep
from harness import export, floats, refused, shake, tensorflow_outputs
from subcases import subtest

L = keras.layers
VIDEO = (5, 7, 6, 4)

LAYERS = {
    "space": lambda: L.Conv3D(6, (1, 3, 2), padding="same", activation="relu"),
    "space with strides": lambda: L.Conv3D(6, (1, 3, 3), (2, 2, 1), "same"),
    "space with gaps": lambda: L.Conv3D(6, (1, 2, 3), dilation_rate=(1, 3, 2)),
    "time": lambda: L.Conv3D(6, (3, 1, 1), use_bias=False),
    "time with strides": lambda: L.Conv3D(6, (2, 1, 1), (2, 3, 2), "same"),
    "points": lambda: L.Conv3D(6, 1, 2),
    "depthwise": lambda: L.Conv3D(4, (1, 3, 3), padding="same", groups=4),
    "groups": lambda: L.Conv3D(6, (3, 1, 1), groups=2),
}


def video_model(shape, batch, *layers):
    return export(shake(keras.Sequential([keras.Input(shape, batch), *layers])))


@pytest.mark.parametrize("name", LAYERS)
def test_each_target(name):
    model = video_model(VIDEO, 2, LAYERS[name]())
    calls = [(floats(2, *VIDEO),) for _ in range(16)]
    samples, expected = integers.one_by_one(calls), tensorflow_outputs(model, calls)
    for mode, least in [("int8", 30), ("int16x8", 42)]:
        for target in ("interpreter", "micro", "npu"):
            with subtest(mode, target):
                flags = "--target", target, "--io-type", mode.removesuffix("x8")
                converted = integers.quantize(model, samples, *flags, mode=mode)
                assert not integers.float_tensors(converted)
                assert not converted.report.get("cpu_operators")
                sweep.check_inspected(converted)
                assert integers.holds(converted, calls, expected) > least, (mode, target)


def test_dynamic_dimensions():
    layers = LAYERS["space with strides"](), LAYERS["time with strides"]()
    model = video_model((None, None, None, 4), None, *layers)
    calls = [(floats(*sizes, 4),) for sizes in [(1, 9, 8, 7), (2, 4, 13, 6)] * 8]
    converted = integers.quantize(model, integers.one_by_one(calls))
    assert not converted.report["quantization"]["float_operators"]
    assert integers.holds(converted, calls, tensorflow_outputs(model, calls)) > 28


def test_a_full_filter_has_no_such_form():
    flags = integers.flags_for(integers.one_by_one([(floats(1, *VIDEO),)]))
    refused(video_model(VIDEO, 1, L.Conv3D(6, 2)), "CONV_3D", *flags, "--target", "npu")
