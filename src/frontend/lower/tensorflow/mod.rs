//! TensorFlow ops, one file for each family.
//!
//! A family's [`SourceOp`] list says what each op is in terms of operators, so an op needs no inference
//! or folding of its own.

mod array;
mod float64;
pub mod flow;
mod linalg;
mod math;
mod nms;
mod nn;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::ir::source::Attrs;
use crate::ir::{Builder, Graph, Value};
use crate::support::diagnostic::{Result, ensure, error};

pub use float64::in_float32;
pub use flow::{Control, Resources};

static ENTRIES: LazyLock<BTreeMap<&str, &SourceOp>> = LazyLock::new(|| {
    let groups = [
        array::FAMILIES,
        flow::FAMILIES,
        linalg::FAMILIES,
        math::FAMILIES,
        nms::FAMILIES,
        nn::FAMILIES,
    ];
    let mut entries = BTreeMap::new();
    for entry in groups.into_iter().flatten().copied().flatten() {
        let earlier = entries.insert(entry.name, entry);
        assert!(earlier.is_none(), "{} has two entries", entry.name);
    }
    entries
});

pub fn entry(name: &str) -> Option<&'static SourceOp> {
    ENTRIES.get(name).copied()
}

/// Every entry, in the order of the names.
pub fn entries() -> impl Iterator<Item = &'static SourceOp> {
    ENTRIES.values().copied()
}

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
    /// Not supported. The entry's note says why, or what to do instead.
    LeftOut,
}

impl SourceOp {
    const fn new(name: &'static str, rule: Rule) -> Self {
        Self { name, rule, outputs: &[], note: "", takes_anything: false, effect: false }
    }

    const fn taking_anything(self) -> Self {
        Self { takes_anything: true, ..self }
    }

    const fn outputs(self, outputs: &'static [&'static str]) -> Self {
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
