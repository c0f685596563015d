//! Matrix products, and the ops that are built on them.

use super::{Attributes, as_tensorflow, other_axes, resize, text};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Formulas, Reshapes};
use crate::ir::operators::Unary;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

const PRECISION: &str = "It is computed in the result's type, whatever precision it asks for.";

pub const ENTRIES: &[SourceOp] = &[
    op("stablehlo.batch_norm_inference", |b, args| {
        let [x, scale, offset, mean, variance] = args.operands()?;
        let (rank, epsilon) = (b.rank(x), f64::from(args.attrs.get::<f32>("epsilon")?));
        let axis = args.axis("feature_index", rank)?;
        let [scale, offset, mean, variance] =
            [scale, offset, mean, variance].map(|vector| b.vector_on_axis(vector, axis, rank));
        b.formula([x, scale?, offset?, mean?, variance?], |[x, scale, offset, mean, variance]| {
            (x - mean) * ((variance + epsilon).unary(Unary::Rsqrt) * scale) + offset
        })
    }),
    op("stablehlo.dot", |b, args| {
        let [x, y] = args.operands()?;
        ensure!(b.rank(x) > 0 && b.rank(y) > 0, InvalidModel, "an operand is a scalar");
        contract(b, args, [Vec::new(), Vec::new()], [vec![b.rank(x) - 1], vec![0]])
    })
    .note(PRECISION),
    op("stablehlo.dot_general", |b, args| {
        let [x, y] = args.operands()?;
        let axes = |kind| -> Result<_> {
            Ok([
                args.axes(&format!("lhs_{kind}_dimensions"), b.rank(x))?,
                args.axes(&format!("rhs_{kind}_dimensions"), b.rank(y))?,
            ])
        };
        contract(b, args, axes("batching")?, axes("contracting")?)
    })
    .note(PRECISION),
];

/// The result has the batch axes, then the other axes of the first operand, then those of the second.
fn contract(
    b: &mut Builder,
    args: &Args,
    batch: [Vec<usize>; 2],
    summed: [Vec<usize>; 2],
) -> Result<Value> {
    let (dtype, [x, y]) = (args.result_type()?, args.operands()?);
    let operands = [b.cast(x, dtype)?, b.cast(y, dtype)?];
    let shared = [0, 1].map(|side| [&batch[side][..], &summed[side]].concat());
    let free = [0, 1].map(|side| other_axes(b.rank(operands[side]), &shared[side]));
    let fits = |side: usize| shared[side].len() + free[side].len() == b.rank(operands[side]);
    ensure!(
        batch[0].len() == batch[1].len()
            && summed[0].len() == summed[1].len()
            && fits(0)
            && fits(1),
        InvalidModel,
        "its axes do not pair up"
    );
    if let ([], &[left], &[right]) = (&batch[0][..], &summed[0][..], &summed[1][..])
        && let Some(resized) = resize::interpolated(b, operands, [left, right])?
    {
        return Ok(resized);
    }
    // Einsum takes any letters, and two operands may need more than there are in ASCII.
    let letter = |number: usize| char::from_u32(0x100 + number as u32).unwrap_or_default();
    let first_free = [shared[0].len(), shared[0].len() + free[0].len()];
    let subscripts = |side: usize| -> String {
        let place = |axes: &[usize], axis| axes.iter().position(|&own| own == axis);
        let label = |axis| {
            place(&shared[side], axis)
                .or_else(|| Some(first_free[side] + place(&free[side], axis)?))
        };
        (0..b.rank(operands[side])).filter_map(label).map(letter).collect()
    };
    let result = String::from_iter(
        (0..batch[0].len()).chain(first_free[0]..first_free[1] + free[1].len()).map(letter),
    );
    let equation = format!("{},{}->{result}", subscripts(0), subscripts(1));
    as_tensorflow(b, "Einsum", &operands, [("equation", text(&equation))])
}
