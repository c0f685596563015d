"""Composites: annotations with a body, of which accelerators have kernels for some."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from jax import lax

import harness
import jax_harness
import runtime
import targets
from harness import floats, ints
from jax_harness import check, convert, export
from subcases import subtest

ATTENTION = "odml.scaled_dot_product_attention"


def attention(query, key, value, mask=0.0, *, scale=None, logit_cap=None):
    key, value = (x.repeat(query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = jnp.einsum("btnh,bsnh->bnts", query, key) * (scale or query.shape[3] ** -0.5)
    if logit_cap:
        scores = jnp.tanh(scores / logit_cap) * logit_cap
    return jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(scores + mask), value)


def rms_norm(x, scales=1.0, *, epsilon):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon) * scales


def composite(function, name, *weights, **attributes):
    return lambda *inputs: lax.composite(function, name)(*inputs, *weights, **attributes)


def only_fusion(converted):
    (fusion,) = converted.report["fusions"]
    return fusion


def heads(batch, count, shared, depth=8):
    return floats(batch, 5, count, depth), *(floats(batch, 7, shared, depth) for _ in "kv")


@pytest.mark.parametrize("target", ["interpreter", "compiled"])
@pytest.mark.parametrize(
    ("sizes", "mask", "attributes"),
    [
        ((2, 3, 3), None, {}),
        ((2, 4, 2), (2, 1, 5, 7), {"scale": 0.7}),
        ((1, 3, 1), (7,), {"logit_cap": 2}),
        ((1, 2, 2, 64), (1, 2, 5, 7), {}),
    ],
)
def test_attention_is_one_operator_for_xnnpack(sizes, mask, attributes, target):
    calls = [(*heads(*sizes), *([floats(*mask)] if mask else [])) for _ in range(2)]
    function = composite(attention, ATTENTION, **attributes)
    converted = check(function, calls, "--target", target, "--require-fusion")
    assert converted.operators["STABLEHLO_COMPOSITE"] == 1
    assert only_fusion(converted)["check"] == "agrees"
    assert converted.report["min_runtime_version"] == "2.17.0"
    for other in set(converted.report["runs_on"]) & set(targets.present()):
        with subtest(other):
            converted.matches_on(other, calls, jax_harness.results(function, calls))


def test_an_annotation_of_tensorflow_fuses_on_request():
    @tf.function(experimental_implements=ATTENTION)
    def annotated(query, key, value):
        weights = tf.nn.softmax(tf.einsum("btnh,bsnh->bnts", query, key) * 8**-0.5)
        return tf.einsum("bnts,bsnh->btnh", weights, value)

    model = harness.export(annotated, *[harness.spec(None, size, 3, 8) for size in (5, 7, 7)])
    calls = [heads(2, 3, 3), heads(1, 3, 3)]
    assert "--target compiled" in only_fusion(harness.check(model, calls))["reason"]
    compiled = "--target", "compiled"
    assert "dynamic dimensions" in only_fusion(harness.check(model, calls, *compiled))["reason"]
    pins = [f"--input-shape=x{n}=1,{size},3,8" for n, size in enumerate((5, 7, 7))]
    assert only_fusion(harness.check(model, calls[1:], *compiled, *pins))["check"] == "agrees"


@pytest.mark.parametrize(
    ("sizes", "flags", "reason"),
    [
        ((2, 3, 1), [], "only at a batch size of 1"),
        ((1, 2, 2), ["--target", "micro"], "only XNNPACK"),
        ((1, 2, 2), ["--portable"], "portable"),
    ],
)
def test_attention_is_decomposed_where_no_kernel_fits(sizes, flags, reason):
    converted = check(composite(attention, ATTENTION), [heads(*sizes)], *flags)
    assert "STABLEHLO_COMPOSITE" not in converted.operators
    assert reason in only_fusion(converted)["reason"]


@pytest.mark.parametrize("target", ["interpreter", "gpu"])
def test_a_norm_is_decomposed(target):
    norm = composite(rms_norm, "odml.rms_norm", floats(6), epsilon=1e-3)
    converted = check(norm, [floats(2, 5, 6)], "--target", target, "--require-fusion")
    assert "crashes" in only_fusion(converted)["reason"]


def test_the_gpu_still_crashes_on_a_composite():
    """Once this fails, the norms can be written as composites for it."""
    targets.need("gpu")
    call = heads(1, 2, 2)
    converted = convert(export(composite(attention, ATTENTION), call))
    assert (
        "gpu" not in converted.report["runs_on"] and "GPU accelerator crashes" in converted.summary
    )
    assert targets.run("gpu", converted.path, converted.named([call])).status < 0


@pytest.mark.parametrize("sizes", [(1, 2, 2), (1, 12, 12, 64)])
def test_an_untrue_composite_is_declined(sizes):
    converted = check(composite(partial(attention, scale=1.0), ATTENTION), [heads(*sizes)])
    assert (only_fusion(converted)["check"], only_fusion(converted)["fused"]) == ("differs", False)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_known_name_fuses_if_its_body_agrees(factor):
    def rows(table, ids):
        return jax.nn.one_hot(ids, len(table)) @ table * factor

    lookup = partial(lax.composite(rows, "my.embedding_matmul"), floats(300, 20))
    converted = check(lookup, [ints(4, low=-1, high=302)])
    assert only_fusion(converted)["check"] == ("agrees" if factor == 1 else "differs")
    assert ("EMBEDDING_LOOKUP" in converted.operators) == (factor == 1)


def test_each_call_has_its_own_attributes():
    scaled = lax.composite(lambda x, by, **_: x * by, "my.scale")

    def twice(x):
        return scaled(scaled(x, by=2.0, mode="up"), by=np.float32(0.25), axes=(0, 1))

    converted = check(twice, [floats(2, 3)])
    assert [(f["annotation"], f["fused"]) for f in converted.report["fusions"]] == [
        ("my.scale", False)
    ] * 2
    exported = export(twice, floats(2, 3))
    custom = convert(exported, "--custom-op", "my.scale")
    assert custom.operators == {"my.scale": 2}
    operators = runtime.read_model(custom.path).subgraphs[0].operators
    options = [flexbuffers.Loads(bytes(op.customOptions)) for op in operators]
    assert options == [{"by": 2.0, "mode": "up"}, {"by": 0.25, "axes": [0, 1]}]
    model = jax_harness.write(exported.mlir_module_serialized)
    harness.refused(model, "nothing that is annotated `my.shift`", "--custom-op", "my.shift")


def test_a_composite_can_ask_to_be_a_custom_operator():
    marked = composite(lambda x, **_: x + 1, "my.step", tfl_fusable_op=True)
    assert convert(export(marked, floats(3))).operators == {"my.step": 1}


def test_attention_that_clips_its_scores_is_not_fused():
    def clipped(query, key, value):
        scores = jnp.clip(jnp.einsum("bthd,bshd->bhts", query, key) * 8**-0.5, -50, 50)
        return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores), value)

    converted = check(composite(clipped, ATTENTION), [tuple(x * 10 for x in heads(1, 2, 2))])
    assert only_fusion(converted)["check"] == "differs"
