//! The terms of a formula, which add nodes as Rust's operators are applied to them.

use std::cell::RefCell;
use std::mem;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::real::Reals;
use crate::ir::operators::{Binary, RealFunction, Unary};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Diagnostic, Result};

/// How terms add their nodes. Complex arithmetic is itself a formula, whose steps are the real ones.
pub(super) struct Steps {
    pub unary: fn(&mut Builder, Unary, Value) -> Result<Value>,
    pub binary: fn(&mut Builder, Binary, Value, Value) -> Result<Value>,
    pub cast: fn(&mut Builder, Value, DType) -> Result<Value>,
}

impl Steps {
    pub const REAL: Self =
        Self { unary: Builder::real_unary, binary: Builder::real_binary, cast: Builder::real_cast };

    pub fn formula<const N: usize>(
        self,
        b: &mut Builder,
        operands: [Value; N],
        body: impl for<'s> FnOnce([Term<'s>; N]) -> Term<'s>,
    ) -> Result<Value> {
        let scope =
            Scope { steps: self, builder: RefCell::new(mem::take(b)), failure: RefCell::default() };
        let result = body(operands.map(|value| Term { scope: &scope, value })).value;
        *b = scope.builder.into_inner();
        scope.failure.into_inner().map_or(Ok(result), Err)
    }
}

struct Scope {
    steps: Steps,
    builder: RefCell<Builder>,
    /// The first error. Operators cannot return one, so after it they do nothing.
    failure: RefCell<Option<Diagnostic>>,
}

/// A value inside a formula.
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
        self.apply(|b, x| (self.scope.steps.cast)(b, x, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.apply(|b, x| b.reinterpret(x, dtype))
    }

    pub fn function(self, function: RealFunction) -> Self {
        self.apply(|b, x| b.push(function, &[x]))
    }

    pub fn unary(self, kind: Unary) -> Self {
        self.apply(|b, x| (self.scope.steps.unary)(b, kind, x))
    }

    pub fn binary(self, kind: Binary, other: impl Beside<'s>) -> Self {
        let other = other.beside(self);
        self.apply(|b, x| (self.scope.steps.binary)(b, kind, x, other.value))
    }

    /// This term where `condition` holds, and `other` elsewhere.
    pub fn when(self, condition: Self, other: impl Beside<'s>) -> Self {
        let other = other.beside(self);
        self.apply(|b, x| b.choose(condition.value, x, other.value))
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
