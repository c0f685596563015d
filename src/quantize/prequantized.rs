//! A source whose activations are quantized already. Lowering gives a float program with a `Quantize` mark on
//! each such tensor. An integer model is built from the marks as from trained ranges, and keeps the source's
//! scales and weights. For any other model the marks become the bounds that they imply.

use crate::backends::Activations;
use crate::ir::build::{Casts, Formulas};
use crate::ir::operators::{Activation, Quantize, QuantizedValues, Unary, activation_mut};
use crate::ir::rule::{need, one};
use crate::ir::source::Module;
use crate::ir::{Bits, Builder, DType, Pending, Program, QuantParams, Range, Scaling, Value};
use crate::options::{Options, Quantization};
use crate::passes::rewrite;
use crate::support::diagnostic::{Result, error};

/// The options with what the source implies. It keeps its scales unless they ask for other activations.
pub fn implied(module: &Module, options: &Options) -> Options {
    let Some(source) = &module.prequantized else { return options.clone() };
    let own =
        if source.bits[0] == Bits::Eight { Quantization::Int8 } else { Quantization::Int16x8 };
    let takes_integers = !matches!(options.target.profile().activations, Activations::Float(_));
    if !takes_integers || options.quantize.is_some_and(|asked| asked != own) {
        return options.clone();
    }
    // Merging operators would change what is rounded.
    Options { quantize: Some(own), prequantized: Some(source.clone()), ..options.clone() }
}

/// Takes out the marks if the scales are not kept, and then gives a note.
pub fn drop_scales(
    program: &mut Program,
    module: &Module,
    options: &Options,
) -> Result<Option<String>> {
    let Some(source) = module.prequantized.as_ref().filter(|_| options.prequantized.is_none())
    else {
        return Ok(None);
    };
    let mut custom = None;
    for graph in program.graphs_mut() {
        graph.walk(&mut |_, node| {
            custom = custom
                .take()
                .or_else(|| source.of_custom(&node.origin).map(|_| node.origin.clone()));
        });
        rewrite(graph, &[bounds, quantized_values], &|_| true);
    }
    if let Some(origin) = custom {
        let error = error!(
            UnsupportedUse,
            "the custom operator `{}` works on quantized tensors, so the model must keep its scales",
            origin.op()
        );
        return Err(error
            .at(&origin)
            .with_help("leave out --quantize, and use a target that runs integer models"));
    }
    let mut tensors = source.signatures.values().flatten().flatten();
    let real = if tensors.any(Option::is_some) {
        " Its inputs and outputs are real numbers where the source's are quantized."
    } else {
        ""
    };
    Ok(Some(match options.bits() {
        Some(_) => {
            "The source's activations are quantized otherwise, so they get new scales.".into()
        }
        None => format!(
            "The source's activations are quantized. This file computes in floats, within the same ranges but without their rounding.{real}"
        ),
    }))
}

/// Old converters leave out a RELU6 that the result's range implies, so the range must hold.
fn bounds(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Quantize(quant), x) = (need!(node.op.get()), node.inputs[Quantize::INPUT]);
    let (allowed, known) = (quant.range(), known_range(b, x, quant));
    let passes = |excess: f32| excess > 1.5 * quant.scale;
    one(b.formula([x], |[x]| {
        let x = if passes(allowed.low - known.low) { x.max(f64::from(allowed.low)) } else { x };
        if passes(known.high - allowed.high) { x.min(f64::from(allowed.high)) } else { x }
    }))
}

fn known_range(b: &Builder, x: Value, quant: QuantParams) -> Range {
    let Some(node) = b.producer(x) else { return Range::ALL };
    let fused =
        activation_mut(&mut node.op.clone()).and_then(|fused: &mut Activation| fused.as_unary());
    match (fused.or(node.op.get().copied()), node.op.integers().scaling) {
        (Some(Unary::Relu), _) => Range::new(0.0, f32::INFINITY),
        (Some(Unary::Relu6), _) => Range::new(0.0, 6.0),
        // Their kernels decide the result's parameters, or take them from the operand.
        (_, Scaling::Fixed(_) | Scaling::Averages) => quant.range(),
        _ => Range::ALL,
    }
}

fn quantized_values(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &QuantizedValues(quant) = need!(node.op.get());
    let rounded = b.formula([node.inputs[QuantizedValues::INPUT]], |[x]| {
        (x / f64::from(quant.scale)).unary(Unary::Round) + f64::from(quant.zero)
    })?;
    one(b.cast(rounded, DType::I32))
}
