"""One tiny model for each Keras layer and activation, recurrent layers aside."""

import keras
import pytest
import tf_keras

from harness import check, export, floats, ints, shake, spec

APIS = {"keras2": tf_keras, "keras3": keras}
ROW, SEQUENCE, IMAGE, VOLUME = (4,), (6, 4), (6, 8, 4), (4, 6, 4, 2)
RGB = (6, 8, 3)
BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}


def case(name, shape, *args, inputs=1, call=None, **kwargs):
    return name, shape, args, kwargs, inputs, call


def as_arguments(layer, xs):
    return layer(*xs)


def causal(layer, xs):
    return layer(*xs, use_causal_mask=True)


LAYERS = [
    case("Dense", SEQUENCE, 3, "relu"),
    case("EinsumDense", SEQUENCE, "abc,cde->abde", (None, 2, 3), bias_axes="de"),
    case("Embedding", "tokens", 9, 3, mask_zero=True),
    case("CategoryEncoding", "tokens", 9, "multi_hot"),
    case("CategoryEncoding", "tokens", 9, "count"),
    case("Discretization", ROW, [-1.0, 0.0, 0.5]),
    case("Normalization", ROW, mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
    case("Rescaling", IMAGE, 0.5, -1),
    *(
        case("Resizing", IMAGE, 9, 5, method)
        for method in ("bilinear", "nearest", "bicubic", "lanczos3")
    ),
    case("Resizing", IMAGE, 4, 4, crop_to_aspect_ratio=True),
    case("CenterCrop", IMAGE, 3, 4),
    case("RandomCrop", IMAGE, 3, 4),
    case("Conv1D", SEQUENCE, 3, 2, padding="causal", dilation_rate=2),
    case("Conv2D", IMAGE, 4, 3, groups=2),
    case("Conv2D", IMAGE, 3, 2, padding="same", dilation_rate=(2, 3)),
    case("Conv3D", VOLUME, 3, 2, padding="same", dilation_rate=2),
    case("Conv3D", VOLUME, 4, 2, groups=2),
    case("Conv2DTranspose", IMAGE, 3, 2, padding="same", dilation_rate=2),
    case("Conv2DTranspose", IMAGE, 3, 3, 2, "same", output_padding=1),
    case("DepthwiseConv1D", SEQUENCE, 2, depth_multiplier=2, dilation_rate=2),
    case("DepthwiseConv2D", IMAGE, 3, 2, "same"),
    case("SeparableConv1D", SEQUENCE, 3, 2),
    case("SeparableConv2D", IMAGE, 3, 2, depth_multiplier=2, dilation_rate=2),
    case("LocallyConnected1D", SEQUENCE, 3, 2),
    case("LocallyConnected2D", (3, 3, 2), 3, 2),
    *(
        case(template.format(rank), shape, *args)
        for rank, shape in BY_RANK.items()
        for template, *args in [
            ("Conv{}", 3, 2, 2),
            ("Conv{}Transpose", 3, 3, 2),
            ("MaxPooling{}", 2),
            ("AveragePooling{}", 3, 2, "same"),
            ("AdaptiveAveragePooling{}", 2),
            ("AdaptiveMaxPooling{}", 3),
            ("GlobalMaxPooling{}",),
            ("GlobalAveragePooling{}",),
            ("Cropping{}", 1),
            ("ZeroPadding{}", 1),
            ("UpSampling{}", 2),
            ("SpatialDropout{}", 0.5),
        ]
    ),
    case("UpSampling2D", IMAGE, 2, interpolation="bilinear"),
    case("BatchNormalization", IMAGE),
    case("BatchNormalization", SEQUENCE, 1),
    case("LayerNormalization", SEQUENCE),
    case("LayerNormalization", IMAGE, [1, 2]),
    case("GroupNormalization", IMAGE, 2),
    case("RMSNormalization", SEQUENCE),
    case("UnitNormalization", SEQUENCE),
    *(case(name, SEQUENCE) for name in ("ELU", "LeakyReLU", "PReLU", "ThresholdedReLU", "Softmax")),
    case("Softmax", IMAGE, [1, 2]),
    case("ReLU", SEQUENCE, 1.5, 0.1, 0.5),
    *(
        case(name, SEQUENCE)
        for name in ("Flatten", "Identity", "Masking", "ActivityRegularization")
    ),
    *(
        case(name, ROW, 0.5)
        for name in ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")
    ),
    case("RandomFlip", RGB),
    *(case(f"Random{name}", RGB, 0.2) for name in ("Rotation", "Zoom", "Contrast", "Brightness")),
    case("RandomTranslation", RGB, 0.1, 0.1),
    case("Reshape", SEQUENCE, (3, -1)),
    case("Permute", IMAGE, (3, 1, 2)),
    case("RepeatVector", ROW, 3),
    *(
        case(name, SEQUENCE, inputs=2)
        for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
    ),
    case("Dot", SEQUENCE, 2, True, inputs=2),
    case("Attention", SEQUENCE, True, inputs=2),
    case("AdditiveAttention", SEQUENCE, inputs=2),
    case("MultiHeadAttention", SEQUENCE, 2, 3, inputs=2, call=causal),
    case("MultiHeadAttention", (2, 3, 4), 2, 3, inputs=2, call=as_arguments),
    case("GroupQueryAttention", SEQUENCE, 3, 4, 2, inputs=2, call=as_arguments),
    case("MelSpectrogram", (64,), 16, 8, num_mel_bins=4),
    case("STFTSpectrogram", (64, 1), "log", 16, 8),
]


def layer_cases():
    for api_name, api in APIS.items():
        for one in LAYERS:
            if hasattr(api.layers, one[0]):
                yield pytest.param(api, *one, id=f"{api_name}-{one[0]}")


def check_model(api, build, shape, inputs=1):
    """The batch size is free."""
    make, shape, dtype = (floats, shape, "float32")
    if shape == "tokens":
        make, shape, dtype = (lambda *shape: ints(*shape, low=0, high=9)), (5,), "int32"
    xs = [api.Input(shape, dtype=dtype) for _ in range(inputs)]
    model = shake(api.Model(xs if inputs > 1 else xs[0], build(xs)))
    calls = [tuple(make(batch, *shape) for _ in xs) for batch in (2, 1)]
    check(export(model, *[spec(None, *shape, dtype=dtype)] * inputs), calls, tolerance=5e-4)


@pytest.mark.parametrize("api, name, shape, args, kwargs, inputs, call", list(layer_cases()))
def test_layer(api, name, shape, args, kwargs, inputs, call):
    layer = getattr(api.layers, name)(*args, **kwargs)
    call = call or (lambda layer, xs: layer(xs if inputs > 1 else xs[0]))
    check_model(api, lambda xs: call(layer, xs), shape, inputs)


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_wrappers(api):
    layers = api.layers
    normalized = layers.SpectralNormalization(layers.Dense(3))
    check_model(
        api, lambda xs: normalized(layers.TimeDistributed(layers.Conv1D(2, 3))(xs[0])), IMAGE
    )


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_every_activation(api):
    functions = {name: f for name, f in vars(api.activations).items() if callable(f)}
    plain = sorted(set(functions) - {"get", "serialize", "deserialize", "threshold"})
    assert "relu" in plain
    model = export(lambda x: {name: functions[name](x) for name in plain}, spec(5, 8))
    check(model, [floats(5, 8, scale=3)])
