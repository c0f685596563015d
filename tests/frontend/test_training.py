"""A `train` signature beside `infer`. The weights after several steps must be TensorFlow's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import harness
from harness import call, check, covers, floats, ints, refused, save, spec, trace, uniform

raw = tf.raw_ops


def trainer(model, optimizer, loss, x, y):
    """Saves `train`, and `infer`, which also returns the weights."""
    optimizer.build(model.trainable_variables)

    def train(x, y):
        with tf.GradientTape() as tape:
            value = loss(y, model(x, training=True))
        gradients = tape.gradient(value, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return value

    signatures = {
        "train": trace(train, x, y),
        "infer": trace(lambda x: [model(x), *map(tf.convert_to_tensor, model.weights)], x),
    }
    return save(signatures, [variable for f in signatures.values() for variable in f.variables])


def steps(*batches):
    look = call("infer", x0=batches[0][0])
    return [look, *(call("train", x0=x, x1=y) for x, y in batches), look]


def image_model(library):
    layers = library.layers
    x = library.Input((9, 8, 2))
    y = layers.Conv2D(4, 3, strides=2, use_bias=False)(layers.ZeroPadding2D(1)(x))
    y = layers.LeakyReLU()(layers.BatchNormalization()(y))
    y = layers.DepthwiseConv2D(3, padding="same", activation="swish")(y) + y
    pools = [layers.MaxPooling2D(padding="same")(y), layers.AveragePooling2D(3, 2, "same")(y)]
    y = layers.Cropping2D(((1, 0), (0, 0)))(layers.Concatenate()(pools))
    return library.Model(x, layers.Dense(3)(layers.GlobalAveragePooling2D()(y)))


def text_model(library):
    layers = library.layers
    x = library.Input((5,), dtype="int32")
    y = layers.Conv1D(4, 2, activation="gelu")(layers.Embedding(11, 4)(x))
    y = layers.LayerNormalization()(y)[:, -1]
    # Only Keras 3 draws its masks from a seed that the model holds.
    y = layers.Dropout(0.25 if library is keras else 0.0)(y)
    return library.Model(x, layers.Dense(1, "sigmoid")(y))


@pytest.mark.parametrize(
    ("library", "name", "batch"), [(keras, "SGD", 3), (tf_keras, "Adam", None)]
)
def test_an_image_classifier(library, name, batch):
    optimizer = getattr(library.optimizers, name)(0.02)
    loss = library.losses.SparseCategoricalCrossentropy(from_logits=True)
    specs = spec(batch, 9, 8, 2), spec(batch, dtype=tf.int32)
    model = trainer(harness.shake(image_model(library)), optimizer, loss, *specs)
    sizes = [batch or size for size in (4, 2, 5)]
    check(model, steps(*((floats(n, 9, 8, 2), ints(n, low=0, high=3)) for n in sizes)))


@pytest.mark.parametrize(("library", "name"), [(keras, "Adam"), (tf_keras, "SGD")])
def test_a_text_classifier(library, name):
    optimizer = getattr(library.optimizers, name)(0.02)
    specs = spec(None, 5, dtype=tf.int32), spec(None, 1)
    loss = library.losses.BinaryCrossentropy()
    model = trainer(harness.shake(text_model(library)), optimizer, loss, *specs)
    check(model, steps(*((ints(n, 5, low=0, high=11), uniform(n, 1)) for n in (4, 1, 3))))


ADAM = {"beta1_power": 0.8, "beta1": 0.9, "beta2": 0.95, "epsilon": 0.01}
RMS = {"rho": 0.9, "momentum": 0.5, "epsilon": 0.01}
# The slots and the settings of each op.
OPTIMIZERS = [
    ("GradientDescent", "", {}),
    ("Momentum", "accum", {"momentum": 0.9}),
    ("Momentum", "accum", {"momentum": 0.9, "use_nesterov": True}),
    ("KerasMomentum", "accum", {"momentum": 0.9}),
    ("KerasMomentum", "accum", {"momentum": 0.9, "use_nesterov": True}),
    ("Adam", "m v", ADAM | {"beta2_power": 0.7}),
    ("Adam", "m v", ADAM | {"beta2_power": 0.7, "use_nesterov": True}),
    ("AdamWithAmsgrad", "m v vhat", ADAM | {"beta2_power": 0.7}),
    ("AdaMax", "m v", ADAM),
    ("Adagrad", "accum", {}),
    ("AdagradV2", "accum", {"epsilon": 0.01, "update_slots": False}),
    ("Adadelta", "accum accum_update", {"rho": 0.9, "epsilon": 0.01}),
    ("RMSProp", "ms mom", RMS),
    ("CenteredRMSProp", "mg ms mom", RMS),
]
STEPS = [
    (op, slots.split(), settings | {"alpha" if name == "GradientDescent" else "lr": 0.1})
    for name, slots, settings in OPTIMIZERS
    for op in (f"ResourceApply{name}", f"ResourceSparseApply{name}")
    if hasattr(raw, op)
]


@covers("DisableCopyOnRead", *(op for op, _, _ in STEPS))
def test_fused_optimizer_steps():
    # A mean square must be larger than the square of the mean.
    states = [
        {slot: tf.Variable(uniform(4, 2) + (slot == "ms")) for slot in ["var", *slots]}
        for _, slots, _ in STEPS
    ]

    def train(gradient, ids):
        rows, _ = tf.unique(ids)
        raw.DisableCopyOnRead(resource=states[0]["var"].handle)
        for (op, _, settings), state in zip(STEPS, states, strict=True):
            given = {"delta" if "Descent" in op else "grad": gradient}
            if "Sparse" in op:
                given = {"grad": tf.gather(gradient, rows), "indices": rows}
            getattr(raw, op)(**{k: v.handle for k, v in state.items()}, **settings, **given)
        return [v.read_value() for v in tf.nest.flatten(states)]

    model = harness.export(train, spec(4, 2), spec(3, dtype=tf.int32), track=states)
    check(model, [(floats(4, 2), np.int32(ids)) for ids in ([3, 0, 3], [1, 2, 0])])


def test_a_sparse_step_needs_distinct_rows():
    weights, sums = tf.Variable(floats(4, 2)), tf.Variable(uniform(4, 2))

    def train(gradient, ids):
        raw.ResourceSparseApplyAdagrad(
            var=weights.handle, accum=sums.handle, lr=0.1, grad=gradient, indices=ids
        )
        return weights.read_value()

    specs = spec(3, 2), spec(3, dtype=tf.int32)
    refused(harness.export(train, *specs, track=[weights, sums]), "the indices may repeat")


def test_float64_variables_train_in_float32():
    weights = tf.Variable(floats(3, 2, dtype="float64"))

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.tanh(x @ weights) ** 2)
        return weights.assign_sub(0.1 * tape.gradient(loss, weights))

    model = harness.export(train, spec(None, 3, dtype=tf.float64), track=weights)
    refused(model, "--float64-as-float32")
    check(model, [floats(n, 3, dtype="float64") for n in (2, 4)], "--float64-as-float32")


def test_checkpoint_ops_show_what_to_export_instead():
    weights = tf.Variable(floats(2))

    def store(path):
        raw.Save(filename=path, tensor_names=["w"], data=[weights.read_value()])
        return path

    def load(path):
        return weights.assign(raw.Restore(file_pattern=path, tensor_name="w", dt=tf.float32))

    path = spec(dtype=tf.string)
    model = save({"save": trace(store, path), "restore": trace(load, path)}, weights)
    error = refused(model, "Save is not supported")
    assert "Restore is not supported" in error
    assert "def save()" in error and "def restore(" in error


def test_a_missing_gradient_does_not_blame_the_signature():
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.local_response_normalization(x)
        return tape.gradient(y, x)

    assert "for inference" not in refused(
        harness.export(gradient, spec(1, 2, 2, 3)), "freeze the layers"
    )


@pytest.mark.parametrize(("library", "batch"), [(keras, None), (tf_keras, 2)])
def test_layers_in_front_of_recurrent_ones(library, batch):
    layers = library.layers
    x = library.Input((4,), dtype="int32")
    y = layers.GRU(3, return_sequences=True)(layers.Embedding(6, 3, mask_zero=True)(x))
    model = library.Model(x, layers.Dense(1)(layers.LSTM(2)(y)))
    specs = spec(batch, 4, dtype=tf.int32), spec(batch, 1)
    saved = trainer(model, library.optimizers.SGD(0.5), library.losses.MeanSquaredError(), *specs)
    batches = [(ints(2, 4, low=0, high=6), floats(2, 1)) for _ in range(2)]
    check(saved, steps(*batches), interpreted=False)
