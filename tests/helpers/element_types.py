"""Rows that send one tensor of each element type through an op that only moves elements."""

import numpy as np
import tensorflow as tf

from harness import bools, complexes, floats, ints
from sweep import row

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def words(*shape):
    return np.vectorize(lambda n: b"w" * (n % 3) + b"%d" % n, [object])(
        ints(*shape, low=0, high=99)
    )


def samples(*shape):
    """One tensor of each type that the interpreter can take as an input, by the type's name."""
    numbers = {name: floats(*shape, dtype=name) for name in ["float16", "float32", "float64"]}
    for name in INTEGERS:
        limits = np.iinfo(name)
        numbers[name] = ints(*shape, low=limits.min // 2, high=limits.max // 2, dtype=name)
    return numbers | {
        "bool": bools(*shape),
        "complex64": complexes(*shape),
        "string": words(*shape),
    }


def every_type(ops, function, *shape, without=""):
    """One row for all types. bfloat16 is made inside the model, as NumPy does not have it."""
    inputs = [x for name, x in samples(*shape).items() if name not in without.split()]

    def apply(first, *others):
        results = [function(x) for x in others]
        if "bfloat16" not in without.split():
            narrow = tf.nest.flatten(function(tf.cast(first, tf.bfloat16)))
            results += [tf.cast(y, tf.float32) for y in narrow]
        return results

    return row(ops, apply, ints(*shape).astype("float32"), *inputs)


def resized(ops, function, *shapes, make=floats, **options):
    """A row for one input that takes each of the `shapes` in turn. Axes that differ are dynamic."""
    spec = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    first, *more = (make(*shape) for shape in shapes)
    return row(ops, function, first, shapes=[spec], more=more, **options)
