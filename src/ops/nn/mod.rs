//! The layers of neural networks.

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[];
