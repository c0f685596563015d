"""Ops with a generator of their own, which are held to their distribution or their first draw."""

import numpy as np
import tensorflow as tf

from harness import check, convert, covers, export, floats, spec

raw = tf.raw_ops
COUNT = 20_000


def draws(function):
    """The results of two invocations that each ask for `COUNT` numbers."""
    converted = convert(export(lambda count: function([count]), spec(dtype=tf.int32)))
    first, second = (outputs["y0"] for outputs in converted.run([np.int32(COUNT)] * 2))
    assert first.shape == (COUNT,)
    assert (first != second).any()
    return first


@covers("RandomUniform", "RandomStandardNormal", "Multinomial")
def test_first_seeded_draw_is_tensorflows():
    def draw(x):
        seeds = {"seed": 3, "seed2": 5}
        return [
            raw.RandomUniform(shape=tf.shape(x, tf.int64), dtype=tf.float32, **seeds),
            raw.RandomStandardNormal(shape=[5], dtype=tf.float32, **seeds),
            raw.Multinomial(logits=x, num_samples=6, **seeds),
        ]

    # Our interpreter draws from a generator of its own.
    check(export(draw, spec(None, 4)), [floats(3, 4)], interpreted=False)


def test_equal_random_ops_stay_apart():
    assert (
        abs(draws(lambda shape: tf.random.normal(shape) - tf.random.normal(shape)).var() - 2) < 0.2
    )


def test_float16_uniform_stays_below_one():
    drawn = draws(lambda shape: tf.random.uniform(shape, dtype=tf.float16, seed=1))
    assert drawn.min() == 0
    assert 0.99 < drawn.max() < 1


@covers("RandomUniformInt")
def test_uniform_integers_fill_their_range():
    drawn = draws(lambda shape: tf.random.uniform(shape, -2, 3, tf.int32, seed=1))
    np.testing.assert_allclose(np.bincount(drawn + 2) / COUNT, [0.2] * 5, atol=0.02)
    wide = draws(lambda shape: tf.random.uniform(shape, 0, 2**50, tf.int64, seed=1))
    assert abs(wide.mean() / 2**50 - 0.5) < 0.02
    assert abs((wide % 2).mean() - 0.5) < 0.02


@covers("TruncatedNormal")
def test_truncated_normal_stays_within_two_deviations():
    drawn = draws(lambda shape: tf.random.truncated_normal(shape, seed=1))
    assert 1.99 < np.abs(drawn).max() < 2
    assert abs(drawn.std() - 0.8796) < 0.02


@covers("RandomShuffle")
def test_shuffle_is_a_permutation():
    drawn = draws(lambda shape: tf.random.shuffle(tf.range(shape[0]), seed=1))
    np.testing.assert_array_equal(np.sort(drawn), np.arange(COUNT))
    assert abs(np.corrcoef(drawn, np.arange(COUNT))[0, 1]) < 0.05
