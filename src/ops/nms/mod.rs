//! Non-max suppression.

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[];
