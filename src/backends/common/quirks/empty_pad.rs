//! Given images of no rows, PAD of TensorFlow Lite 2.14 writes the border of only the first. It takes
//! another path if the batch is padded too, so that gets one more image, which is then dropped.

use crate::ir::build::{Pads, Slices};
use crate::ir::operators::{Bound, Cut, Pad, StridedSlice};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub type Border = [[i64; 2]; 4];

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Pad && matches!(node.results[0].dtype, DType::F32 | DType::U8));
    let Padded { source, mut border, fill } = need!(Padded::of(b, node.inputs));
    let shape = b.shape(source);
    require!(!shape[0].is(1) && may_be_empty(&shape[1..2]));
    require!(border[0] == [0; 2] && border[1] != [0; 2] && border[3] == [0; 2]);
    border[0][1] = 1;
    let more = b.pad(source, &border, fill)?;
    one(b.without_last(more, &[0]))
}

/// Images with a constant border.
pub struct Padded {
    pub source: Value,
    pub border: Border,
    pub fill: Option<Value>,
}

impl Padded {
    fn of(b: &Builder, operands: &[Value]) -> Option<Self> {
        let border = b.ints(operands[Pad::BORDER])?.as_chunks().0.try_into().ok()?;
        Some(Self { source: operands[Pad::INPUT], border, fill: operands.get(Pad::FILL).copied() })
    }

    /// The one PAD that gives `x`, with or without a spare image.
    pub fn behind(b: &Builder, x: Value) -> Option<Self> {
        let Some((slice, operands)) = b.made_by::<StridedSlice>(x) else {
            return Self::of(b, b.made_by::<Pad>(x)?.1);
        };
        let mut padded = Self::of(b, b.made_by::<Pad>(operands[StridedSlice::INPUT])?.1)?;
        let shorter =
            Cut::Span { start: None, end: Some(Bound::Constant(-1)), step: Bound::Constant(1) };
        let cuts = slice.cuts(b.facts(operands)).ok()?;
        padded.border[0][1] -= 1;
        (cuts == [shorter, Cut::WHOLE, Cut::WHOLE, Cut::WHOLE] && padded.border[0][1] >= 0)
            .then_some(padded)
    }
}
