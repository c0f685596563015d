//! The builtins of a `.tflite` file, in the forms that the passes assume.
//!
//! Other converters leave int64 sizes, axes that count from the back, and operators that change
//! nothing. Most builtins are TensorFlow ops under another name, whose rules deal with all that.

mod foreign;

use super::source_op::{Args, Rule, check_data};
use super::tensorflow;
use crate::ir::build::{Arithmetic, Gathers, Joins, Products, Reshapes, Sizes};
use crate::ir::operators::*;
use crate::ir::source::{Attr, Attrs};
use crate::ir::{Builder, Op, Role, Value};
use crate::support::diagnostic::{Result, bail, ensure};

/// Adds what a decoded operator means. It has no subgraph.
pub fn lower(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    if let Some(Foreign { form, results, .. }) = op.get() {
        let mut values = foreign::lower(b, form, results.first().copied(), inputs, &as_tensorflow)?;
        // One rule may serve several ops, and give the results of the one that has the most.
        values.truncate(results.len());
        return Ok(values);
    }
    let inputs = &with_scalars(b, op, inputs)?[..];
    if let Some((name, attrs)) = tensorflow_op(b, op, inputs) {
        return as_tensorflow(b, name, &attrs, inputs);
    }
    let mut inputs = inputs.to_vec();
    for (slot, input) in inputs.iter_mut().enumerate().filter(|(_, x)| **x != Value::ABSENT) {
        if op.role(slot) != Role::Other && *op != Reshape {
            check_data(b, *input, "an operand")?;
        }
        if op.role(slot) == Role::Sizes && b.dtype(*input).is_index() {
            *input = b.int32(*input)?;
        }
    }
    let results = op.infer(b.facts(&inputs))?;
    let result = match (op.get(), op.get(), op.get(), &inputs[..]) {
        (Some(&Concat { axis }), ..) => b.concat(&inputs, axis),
        (_, Some(&Pack { axis }), ..) => b.pack(&inputs, axis),
        (.., Some(&Gather { axis, batch_dims }), &[x, at]) => b.gather(x, at, axis, batch_dims),
        (.., &[x, y]) if let Some(&Pairwise(kind, Activation::None)) = op.get() => {
            b.binary(kind, x, y)
        }
        (.., &[x, y]) if let Some(&BatchMatMul { adj_x, adj_y }) = op.get() => {
            b.matmul(x, y, adj_x, adj_y)
        }
        // The shape of a scalar may be left out.
        (.., &[x] | &[x, Value::ABSENT]) if *op == Reshape => b.reshape_to(x, &[]),
        (.., &[holds, x, y]) if *op == Select => b.select(holds, x, y),
        (.., &[x]) if let Some(&Unpack { axis, count }) = op.get() => {
            return b.unpack(x, axis, count as i64);
        }
        _ => return b.push_inferred(op.clone(), &inputs, results),
    };
    Ok(vec![result?])
}

/// Kernels take any tensor of one element for a scalar.
fn with_scalars(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let first = match () {
        () if *op == Pad => Pad::FILL,
        () if op.is::<OneHot>() => OneHot::DEPTH,
        () => inputs.len(),
    };
    let mut inputs = inputs.to_vec();
    for input in inputs.iter_mut().skip(first).filter(|input| **input != Value::ABSENT) {
        check_data(b, *input, "an operand")?;
        *input = b.reshape_to(*input, &[])?;
    }
    Ok(inputs)
}

/// The TensorFlow op that takes the same operands and means the same.
fn tensorflow_op(b: &Builder, op: &Op, inputs: &[Value]) -> Option<(&'static str, Attrs)> {
    let mut attrs = Attrs::default();
    let plain: [(bool, &str); 16] = [
        (*op == BatchToSpace, "BatchToSpaceND"),
        (*op == BroadcastArgs, "BroadcastArgs"),
        (*op == BroadcastTo, "BroadcastTo"),
        (*op == CountUp, "Range"),
        (*op == Fill, "Fill"),
        (*op == GatherNd, "GatherNd"),
        (*op == Pad && inputs.len() == 2, "Pad"),
        (*op == Pad && b.facts(inputs).get(Pad::FILL).is_some(), "PadV2"),
        (*op == Reshape && b.facts(inputs).get(Reshape::SHAPE).is_some(), "Reshape"),
        (*op == Reverse, "ReverseV2"),
        (*op == ScatterNd, "ScatterNd"),
        (*op == ShapeOf, "Shape"),
        (*op == Slice, "Slice"),
        (*op == SpaceToBatch, "SpaceToBatchND"),
        (*op == Tile, "Tile"),
        (*op == Transpose, "Transpose"),
    ];
    let name = if let Some((_, name)) = plain.into_iter().find(|&(is_it, _)| is_it) {
        name
    } else if let Some(&Reduce { kind, keep_dims }) = op.get() {
        attrs.set("keep_dims", Attr::Bool(keep_dims));
        match kind {
            Reduction::Sum => "Sum",
            Reduction::Mean => "Mean",
            Reduction::Prod => "Prod",
            Reduction::Max => "Max",
            Reduction::Min => "Min",
            Reduction::Any => "Any",
            Reduction::All => "All",
        }
    } else if let Some(&Cumsum { exclusive, reverse }) = op.get() {
        attrs.set("exclusive", Attr::Bool(exclusive));
        attrs.set("reverse", Attr::Bool(reverse));
        "Cumsum"
    } else if let Some(&ArgExtreme { largest, dtype }) = op.get() {
        attrs.set("output_type", Attr::Type(dtype));
        if largest { "ArgMax" } else { "ArgMin" }
    } else if let Some(&Split { count }) = op.get() {
        attrs.set("num_split", Attr::Int(count as i64));
        "Split"
    } else if let Some(&SplitV { count }) = op.get() {
        attrs.set("num_split", Attr::Int(count as i64));
        "SplitV"
    } else if let Some(&Cast { to }) = op.get() {
        attrs.set("DstT", Attr::Type(to));
        "Cast"
    } else {
        let &StridedSlice { begin_mask, end_mask, shrink_mask } = op.get()?;
        attrs.set("begin_mask", Attr::Int(begin_mask.into()));
        attrs.set("end_mask", Attr::Int(end_mask.into()));
        attrs.set("shrink_axis_mask", Attr::Int(shrink_mask.into()));
        "StridedSlice"
    };
    Some((name, attrs))
}

fn as_tensorflow(b: &mut Builder, op: &str, attrs: &Attrs, inputs: &[Value]) -> Result<Vec<Value>> {
    ensure!(!inputs.contains(&Value::ABSENT), InvalidModel, "an operand is missing");
    let Some(entry) = tensorflow::entry(op) else { bail!(UnsupportedOp, "`{op}` has no rule") };
    if !entry.takes_anything {
        inputs.iter().try_for_each(|&input| check_data(b, input, "an operand"))?;
    }
    let args = Args { op, inputs, attrs };
    match entry.rule {
        Rule::One(rule) => Ok(vec![rule(b, &args)?]),
        Rule::Many(rule) => rule(b, &args),
        _ => bail!(UnsupportedOp, "`{op}` is no plain op"),
    }
}
