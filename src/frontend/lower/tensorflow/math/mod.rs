//! Arithmetic, element by element or along axes.

mod activation;
mod arithmetic;
mod binary;

mod cast;
mod complex;

mod fake_quant;
mod fourier;
mod functions;
mod integer;
mod omitted;

mod random;
mod reduce;
mod scan;
mod select;
mod special;
mod stateless;

#[cfg(test)]
mod tests;
mod unary;

use crate::frontend::lower::source_op::SourceOp;

pub const FAMILIES: &[&[SourceOp]] = &[
    activation::ENTRIES,
    arithmetic::ENTRIES,
    binary::ENTRIES,
    cast::ENTRIES,
    complex::ENTRIES,
    fake_quant::ENTRIES,
    fourier::ENTRIES,
    functions::ENTRIES,
    integer::ENTRIES,
    omitted::ENTRIES,
    random::ENTRIES,
    reduce::ENTRIES,
    scan::ENTRIES,
    select::ENTRIES,
    special::ENTRIES,
    stateless::ENTRIES,
    unary::ENTRIES,
];
