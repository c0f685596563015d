//! What the region of a reduction, a scatter or a sort computes. It has been lowered to a graph on scalars.
//!
//! A region that only compares its arguments and chooses among them acts alike on all arguments in the
//! same order. So a few of them show for certain what it does, however it is spelled.

use std::collections::HashMap;

use crate::ir::operators::{Activation, Binary, Cast, Pairwise, Reduction, Select, Unary};
use crate::ir::{Builder, DType, Effect, Folding, Graph, Tensor, Value};
use crate::support::diagnostic::{Result, ensure};

/// Runs the region on whole tensors, element by element.
pub fn apply(b: &mut Builder, region: &Graph, args: &[Value]) -> Result<Vec<Value>> {
    ensure!(
        args.len() == region.inputs.len(),
        InvalidModel,
        "its region must take {} values",
        args.len()
    );
    let mut copies: HashMap<Value, Value> =
        region.inputs.iter().copied().zip(args.iter().copied()).collect();
    let copy = |b: &mut Builder, copies: &HashMap<Value, Value>, values: &[Value]| -> Vec<Value> {
        let one = |value| {
            region
                .fact(value)
                .tensor()
                .map_or_else(|| copies[&value], |tensor| b.constant(tensor.clone()))
        };
        values.iter().copied().map(one).collect()
    };
    for node in &region.nodes {
        let is_elementwise = node.op.effect() == Effect::Pure(Folding::Elementwise);
        ensure!(
            is_elementwise,
            UnsupportedUse,
            "its region does more than arithmetic on single elements"
        );
        let operands = copy(b, &copies, &node.inputs);
        copies.insert(node.outputs[0], b.push(node.op.clone(), &operands)?);
    }
    Ok(copy(b, &copies, &region.outputs))
}

/// The operator of a region that is nothing else, with its two arguments in their order unless it commutes.
pub fn operator(region: &Graph) -> Option<Binary> {
    let ([node], &[x, y]) = (&region.nodes[..], &region.inputs[..]) else { return None };
    let &Pairwise(kind, Activation::None) = node.op.get()? else { return None };
    let takes_both = node.inputs == [x, y] || node.inputs == [y, x] && reduction(kind).is_some();
    (takes_both && node.outputs == region.outputs).then_some(kind)
}

pub fn reduction(kind: Binary) -> Option<Reduction> {
    Some(match kind {
        Binary::Add => Reduction::Sum,
        Binary::Mul => Reduction::Prod,
        Binary::Maximum => Reduction::Max,
        Binary::Minimum => Reduction::Min,
        Binary::Or => Reduction::Any,
        Binary::And => Reduction::All,
        _ => return None,
    })
}

/// Whether `first` is a constant that changes nothing when it is combined in this way.
pub fn is_neutral(b: &Builder, kind: Binary, first: Value) -> bool {
    let number = match kind {
        Binary::Add | Binary::Or => 0.0,
        Binary::Mul | Binary::And => 1.0,
        Binary::Maximum if b.dtype(first) == DType::Bool => 0.0,
        Binary::Maximum => f64::NEG_INFINITY,
        _ => f64::INFINITY,
    };
    // An infinity saturates to the end of an integer type.
    let neutral = Tensor::from_floats(b.dtype(first), &[], [number]);
    neutral.is_ok_and(|neutral| {
        b.tensor(first).is_some_and(|first| first.has_same_elements(&neutral) == Ok(true))
    })
}

fn only_compares(region: &Graph) -> bool {
    region.nodes.iter().all(|node| {
        let is_logic = |Pairwise(kind, _): &Pairwise| {
            kind.is_comparison() || matches!(kind, Binary::And | Binary::Or)
        };
        let widens_bool = node.op.is::<Cast>() && region.fact(node.inputs[0]).dtype == DType::Bool;
        let is_plain = |x: Value| {
            region.fact(x).floats().is_none_or(|all| all.iter().all(|&x| x == 0.0 || x.is_nan()))
        };
        (node.op.get().is_some_and(is_logic)
            || node.op == Select
            || node.op == Unary::Not
            || widens_bool)
            && node.operands().all(is_plain)
    })
}

/// The region's results for each of the `cases`, which hold a number for each argument.
pub fn outcomes(region: &Graph, cases: &[Vec<f64>]) -> Option<Vec<Vec<f64>>> {
    let (mut b, count) = (Builder::default(), cases.len() as i64);
    let column = |(slot, &input): (usize, &Value)| {
        let tensor = Tensor::from_floats(
            region.fact(input).dtype,
            &[count],
            cases.iter().map(|case| case[slot]),
        );
        Some(b.constant(tensor.ok()?))
    };
    let args = region.inputs.iter().enumerate().map(column).collect::<Option<Vec<_>>>()?;
    let results =
        apply(&mut b, Some(region).filter(|region| only_compares(region))?, &args).ok()?;
    let columns = results.into_iter().map(|result| b.floats(result)).collect::<Option<Vec<_>>>()?;
    Some(
        (0..cases.len())
            .map(|case| columns.iter().map(|column| column[case % column.len()]).collect())
            .collect(),
    )
}

/// Pairs of this type in each order, among themselves and with zero.
pub fn pairs(dtype: DType) -> Vec<[f64; 2]> {
    let numbers = match dtype {
        DType::Bool => 0..=1,
        _ if dtype.is_unsigned() => 0..=2,
        _ => -2..=2,
    };
    numbers.clone().flat_map(|x| numbers.clone().map(move |y| [x, y].map(f64::from))).collect()
}

/// The inputs of a reduction, and the first value of each.
pub fn inputs_and_firsts<'v>(
    b: &Builder,
    operands: &'v [Value],
    region: &Graph,
) -> Result<(&'v [Value], &'v [Value])> {
    let (inputs, firsts) = operands.split_at(operands.len() / 2);
    let fits = !inputs.is_empty()
        && [firsts.len(), region.outputs.len(), region.inputs.len() / 2] == [inputs.len(); 3]
        && inputs
            .iter()
            .zip(firsts)
            .all(|(&x, &first)| b.rank(x) == b.rank(inputs[0]) && b.rank(first) == 0);
    ensure!(
        fits,
        InvalidModel,
        "it needs inputs of one shape, and for each a scalar and a result of its region"
    );
    Ok((inputs, firsts))
}
