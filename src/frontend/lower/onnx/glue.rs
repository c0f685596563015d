//! The nodes that readers add around loops, branches, inputs and outputs. No file can name them.

use super::attributes::Attributes;
use super::sizes::Indices;
use crate::frontend::lower::list::{ListValues, Stack};
use crate::frontend::lower::source_op::{Args, Control, SourceOp, check_data, control, op};
use crate::ir::build::{Arithmetic, Casts, Formulas, Gathers, Lists, Reshapes, Sizes, Transposes};
use crate::ir::operators::{Binary, WriteRows};
use crate::ir::{Builder, DType, List, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure};

pub const SCALAR: &str = "condition";
pub const TRIP_COUNT: &str = "trip_count";
pub const PROCEEDS: &str = "proceeds";
pub const NEXT: &str = "next_step";
pub const ITERATION: &str = "iteration";
pub const ROWS: &str = "scan_input";
pub const ROW_COUNT: &str = "scan_length";
pub const ROW: &str = "scan_row";
pub const NEW_LIST: &str = "scan_list";
pub const APPEND: &str = "scan_item";
pub const STACK: &str = "scan_output";
pub const CHANNELS_FIRST: &str = "channels_first";
pub const CHANNELS_LAST: &str = "channels_last";

/// The reader writes these as TensorFlow's ops, so they are here only for the table of ops.
pub const LISTED: &[SourceOp] = &[
    control("onnx.Identity", Control::Call),
    control("onnx.If", Control::If)
        .note("The branches' results have one rank, unless the condition is known at conversion."),
    control("onnx.Loop", Control::While).note("What it carries keeps its rank."),
    control("onnx.Scan", Control::While).note("From opset 9 on."),
];

pub const ENTRIES: &[SourceOp] = &[
    op(SCALAR, |b, args| b.reshape_to(args.operand(0)?, &[])),
    op(TRIP_COUNT, |b, args| match args.given(0) {
        Some(count) => b.bounds(count).and_then(|count| b.reshape_to(count, &[])),
        None => Ok(b.int(i64::MAX)),
    }),
    op(PROCEEDS, |b, args| {
        b.formula(args.operands()?, |[step, count, goes_on]| step.lt(count).and(goes_on))
    }),
    op(NEXT, |b, args| b.with_scalar(Binary::Add, args.operand(0)?, 1.0)),
    op(ITERATION, |b, args| b.cast(args.operand(0)?, DType::I64)),
    op(ROWS, |b, args| {
        let x = args.operand(0)?;
        let rows = b.move_axis(x, args.axis(b.rank(x), 0)?, 0)?;
        directed(b, args, rows)
    }),
    op(ROW_COUNT, |b, args| b.dim(args.operand(0)?, 0)),
    op(ROW, |b, args| b.gather(args.operand(0)?, args.operand(1)?, 0, 0)),
    op(NEW_LIST, |b, args| {
        let length = b.with_scalar(Binary::Maximum, args.operand(0)?, 0.0)?;
        Ok(b.list_value(List::Blank { dtype: DType::F32, element: None, length }))
    }),
    op(APPEND, append).taking_anything(),
    op(STACK, |b, args| {
        // All steps give one shape, so the padding of the rows is none.
        let List::Stacked { rows, .. } = b.list(args.operand(0)?)? else {
            bail!(InvalidModel, "no step writes it")
        };
        let rows = directed(b, args, rows)?;
        b.move_axis(rows, 0, resolve_axis(args.int("axis", 0)?, b.rank(rows))?)
    })
    .taking_anything(),
    op(CHANNELS_FIRST, |b, args| channels(b, args, |last| [last, 1])),
    op(CHANNELS_LAST, |b, args| channels(b, args, |last| [1, last])),
];

fn channels(b: &mut Builder, args: &Args, places: fn(usize) -> [usize; 2]) -> Result<Value> {
    let x = args.operand(0)?;
    ensure!(
        b.rank(x) > 2,
        InvalidOption,
        "--channels-last needs a batch, channels and another axis, not {}",
        b.fact(x)
    );
    let [from, to] = places(b.rank(x) - 1);
    b.move_axis(x, from, to)
}

fn directed(b: &mut Builder, args: &Args, rows: Value) -> Result<Value> {
    if args.flag("reverse", false)? { b.reverse_axis(rows, 0) } else { Ok(rows) }
}

/// With a third operand, the list has its length already and that is the item's place.
fn append(b: &mut Builder, args: &Args) -> Result<Value> {
    let [list, item] = args.first()?;
    check_data(b, item, "a scanned output")?;
    let items = b.expand_dims(item, 0)?;
    let list = match b.list(list)? {
        List::Stacked { rows, sizes } => Stack { rows, sizes },
        List::Blank { length, .. } => {
            Stack { rows: b.blank_rows(b.dtype(item), length, &b.shape(item))?, sizes: None }
        }
    };
    let list = match args.given(2) {
        Some(index) => b.write_items(list, items, index, WriteRows { lengthens: false })?,
        None => b.append_items(list, items)?,
    };
    Ok(b.stack_value(list))
}
