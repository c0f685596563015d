"""Mutable variables and lookup tables."""

import numpy as np
import pytest
import tensorflow as tf

from harness import call, check, covers, export, floats, ints, refused, save, scratch, spec, trace

Index = tf.lookup.TextFileIndex


def signatures(track, **functions):
    return save({key: trace(*parts) for key, parts in functions.items()}, track)


@covers("VarHandleOp", "ReadVariableOp", "AssignAddVariableOp", "AssignVariableOp")
def test_signatures_share_a_variable_that_one_of_them_writes():
    total, scale = tf.Variable(floats(3)), tf.Variable(floats(3))
    model = signatures(
        [total, scale],
        a_read=(lambda x: x * scale + total, spec(3)),
        add=(lambda x: total.assign_add(x).read_value(), spec(3)),
        swap=(lambda x: (total.read_value(), total.assign(x).read_value()), spec(3)),
    )
    keys = "a_read", "add", "add", "a_read", "swap", "a_read"
    converted = check(model, [call(key, x0=floats(3)) for key in keys])
    assert converted.operators["ASSIGN_VARIABLE"] == 3
    alone = check(model, [call("a_read", x0=floats(3))], "--signature", "a_read")
    # The GPU accelerator misreads a constant beside a vector, so both run at rank 4.
    assert alone.operators == {"MUL": 1, "ADD": 1, "RESHAPE": 2}


def test_only_writes_that_reach_an_output_are_kept():
    first, second, unread = (tf.Variable(1.0) for _ in range(3))

    def serve(x):
        y = x * second
        second.assign(first)
        first.assign_add(x)
        unread.assign_add(second)
        return y

    model = export(serve, spec(), track=[first, second, unread])
    # Each of the two is also assigned its first value.
    assert check(model, [floats() for _ in range(4)]).operators["ASSIGN_VARIABLE"] == 4


def test_reads_and_writes_keep_their_order():
    v, w = tf.Variable(floats(40)), tf.Variable(floats(40))

    def serve(x):
        before = v.read_value()
        v.assign(w * 2)
        between = v + x
        w.assign(before)
        v.assign(between * 3)
        return before - 1, between, v + w

    check(export(serve, spec(40), track=[v, w]), [floats(40) for _ in range(3)])


@covers("AssignSubVariableOp")
def test_writes_in_loops_and_branches_happen_even_if_no_result_needs_them():
    count = tf.Variable(100)

    @tf.function
    def serve(n):
        for i in tf.range(n):
            if i % 2 == 0:
                count.assign_sub(i)
        return count.read_value()

    check(export(serve, 1, track=count), [5, 0, 3, 40])


def test_a_write_behind_a_test_of_the_same_variable_is_seen():
    first, seen = tf.Variable(True), tf.Variable(0.0)

    @tf.function
    def serve(x):
        if not first:
            seen.assign_add(x)
        first.assign(False)
        return seen.read_value()

    check(export(serve, 1.0, track=[first, seen]), [1.0, 2.0, 3.0])


@covers("VariableShape", "VarIsInitializedOp")
def test_a_variable_may_change_its_size():
    log = tf.Variable(floats(1, 2), shape=[None, 2])

    def serve(x):
        log.assign(tf.concat([log, x], 0))
        return log * 2, tf.raw_ops.VariableShape(input=log.handle), log.is_initialized()

    check(export(serve, spec(None, 2), track=log), [floats(n, 2) for n in (1, 3, 2)])


SCATTERS = ["Update", "Add", "Sub", "Max", "Min"]


