//! Constants, ops that pass their operands on, checks, and optionals.

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::values::{Conditions, constant};
use crate::ir::build::Reshapes;
use crate::ir::{Builder, DType, Dim, Dims, Known, Shape, Value};
use crate::support::diagnostic::{Result, bail, error};

const NOT_CHECKED: &str = "Dropped: the converted model does not make this check.";
const NOT_PRINTED: &str = "Dropped: the converted model prints nothing.";

pub const ENTRIES: &[SourceOp] = &[
    op("Const", constant),
    passes_first("Identity"),
    passes_first("Snapshot"),
    passes_first("StopGradient"),
    passes_first("PreventGradient"),
    passes_first("GuaranteeConst"),
    passes_first("PlaceholderWithDefault").note("The default, unless the node is an input."),
    passes_first("XlaSharding"),
    passes_first("CheckNumerics").note(NOT_CHECKED),
    passes_first("Print").note(NOT_PRINTED),
    multi("IdentityN", |_, node| Ok(node.inputs.to_vec())).taking_anything(),
    op("EnsureShape", ensure_shape).taking_anything().note("Not checked at run time."),
    op("ToBool", |b, node| b.truth(node.operands::<1>()?[0])),
    op("DeviceIndex", device_index).note("The index of the CPU."),
    dropped("DisableCopyOnRead"),
    dropped("NoOp"),
    dropped("Assert").note(NOT_CHECKED),
    dropped("PrintV2").note(NOT_PRINTED),
    op("OptionalNone", |b, _| Ok(b.optional(None))),
    op("OptionalFromValue", |b, node| Ok(b.optional(Some(node.inputs.to_vec())))).taking_anything(),
    op("OptionalHasValue", has_value).taking_anything().note(RESOLVED),
    multi("OptionalGetValue", get_value).taking_anything().note(RESOLVED),
];

const RESOLVED: &str = "Whether the optional has a value must be known at conversion.";

const fn passes_first(name: &'static str) -> SourceOp {
    let first = |_: &mut Builder, node: &Args| {
        node.inputs.first().copied().ok_or_else(|| error!(InvalidModel, "takes an operand"))
    };
    op(name, first).taking_anything()
}

const fn dropped(name: &'static str) -> SourceOp {
    multi(name, |_, _| Ok(Vec::new())).taking_anything()
}

fn device_index(b: &mut Builder, node: &Args) -> Result<Value> {
    let devices: Vec<&str> = node.attrs.get("device_names")?;
    Ok(b.int(devices.iter().position(|&device| device == "CPU").unwrap_or(devices.len()) as i64))
}

fn ensure_shape(b: &mut Builder, node: &Args) -> Result<Value> {
    let [x] = node.operands()?;
    let Some(wanted) = node.attrs.get::<Option<Shape>>("shape")? else { return Ok(x) };
    let fact = b.fact(x).clone();
    let found = fact.shape.clone().unwrap_or_else(|| vec![Dim::Unknown; wanted.len()]);
    let merged: Option<Shape> = found.iter().zip(&wanted).map(|(a, b)| a.meet(*b)).collect();
    match merged.filter(|_| found.len() == wanted.len()) {
        Some(shape) if fact.dtype.is_data() => b.narrow_shape(x, shape),
        Some(_) => Ok(x),
        None => bail!(InvalidModel, "{fact} does not have shape {}", Dims(&wanted)),
    }
}

fn components<'a>(b: &'a Builder, node: &Args) -> Result<&'a Option<Vec<Value>>> {
    match &b.fact(node.operands::<1>()?[0]).known {
        Known::Optional(components) => Ok(components),
        _ => bail!(InvalidModel, "the operand must be an optional"),
    }
}

fn has_value(b: &mut Builder, node: &Args) -> Result<Value> {
    let present = components(b, node)?.is_some();
    b.scalar(DType::Bool, present.into())
}

fn get_value(b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
    components(b, node)?.clone().ok_or_else(|| error!(InvalidModel, "the optional is empty"))
}
