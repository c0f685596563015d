"""A tiny use of each Keras layer and activation, recurrent layers aside."""

import keras
import pytest
import tf_keras

from harness import check, export, floats, ints, shake, spec

APIS = {"keras2": tf_keras, "keras3": keras}
ROW, SEQUENCE, IMAGE, VOLUME = (4,), (6, 4), (6, 8, 4), (4, 6, 4, 2)
RGB, TOKENS = (6, 8, 3), (5,)
# It takes its InputSpec from whichever Keras `tf.keras` is, which here is Keras 3.
UNBUILDABLE = tf_keras, "SpectralNormalization"
BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}


def case(name, shape, *args, call=lambda layer, xs: layer(xs[0]), **kwargs):
    """An argument that is a function gets the Keras package, to make a layer to wrap."""
    return name, shape, args, kwargs, call


def as_list(layer, xs):
    return layer(xs)


def as_arguments(layer, xs):
    return layer(*xs)


def inferring(layer, xs):
    return layer(xs[0], training=False)


def causal(layer, xs):
    return layer(*xs, use_causal_mask=True)


LAYERS = [
    case("Dense", SEQUENCE, 3, "relu"),
    case("EinsumDense", SEQUENCE, "abc,cde->abde", (None, 2, 3), bias_axes="de"),
    case("Embedding", TOKENS, 9, 3, mask_zero=True),
    case("CategoryEncoding", TOKENS, 9, "multi_hot"),
    case("CategoryEncoding", TOKENS, 9, "count"),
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
    case("Conv2DTranspose", IMAGE, 3, 3, 2, "same", output_padding=1),
    case("DepthwiseConv1D", SEQUENCE, 2, depth_multiplier=2, dilation_rate=2),
    case("DepthwiseConv2D", IMAGE, 3, 2, "same"),
    case("SeparableConv1D", SEQUENCE, 3, 2),
    case("SeparableConv2D", IMAGE, 3, 2, depth_multiplier=2, dilation_rate=2),
    case("LocallyConnected1D", SEQUENCE, 3, 2),
    case("LocallyConnected2D", IMAGE, 3, (5, 7)),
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
    *(
        case(name, RGB, call=inferring)
        for name in ("RandomFlip", "RandomGrayscale", "RandomInvert")
    ),
    *(
        case(f"Random{name}", RGB, 0.2, call=inferring)
        for name in ("Rotation", "Zoom", "Contrast", "Brightness")
    ),
    case("RandomTranslation", RGB, 0.1, 0.1, call=inferring),
    case("Solarization", RGB, 0.1, 0.2, (-4, 4), call=inferring),
    case("AutoContrast", RGB, (-3, 3)),
    case("TimeDistributed", IMAGE, lambda api: api.layers.Conv1D(2, 3)),
    case("SpectralNormalization", ROW, lambda api: api.layers.Dense(3)),
    case("ReversibleEmbedding", TOKENS, 9, 3),
    case("TernaryDense", ROW, 3),
    case("Reshape", SEQUENCE, (3, -1)),
    case("Permute", IMAGE, (3, 1, 2)),
    case("RepeatVector", ROW, 3),
    *(
        case(name, SEQUENCE, call=as_list)
        for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
    ),
    case("Dot", SEQUENCE, 2, True, call=as_list),
    case("Attention", SEQUENCE, True, call=as_list),
    case("AdditiveAttention", SEQUENCE, call=as_list),
    case("MultiHeadAttention", SEQUENCE, 2, 3, call=causal),
    case("MultiHeadAttention", IMAGE, 2, 3, call=as_arguments),
    case("GroupQueryAttention", SEQUENCE, 3, 4, 2, call=as_arguments),
    case("MelSpectrogram", (64,), 16, 8, num_mel_bins=4),
    case("STFTSpectrogram", (64, 1), "log", 16, 8),
]


@pytest.mark.parametrize("shape", dict.fromkeys(one[1] for one in LAYERS), ids=str)
@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_layers(api, shape):
    """Layers with one input shape share a model, as exporting is slow. The batch dimension is dynamic."""
    dtype = "int32" if shape == TOKENS else "float32"
    xs = [api.Input(shape, dtype=dtype) for _ in range(2)]
    outputs = {"second_input": api.layers.Identity()(xs[1])}
    for index, (name, own_shape, args, kwargs, call) in enumerate(LAYERS):
        if own_shape == shape and hasattr(api.layers, name) and (api, name) != UNBUILDABLE:
            args = [arg(api) if callable(arg) else arg for arg in args]
            outputs[f"{name}_{index}"] = call(getattr(api.layers, name)(*args, **kwargs), xs)

    def make(batch):
        return ints(batch, *shape, low=0, high=9) if shape == TOKENS else floats(batch, *shape)

    model = export(shake(api.Model(xs, outputs)), *[spec(None, *shape, dtype=dtype)] * 2)
    check(model, [(make(batch), make(batch)) for batch in (2, 1)], tolerance=5e-4)


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_every_activation(api):
    functions = {name: f for name, f in vars(api.activations).items() if callable(f)}
    plain = sorted(set(functions) - {"get", "serialize", "deserialize", "threshold"})
    assert "relu" in plain
    model = export(lambda x: {name: functions[name](x) for name in plain}, spec(5, 8))
    check(model, [floats(5, 8, scale=3)])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_mixed_precision(api, policy):
    layers = api.layers
    x = api.Input(IMAGE)
    y = layers.BatchNormalization(dtype=policy)(layers.Conv2D(4, 3, dtype=policy)(x))
    y = layers.MaxPooling2D(dtype=policy)(layers.ReLU(dtype=policy)(y))
    y = layers.Dense(3, "gelu", dtype=policy)(layers.Flatten(dtype=policy)(y))
    model = shake(api.Model(x, layers.Softmax(dtype="float32")(y)))
    check(export(model), [floats(2, *IMAGE)], tolerance=5e-3 if policy == "mixed_float16" else 4e-2)
