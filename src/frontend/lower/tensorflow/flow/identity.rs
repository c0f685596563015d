//! Constants, ops that pass their operands on, checks, and optionals.

use easy_ext::ext;

use crate::frontend::lower::refusal::FOREIGN_TYPE;
use crate::frontend::lower::tensorflow::{Args, SourceOp, check_data, multi, op};
use crate::ir::build::{Arithmetic, Fills, Reshapes, Sizes};
use crate::ir::operators::Binary;
use crate::ir::{Builder, DType, Dim, Dims, Fact, Known, Shape, Tensor, Value, element_count};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::limits::MAX_FOLD_GROWTH;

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

pub fn constant(b: &mut Builder, node: &Args) -> Result<Value> {
    let dtype = node.attrs.get_or("dtype", DType::F32)?;
    ensure!(dtype != DType::Unknown, UnsupportedUse, "it has {FOREIGN_TYPE}");
    ensure!(dtype.is_data(), UnsupportedUse, "a constant of type {dtype} is not supported");
    let tensor: Option<&Tensor> = node.attrs.optional("value")?;
    let tensor =
        tensor.ok_or_else(|| error!(InvalidModel, "the file does not hold its elements"))?;
    // FILL leaves a huge splat to run time.
    if let Some(element) = tensor.splat_element().filter(|_| tensor.len() > MAX_FOLD_GROWTH) {
        let (sizes, element) = (b.int_vector(tensor.shape()), b.constant(element.load()?));
        return b.fill(sizes, element);
    }
    Ok(b.constant(tensor.clone().load_if_small()?))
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

#[ext(Conditions)]
pub impl Builder {
    fn optional(&mut self, components: Option<Vec<Value>>) -> Value {
        self.value(Fact::handle(DType::Variant, Known::Optional(components)))
    }

    /// A condition as TensorFlow reads it: a scalar is true unless it is zero or an empty string,
    /// and any other tensor unless it has no elements.
    fn truth(&mut self, x: Value) -> Result<Value> {
        check_data(self, x, "the condition")?;
        let fact = self.fact(x).clone();
        match (fact.dims(), element_count(fact.dims())) {
            ([], _) if fact.dtype == DType::Bool => Ok(x),
            ([], _) => {
                let zero = self.constant(Tensor::zeros(fact.dtype, &[])?);
                self.binary(Binary::NotEqual, x, zero)
            }
            (_, Dim::Fixed(count)) => self.scalar(DType::Bool, count as f64),
            _ => {
                let flat = self.reshape_to(x, &[Dim::Unknown])?;
                let count = self.dim(flat, 0)?;
                self.truth(count)
            }
        }
    }
}
