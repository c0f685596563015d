//! Reshapes.

use super::layout::rearranged;
use crate::ir::DType::I32;
use crate::ir::{
    AxisMap, Dim, Dims, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands,
    Operator, Reach, Run, Scaling, Tensor, Work, element_count, operands, vector,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

/// One size may be -1, for what the others leave.
/// Without a shape, the result is a scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reshape;

operands!(Reshape { INPUT: Data, SHAPE: Sizes as Optional });

impl Operator for Reshape {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        let Some(mut target) = x.get(Self::SHAPE).map_or(Some(Vec::new()), Fact::elements) else {
            return Ok(vec![Fact::unranked(input.dtype)]);
        };
        open_stretched_size(&mut target)?;
        if input.shape.is_some() {
            fill_open_size(input, &mut target)?;
        }
        rearranged(self, x, target)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        let mut shape = x.get(Self::SHAPE).map_or(Ok(Vec::new()), Tensor::ints)?;
        if !shape.contains(&0) {
            return Ok(vec![input.reshape(&run.shape()?)?]);
        }
        // Beside a size of 0, the open size is what the other sizes leave.
        let count = |sizes: &[i64]| {
            sizes.iter().filter(|&&n| n > 0).fold(1, |all: i64, &n| all.saturating_mul(n))
        };
        let open = count(input.shape()) / count(&shape);
        shape.iter_mut().filter(|size| **size == -1).for_each(|size| *size = open);
        Ok(vec![input.reshape(&shape)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::RESHAPE, FIRST_RELEASE, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::RESHAPE)?;
        // The kernel reads the option only if the operand is no int32 vector.
        let listed = vector!(from, ReshapeOptions::VT_NEW_SHAPE, 4);
        let fits = from.x.get(Self::SHAPE).map_or(listed.is_empty(), |shape| {
            shape.dtype == I32 && shape.rank().is_none_or(|rank| rank == 1)
        });
        fits.then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since(FIRST_RELEASE, FIRST_RELEASE)
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![link_reshaped(AxisMap::new(x, &y[0]), x[Self::INPUT].dims(), y[0].dims())]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Makes a size of -1 unknown.
pub fn open_stretched_size(target: &mut [Dim]) -> Result<()> {
    let stretched = target.iter().filter(|dim| dim.is(-1)).count();
    ensure!(stretched <= 1, InvalidModel, "shape {} has several sizes of -1", Dims(target));
    target.iter_mut().filter(|dim| dim.is(-1)).for_each(|dim| *dim = Dim::Unknown);
    Ok(())
}

/// Fills in the one size of `target` that is least known, and checks the number of elements.
pub fn fill_open_size(x: &Fact, target: &mut [Dim]) -> Result<()> {
    let source = x.dims();
    let dynamic: Vec<usize> = (0..target.len()).filter(|&a| target[a].fixed().is_none()).collect();
    let open = dynamic.iter().find(|&&axis| !source.contains(&target[axis]));
    if let Some(&open) = open {
        let size = remaining_size(source, target, open);
        target[open] = size.meet(target[open]).unwrap_or(size);
    }
    let fits = match (element_count(source), element_count(target)) {
        (Dim::Fixed(before), Dim::Fixed(after)) => before == after,
        // A single dynamic dimension would be fixed by now, if any fitted.
        (Dim::Fixed(1..), _) => dynamic.len() > 1,
        _ => true,
    };
    if !fits || target.iter().any(|dim| dim.fixed().is_some_and(|size| size < 0)) {
        bail!(InvalidModel, "cannot reshape {x} to {}", Dims(target));
    }
    Ok(())
}

/// The size that axis `open` of `target` must have to hold the elements of `source`.
fn remaining_size(source: &[Dim], target: &[Dim], open: usize) -> Dim {
    let (mut symbols, sizes): (Vec<Dim>, Vec<Dim>) =
        source.iter().partition(|dim| dim.fixed().is_none());
    let mut divisor = 1i64;
    for (_, dim) in target.iter().enumerate().filter(|&(axis, _)| axis != open) {
        match (dim.fixed(), symbols.iter().position(|symbol| symbol == dim)) {
            (Some(size @ 1..), _) => divisor = divisor.saturating_mul(size),
            (None, Some(at)) => drop(symbols.swap_remove(at)),
            _ => return Dim::Unknown,
        }
    }
    match element_count(&sizes) {
        Dim::Fixed(count) if count % divisor == 0 => {
            element_count(&symbols) * Dim::Fixed(count / divisor)
        }
        _ => Dim::Unknown,
    }
}

/// Links the first axes of the first operand, with the sizes `from`, to those that they are reshaped `to`.
pub(super) fn link_reshaped(mut map: AxisMap, from: &[Dim], to: &[Dim]) -> AxisMap {
    let longer =
        |shape: &[Dim]| Vec::from_iter((0..shape.len()).filter(|&axis| !shape[axis].is(1)));
    let (sources, targets) = (longer(from), longer(to));
    let (mut sources, mut targets) = (&sources[..], &targets[..]);
    while let ([rest @ .., source], [others @ .., target]) = (sources, targets)
        && from[*source] == to[*target]
    {
        (map, sources, targets) = (map.link(0, *source, *target, Reach::Same), rest, others);
    }
    let count = |shape: &[Dim], axes: &[usize]| {
        axes.iter().fold(Dim::Fixed(1), |all, &axis| all * shape[axis])
    };
    // Each round takes the fewest leading axes of the two that hold the same elements.
    while let Some([m, n]) = (1..=sources.len())
        .flat_map(|m| (1..=targets.len()).map(move |n| [m, n]))
        .find(|&[m, n]| count(from, &sources[..m]) == count(to, &targets[..n]))
    {
        let reach = match ([m, n], count(from, &sources[1..m]), count(to, &targets[1..n])) {
            ([1, 1], ..) => Reach::Same,
            ([1, _] | [_, 1], Dim::Fixed(result @ 1..), Dim::Fixed(operand @ 1..)) => {
                Reach::Blocks { result, operand }
            }
            _ => Reach::All,
        };
        map = map.link(0, sources[0], targets[0], reach);
        (sources, targets) = (&sources[m..], &targets[n..]);
    }
    map
}
