//! What every dialect says about each of its ops.

use super::resources::Resources;
use crate::ir::source::Attrs;
use crate::ir::{Builder, Graph, Value};
use crate::support::diagnostic::{Result, ensure, error};

/// What `DType::Unknown` stands for in a source model.
pub const FOREIGN_TYPE: &str =
    "a type that cannot be converted, such as a 4-bit integer, an 8-bit float or a quantized one";

/// All that is known about one op of a source.
pub struct SourceOp {
    pub name: &'static str,
    pub rule: Rule,
    /// The names of the output arguments, if there are several. Edges in functions use them.
    pub outputs: &'static [&'static str],
    /// Limits, or how the result differs from TensorFlow's. It goes into the table of ops.
    pub note: &'static str,
    /// Whether the rule also accepts handles, lists and operands of unknown rank.
    pub takes_anything: bool,
    /// Whether the op must run even if nothing uses its results.
    pub effect: bool,
}

pub enum Rule {
    One(fn(&mut Builder, &Args) -> Result<Value>),
    /// May leave out trailing results. Using one of those is then an error.
    Many(fn(&mut Builder, &Args) -> Result<Vec<Value>>),
    /// Gets the function that is its region, as a graph on scalars.
    WithRegion(fn(&mut Builder, &Args, &Graph) -> Result<Vec<Value>>),
    /// Touches a variable or a table.
    Stateful(fn(&mut Builder, &mut Resources, &Args) -> Result<Vec<Value>>),
    /// Runs other functions, so the lowering stage handles it.
    Control(Control),
    /// The node carries an operator of a `.tflite` file.
    Decoded,
    /// Not supported. The entry's note says why, or what to do instead.
    LeftOut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Call,
    /// A call whose last operand picks a device.
    CallOnDevice,
    If,
    Case,
    While,
    /// A whole recurrent layer, whose form depends on the options.
    LayerHint,
}

impl SourceOp {
    const fn new(name: &'static str, rule: Rule) -> Self {
        Self { name, rule, outputs: &[], note: "", takes_anything: false, effect: false }
    }

    pub const fn taking_anything(self) -> Self {
        Self { takes_anything: true, ..self }
    }

    pub const fn outputs(self, outputs: &'static [&'static str]) -> Self {
        Self { outputs, ..self }
    }

    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

pub const fn op(name: &'static str, lower: fn(&mut Builder, &Args) -> Result<Value>) -> SourceOp {
    SourceOp::new(name, Rule::One(lower))
}

pub const fn multi(
    name: &'static str,
    lower: fn(&mut Builder, &Args) -> Result<Vec<Value>>,
) -> SourceOp {
    SourceOp::new(name, Rule::Many(lower))
}

pub const fn with_region(
    name: &'static str,
    lower: fn(&mut Builder, &Args, &Graph) -> Result<Vec<Value>>,
) -> SourceOp {
    SourceOp::new(name, Rule::WithRegion(lower))
}

pub const fn left_out(name: &'static str, reason: &'static str) -> SourceOp {
    SourceOp::new(name, Rule::LeftOut).note(reason)
}

pub const fn control(name: &'static str, kind: Control) -> SourceOp {
    SourceOp::new(name, Rule::Control(kind)).taking_anything()
}

pub const fn decoded(effect: bool) -> SourceOp {
    SourceOp { effect, ..SourceOp::new("", Rule::Decoded).taking_anything() }
}

type StatefulRule = fn(&mut Builder, &mut Resources, &Args) -> Result<Vec<Value>>;

pub const fn reads(name: &'static str, lower: StatefulRule) -> SourceOp {
    SourceOp::new(name, Rule::Stateful(lower)).taking_anything()
}

pub const fn writes(name: &'static str, lower: StatefulRule) -> SourceOp {
    SourceOp { effect: true, ..reads(name, lower) }
}

/// A source node, with its operands already lowered.
///
/// Unless the entry takes anything, each operand is a tensor of data with a known rank.
pub struct Args<'a> {
    pub op: &'a str,
    pub inputs: &'a [Value],
    pub attrs: &'a Attrs,
}

impl Args<'_> {
    /// The operands of an op that takes exactly `N`.
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let found = self.inputs.len();
        self.inputs.try_into().map_err(|_| error!(InvalidModel, "takes {N} operands, not {found}"))
    }
}

/// Refuses an operand that is no tensor of data, or whose rank is unknown.
pub fn check_data(b: &Builder, operand: Value, role: &str) -> Result<()> {
    let fact = b.fact(operand);
    ensure!(fact.dtype.is_data(), UnsupportedUse, "{role} is a {}", fact.dtype);
    if fact.shape.is_none() {
        let help = "pin an input with --input-shape, or use tf.ensure_shape in the model";
        return Err(error!(UnsupportedUse, "{role}'s rank is unknown").with_help(help));
    }
    Ok(())
}
