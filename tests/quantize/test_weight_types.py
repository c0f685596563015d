"""`--weight-type`, which gives some layers other weights than the rest."""

import keras
import pytest

import runtime
import tflite_fuse
from harness import convert, ints, refused
from quantized import constants, stack, worst_error

L = keras.layers
TYPES = runtime.schema.TensorType
SHAPES = {"words": [1200, 64], "up": [256, 64], "down": [96, 256], "head": [1200, 96]}


@pytest.fixture(scope="module")
def model():
    layers = L.Dense(256, "relu", name="up"), L.Dense(96, name="down"), L.Dense(1200, name="head")
    return stack((5,), L.Embedding(1200, 64, name="words"), *layers, dtype="int32")


@pytest.mark.parametrize(
    ("mode", "given", "wanted"),
    [
        ("dynamic-int4", [], "INT4 INT4 INT4 INT8"),
        ("dynamic-int4", ["WORDS=int8"], "INT8 INT4 INT4 INT8"),
        ("dynamic-int4", ["head=int4", "up=fp16", "down=float32"], "INT4 FLOAT16 FLOAT32 INT4"),
        ("dynamic-int8", ["*=int4", "words=int8", "down=INT8"], "INT8 INT4 INT8 INT4"),
        ("fp16", ["up=int8"], "FLOAT16 INT8 FLOAT16 FLOAT16"),
    ],
)
def test_the_last_pattern_that_names_a_layer_counts(model, mode, given, wanted):
    converted = convert(model, "--quantize", mode, *(f"--weight-type={one}" for one in given))
    stored = {tuple(tensor.shape): tensor.type for tensor, _ in constants(converted)}
    assert [stored[tuple(shape)] for shape in SHAPES.values()] == [
        getattr(TYPES, name) for name in wanted.split()
    ]
    assert worst_error(converted, model, [ints(2, 5, low=0, high=1200)]) < 0.2


def test_python_takes_a_dict(model):
    flags = "--quantize", "dynamic-int8", "--weight-type", "up=int4", "--block-size", "64"
    made = tflite_fuse.convert(
        model, quantize="dynamic-int8", weight_types={"up": "int4"}, block_size=64
    )
    assert made.model == convert(model, *flags).path.read_bytes()


def test_refusals(model):
    refused(
        model, "--weight-type `tail` names no node", "--quantize", "fp16", "--weight-type=tail=int8"
    )
    refused(model, "--weight-type is only for --quantize", "--weight-type=up=int8")
