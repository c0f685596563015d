//! Ops that add a border.

use super::kernel::MAX_PAD_RANK;
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{Builder, Dim, Fact, Op, Shape, Tensor, Value};
use crate::limits::MAX_DIM;
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Pad", |b, args| {
        let [x, paddings] = args.operands()?;
        b.pad_by(x, paddings, None)
    }),
    op("PadV2", |b, args| {
        let [x, paddings, fill] = args.operands()?;
        b.pad_by(x, paddings, Some(fill))
    }),
    op("MirrorPad", mirror_pad),
];

fn mirror_pad(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, paddings] = args.operands()?;
    let symmetric = args.attrs.get::<&str>("mode")? == "SYMMETRIC";
    let (shape, borders) = (b.shape(x), b.borders(b.rank(x), paddings)?);
    if borders.as_flattened().iter().all(|border| border.is(0)) {
        return Ok(x);
    }
    for (size, border) in shape.iter().zip(&borders) {
        let widest = size.fixed().map_or(i64::MAX, |size| size - i64::from(!symmetric));
        let fits = border.iter().all(|border| border.fixed() <= Some(widest));
        ensure!(fits, InvalidModel, "an axis of size {size} is too short to mirror that far");
    }
    let result = Fact::new(b.dtype(x), padded_shape(&shape, &borders));
    let paddings = b.int32(paddings)?;
    b.push_moving(Op::MirrorPad { symmetric }, &[x, paddings], result)
}

impl Builder {
    /// Without `fill`, the border holds zeros.
    pub fn pad(&mut self, x: Value, paddings: &[[i64; 2]], fill: Option<Value>) -> Result<Value> {
        let shape = [paddings.len() as i64, 2];
        let paddings = self.constant(Tensor::from_i32s(&shape, paddings.as_flattened()));
        self.pad_by(x, paddings, fill)
    }

    /// Like [`Self::pad`], with a `[rank, 2]` tensor that may be computed.
    pub fn pad_by(&mut self, x: Value, paddings: Value, fill: Option<Value>) -> Result<Value> {
        let borders = self.borders(self.rank(x), paddings)?;
        if borders.as_flattened().iter().all(|border| border.is(0)) {
            return Ok(x);
        }
        let fill = fill.map(|fill| self.reshape_to(fill, &[])).transpose()?;
        let is_zero = |fill| self.floats(fill).is_some_and(|fill| fill[0].to_bits() == 0);
        let fill = fill.filter(|&fill| !is_zero(fill));
        if self.rank(x) > MAX_PAD_RANK {
            return self.pad_each_axis(x, paddings, fill);
        }
        let result = Fact::new(self.dtype(x), padded_shape(&self.shape(x), &borders));
        let inputs: Vec<Value> = [x, self.int32(paddings)?].into_iter().chain(fill).collect();
        match self.fold(&inputs, &result, |inputs, _| pad_tensor(inputs))? {
            Some(constant) => Ok(constant),
            None => self.push_moving(Op::Pad, &inputs, result),
        }
    }

    /// What is known of the border before and after each of so many axes.
    pub(super) fn borders(&self, axes: usize, paddings: Value) -> Result<Vec<[Dim; 2]>> {
        let fits = self.shape(paddings) == [Dim::Fixed(axes as i64), Dim::Fixed(2)];
        let valid = |dim: &Dim| dim.fixed().is_none_or(|border| (0..=MAX_DIM).contains(&border));
        match self.elements(paddings) {
            Some(elements) if fits && elements.iter().all(valid) => {
                Ok(elements.as_chunks().0.to_vec())
            }
            _ => bail!(InvalidModel, "the borders must be two sizes for each of {axes} axes"),
        }
    }

    /// Pads one axis at a time, at rank 3.
    fn pad_each_axis(
        &mut self,
        mut x: Value,
        paddings: Value,
        fill: Option<Value>,
    ) -> Result<Value> {
        let none = self.zeros(self.dtype(paddings), &[Dim::Fixed(2)])?;
        for axis in 0..self.rank(x) {
            let border = self.index_axis(paddings, 0, axis as i64)?;
            if self.uniform(border) != Some(0.0) {
                let collapsed = self.collapse_around(x, axis)?;
                let paddings = self.pack(&[none, border, none], 0)?;
                let padded = self.pad_by(collapsed, paddings, fill)?;
                x = self.expand_around(padded, x, axis)?;
            }
        }
        Ok(x)
    }
}

fn padded_shape(shape: &[Dim], borders: &[[Dim; 2]]) -> Shape {
    shape.iter().zip(borders).map(|(&size, &[before, after])| before + size + after).collect()
}

/// Takes the operands of the kernel.
fn pad_tensor(inputs: &[Tensor]) -> Result<Tensor> {
    let mut padded = inputs[0].clone();
    let fill = inputs.get(2).cloned().map_or_else(|| Tensor::zeros(padded.dtype(), &[]), Ok)?;
    for (axis, &[before, after]) in inputs[1].ints()?.as_chunks().0.iter().enumerate() {
        let sized = |size| {
            let mut shape = padded.shape().to_vec();
            shape[axis] = size;
            shape
        };
        let shape = sized(before + padded.shape()[axis] + after);
        let parts =
            [fill.broadcast(&sized(before))?, padded.clone(), fill.broadcast(&sized(after))?];
        padded = Tensor::concat(&parts, axis, &shape)?;
    }
    Ok(padded)
}
