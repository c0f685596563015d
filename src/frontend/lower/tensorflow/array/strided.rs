//! Slices by Python's rules.

use easy_ext::ext;

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{Reshapes, Sizes, Slices};
use crate::ir::operators::{Bound, Cut};
use crate::ir::source::Attrs;
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[op("StridedSlice", |b, args| {
    let [x, begin, end, strides] = args.operands()?;
    b.subscript(x, [begin, end, strides], args.attrs)
})];

#[ext(Subscripts)]
pub impl Builder {
    /// TensorFlow's StridedSlice, whose operands have one element for each item of a subscript.
    fn subscript(&mut self, x: Value, operands: [Value; 3], masks: &Attrs) -> Result<Value> {
        let (cuts, new_axes) = self.subscript_cuts(self.rank(x), operands, masks)?;
        let sliced = self.cut(x, cuts)?;
        let mut shape = self.shape(sliced);
        new_axes.into_iter().for_each(|axis| shape.insert(axis, Dim::Fixed(1)));
        self.reshape_to(sliced, &shape)
    }

    /// What a subscript does to each of `rank` axes, and which axes of its result are new.
    fn subscript_cuts(
        &mut self,
        rank: usize,
        operands: [Value; 3],
        masks: &Attrs,
    ) -> Result<(Vec<Cut>, Vec<usize>)> {
        let [begin, end, strides] = operands.map(|vector| self.bounds(vector));
        let (begin, end, strides) = (begin?, end?, strides?);
        let items = strides.len();
        let alike = begin.len() == items && end.len() == items;
        ensure!(alike, InvalidModel, "begin, end and strides differ in length");
        let mask = |name| masks.get_or(name, 0i64).map(|bits| move |i: usize| bits >> i & 1 == 1);
        let (no_begin, no_end) = (mask("begin_mask")?, mask("end_mask")?);
        let (is_ellipsis, is_new) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
        let is_index = mask("shrink_axis_mask")?;
        let ellipses = (0..items).filter(|&item| is_ellipsis(item)).count();
        ensure!(ellipses <= 1, InvalidModel, "the subscript has several ellipses");
        let named = (0..items).filter(|&item| !is_ellipsis(item) && !is_new(item)).count();
        let Some(unnamed) = rank.checked_sub(named) else {
            bail!(InvalidModel, "the subscript has more than {rank} axes");
        };
        let (mut cuts, mut new_axes, mut dropped) = (Vec::new(), Vec::new(), 0);
        for item in 0..items {
            if is_ellipsis(item) {
                cuts.extend(vec![Cut::WHOLE; unnamed]);
            } else if is_new(item) {
                new_axes.push(cuts.len() + new_axes.len() - dropped);
            } else if is_index(item) {
                cuts.push(Cut::Index(begin[item]));
                dropped += 1;
            } else {
                let start = (!no_begin(item)).then_some(begin[item]);
                let end = (!no_end(item)).then_some(end[item]);
                cuts.push(Cut::Span { start, end, step: strides[item] });
            }
        }
        cuts.resize(rank, Cut::WHOLE);
        Ok((cuts, new_axes))
    }

    fn bounds(&mut self, vector: Value) -> Result<Vec<Bound>> {
        let elements = self.vector_elements(vector, "each bound")?;
        let bound = |(at, element)| match element {
            Dim::Fixed(constant) => Ok(Bound::Constant(constant)),
            _ => {
                let element = self.index_axis(vector, 0, at as i64)?;
                self.int32(element).map(Bound::Computed)
            }
        };
        elements.into_iter().enumerate().map(bound).collect()
    }
}
