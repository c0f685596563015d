//! Ops that move, pick or join elements.

mod bincount;
mod block;
mod concat;
mod diagonal;
mod fill;
mod gather;
mod gradient;

mod omitted;
mod pad;
mod ragged;
mod reshape;
pub mod scatter;
mod search;
pub mod segment;
mod sets;
mod shape;
mod slice;
pub mod sparse;
mod split;
mod strided;
#[cfg(test)]
mod tests;
mod transpose;

pub use scatter::SCATTERED_INFINITY;

use crate::frontend::lower::source_op::SourceOp;

pub const FAMILIES: &[&[SourceOp]] = &[
    bincount::ENTRIES,
    block::ENTRIES,
    concat::ENTRIES,
    diagonal::ENTRIES,
    fill::ENTRIES,
    gather::ENTRIES,
    gradient::ENTRIES,
    omitted::ENTRIES,
    pad::ENTRIES,
    ragged::ENTRIES,
    reshape::ENTRIES,
    scatter::ENTRIES,
    search::ENTRIES,
    segment::ENTRIES,
    sets::ENTRIES,
    shape::ENTRIES,
    slice::ENTRIES,
    sparse::ENTRIES,
    split::ENTRIES,
    strided::ENTRIES,
    transpose::ENTRIES,
];
