//! TensorFlow ops, one file for each family.
//!
//! A family's file holds two things. Methods on [`Builder`] emit one TFLite operator each: they check
//! the operands, infer the result, fold constants, and rewrite or refuse whatever the kernel would
//! get wrong. Its [`Entry`] list then says what each TensorFlow op is in terms of those methods, so
//! an op without a builtin needs no inference or folding of its own.

mod array;
mod flow;
mod math;
mod nms;
mod nn;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use flow::{Control, Resources};

use crate::diagnostic::{Result, ensure, error};
use crate::ir::source::Attrs;
use crate::ir::{Builder, Value};

static ENTRIES: LazyLock<BTreeMap<&str, &Entry>> = LazyLock::new(|| {
    let groups = [array::FAMILIES, flow::FAMILIES, math::FAMILIES, nms::FAMILIES, nn::FAMILIES];
    let mut entries = BTreeMap::new();
    for entry in groups.into_iter().flatten().copied().flatten() {
        let earlier = entries.insert(entry.name, entry);
        debug_assert!(earlier.is_none(), "{} has two entries", entry.name);
    }
    entries
});

pub fn entry(name: &str) -> Option<&'static Entry> {
    ENTRIES.get(name).copied()
}

/// Every entry, in the order of the names.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    ENTRIES.values().copied()
}

/// All that is known about one TensorFlow op.
pub struct Entry {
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
    /// Touches a variable or a table.
    Stateful(fn(&mut Builder, &mut Resources, &Args) -> Result<Vec<Value>>),
    /// Runs other functions, so the lowering stage handles it.
    Control(Control),
    /// Not supported. The entry's note says why, or what to do instead.
    LeftOut,
}

impl Entry {
    const fn new(name: &'static str, rule: Rule) -> Self {
        Self { name, rule, outputs: &[], note: "", takes_anything: false, effect: false }
    }

    const fn taking_anything(self) -> Self {
        Self { takes_anything: true, ..self }
    }

    const fn outputs(self, outputs: &'static [&'static str]) -> Self {
        Self { outputs, ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

const fn op(name: &'static str, lower: fn(&mut Builder, &Args) -> Result<Value>) -> Entry {
    Entry::new(name, Rule::One(lower))
}

const fn multi(name: &'static str, lower: fn(&mut Builder, &Args) -> Result<Vec<Value>>) -> Entry {
    Entry::new(name, Rule::Many(lower))
}

const fn left_out(name: &'static str, reason: &'static str) -> Entry {
    Entry::new(name, Rule::LeftOut).note(reason)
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

/// An axis counted from the front, given one that may count from the back.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!(
        (-rank..rank).contains(&axis),
        InvalidModel,
        "axis {axis} does not exist at rank {rank}"
    );
    Ok(axis.rem_euclid(rank) as usize)
}
