//! Arithmetic, element by element or along axes.

mod activation;
mod arithmetic;
mod binary;
mod broadcast;
mod cast;
mod complex;
mod evaluate;
mod fake_quant;
mod fourier;
mod functions;
mod integer;
mod omitted;
mod quotient;
mod random;
mod reduce;
mod scan;
mod select;
mod special;
mod stateless;
mod term;
#[cfg(test)]
mod tests;
mod unary;

pub use term::Term;

use super::Entry;

pub const FAMILIES: &[&[Entry]] = &[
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
