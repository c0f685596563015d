//! Ops that move, pick or join elements.

mod concat;
mod fill;
mod gather;
mod kernel;
mod pad;
mod reshape;
mod search;
mod shape;
mod slice;
mod split;
mod strided;
mod transpose;

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[
    concat::ENTRIES,
    fill::ENTRIES,
    gather::ENTRIES,
    pad::ENTRIES,
    reshape::ENTRIES,
    search::ENTRIES,
    shape::ENTRIES,
    slice::ENTRIES,
    split::ENTRIES,
    strided::ENTRIES,
    transpose::ENTRIES,
];
