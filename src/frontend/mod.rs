//! From a source file to a program: reading, cutting and lowering.

pub mod cut;
pub mod import;
pub mod lower;
pub mod order;
