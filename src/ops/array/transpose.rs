//! Ops that reorder elements.

use std::ops::Range;

use super::kernel::{MAX_DELEGATED_RANK, may_be_empty};
use super::strided::Cut;
use crate::diagnostic::{Result, ensure};
use crate::ir::op::Binary;
use crate::ir::tensor::Stride;
use crate::ir::{Builder, Op, Shape, Tensor, Value};
use crate::ops::{Args, Entry, op, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    op("Transpose", transpose)
        .note("A constant permutation of at most 8 runs of neighbouring axes."),
    op("ConjugateTranspose", |b, args| {
        let transposed = transpose(b, args)?;
        b.conjugate(transposed)
    }),
    op("ReverseV2", |b, args| {
        let [x, axes] = args.operands()?;
        let axes = b.const_ints(axes, "the axes")?.into_iter().map(|a| resolve_axis(a, b.rank(x)));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        b.reverse(x, &axes)
    }),
    op("ReverseSequence", reverse_sequence),
    op("Roll", |b, args| {
        let [mut x, shifts, axes] = args.operands()?;
        let shifts = b.flatten(shifts)?;
        for (at, axis) in (0..).zip(b.const_ints(axes, "the axes")?) {
            let shift = b.index_axis(shifts, 0, at)?;
            x = b.roll(x, resolve_axis(axis, b.rank(x))?, shift)?;
        }
        Ok(x)
    }),
];

fn reverse_sequence(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, lengths] = args.operands()?;
    let seq_dim = resolve_axis(args.attrs.get("seq_dim")?, b.rank(x))?;
    let batch_dim = resolve_axis(args.attrs.get_or("batch_dim", 0)?, b.rank(x))?;
    let [count] = b.shape_of_rank(lengths, "the lengths")?;
    let fits = seq_dim != batch_dim && count.may_equal(b.shape(x)[batch_dim]);
    ensure!(fits, InvalidModel, "the axes and the lengths do not fit {}", b.fact(x));
    // The kernel crashes on an empty batch.
    if may_be_empty(&b.shape(x)[batch_dim..=batch_dim]) {
        return reverse_by_gathering(b, x, lengths, [batch_dim, seq_dim]);
    }
    let inputs = [x, b.index_operand(lengths)?];
    b.push_moving(Op::ReverseSequence { seq_dim, batch_dim }, &inputs, b.fact(x).without_value())
}

fn transpose(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, permutation] = args.operands()?;
    let axes = b.const_ints(permutation, "the permutation")?;
    let axes = axes.into_iter().map(|axis| resolve_axis(axis, b.rank(x)));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    b.transpose(x, &axes)
}

fn reverse_by_gathering(
    b: &mut Builder,
    x: Value,
    lengths: Value,
    [batch_dim, seq_dim]: [usize; 2],
) -> Result<Value> {
    let (size, lengths) = (b.dim(x, seq_dim)?, b.index32(lengths)?);
    let (steps, lengths) = (b.iota(size)?, b.expand_dims(lengths, 1)?);
    let last = b.with_scalar(Binary::Sub, lengths, 1.0)?;
    let (inside, mirrored) = (b.binary(Binary::Less, steps, lengths)?, b.sub(last, steps)?);
    let sources = b.select(inside, mirrored, steps)?;

    let mut swap: Vec<usize> = (0..b.rank(x)).collect();
    swap.swap(0, batch_dim);
    let batch_first = b.transpose(x, &swap)?;
    let reversed = b.gather(batch_first, sources, swap[seq_dim], 1)?;
    b.transpose(reversed, &swap)
}

impl Builder {
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        let source = self.shape(x);
        let complete = permutation.len() == source.len()
            && (0..source.len()).all(|axis| permutation.contains(&axis));
        ensure!(complete, InvalidModel, "the permutation does not fit {}", self.fact(x));
        if let Some(earlier) = self.producer(x).filter(|node| node.op == Op::Transpose) {
            let (x, first) = (earlier.inputs[0], self.const_ints(earlier.inputs[1], "the order")?);
            let both: Vec<usize> = permutation.iter().map(|&axis| first[axis] as usize).collect();
            return self.transpose(x, &both);
        }
        let shape: Shape = permutation.iter().map(|&axis| source[axis]).collect();
        if permutation.iter().filter(|&&axis| !source[axis].is(1)).is_sorted() {
            return self.reshape_to(x, &shape);
        }
        if let Some(tensor) = self.tensor(x) {
            return Ok(self.constant(tensor.transpose(permutation)?));
        }
        if source.len() > MAX_DELEGATED_RANK
            && let Some(merged) = self.transpose_runs(x, permutation)?
        {
            return self.reshape_to(merged, &shape);
        }
        let result = self.rearranged(&[x], shape, |x, _| x[0].transpose(permutation))?;
        let order = self.int_vector(&permutation.iter().map(|&a| a as i64).collect::<Vec<_>>());
        self.push_moving(Op::Transpose, &[x, order], result)
    }

    /// Transposes with axes that stay neighbours merged into one, if there are such.
    fn transpose_runs(&mut self, x: Value, permutation: &[usize]) -> Result<Option<Value>> {
        let runs = permutation.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
        let runs: Vec<Range<usize>> = runs.collect();
        if runs.len() == permutation.len() {
            return Ok(None);
        }
        let mut groups = runs.clone();
        groups.sort_by_key(|group| group.start);
        let place = |run: &Range<usize>| groups.partition_point(|group| group.start < run.start);
        let merged = self.merge_axes(x, &groups)?;
        self.transpose(merged, &runs.iter().map(place).collect::<Vec<_>>()).map(Some)
    }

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

    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        axes.iter().try_fold(x, |x, &axis| self.reverse_axis(x, axis))
    }

    /// One axis at a time, which is all that older runtimes take.
    fn reverse_axis(&mut self, x: Value, axis: usize) -> Result<Value> {
        if matches!(self.axis_size(x, axis)?.fixed(), Some(0 | 1)) {
            return Ok(x);
        }
        let reversed = |x: &[Tensor], shape: &[i64]| {
            let mut ranges: Vec<Stride> =
                shape.iter().map(|&count| Stride { start: 0, count, step: 1 }).collect();
            ranges[axis] = Stride { start: shape[axis] - 1, count: shape[axis], step: -1 };
            x[0].slice(&ranges)
        };
        if let Some(tensor) = self.tensor(x) {
            return Ok(self.constant(reversed(std::slice::from_ref(tensor), tensor.shape())?));
        }
        let axes = self.int_vector(&[axis as i64]);
        match self.producer(x) {
            Some(node) if node.op == Op::Reverse && node.inputs[1] == axes => Ok(node.inputs[0]),
            // The kernel has a limit on the rank, and crashes if a later axis is empty.
            _ if self.rank(x) > MAX_DELEGATED_RANK || may_be_empty(&self.shape(x)[axis + 1..]) => {
                self.cut_axis(x, axis, Cut::REVERSED)
            }
            _ => {
                let result = self.rearranged(&[x], self.shape(x), reversed)?;
                self.push_moving(Op::Reverse, &[x, axes], result)
            }
        }
    }
}
