//! Formulas in Rust's own notation, for the ops that have no builtin.

use std::cell::RefCell;
use std::mem;
use std::ops::{Add, Div, Mul, Neg, Sub};

use easy_ext::ext;

use crate::ir::build::{Arithmetic, Casts, Gathers};
use crate::ir::operators::{Binary, RealFunction, Unary};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Diagnostic, Result};

struct Scope {
    builder: RefCell<Builder>,
    /// The first error. Operators cannot return one, so after it they do nothing.
    failure: RefCell<Option<Diagnostic>>,
}

/// A value inside [`Builder::formula`].
#[derive(Clone, Copy)]
pub struct Term<'s> {
    scope: &'s Scope,
    pub value: Value,
}

/// The body of a formula of `N` operands.
pub type Formula<const N: usize> = for<'s> fn([Term<'s>; N]) -> Term<'s>;

/// A term, or a number that takes the type of the term that it meets.
pub trait Beside<'s> {
    fn beside(self, other: Term<'s>) -> Term<'s>;
}

impl<'s> Beside<'s> for Term<'s> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'s> Beside<'s> for f64 {
    fn beside(self, other: Term<'s>) -> Term<'s> {
        other.apply(|b, like| b.scalar_like(like, self))
    }
}

#[ext(Formulas)]
pub impl Builder {
    fn formula<const N: usize>(
        &mut self,
        operands: [Value; N],
        body: impl for<'s> FnOnce([Term<'s>; N]) -> Term<'s>,
    ) -> Result<Value> {
        let scope = Scope { builder: RefCell::new(mem::take(self)), failure: RefCell::default() };
        let result = body(operands.map(|value| Term { scope: &scope, value })).value;
        *self = scope.builder.into_inner();
        scope.failure.into_inner().map_or(Ok(result), Err)
    }
}

macro_rules! unary_methods {
    ($($method:ident $kind:ident),+) => {$(
        pub fn $method(self) -> Self {
            self.unary(Unary::$kind)
        }
    )+};
}

macro_rules! binary_methods {
    ($($method:ident $kind:ident),+) => {$(
        pub fn $method(self, other: impl Beside<'s>) -> Self {
            self.binary(Binary::$kind, other)
        }
    )+};
}

impl<'s> Term<'s> {
    /// Calls any method of the builder with this term's value.
    pub fn apply(self, step: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        let mut failure = self.scope.failure.borrow_mut();
        if failure.is_none() {
            match step(&mut self.scope.builder.borrow_mut(), self.value) {
                Ok(value) => return Self { value, ..self },
                Err(error) => *failure = Some(error),
            }
        }
        self
    }

    pub fn dtype(self) -> DType {
        self.scope.builder.borrow().dtype(self.value)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.apply(|b, x| b.cast(x, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.apply(|b, x| b.bitcast(x, dtype))
    }

    pub fn function(self, function: RealFunction) -> Self {
        self.apply(|b, x| b.push(function, &[x]))
    }

    pub fn unary(self, kind: Unary) -> Self {
        self.apply(|b, x| b.unary(kind, x))
    }

    pub fn binary(self, kind: Binary, other: impl Beside<'s>) -> Self {
        let other = other.beside(self);
        self.apply(|b, x| b.binary(kind, x, other.value))
    }

    /// This term where `condition` holds, and `other` elsewhere.
    pub fn when(self, condition: Self, other: impl Beside<'s>) -> Self {
        let other = other.beside(self);
        self.apply(|b, x| b.select(condition.value, x, other.value))
    }

    /// The polynomial in this term with these coefficients, the highest power's first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let leading = coefficients[0].beside(self);
        coefficients[1..].iter().fold(leading, |sum, &coefficient| sum * self + coefficient)
    }

    unary_methods!(abs Abs, sign Sign, square Square, sqrt Sqrt, exp Exp, log Log, sin Sin, cos Cos);
    unary_methods!(tanh Tanh, floor Floor, real Real, imag Imag);
    binary_methods!(min Minimum, max Maximum, atan2 Atan2, floor_div FloorDiv, floor_mod FloorMod);
    binary_methods!(eq Equal, ne NotEqual, lt Less, gt Greater, and And, or Or);
    binary_methods!(xor BitwiseXor, shift_right RightShift);
}

macro_rules! operators {
    ($($kind:ident $method:ident),+) => {$(
        impl<'s, T: Beside<'s>> $kind<T> for Term<'s> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$kind, other)
            }
        }

        impl<'s> $kind<Term<'s>> for f64 {
            type Output = Term<'s>;

            fn $method(self, other: Term<'s>) -> Term<'s> {
                self.beside(other).binary(Binary::$kind, other)
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

/// Runs a bitwise op on both halves of each int64.
pub fn by_halves<'s>(x: Term<'s>, y: Term<'s>, op: fn(Term<'s>, Term<'s>) -> Term<'s>) -> Term<'s> {
    op(x.bitcast(DType::I32), y.bitcast(DType::I32)).bitcast(DType::I64)
}

/// 2 to the `exponent`, which is first brought between 0 and `highest`.
pub fn power_of_two(exponent: Term, highest: i64) -> Term {
    let index = exponent.min(highest as f64).max(0.0).cast(DType::I32);
    let powers = index.apply(|b, index| {
        let table =
            Tensor::from_ints(DType::I64, &[highest + 1], (0..=highest).map(|bit| 1 << bit))?;
        let table = b.constant(table);
        b.gather(table, index, 0, 0)
    });
    powers.cast(exponent.dtype())
}
