//! Calls, control flow, checks and tokens, and the ops that are left out.

use crate::frontend::lower::source_op::{Args, Control, SourceOp, control, left_out, multi, op};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Result, bail, error};

const DEVICES: &str =
    "It talks to other devices. Export the function for one device, without pmap or shard_map.";
const HOST: &str = "It talks to the host. Remove callbacks and debug prints.";
const RANDOM: &str = "Its numbers depend on the device. Use jax.random with its default keys.";
const GRADIENT: &str = "It is part of training. Export the function for inference.";
const TUPLES: &str = "Tuples are not read. JAX writes none.";
const QUANTIZED: &str = "Export the float model, and convert it with --quantize.";

pub const ENTRIES: &[SourceOp] = &[
    passes("builtin.unrealized_conversion_cast"),
    passes("custom_call @Sharding"),
    SourceOp { effect: true, ..multi("custom_call @shape_assertion", shape_assertion) }
        .note("Checked at conversion where the sizes are known, and not at run time."),
    control("func.call", Control::Call),
    passes("sdy.sharding_constraint"),
    op("stablehlo.after_all", token),
    control("stablehlo.case", Control::Case),
    control("stablehlo.composite", Control::Call)
        .note("An annotation, which is fused or else converted as its decomposition."),
    op("stablehlo.create_token", token),
    control("stablehlo.if", Control::If),
    passes("stablehlo.optimization_barrier"),
    control("stablehlo.while", Control::While),
    left_out(
        "custom_call @tf.call_tf_function",
        "It calls TensorFlow from JAX. Call that function outside of jax2tf.convert.",
    ),
    left_out(
        super::UNKNOWN_PLATFORM,
        "The module computes differently on each of its platforms, and none is known to be the CPU. \
         Export it with platforms=['cpu'], or name its platforms in their order with --platforms.",
    ),
    left_out("stablehlo.all_gather", DEVICES),
    left_out("stablehlo.all_reduce", DEVICES),
    left_out("stablehlo.all_to_all", DEVICES),
    left_out("stablehlo.batch_norm_grad", GRADIENT),
    left_out("stablehlo.batch_norm_training", GRADIENT),
    left_out("stablehlo.collective_permute", DEVICES),
    left_out("stablehlo.get_tuple_element", TUPLES),
    left_out("stablehlo.infeed", HOST),
    left_out("stablehlo.outfeed", HOST),
    left_out("stablehlo.recv", HOST),
    left_out("stablehlo.reduce_scatter", DEVICES),
    left_out("stablehlo.rng", RANDOM),
    left_out("stablehlo.rng_bit_generator", RANDOM),
    left_out("stablehlo.select_and_scatter", GRADIENT),
    left_out("stablehlo.send", HOST),
    left_out("stablehlo.tuple", TUPLES),
    left_out("stablehlo.uniform_dequantize", QUANTIZED),
    left_out("stablehlo.uniform_quantize", QUANTIZED),
];

const fn passes(name: &'static str) -> SourceOp {
    multi(name, |_, args| Ok(args.inputs.to_vec()))
}

/// Nodes run in their order anyway, so a token need hold nothing.
fn token(b: &mut Builder, _: &Args) -> Result<Value> {
    Ok(b.constant(Tensor::zeros(DType::Bool, &[0])?))
}

/// The message has `{0}`, `{1}` and so on for the operands after the condition.
fn shape_assertion(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[holds, ref shown @ ..] = args.inputs else { bail!(InvalidModel, "takes a condition") };
    if b.uniform(holds) != Some(0.0) {
        return Ok(Vec::new());
    }
    let mut message = format!("{:.2000}", args.attrs.get_or("error_message", "it does not hold")?);
    for (place, &value) in shown.iter().enumerate() {
        let number = b.uniform(value).map_or("?".into(), |number| number.to_string());
        message = message.replace(&format!("{{{place}}}"), &number);
    }
    let message = message.split(" Please see ").next().unwrap_or_default();
    Err(error!(InvalidOption, "{message}").with_help("pass sizes that fit with --input-shape"))
}
