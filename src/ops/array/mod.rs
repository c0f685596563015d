//! Ops that move, pick or join elements.

mod block;
mod concat;
mod diagonal;
mod fill;
mod gather;
mod kernel;
mod pad;
mod ragged;
mod reshape;
mod scatter;
mod search;
mod segment;
mod shape;
mod slice;
mod split;
mod strided;
mod transpose;

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[
    block::ENTRIES,
    concat::ENTRIES,
    diagonal::ENTRIES,
    fill::ENTRIES,
    gather::ENTRIES,
    pad::ENTRIES,
    ragged::ENTRIES,
    reshape::ENTRIES,
    scatter::ENTRIES,
    search::ENTRIES,
    segment::ENTRIES,
    shape::ENTRIES,
    slice::ENTRIES,
    split::ENTRIES,
    strided::ENTRIES,
    transpose::ENTRIES,
];
