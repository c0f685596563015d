"""MatMul, BatchMatMul and Einsum."""

import tensorflow as tf

from harness import complexes, floats, ints
from sweep import row

raw = tf.raw_ops
W, W3 = floats(4, 5), floats(4, 2, 3)
DENSE = {"FULLY_CONNECTED": 1}


def batched(op, x, y, *, options=None, **attrs):
    return row(op, lambda x, y: getattr(raw, op)(x=x, y=y, **attrs), x, y, **options or {})


def einsum(equation, *shapes, make=floats, dynamic=False, **options):
    """With `dynamic`, every dimension is dynamic, and a second call makes those above 1 larger."""
    if dynamic:
        options["shapes"] = [[None] * len(shape) for shape in shapes]
        options["more"] = [tuple(make(*(n + (n > 1) for n in shape)) for shape in shapes)]
    inputs = [make(*shape) for shape in shapes]
    return row("Einsum", lambda *xs: raw.Einsum(inputs=xs, equation=equation), *inputs, **options)


def half(*shape):
    return floats(*shape, dtype="float16")


ROWS = [
    row("MatMul", tf.matmul, floats(3, 4), W, operators={"BATCH_MATMUL": 1}, folds=True),
    row("MatMul", lambda a, b: tf.matmul(a, b, True, True), floats(4, 3), floats(5, 4), folds=True),
    row(
        "MatMul",
        lambda x: x @ W,
        floats(3, 4),
        shapes=[[None, 4]],
        more=[floats(1, 4)],
        operators=DENSE,
    ),
    row("MatMul", lambda x: tf.matmul(x, W.T, True, True), floats(4, 3)),
    row("MatMul", lambda x: tf.matmul(W, x), floats(5, 2)),
    row("MatMul", tf.matmul, ints(3, 4), ints(4, 2), folds=True),
    row("MatMul", tf.matmul, ints(3, 4, dtype="int64"), ints(4, 2, dtype="int64")),
    row("MatMul", lambda x: x @ W.astype("float16"), half(3, 4), tolerance=4e-3),
    row("MatMul", tf.matmul, floats(3, 0), floats(0, 2)),
    row(
        "MatMul",
        tf.matmul,
        floats(2, 2, dtype="float64"),
        floats(2, 2, dtype="float64"),
        refused="float64",
    ),
    row("MatMul", tf.matmul, complexes(2, 3), complexes(3, 2)),
    batched("BatchMatMul", floats(2, 4, 3), floats(2, 4, 5), adj_x=True),
    batched("BatchMatMulV2", floats(2, 1, 3, 4), floats(3, 5, 4), adj_y=True),
    batched("BatchMatMulV2", floats(2, 3, 3, 4), floats(2, 1, 4, 5)),
    batched("BatchMatMulV2", floats(3, 4), floats(2, 1, 4, 5)),
    batched("BatchMatMulV2", floats(2, 1, 3, 1, 2, 4), floats(2, 1, 2, 4, 3)),
    batched("BatchMatMulV2", ints(2, 4, 3), ints(1, 5, 4), adj_x=True, adj_y=True),
    batched(
        "BatchMatMulV2", complexes(2, 2), complexes(2, 2), adj_x=True, options={"refused": "adj_x"}
    ),
    batched(
        "BatchMatMulV2",
        floats(2, 3, 4),
        floats(1, 4, 5),
        options={"shapes": [[None] * 3] * 2, "more": [(floats(1, 2, 6), floats(3, 6, 1))]},
    ),
    row("BatchMatMulV2", lambda x: x @ W[None], floats(2, 3, 4), operators=DENSE),
    row("BatchMatMulV2", lambda x: x @ W, floats(2, 1, 2, 1, 2, 3, 4)),
    batched(
        "BatchMatMulV3", ints(2, 3, 4, dtype="int8"), ints(2, 4, 2, dtype="int8"), Tout=tf.int32
    ),
    batched("BatchMatMulV3", floats(2, 3, 4), floats(2, 4, 2), Tout=tf.float32),
    einsum("bij,bkj->bik", (2, 3, 4), (2, 5, 4), operators={"BATCH_MATMUL": 1}),
    einsum("bji,bjk->bki", (2, 4, 3), (2, 4, 5), operators={"BATCH_MATMUL": 1}),
    einsum("aecd,abcd->acbe", (2, 5, 3, 4), (2, 6, 3, 4), dynamic=True),
    einsum("abcd,dbe->eca", (2, 3, 4, 5), (5, 3, 2), dynamic=True),
    einsum("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
    einsum("i...j,j...->...i", (3, 2, 4), (4, 5, 1), dynamic=True),
    einsum("i,i->", (4,), (4,)),
    einsum("ab,c->cab", (2, 3), (4,), make=ints),
    einsum("abx,bcy->ac", (2, 3, 2), (3, 4, 3), make=ints),
    einsum("abcdxy,abcdyz->abcdxz", (2, 2, 1, 2, 3, 4), (2, 2, 1, 2, 4, 2)),
    einsum(",ab->ba", (), (2, 3)),
    einsum("abc->ca", (2, 3, 4), folds=True),
    einsum("iji->j", (3, 2, 3), dynamic=True),
    einsum("iii,ij->ji", (3, 3, 3), (3, 2)),
    einsum("ij->iji", (3, 2)),
    row(
        "Einsum",
        lambda x: tf.einsum("abc,cde->abde", x, W3),
        floats(2, 3, 4),
        operators=DENSE | {"RESHAPE": 1},
    ),
    row(
        "Einsum",
        lambda x: tf.einsum("ecd,abcd->abe", W3, x),
        floats(2, 5, 2, 3),
        operators=DENSE | {"RESHAPE": 1},
    ),
    row("Cross", tf.linalg.cross, floats(3), floats(3), folds=True),
    row(
        "Cross",
        tf.linalg.cross,
        *(ints(2, 4, 3), ints(2, 4, 3)),
        shapes=[[None, 4, 3]] * 2,
        more=[(ints(5, 4, 3), ints(5, 4, 3))],
    ),
]
