//! Operators that overwrite a block of a tensor.

use super::broadcast::volume;
use crate::ir::DType::{I16, I64};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Scaling, Shape, Tensor, Work, operands,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Overwrites a block. Its corner moves as far as is needed for the block to fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DynamicUpdateSlice;

operands!(DynamicUpdateSlice { INPUT: Data, UPDATE: Data, CORNER: Index });

impl Operator for DynamicUpdateSlice {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [whole, part, corner] = x.first();
        corner.per_axis(whole, "the corner")?;
        let larger =
            |(part, whole): (&Dim, &Dim)| whole.fixed().is_some() && part.fixed() > whole.fixed();
        let fits = part.rank() == whole.rank() && !part.dims().iter().zip(whole.dims()).any(larger);
        ensure!(fits, InvalidModel, "cannot write {part} into {whole}");
        Ok(vec![whole.without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let [whole, part, corner] = x.first();
        Ok(vec![overwritten(whole, part, &corner.ints()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match (x[Self::INPUT].dtype, x[Self::CORNER].dtype) {
            (I16, _) => (4, "2.20.0"),
            (_, I64) => (2, "2.17.0"),
            _ => (1, "2.9.0"),
        };
        Encoding::builtin(B::DYNAMIC_UPDATE_SLICE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::DYNAMIC_UPDATE_SLICE).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((1, "2.9.0"), (4, "2.20.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (whole, part) = (y[0].dims(), x[Self::UPDATE].dims());
        let corner = x[Self::CORNER].elements().unwrap_or_default();
        let map = AxisMap::new(x, &y[0]).same(Self::INPUT, 0..whole.len(), 0);
        vec![map.each(Self::UPDATE, |axis| match (whole[axis], part[axis], corner[axis]) {
            (whole, part, _) if whole == part => Reach::Same,
            (Dim::Fixed(whole), Dim::Fixed(part), Dim::Fixed(at)) => {
                Reach::Offset(-at.clamp(0, whole - part))
            }
            _ => Reach::All,
        })]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Virtual: overwrites the rows of a tensor list from a position on. The list's elements are padded
/// with zeros until the new ones fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WriteRows {
    /// Whether the list gets longer if it must.
    pub lengthens: bool,
}

operands!(WriteRows { LIST: Data, ROWS: Data, POSITION: Sizes });

impl Operator for WriteRows {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [list, rows, position] = x.first();
        ensure!(list.rank() == rows.rank(), InvalidModel, "cannot write {rows} into {list}");
        let larger = |(&a, &b): (&Dim, &Dim)| match (a, b) {
            (Dim::Fixed(a), Dim::Fixed(b)) => Dim::Fixed(a.max(b)),
            _ => a.join(b),
        };
        let mut shape: Shape = list.dims().iter().zip(rows.dims()).map(larger).collect();
        let end = position.single_element("the position")? + rows.axis(0)?;
        shape[0] = if self.lengthens { larger((&list.axis(0)?, &end)) } else { list.axis(0)? };
        let fits = shape[0].fixed().is_none() || rows.axis(0)?.fixed() <= shape[0].fixed();
        ensure!(fits, InvalidModel, "cannot write {rows} into {list}");
        Ok(vec![Fact::new(list.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([list, rows, position], shape) = (x.first(), run.shape()?);
        let mut corner = vec![0; shape.len()];
        let grown = match list.shape() == shape {
            true => list.clone(),
            false => overwritten(&Tensor::zeros(list.dtype(), &shape)?, list, &corner)?,
        };
        corner[0] = position.ints()?[0];
        Ok(vec![overwritten(&grown, rows, &corner)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let map = AxisMap::new(x, &y[0]).each(Self::LIST, |_| Reach::Offset(0));
        vec![map.each(Self::ROWS, |axis| if axis == 0 { Reach::All } else { Reach::Offset(0) })]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// `whole` with `part` written into it, as near to `corner` as it fits.
pub(super) fn overwritten(whole: &Tensor, part: &Tensor, corner: &[i64]) -> Result<Tensor> {
    let (shape, sizes) = (whole.shape(), part.shape());
    let width = sizes.last().map_or(1, |&size| size as usize);
    let start_of = |row: usize| {
        let place = |axis: usize| {
            let index = row * width / volume(&sizes[axis + 1..]) % sizes[axis] as usize;
            (corner[axis].clamp(0, shape[axis] - sizes[axis]) as usize + index)
                * volume(&shape[axis + 1..])
        };
        (0..shape.len()).map(place).sum::<usize>()
    };
    let starts = (0..volume(sizes) / width.max(1)).map(start_of);
    let Some(size) = whole.dtype().size() else {
        let mut strings = whole.strings()?;
        for (start, row) in starts.zip(part.strings()?.chunks(width.max(1))) {
            strings[start..][..width].clone_from_slice(row);
        }
        return Tensor::from_strings(shape, strings);
    };
    let mut bytes = Vec::from(whole.bytes()?);
    for (start, row) in starts.zip(part.bytes()?.chunks((width * size).max(1))) {
        bytes[start * size..][..row.len()].copy_from_slice(row);
    }
    Tensor::from_bytes(whole.dtype(), shape, bytes.into())
}
