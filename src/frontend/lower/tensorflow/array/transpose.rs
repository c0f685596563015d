//! Ops that reorder elements.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    AnyAxis, Arithmetic, Casts, ComplexNumbers, Fills, Gathers, Joins, Reshapes, Sizes, Slices,
    Transposes,
};
use crate::ir::operators::{Binary, ReverseSequence, Transpose};
use crate::ir::{Builder, Value, resolve_axis};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Transpose", transpose)
        .note("At most 8 runs of neighbouring axes, or rank 6 if the permutation is computed."),
    op("ConjugateTranspose", |b, args| {
        let transposed = transpose(b, args)?;
        b.conjugate(transposed)
    }),
    op("ReverseV2", |b, args| {
        let [x, axes] = args.operands()?;
        let axes = axis_list(b, axes)?;
        let reverse = |x, axis| b.map_along_axis(x, axis, Builder::reverse_axis);
        axes.into_iter().try_fold(x, reverse)
    }),
    op("ReverseSequence", reverse_sequence),
    op("Roll", |b, args| {
        let [mut x, shifts, axes] = args.operands()?;
        let shifts = b.flatten(shifts)?;
        for (at, axis) in (0..).zip(axis_list(b, axes)?) {
            let shift = b.index_axis(shifts, 0, at)?;
            x = b.map_along_axis(x, axis, |b, x, axis| b.roll(x, axis, shift))?;
        }
        Ok(x)
    }),
];

fn axis_list(b: &mut Builder, axes: Value) -> Result<Vec<Value>> {
    b.vector_elements(axes, "the axes")?;
    let axes = b.flatten(axes)?;
    b.size_list(axes)
}

fn reverse_sequence(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, lengths] = args.operands()?;
    let seq_dim = resolve_axis(args.attrs.get("seq_dim")?, b.rank(x))?;
    let batch_dim = resolve_axis(args.attrs.get_or("batch_dim", 0)?, b.rank(x))?;

    let inputs = [x, b.index_operand(lengths)?];
    b.push(ReverseSequence { seq_dim, batch_dim }, &inputs)
}

fn transpose(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, permutation] = args.operands()?;
    let Some(axes) = b.ints(permutation) else {
        b.fact(permutation).per_axis(b.fact(x), "the permutation")?;
        if b.rank(x) <= 1 {
            return Ok(x);
        }
        let order = b.int32_vector(permutation)?;
        let order = b.with_scalar(Binary::FloorMod, order, b.rank(x) as f64)?;
        return b.push(Transpose, &[x, order]);
    };
    let axes = axes.into_iter().map(|axis| resolve_axis(axis, b.rank(x)));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    b.transpose(x, &axes)
}

#[ext(Rolls)]
pub impl Builder {
    fn roll(&mut self, x: Value, axis: usize, shift: Value) -> Result<Value> {
        if let (Some(size), Some(&[shift])) =
            (self.shape(x)[axis].fixed(), self.ints(shift).as_deref())
        {
            let seam = size - shift.rem_euclid(size.max(1));
            let parts =
                [self.slice_axis(x, axis, seam, None)?, self.slice_axis(x, axis, 0, Some(seam))?];
            return self.concat(&parts, axis);
        }
        let size = self.dim(x, axis)?;
        let (places, period) = (self.iota(size)?, self.with_scalar(Binary::Maximum, size, 1.0)?);
        let (places, period) =
            (self.cast(places, self.dtype(shift))?, self.cast(period, self.dtype(shift))?);
        let shifted = self.sub(places, shift)?;
        let sources = self.binary(Binary::FloorMod, shifted, period)?;
        self.gather(x, sources, axis, 0)
    }
}