@covers(
    *(f"Resource{name}" for name in ("Gather", "GatherNd")),
    *(f"ResourceScatter{nd}{how}" for nd in ("", "Nd") for how in SCATTERS),
)
def test_rows_of_a_variable_are_read_and_written():
    table = tf.Variable(floats(6, 2))

    def serve(rows, x):
        table.scatter_update(tf.IndexedSlices(x, rows))
        table.scatter_add(tf.IndexedSlices(x * x, rows // 2))
        table.scatter_sub(tf.IndexedSlices(1.5, rows[:1]))
        table.scatter_nd_update([[0, 1]], x[0, :1])
        table.scatter_nd_add(rows[:, None], x)
        table.scatter_nd_sub(5 - rows[:, None], x)
        table.scatter_max(tf.IndexedSlices(x, rows // 3))
        table.scatter_min(tf.IndexedSlices(0.5, rows))
        table.scatter_nd_max(5 - rows[:, None], x)
        table.scatter_nd_min([[0, 1], [0, 1]], x[0])
        return table.read_value(), table.sparse_read(rows), table.gather_nd([[1, 1]])

    model = export(serve, ints(2), spec(2, 2), track=table)
    check(model, [(rows, floats(2, 2)) for rows in ([0, 1], [5, 2], [3, 4])])


@covers("ResourceStridedSliceAssign")
def test_a_slice_of_a_variable_is_written():
    cache, length = tf.Variable(floats(2, 6, 3)), tf.Variable(0)

    def serve(x):
        cache[:, length].assign(x)
        cache[1, ::-2, :1].assign(x[:1, :1] * [[1], [2], [3]])
        return cache[:, : length.assign_add(1)], cache.read_value()

    check(export(serve, spec(2, 3), track=[cache, length]), [floats(2, 3) for _ in range(4)])


def test_an_unsupported_write_is_never_dropped():
    v = tf.Variable(floats(3))

    def serve(x):
        v.scatter_mul(tf.IndexedSlices(x[:1], [0]))
        return x

    refused(export(serve, spec(3), track=v), "ResourceScatterMul is not supported")


WORDS = [b"red", "grün".encode(), b"", b"blue"]
NUMBERS = [7, -3, 2**31 - 1, 0]
KEYS = {
    "string": (WORDS, [[b"blue", b"pink", b""], [b"red", WORDS[1], b"RED"]]),
    "int64": (np.int64(NUMBERS), np.int64([[0, 8, -3], [2**31 - 1, -4, 7]])),
    "int32": (np.int32(NUMBERS), np.int32([[0, 8, -3], [2**31 - 1, -4, 7]])),
}
VALUES = {
    "string": (WORDS[::-1], b"none"),
    "int64": (np.int64([5, 6, 7, 2**40]), np.int64(-1)),
    "int32": (np.int32([5, 6, 7, 8]), np.int32(-1)),
    "float32": (np.float32([0.5, 1.5, 2.5, 3.5]), np.float32(-1)),
}


@pytest.mark.parametrize(
    ("key", "value"), [(k, v) for k in KEYS for v in VALUES if (k, v) != ("int32", "int64")]
)
@covers("HashTableV2", "LookupTableImportV2", "LookupTableFindV2", "LookupTableSizeV2")
def test_tables_of_each_type(key, value):
    (keys, wanted), (values, default) = KEYS[key], VALUES[value]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    model = export(lambda x: (table.lookup(x), table.size()), spec(None, 3, dtype=key), track=table)
    check(model, [wanted, wanted[:1], wanted])


@covers("InitializeTableV2")
def test_a_table_and_a_variable_serve_two_signatures():
    class Initializer(tf.lookup.KeyValueTensorInitializer):
        def initialize(self, table):
            handle = table.resource_handle
            return tf.raw_ops.InitializeTableV2(
                table_handle=handle, keys=self._keys, values=self._values
            )

    table = tf.lookup.StaticHashTable(Initializer(WORDS, np.int64([1, 2, 3, 4])), -1)
    total = tf.Variable(np.int64(0))
    words = spec(2, dtype=tf.string)
    model = signatures(
        [table, total],
        find=(lambda x: table.lookup(x) + total, words),
        count=(lambda x: total.assign_add(table.lookup(x)[0]).read_value(), words),
    )
    check(model, [call(key, x0=[b"blue", b"x"]) for key in ("count", "find", "count", "find")])


def from_file(text, *layout, default=-1, **options):
    path = scratch() / "vocabulary.txt"
    path.write_bytes(text)
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(path), *layout, **options), default
    )
    return export(table.lookup, spec(None, dtype=table.key_dtype), track=table)


@pytest.mark.parametrize("text", [b"a\nb c\nd\n", b"a\r\nb c\r\nd", b"\xef\xbb\xbfa\nb c\nd"])
@covers("InitializeTableFromTextFileV2")
def test_a_vocabulary_file_is_read_as_tensorflow_reads_it(text):
    model = from_file(
        text, tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER, value_index_offset=2
    )
    check(model, [[b"d", b"a", b"b c", b"b", b"a\r"]])
    model = from_file(
        text, tf.int64, Index.LINE_NUMBER, tf.string, Index.WHOLE_LINE, default="?", vocab_size=2
    )
    check(model, [np.int64([2, 0, 1])])


def test_columns_of_a_vocabulary_file():
    model = from_file(b"x,a,0.5\ny,b,-2e1\n", tf.string, 1, tf.float32, 2, delimiter=",")
    check(model, [[b"b", b"x", b"a"]])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"a\t1\n\nb\t2\n", "line 2 is empty"),
        (b"a\t1\nb\n", "line 2 has no column 1"),
        (b"a\tone\n", "line 1 is not of type int64"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    ],
)
def test_a_damaged_vocabulary_file_is_named(damage, cause):
    model = from_file(b"a\t1\n", tf.string, 0, tf.int64, 1)
    (model / "assets/vocabulary.txt").write_bytes(damage)
    assert "vocabulary.txt" in refused(model, cause)


def test_a_mutable_table_is_refused():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    refused(export(table.lookup, [b"a"], track=table), "StaticHashTable")
