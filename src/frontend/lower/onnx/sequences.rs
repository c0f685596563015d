//! Sequences of a fixed length, and optionals. Both are a handle with a list of values.

use super::attributes::Attributes;
use super::slices::in_parts;
use crate::frontend::lower::source_op::{Args, SourceOp, check_data, left_out, op};
use crate::frontend::lower::values::Conditions;
use crate::ir::build::{Joins, Sizes};
use crate::ir::{Builder, DType, Known, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure, error};

const FIXED: &str = "The length and the positions must be known at conversion.";
const TEXT: &str = "LiteRT has no operators for text. Do that step in the app.";

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.SequenceEmpty", |b, _| Ok(b.optional(Some(Vec::new())))).note(FIXED),
    op("onnx.SequenceConstruct", |b, args| Ok(b.optional(Some(args.inputs.to_vec())))),
    op("onnx.SequenceLength", |b, args| b.scalar(DType::I64, items(b, args)?.len() as f64))
        .taking_anything(),
    op("onnx.SequenceAt", |b, args| {
        items(b, args).and_then(|all| Ok(all[position(b, args.given(1), all.len())?]))
    })
    .taking_anything()
    .note(FIXED),
    op("onnx.SequenceInsert", |b, args| {
        let (mut all, item) = (items(b, args)?, args.operand(1)?);
        check_data(b, item, "an item")?;
        let at = args.given(2).filter(|&at| b.uniform(at) != Some(all.len() as f64));
        all.insert(at.map_or(Ok(all.len()), |at| position(b, Some(at), all.len()))?, item);
        Ok(b.optional(Some(all)))
    })
    .taking_anything()
    .note(FIXED),
    op("onnx.SequenceErase", |b, args| {
        let mut all = items(b, args)?;
        all.remove(position(b, args.given(1), all.len())?);
        Ok(b.optional(Some(all)))
    })
    .taking_anything()
    .note(FIXED),
    op("onnx.ConcatFromSequence", |b, args| {
        let (all, stacks) = (items(b, args)?, args.flag("new_axis", false)?);
        ensure!(!all.is_empty(), InvalidModel, "the sequence is empty");
        all.iter().try_for_each(|&item| check_data(b, item, "an item"))?;
        let axis = args.axis(b.rank(all[0]) + usize::from(stacks), 0)?;
        if stacks { b.pack(&all, axis) } else { b.concat(&all, axis) }
    })
    .taking_anything(),
    op("onnx.SplitToSequence", |b, args| split(b, args).map(|parts| b.optional(Some(parts))))
        .note(FIXED),
    op("onnx.Optional", |b, args| Ok(args.given(0).unwrap_or_else(|| b.optional(None))))
        .taking_anything(),
    op("onnx.OptionalHasElement", |b, args| {
        let has_element =
            args.given(0).is_some_and(|x| !matches!(b.fact(x).known, Known::Optional(None)));
        b.scalar(DType::Bool, has_element.into())
    })
    .taking_anything(),
    op("onnx.OptionalGetElement", |_, args| args.operand(0)).taking_anything(),
    left_out("onnx.SequenceMap", "Write the loop over the items out, or use `Scan`."),
    left_out("onnx.ImageDecoder", "LiteRT decodes no images. Do that step in the app."),
    left_out("onnx.RegexFullMatch", TEXT),
    left_out("onnx.StringConcat", TEXT),
    left_out("onnx.StringNormalizer", TEXT),
    left_out("onnx.StringSplit", TEXT),
    left_out("onnx.TfIdfVectorizer", TEXT),
];

fn items(b: &Builder, args: &Args) -> Result<Vec<Value>> {
    match &b.fact(args.operand(0)?).known {
        Known::Optional(Some(items)) => Ok(items.clone()),
        _ => bail!(UnsupportedUse, "the operand must be a sequence of a fixed length"),
    }
}

/// The last one, unless it is given.
fn position(b: &Builder, given: Option<Value>, length: usize) -> Result<usize> {
    let at = given.map_or(Ok(-1), |at| b.const_int(at, "the position"))?;
    resolve_axis(at, length)
        .map_err(|_| error!(InvalidModel, "a sequence of {length} has no position {at}"))
}

fn split(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let x = args.operand(0)?;
    let axis = args.axis(b.rank(x), 0)?;
    if let Some(sizes) = args.given(1).filter(|&sizes| b.rank(sizes) > 0) {
        let count = b.vector_elements(sizes, "the sizes")?.len() as i64;
        return match b.ints(sizes) {
            Some(sizes) => b.split(x, axis, &sizes),
            None => b.split_at_run_time(x, axis, sizes, count),
        };
    }
    let size = b.shape(x)[axis]
        .fixed()
        .ok_or_else(|| error!(UnsupportedUse, "the axis must have a fixed size"))?;
    let part = args
        .given(1)
        .map_or(Ok(1), |part| b.const_int(part, "the size of a part"))?
        .clamp(1, size.max(1));
    if args.given(1).is_none() && !args.flag("keepdims", true)? {
        return b.unpack(x, axis, size);
    }
    let (count, part) = ((size + part - 1) / part, b.int(part));
    in_parts(b, x, axis, part, count)
}
