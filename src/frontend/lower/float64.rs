//! `--float64-as-float32`. Each op casts its operands down and its results up again, so every value
//! keeps the source's type, and the casts between two ops cancel.

use super::source_op::Args;
use crate::ir::DType::{C64, C128, F32, F64};
use crate::ir::build::{Casts, Float64Origins, Ingredients};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::Result;

/// Their results have a type of their own, whatever their operands have.
const OWN_RESULT_TYPE: &[&str] = &[
    "Cast",
    "CropAndResize",
    "ResizeArea",
    "ResizeBicubic",
    "ResizeBilinear",
    "ScaleAndTranslate",
    "stablehlo.convert",
];

const NARROWED: [(DType, DType); 2] = [(F64, F32), (C128, C64)];

pub fn in_float32(
    b: &mut Builder,
    args: &Args,
    lower: impl Fn(&mut Builder, &Args) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let has = |b: &Builder, dtype| args.inputs.iter().any(|&x| b.dtype(x) == dtype);
    // A list keeps the type that it declares.
    let needs_its_type = matches!(args.op, "Bitcast" | "stablehlo.bitcast_convert")
        || args.op.starts_with("TensorList");
    if !has(b, F64) && !has(b, C128) || needs_its_type {
        return lower(b, args);
    }
    // Constants fold in float64, and sizes stay exact, since one that is off by 1 changes shapes.
    if !has(b, C128)
        && b.is_float64_of(Ingredients::Sizes, args.inputs)
        && let Ok(results) = lower(b, args)
    {
        return Ok(results);
    }
    let recast = |b: &mut Builder, values: &[Value], types: [_; 2]| -> Result<Vec<Value>> {
        let cast = |&x: &Value| match types.iter().find(|(from, _)| *from == b.dtype(x)) {
            Some(&(_, to)) => b.cast(x, to),
            None => Ok(x),
        };
        values.iter().map(cast).collect()
    };
    let inputs = recast(b, args.inputs, NARROWED)?;
    let results = lower(b, &Args { inputs: &inputs, ..*args })?;
    match OWN_RESULT_TYPE.contains(&args.op) {
        true => Ok(results),
        false => recast(b, &results, NARROWED.map(|(wide, narrow)| (narrow, wide))),
    }
}
