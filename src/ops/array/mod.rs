//! Ops that move, pick or join elements.

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[];
