//! Non-max suppression: TensorFlow's raw ops and its combined op.

mod combined;

mod raw;

use crate::frontend::lower::source_op::SourceOp;

pub const FAMILIES: &[&[SourceOp]] = &[raw::ENTRIES, combined::ENTRIES];
