//! Arithmetic, element by element or along axes.

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[];
