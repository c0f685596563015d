//! Greedy decoding for connectionist temporal classification.

use crate::frontend::lower::source_op::{Args, SourceOp, multi};
use crate::frontend::lower::tensorflow::array::sparse::SparseTensors;
use crate::ir::DType::{I32, I64};
use crate::ir::build::{
    Casts, Fills, Formulas, Pads, Reductions, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{ArgExtreme, Reduction};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[multi("CTCGreedyDecoder", greedy).outputs(&[
    "decoded_indices",
    "decoded_values",
    "decoded_shape",
    "log_probability",
])];

fn greedy(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [scores, lengths] = args.operands()?;
    let [_, batch, classes] = b.shape_of_rank(scores, "the scores")?;
    let [count] = b.shape_of_rank(lengths, "the lengths")?;
    ensure!(count.may_equal(batch), InvalidModel, "{batch} sequences have {count} lengths");
    let blank: i64 = args.attrs.get_or("blank_index", -1)?;
    let exists = classes.fixed().is_none_or(|classes| (-classes..classes).contains(&blank));
    ensure!(exists, InvalidModel, "`blank_index` {blank} is not among {classes} classes");
    let merges = args.attrs.get_or("merge_repeated", false)?;

    let (scores, last) = (b.transpose(scores, &[1, 0, 2])?, b.int(2));
    let labels = b.push(ArgExtreme { largest: true, dtype: I32 }, &[scores, last])?;
    let (steps, lengths) = (b.dim(scores, 1)?, b.int32(lengths)?);
    let (steps, lengths) = (b.iota(steps)?, b.expand_dims(lengths, 1)?);
    let inside = b.formula([steps, lengths], |[step, length]| step.lt(length))?;
    let (blank, classes, none) = (b.int(blank), b.dim(scores, 2)?, b.int(-1));
    let previous = b.pad(labels, &[[0, 0], [1, 0]], Some(none))?;
    let previous = b.without_last(previous, &[1])?;
    let operands = [labels, previous, inside, blank, classes];
    let kept = b.formula(operands, |[label, previous, inside, blank, classes]| {
        let kept = inside.and(label.ne(blank.floor_mod(classes)));
        if merges { kept.and(label.ne(previous)) } else { kept }
    })?;

    let best = b.reduce(Reduction::Max, scores, &[2], false)?;
    let costs = b.formula([best, inside], |[best, inside]| (-best).when(inside, 0.0))?;
    let labels = b.cast(labels, I64)?;
    let decoded = b.packed_rows(labels, kept, &[batch])?;
    Ok([&decoded[..], &[b.reduce(Reduction::Sum, costs, &[1], true)?]].concat())
}
