//! Running sums and products, and the index of an extreme: ops along one axis.

use super::cast::kernel_type;
use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::DType::{F32, I32, I64};
use crate::ir::op::{Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Fact, Op, Tensor, Value, element_count};
use crate::ops::{Args, Entry, op, resolve_axis};

const NAN: &str = "Among NaNs, the index may differ from TensorFlow's.";

pub const ENTRIES: &[Entry] = &[
    op("ArgMax", |b, args| lower_arg_extreme(b, args, Reduction::Max)).note(NAN),
    op("ArgMin", |b, args| lower_arg_extreme(b, args, Reduction::Min)).note(NAN),
    op("Cumprod", lower_cumprod).note("The axis must be a constant."),
    op("Cumsum", lower_cumsum),
];

/// The axis if it is a constant.
fn axis_of(b: &Builder, x: Value, axis: Value) -> Result<Option<usize>> {
    let single = b.elements(axis).is_some_and(|elements| elements.len() == 1);
    ensure!(single, InvalidModel, "the axis must be a single integer");
    ensure!(b.rank(x) > 0, InvalidModel, "the input must have rank 1 or more");
    b.ints(axis).map(|axis| resolve_axis(axis[0], b.rank(x))).transpose()
}

fn scan_flags(args: &Args) -> Result<(bool, bool)> {
    Ok((args.attrs.get_or("exclusive", false)?, args.attrs.get_or("reverse", false)?))
}

fn lower_cumsum(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, axis], (exclusive, reverse)) = (args.operands()?, scan_flags(args)?);
    match axis_of(b, x, axis)? {
        Some(axis) => b.cumsum(x, axis, exclusive, reverse),
        None => b.push_cumsum(x, axis, exclusive, reverse),
    }
}

/// Each round multiplies by the elements twice as far back as the last did.
fn lower_cumprod(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, axis], (exclusive, reverse)) = (args.operands()?, scan_flags(args)?);
    let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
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
    let index = b.arg_extreme(kind, x, axis, if dtype == I64 { I64 } else { I32 })?;
    b.cast(index, dtype)
}

impl Builder {
    pub fn cumsum(
        &mut self,
        x: Value,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Value> {
        resolve_axis(axis as i64, self.rank(x))?;
        if self.dtype(x).is_complex() {
            return self.on_parts(x, |b, part| b.cumsum(part, axis, exclusive, reverse));
        }
        if element_count(&self.shape(x)).is(0) {
            return Ok(x);
        }
        let compute = move |x: &[_], _: &[i64]| evaluate::cumsum(&x[0], axis, exclusive, reverse);
        if let Some(folded) = self.fold(&[x], &self.fact(x).without_value(), compute)? {
            return Ok(folded);
        }
        let axis = self.int(axis as i64);
        self.push_cumsum(x, axis, exclusive, reverse)
    }

    fn push_cumsum(
        &mut self,
        x: Value,
        axis: Value,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Value> {
        let axis = self.cast(axis, I32)?;
        self.widened([x], &[F32, I32, I64], |b, [x]| {
            b.push(Op::Cumsum { exclusive, reverse }, &[x, axis], b.fact(x).without_value())
        })
    }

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

    /// The index of the first maximum or minimum.
    fn arg_extreme(
        &mut self,
        kind: Reduction,
        x: Value,
        axis: Value,
        dtype: DType,
    ) -> Result<Value> {
        let (op, beats) = match kind {
            Reduction::Max => (Op::ArgMax, Binary::Greater),
            _ => (Op::ArgMin, Binary::Less),
        };
        let mut shape = self.shape(x);
        let Some(at) = axis_of(self, x, axis)? else {
            let x = self.cast(x, kernel_type(self.dtype(x), &[F32, I32])?)?;
            return self.push(
                op,
                &[x, axis],
                Fact::new(dtype, vec![Dim::Unknown; shape.len() - 1]),
            );
        };
        ensure!(!shape.remove(at).is(0), InvalidModel, "axis {at} is empty");
        let result = Fact::new(dtype, shape);
        let folded = self.fold_reduction(x, &result, move |x, shape| {
            Tensor::from_ints(dtype, shape, evaluate::arg_extreme(beats, &x[0], at)?)
        })?;
        if let Some(folded) = folded {
            return Ok(folded);
        }
        let (x, axis) =
            (self.cast(x, kernel_type(self.dtype(x), &[F32, I32, I64])?)?, self.int(at as i64));
        if self.dtype(x) != I64 {
            return self.push(op, &[x, axis], result);
        }
        // The kernel takes no int64.
        let extreme = self.reduce(kind, x, &[at], true)?;
        let matches = self.binary(Binary::Equal, x, extreme)?;
        self.arg_extreme(Reduction::Max, matches, axis, dtype)
    }
}
