//! Ops that carry values without computing: calls, control flow, lists, variables and tables.

mod cudnn;
mod identity;
mod list_ops;
mod optimizer;
mod table;
mod variable;
mod vocabulary;

use crate::frontend::lower::source_op::{Control, SourceOp, control, left_out};

pub const FAMILIES: &[&[SourceOp]] = &[
    ENTRIES,
    cudnn::ENTRIES,
    identity::ENTRIES,
    list_ops::ENTRIES,
    optimizer::ENTRIES,
    table::ENTRIES,
    variable::ENTRIES,
];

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
    left_out("MergeV2Checkpoints", CHECKPOINT),
    left_out("Restore", CHECKPOINT),
    left_out("RestoreSlice", CHECKPOINT),
    left_out("RestoreV2", CHECKPOINT),
    left_out("Save", CHECKPOINT),
    left_out("SaveSlices", CHECKPOINT),
    left_out("SaveV2", CHECKPOINT),
    left_out("PyFunc", CALLS_PYTHON),
    left_out("PyFuncStateless", CALLS_PYTHON),
    left_out("EagerPyFunc", CALLS_PYTHON),
];

const CHECKPOINT: &str = "No builtin operator reads or writes files. Export a signature that returns the \
    weights, `def save(): return {f'w{i}': w.read_value() for i, w in enumerate(weights)}`, and one \
    that takes them, `def restore(**saved): return {k: weights[int(k[1:])].assign(w) for k, w in saved.items()}`, \
    and let the app store the arrays. Until then, --signature picks the other signatures.";
const CALLS_PYTHON: &str = "It calls Python. Write the function with TensorFlow ops.";
