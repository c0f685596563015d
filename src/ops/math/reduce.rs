//! Reductions along axes.

use super::cast::known_elements;
use super::evaluate;
use crate::diagnostic::{Result, ensure, error};
use crate::ir::DType::{Bool, F32, I32, I64};
use crate::ir::op::{Reduction, Unary};
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Tensor, Value, element_count, fixed_dims};
use crate::ops::{Args, Entry, op, resolve_axis};

const EXTREME: &str = "NaNs are skipped. Without XNNPACK, an empty axis of free size gives the \
    largest finite magnitude and not an infinity.";

pub const ENTRIES: &[Entry] = &[
    op("All", |b, args| lower(b, args, Reduction::All)),
    op("Any", |b, args| lower(b, args, Reduction::Any)),
    op("EuclideanNorm", |b, args| {
        let [x, axes] = args.operands()?;
        ensure!(b.dtype(x).is_float(), UnsupportedUse, "takes real numbers, not {}", b.dtype(x));
        let squares = b.unary(Unary::Square, x)?;
        let sum = lower(b, &Args { inputs: &[squares, axes], ..*args }, Reduction::Sum)?;
        b.unary(Unary::Sqrt, sum)
    }),
    op("L2Loss", |b, args| {
        let sum =
            |b: &mut Builder, x| b.reduce(Reduction::Sum, x, &Vec::from_iter(0..b.rank(x)), false);
        b.formula(args.operands()?, |[x]| x.square().apply(sum) * 0.5)
    }),
    op("Max", |b, args| lower(b, args, Reduction::Max)).note(EXTREME),
    op("Mean", |b, args| lower(b, args, Reduction::Mean)),
    op("Min", |b, args| lower(b, args, Reduction::Min)).note(EXTREME),
    op("Prod", |b, args| lower(b, args, Reduction::Prod)),
    op("Sum", |b, args| lower(b, args, Reduction::Sum)),
];

/// Past this rank, XNNPACK still takes reductions and softmax, and then fails the whole model.
pub const MAX_XNNPACK_RANK: usize = 6;

fn lower(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, axes] = args.operands()?;
    let (rank, keep_dims) = (b.rank(x), args.attrs.get_or("keep_dims", false)?);
    ensure!(b.dtype(axes).is_index(), InvalidModel, "the axes must be int32 or int64");
    if let Some(axes) = b.ints(axes) {
        let axes = axes.iter().map(|&axis| resolve_axis(axis, rank));
        return b.reduce(kind, x, &axes.collect::<Result<Vec<_>>>()?, keep_dims);
    }
    let shape = if keep_dims {
        b.shape(x).iter().map(|dim| dim.join(Dim::Fixed(1))).collect()
    } else {
        let count = element_count(&b.shape(axes)).fixed();
        let count =
            count.ok_or_else(|| error!(UnsupportedUse, "the number of axes must be fixed"))?;
        ensure!(count <= rank as i64, InvalidModel, "cannot reduce {count} axes at rank {rank}");
        vec![Dim::Unknown; rank - count as usize]
    };
    let axes = b.cast(axes, I32)?;
    b.push_reduce(kind, [x, axes], keep_dims, Fact::new(b.dtype(x), shape))
}

fn reduced_shape(shape: &[Dim], axes: &[usize], keep_dims: bool) -> Shape {
    let reduced = |(axis, &dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Dim::Fixed(1)),
        false => Some(dim),
    };
    shape.iter().enumerate().filter_map(reduced).collect()
}

fn is_logical(kind: Reduction) -> bool {
    matches!(kind, Reduction::Any | Reduction::All)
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
        if dtype.is_complex() && matches!(kind, Reduction::Sum | Reduction::Mean) {
            return self.on_parts(x, |b, part| b.reduce(kind, part, axes, keep_dims));
        }
        let real = dtype.is_float() || dtype.is_integer();
        let defined = if is_logical(kind) { dtype == Bool } else { real };
        ensure!(defined, UnsupportedUse, "LiteRT cannot compute this in {dtype}");
        axes.iter().try_for_each(|&axis| resolve_axis(axis as i64, shape.len()).map(drop))?;
        let (axes, others): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|axis| axes.contains(axis));
        if axes.iter().all(|&axis| shape[axis].is(1)) {
            return if keep_dims || axes.is_empty() { Ok(x) } else { self.squeeze(x, &axes) };
        }
        // Kernels start a maximum from the lowest finite number, so an empty operand is folded.
        let x = match fixed_dims(&shape).filter(|sizes| sizes.contains(&0)) {
            Some(sizes) => self.constant(Tensor::zeros(dtype, &sizes)?),
            None => x,
        };
        let mut result = Fact::new(dtype, reduced_shape(&shape, &axes, keep_dims));
        if let Some(kept) = fixed_dims(&reduced_shape(&shape, &axes, true)) {
            let compute = move |x: &[_], _: &[i64]| evaluate::reduce(kind, &x[0], &kept);
            if let Some(folded) = self.fold_reduction(x, &result, compute)? {
                return Ok(folded);
            }
        }
        if shape.len() > MAX_XNNPACK_RANK {
            let sorted = self.transpose(x, &[&others[..], &axes].concat())?;
            let rows = self.merge_axes(sorted, &[0..others.len(), others.len()..shape.len()])?;
            let reduced = self.reduce(kind, rows, &[1], false)?;
            return self.reshape_to(reduced, result.dims());
        }
        if let Some(elements) = self.elements(x).filter(|_| kind == Reduction::Prod)
            && element_count(result.dims()).is(1)
        {
            result.known = known_elements(dtype, vec![element_count(&elements)]);
        }
        let axes = self.int_vector(&Vec::from_iter(axes.iter().map(|&axis| axis as i64)));
        self.push_reduce(kind, [x, axes], keep_dims, result)
    }

    fn push_reduce(
        &mut self,
        kind: Reduction,
        [x, axes]: [Value; 2],
        keep_dims: bool,
        result: Fact,
    ) -> Result<Value> {
        let supported: &[DType] = if is_logical(kind) { &[Bool] } else { &[F32, I32, I64] };
        self.widened([x], supported, |b, [x]| {
            b.push(Op::Reduce { kind, keep_dims }, &[x, axes], Fact { dtype: b.dtype(x), ..result })
        })
    }

    /// Like [`Self::fold`], but not for an operand that is too large to spell out.
    pub(super) fn fold_reduction(
        &mut self,
        x: Value,
        result: &Fact,
        compute: impl Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Option<Value>> {
        match self.foldable_shape(&[x], &self.shape(x)) {
            Some(_) => self.fold(&[x], result, compute),
            None => Ok(None),
        }
    }
}
