"""Ops that pass values on, calls, control flow, optionals and lists."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as xla

from harness import floats, ints
from sweep import row

raw = tf.raw_ops
F32 = tf.float32
ANY = {"element_shape": -1, "element_dtype": F32}


def listed(x):
    return raw.TensorListFromTensor(tensor=x, element_shape=-1)


def stacked(handle, dtype=F32):
    return raw.TensorListStack(input_handle=handle, element_shape=-1, element_dtype=dtype)


def reserve(count, shape=-1, dtype=F32):
    return raw.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=dtype)


def put(handle, index, item, grow=False):
    return raw.TensorListSetItem(
        input_handle=handle, index=index, item=item, resize_if_index_out_of_bounds=grow
    )


def get(handle, index):
    return raw.TensorListGetItem(input_handle=handle, index=index, **ANY)


def second_of_two(x):
    return stacked(put(reserve(2, dtype=x.dtype), 1, x), x.dtype)


def pushed(*items):
    handle = raw.EmptyTensorList(max_num_elements=-1, **ANY)
    for item in items:
        handle = raw.TensorListPushBack(input_handle=handle, tensor=item)
    return handle


def popped(x):
    rest, last = raw.TensorListPopBack(input_handle=listed(x), **ANY)
    return stacked(rest), last


def joined(*items):
    leading = np.zeros(0, np.int64)
    return raw.TensorListConcatV2(input_handle=pushed(*items), leading_dims=leading, **ANY)


def resized(x, count):
    return stacked(raw.TensorListResize(input_handle=listed(x), size=count))


def checked(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 1e9), tf.print(x), tf.no_op()]):
        return tf.identity(x)


def optional(x):
    some, none = raw.OptionalFromValue(components=[x, x * 2]), raw.OptionalNone()
    values = raw.OptionalGetValue(optional=some, output_types=[F32] * 2, output_shapes=[None] * 2)
    return values, raw.OptionalHasValue(optional=some), raw.OptionalHasValue(optional=none)


def stateful(function):
    """The same function with a check in it, for which TensorFlow uses its stateful ops."""

    def run(*args):
        raw.Assert(condition=True, data=[0])
        return function(*args)

    return run


def case(index, x, wrap=lambda f: f):
    return tf.switch_case(index, [wrap(lambda k=k: x * k) for k in (2.0, 3.0, 5.0, 7.0, 11.0)])


def doubled(x, count, wrap=lambda f: f):
    return tf.while_loop(lambda i, _: i < count, wrap(lambda i, x: (i + 1, x * 2)), (0, x))


X = floats(3, 2)
LONGER = {"shapes": [[None, 2]], "more": [(floats(5, 2),)]}
INDICES = {"more": [(n, X) for n in (-1, 0, 1, 2, 4, 5)]}

ROWS = [
    row("Const", lambda x: (x, tf.constant([[1, 2]]), tf.constant("a")), X),
    row("Identity", tf.identity, X, **LONGER),
    row("Identity", lambda x: (tf.identity(x), x, x), [b"a", b"bc"]),
    row("IdentityN", lambda x, y: tf.identity_n([y, x]), X, ints(2)),
    row("Snapshot", lambda x: raw.Snapshot(input=x), X),
    row("StopGradient", tf.stop_gradient, X),
    row("PreventGradient", lambda x: raw.PreventGradient(input=x), X),
    row("GuaranteeConst", tf.guarantee_const, X),
    row("PlaceholderWithDefault", lambda x: raw.PlaceholderWithDefault(input=x, shape=None), X),
    row("XlaSharding", lambda x: xla.xla_sharding(x), X),
    row("CheckNumerics", lambda x: tf.debugging.check_numerics(x, "x"), X),
    row("Print", lambda x: raw.Print(input=x, data=[x], first_n=0), X),
    row("Assert PrintV2 NoOp", checked, X),
    row("EnsureShape", lambda x: tf.unstack(tf.ensure_shape(x, [3, 2])), X, shapes=[[None, None]]),
    row("EnsureShape", lambda x: tf.ensure_shape(x, [None, 2]) + 1, X, **LONGER),
    row("ToBool", lambda x: raw.ToBool(input=x), 2.0, more=[(0.0,)]),
    row("ToBool", lambda x: raw.ToBool(input=x), X, shapes=[[None, 2]], more=[(floats(0, 2),)]),
    row("DeviceIndex", lambda x: x + raw.DeviceIndex(device_names=["GPU", "CPU"]), ints(2)),
    row("OptionalFromValue OptionalNone OptionalGetValue OptionalHasValue", optional, X),
    row("PartitionedCall", lambda x: [tf.function(tf.tanh)(y) for y in (x, x[0])], X),
    row("StatefulPartitionedCall", lambda x: tf.function(stateful(tf.tanh))(x), X),
    row("StatelessIf", lambda p, x: tf.cond(p, lambda: x, lambda: -x), True, X, more=[(False, X)]),
    row("If", lambda p, x: tf.cond(p, stateful(lambda: x), lambda: -x), False, X, more=[(True, X)]),
    row("StatelessCase", case, 3, X, **INDICES),
    row("Case", lambda n, x: case(n, x, stateful), 3, X, **INDICES),
    row("StatelessWhile", doubled, X, 3, more=[(X, 0), (X, -2), (X, 1)]),
    row("While", lambda x, n: doubled(x, n, stateful), X, 3),
    row("TensorListFromTensor TensorListStack", lambda x: stacked(listed(x)), X, **LONGER),
    row("TensorListGetItem", lambda x, i: get(listed(x), i), X, 1, more=[(X, 2)]),
    row("TensorListReserve", lambda x: stacked(reserve(3, [2])) + x, X),
    row("TensorListSetItem", lambda x, i: stacked(put(reserve(4), i, x)), X, 1, more=[(X, 3)]),
    row("TensorListSetItem", second_of_two, X, **LONGER),
    *(row("TensorListSetItem", second_of_two, X.astype(t)) for t in (bool, "int64", "float16")),
    row(
        "TensorListSetItem",
        lambda x, i: stacked(put(listed(x), i, x[0], True)),
        X,
        5,
        more=[(X, 1)],
    ),
    row("TensorListSetItem", lambda x, i: get(put(listed(x), 1, x[:, 0]), i), X, 1, more=[(X, 0)]),
    row("EmptyTensorList TensorListPushBack", lambda x: stacked(pushed(x, -x)), X, **LONGER),
    row("TensorListPopBack", popped, X, **LONGER),
    row("TensorListConcatV2", lambda x: joined(x, -x), X, **LONGER),
    row("TensorListConcatV2", lambda x: joined(x[:1], x, x[1:]), X, **LONGER),
    row(
        "TensorListConcat",
        lambda x: raw.TensorListConcat(input_handle=pushed(x, x[1:]), element_dtype=F32),
        X,
    ),
    row("TensorListResize", resized, X, 2, more=[(X, 3), (X, 6)]),
    row("TensorListLength", lambda x: raw.TensorListLength(input_handle=listed(x)), X, **LONGER),
    row(
        "TensorListElementShape",
        lambda x: (
            x + raw.TensorListElementShape(input_handle=reserve(1, [4, -1]), shape_type="int32")
        ),
        ints(2),
    ),
    row(
        "TensorListGather",
        lambda x, i: raw.TensorListGather(input_handle=listed(x), indices=i, **ANY),
        X,
        [2, 0, 2, 1],
    ),
    row(
        "TensorListScatter",
        lambda x, i: stacked(raw.TensorListScatter(tensor=x, indices=i, element_shape=[2])),
        X,
        [4, 0, 2],
    ),
    row(
        "TensorListScatterV2",
        lambda x: stacked(
            raw.TensorListScatterV2(tensor=x, indices=[0, 1, 2], element_shape=[2], num_elements=5)
        ),
        X,
    ),
    row(
        "TensorListScatterIntoExistingList",
        lambda x, i: stacked(
            raw.TensorListScatterIntoExistingList(input_handle=listed(x), tensor=-x[:2], indices=i)
        ),
        X,
        [2, 0],
    ),
    row(
        "TensorListSplit",
        lambda x: stacked(raw.TensorListSplit(tensor=x, element_shape=-1, lengths=[2, 2, 2])),
        floats(6, 2),
    ),
]
