//! Reductions along axes.

use super::cast::known_elements;
use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::DType::{Bool, F32, I32, I64};
use crate::ir::op::Reduction;
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Value, element_count, fixed_dims};
use crate::ops::{Args, Entry, op, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    op("All", |b, args| lower(b, args, Reduction::All)),
    op("Any", |b, args| lower(b, args, Reduction::Any)),
    op("Max", |b, args| lower(b, args, Reduction::Max)),
    op("Mean", |b, args| lower(b, args, Reduction::Mean)),
    op("Min", |b, args| lower(b, args, Reduction::Min)),
    op("Prod", |b, args| lower(b, args, Reduction::Prod)),
    op("Sum", |b, args| lower(b, args, Reduction::Sum)),
];

fn lower(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, axes] = args.operands()?;
    let axes = b.const_ints(axes, "the axes")?;
    let axes: Vec<usize> =
        axes.iter().map(|&axis| resolve_axis(axis, b.rank(x))).collect::<Result<_>>()?;
    b.reduce(kind, x, &axes, args.attrs.get_or("keep_dims", false)?)
}

fn reduced_shape(shape: &[Dim], axes: &[usize], keep_dims: bool) -> Shape {
    let reduced = |(axis, &dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Dim::Fixed(1)),
        false => Some(dim),
    };
    shape.iter().enumerate().filter_map(reduced).collect()
}

impl Builder {
    pub fn reduce(
        &mut self,
        kind: Reduction,
        x: Value,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Value> {
        let (dtype, shape) = (self.dtype(x), self.shape(x));
        let logical = matches!(kind, Reduction::Any | Reduction::All);
        let defined = if logical { dtype == Bool } else { dtype.is_float() || dtype.is_integer() };
        ensure!(defined, UnsupportedUse, "{kind:?} is not supported for {dtype}");
        axes.iter().try_for_each(|&axis| resolve_axis(axis as i64, shape.len()).map(drop))?;
        if axes.is_empty() {
            return Ok(x);
        }
        let mut result = Fact::new(dtype, reduced_shape(&shape, axes, keep_dims));
        if let Some(kept) = fixed_dims(&reduced_shape(&shape, axes, true)) {
            let compute = move |x: &[_], _: &[i64]| evaluate::reduce(kind, &x[0], &kept);
            if let Some(folded) = self.fold(&[x], &result, compute)? {
                return Ok(folded);
            }
        }
        if let Some(elements) = self.elements(x).filter(|_| kind == Reduction::Prod)
            && element_count(result.dims()).is(1)
        {
            result.known = known_elements(dtype, vec![element_count(&elements)]);
        }
        let axes: Vec<i64> =
            (0..shape.len()).filter(|axis| axes.contains(axis)).map(|axis| axis as i64).collect();
        let axes = self.int_vector(&axes);
        let supported: &[DType] = if logical { &[Bool] } else { &[F32, I32, I64] };
        self.widened([x], supported, |b, [x]| {
            b.push(Op::Reduce { kind, keep_dims }, &[x, axes], Fact { dtype: b.dtype(x), ..result })
        })
    }

    pub fn cumsum(
        &mut self,
        x: Value,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Value> {
        resolve_axis(axis as i64, self.rank(x))?;
        let compute = move |x: &[_], _: &[i64]| evaluate::cumsum(&x[0], axis, exclusive, reverse);
        if let Some(folded) = self.fold(&[x], &self.fact(x).without_value(), compute)? {
            return Ok(folded);
        }
        let axis = self.int(axis as i64);
        self.widened([x], &[F32, I32, I64], |b, [x]| {
            b.push(Op::Cumsum { exclusive, reverse }, &[x, axis], b.fact(x).without_value())
        })
    }
}
