//! Ops that make complex numbers and take them apart.

use super::arithmetic::lower;
use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{ComplexNumbers, Pair};
use crate::ir::operators::Unary;

pub const ENTRIES: &[SourceOp] = &[
    op("Angle", |b, args| lower(b, args, |[z]| Pair::of(z).phase())),
    op("Complex", |b, args| {
        let [re, im] = args.operands()?;
        b.complex(re, im)
    }),
    op("ComplexAbs", |b, args| lower(b, args, |[z]| z.unary(Unary::ComplexAbs))),
    op("Conj", |b, args| {
        let [z] = args.operands()?;
        b.conjugate(z)
    }),
    op("Imag", |b, args| lower(b, args, |[z]| z.imag())),
    op("Real", |b, args| lower(b, args, |[z]| z.real())),
];
