//! Non-max suppression: TensorFlow's raw ops, its combined op, and its padded function.

mod combined;
mod kernel;
mod padded;
mod raw;
mod rows;

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[raw::ENTRIES, combined::ENTRIES];
