//! Ops that carry values without computing: calls, control flow, lists, variables and tables.

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[];

pub enum Control {}
pub struct Resources;
