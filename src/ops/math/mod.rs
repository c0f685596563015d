//! Arithmetic, element by element or along axes.

mod binary;
mod broadcast;
mod cast;
mod evaluate;
mod reduce;
mod select;
mod unary;

use super::Entry;

pub const FAMILIES: &[&[Entry]] =
    &[binary::ENTRIES, cast::ENTRIES, reduce::ENTRIES, select::ENTRIES, unary::ENTRIES];
