//! Running sums and products, and the index of an extreme: ops along one axis.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::{I32, I64};
use crate::ir::build::{
    AnyAxis, Arithmetic, Casts, Fills, Formulas, Gathers, Loops, Reductions, Reshapes, Sizes,
};
use crate::ir::operators::{ArgExtreme, Binary, Cumsum, Reduction, single_axis};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

const NAN: &str = "Among NaNs, the index may differ from TensorFlow's.";

pub const ENTRIES: &[SourceOp] = &[
    op("ArgMax", |b, args| lower_arg_extreme(b, args, Reduction::Max)).note(NAN),
    op("ArgMin", |b, args| lower_arg_extreme(b, args, Reduction::Min)).note(NAN),
    op("Cumprod", |b, args| {
        let ([x, axis], flags) = (args.operands()?, scan_flags(args)?);
        b.map_along_axis(x, axis, |b, x, axis| cumprod(b, x, axis, flags))
    }),
    op("Cumsum", lower_cumsum),
];

fn scan_flags(args: &Args) -> Result<(bool, bool)> {
    Ok((args.attrs.get_or("exclusive", false)?, args.attrs.get_or("reverse", false)?))
}

fn lower_cumsum(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, axis], (exclusive, reverse)) = (args.operands()?, scan_flags(args)?);
    match single_axis(b.fact(x), b.fact(axis))? {
        Some(axis) => b.cumsum(x, axis, exclusive, reverse),
        None => {
            let axis = b.cast(axis, I32)?;
            b.push(Cumsum { exclusive, reverse }, &[x, axis])
        }
    }
}

/// Each round multiplies by the elements twice as far back as the last did.
fn cumprod(
    b: &mut Builder,
    x: Value,
    axis: usize,
    (exclusive, reverse): (bool, bool),
) -> Result<Value> {
    let one = b.int(1);
    let mut product = if exclusive { b.shifted(x, axis, one, reverse)? } else { x };
    let round = |b: &mut Builder, product, distance| {
        let earlier = b.shifted(product, axis, distance, reverse)?;
        b.mul(product, earlier)
    };
    if let Some(length) = b.shape(x)[axis].fixed() {
        for distance in (0..31).map(|bit| 1 << bit).take_while(|&distance| distance < length) {
            let distance = b.int(distance);
            product = round(b, product, distance)?;
        }
        return Ok(product);
    }
    let unfinished = |b: &mut Builder, state: &[Value]| {
        let length = b.dim(state[0], axis)?;
        b.binary(Binary::Less, state[1], length)
    };
    let step = |b: &mut Builder, state: &[Value]| {
        Ok(vec![round(b, state[0], state[1])?, b.add(state[1], state[1])?])
    };
    Ok(b.while_loop(&[product, one], unfinished, step)?[0])
}

fn lower_arg_extreme(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, axis] = args.operands()?;
    let dtype = args.attrs.get_or("output_type", I64)?;
    ensure!(dtype.is_integer(), InvalidModel, "an index cannot have type {dtype}");
    let axis = single_axis(b.fact(x), b.fact(axis))?.map_or(axis, |axis| b.int(axis as i64));
    let op =
        ArgExtreme { largest: kind == Reduction::Max, dtype: if dtype == I64 { I64 } else { I32 } };
    let index = b.push(op, &[x, axis])?;
    b.cast(index, dtype)
}

#[ext(Shifts)]
pub impl Builder {
    /// Moves the elements `distance` places along an axis, or against it, and lets ones in.
    fn shifted(&mut self, x: Value, axis: usize, distance: Value, back: bool) -> Result<Value> {
        let length = self.dim(x, axis)?;
        let places = self.iota(length)?;
        let rank = self.rank(x);
        self.formula([x, places, distance, length], |[x, places, distance, length]| {
            let sources = if back { places + distance } else { places - distance };
            let inside = if back { sources.lt(length) } else { sources.gt(-1.0) };
            let sources = sources.when(inside, 0.0).value;
            let inside = inside.apply(|b, inside| b.vector_on_axis(inside, axis, rank));
            x.apply(|b, x| b.gather(x, sources, axis, 0)).when(inside, 1.0)
        })
    }
}
