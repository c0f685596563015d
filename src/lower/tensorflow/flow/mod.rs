//! Ops that carry values without computing: calls, control flow, lists, variables and tables.

mod cudnn;
pub mod identity;
pub mod list;
mod list_ops;
mod resources;

mod table;
mod variable;
mod vocabulary;

pub use resources::Resources;

use super::{Args, Rule, SourceOp, left_out};
use crate::diagnostic::Result;
use crate::ir::{Builder, Value};

pub const FAMILIES: &[&[SourceOp]] = &[
    ENTRIES,
    cudnn::ENTRIES,
    identity::ENTRIES,
    list_ops::ENTRIES,
    table::ENTRIES,
    variable::ENTRIES,
];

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

const ENTRIES: &[SourceOp] = &[
    control("PartitionedCall", Control::Call),
    control("StatefulPartitionedCall", Control::Call),
    control("TPUPartitionedCall", Control::CallOnDevice).note("An ordinary call."),
    control("If", Control::If),
    control("StatelessIf", Control::If),
    control("Case", Control::Case),
    control("StatelessCase", Control::Case),
    control("While", Control::While).note("A loop variable keeps its rank."),
    control("StatelessWhile", Control::While).note("A loop variable keeps its rank."),
    control("UnidirectionalSequenceLstm", Control::LayerHint)
        .outputs(&["Concat", "LastState", "Output"])
        .note("Only `Output` is produced."),
    control("UnidirectionalSequenceRnn", Control::LayerHint)
        .outputs(&["LastState", "Output"])
        .note("Only `Output` is produced."),
    left_out(
        "Placeholder",
        "The outputs depend on it, but it is not an input. Add it to the signature, or to --inputs.",
    ),
    control("XlaCallModule", Control::Call)
        .note("Its module is converted: see the ops of StableHLO."),
    left_out("PyFunc", CALLS_PYTHON),
    left_out("PyFuncStateless", CALLS_PYTHON),
    left_out("EagerPyFunc", CALLS_PYTHON),
];

const CALLS_PYTHON: &str = "It calls Python. Write the function with TensorFlow ops.";

pub const fn control(name: &'static str, kind: Control) -> SourceOp {
    SourceOp::new(name, Rule::Control(kind)).taking_anything()
}

type StatefulRule = fn(&mut Builder, &mut Resources, &Args) -> Result<Vec<Value>>;

const fn reads(name: &'static str, lower: StatefulRule) -> SourceOp {
    SourceOp::new(name, Rule::Stateful(lower)).taking_anything()
}

const fn writes(name: &'static str, lower: StatefulRule) -> SourceOp {
    SourceOp { effect: true, ..reads(name, lower) }
}
