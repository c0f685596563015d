//! Operators that add a border. It is a matrix with the sizes before and after each axis.

use super::gather::gathered;
use super::update::overwritten;
use crate::ir::DType::{Bool, I8, I16};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Scaling, Shape, Tensor, Work, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_DIM;
use crate::support::schema::BuiltinOperator as B;

/// PAD, whose border holds zeros, or PADV2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pad;

operands!(Pad { INPUT: Data, BORDER: Sizes, FILL: Data as Optional });

impl Operator for Pad {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, border] = x.first();
        x.get(Self::FILL).map(|fill| fill.of_rank::<0>("the value to pad with")).transpose()?;
        Ok(padded(input, &borders(input.dims().len(), border)?))
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, border], shape) = (x.first(), run.shape()?);
        let fill =
            x.get(Self::FILL).cloned().map_or_else(|| Tensor::zeros(input.dtype(), &[]), Ok)?;
        let corner = Vec::from_iter(border.ints()?.into_iter().step_by(2));
        Ok(vec![overwritten(&fill.broadcast(&shape)?, input, &corner)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [input] = x.first();
        let (code, first) =
            if x.get(Self::FILL).is_some() { (B::PADV2, "1.9.0") } else { (B::PAD, "1.5.0") };
        let version = match (input.dtype, input.dims().len()) {
            (Bool, _) => (5, "2.20.0"),
            (_, 5..) => (4, "2.6.0"),
            (I16, _) => (3, "2.4.0"),
            (I8, _) => (2, "1.14.0"),
            _ => (1, first),
        };
        Encoding::builtin(code, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        matches!(from.code, B::PAD | B::PADV2).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (3, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        padded_axes(x, y, Reach::Offset)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MirrorPad {
    /// Whether the edge itself is mirrored too.
    pub symmetric: bool,
}

operands!(MirrorPad { INPUT: Data, BORDER: Sizes });

impl Operator for MirrorPad {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, border] = x.first();
        let borders = borders(input.dims().len(), border)?;
        for (size, border) in input.dims().iter().zip(&borders) {
            let widest =
                size.fixed().map_or(i64::MAX, |size| (size - i64::from(!self.symmetric)).max(0));
            let fits = border.iter().all(|border| border.fixed() <= Some(widest));
            ensure!(fits, InvalidModel, "an axis of size {size} is too short to mirror that far");
        }
        Ok(padded(input, &borders))
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let (mut padded, edge) = (x[Self::INPUT].clone(), i64::from(self.symmetric));
        for (axis, &[before, after]) in x[Self::BORDER].ints()?.as_chunks().0.iter().enumerate() {
            let mut shape = padded.shape().to_vec();
            let size = shape[axis];
            let source = |at: i64| match at {
                ..0 => -at - edge,
                _ if at >= size => 2 * size - 2 + edge - at,
                _ => at,
            };
            shape[axis] += before + after;
            padded = gathered(
                &padded,
                &Vec::from_iter((-before..size + after).map(source)),
                axis,
                0,
                &shape,
            )?;
        }
        Ok(vec![padded])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        use crate::support::schema::MirrorPadMode;
        let version = match x[Self::INPUT].dtype {
            I16 => (3, "2.12.0"),
            I8 => (2, "2.3.0"),
            _ => (1, "1.13.1"),
        };
        let mode = if self.symmetric { MirrorPadMode::SYMMETRIC } else { MirrorPadMode::REFLECT };
        Encoding::builtin(
            B::MIRROR_PAD,
            version,
            options!(MirrorPadOptions MirrorPadOptionsArgs { mode }),
        )
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::MIRROR_PAD)?;
        let mode: u8 = option!(from, MirrorPadOptions::VT_MODE);
        (mode <= 1).then_some(Self { symmetric: mode == 1 })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "2.3.0"), (3, "2.12.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        padded_axes(x, y, |offset| Reach::Mirrored { offset, repeats_edge: self.symmetric })
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// What is known of the border before and after each of so many axes.
pub fn borders(axes: usize, border: &Fact) -> Result<Vec<[Dim; 2]>> {
    let fits = border.dims() == [Dim::Fixed(axes as i64), Dim::Fixed(2)];
    let valid = |dim: &Dim| dim.fixed().is_none_or(|size| (0..=MAX_DIM).contains(&size));
    match border.elements() {
        Some(elements) if fits && elements.iter().all(valid) => Ok(elements.as_chunks().0.to_vec()),
        _ => bail!(InvalidModel, "the borders must be two sizes for each of {axes} axes"),
    }
}

fn padded(x: &Fact, borders: &[[Dim; 2]]) -> Vec<Fact> {
    let sizes = x.dims().iter().zip(borders).map(|(&size, &[before, after])| before + size + after);
    vec![Fact::new(x.dtype, sizes.collect::<Shape>())]
}

/// `shifted` gives the reach of an axis that has a border, from its offset.
fn padded_axes(x: Operands<Fact>, y: &[Fact], shifted: impl Fn(i64) -> Reach) -> Vec<AxisMap> {
    let borders = x[Pad::BORDER].elements().unwrap_or_default();
    vec![AxisMap::new(x, &y[0]).each(Pad::INPUT, |axis| match borders.as_chunks().0[axis] {
        [Dim::Fixed(0), Dim::Fixed(0)] => Reach::Same,
        [before, _] => before.fixed().map_or(Reach::All, |before| shifted(-before)),
    })]
}
