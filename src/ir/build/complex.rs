//! Complex numbers. No operator computes with them, so they are computed as pairs of reals.

use std::ops::{Add, Mul, Sub};

use easy_ext::ext;

use super::real::{Reals, one_dtype};
use super::term::{Steps, Term};
use crate::ir::build::{Broadcasts, Joins};
use crate::ir::operators::{Binary, Rfft2d, Unary, check_type, no_kernel};
use crate::ir::{Builder, DType, Node, Scaling, Value};
use crate::support::diagnostic::{Result, bail};

/// How many slices and reshapes may lie between a transform and its phase.
const MAX_MOVES: usize = 8;

/// `atan2(y, x)`. The first and last bin of a spectrum are real, but RFFT2D gives them an imaginary
/// part of -0, which would turn a phase of π into -π.
pub fn angle(b: &mut Builder, y: Value, x: Value) -> Result<Value> {
    let moves =
        |node: &&Node| node.op == Unary::Imag || node.op.integers().scaling == Scaling::Moves;
    let steps = std::iter::successors(b.producer(y), |node| {
        b.producer(*Some(*node).filter(moves)?.inputs.first()?)
    });
    if !steps.take(MAX_MOVES).any(|node| node.op.is::<Rfft2d>()) {
        return b.real_binary(Binary::Atan2, y, x);
    }
    let zero = b.scalar_like(y, 0.0)?;
    let is_zero = b.real_binary(Binary::Equal, y, zero)?;
    let y = b.choose(is_zero, zero, y)?;
    b.real_binary(Binary::Atan2, y, x)
}

/// The two parts of a complex term.
#[derive(Clone, Copy)]
pub struct Pair<'s> {
    pub re: Term<'s>,
    pub im: Term<'s>,
}

impl<'s> Pair<'s> {
    pub fn phase(self) -> Term<'s> {
        self.im.apply(|b, im| angle(b, im, self.re.value))
    }

    pub fn of(z: Term<'s>) -> Self {
        Self { re: z.real(), im: z.imag() }
    }

    pub fn join(self) -> Term<'s> {
        self.re.apply(|b, re| b.complex(re, self.im.value))
    }

    pub fn map(self, f: impl Fn(Term<'s>) -> Term<'s>) -> Self {
        Self { re: f(self.re), im: f(self.im) }
    }

    pub fn conjugate(self) -> Self {
        Self { im: -self.im, ..self }
    }

    fn polar(size: Term<'s>, angle: Term<'s>) -> Self {
        Self { re: size * angle.cos(), im: size * angle.sin() }
    }

    /// Scales the divisor first, so that its square neither overflows nor vanishes.
    fn divided_by(self, divisor: Self) -> Self {
        let scale = divisor.re.abs().max(divisor.im.abs());
        let unit = divisor.map(|part| part / scale);
        let norm = (unit.re.square() + unit.im.square()) * scale;
        (self * unit.conjugate()).map(|part| part / norm)
    }
}

impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Pair<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let re = self.re * other.re - self.im * other.im;
        Self { re, im: self.re * other.im + self.im * other.re }
    }
}

#[ext(ComplexNumbers)]
pub impl Builder {
    /// The parts broadcast.
    fn complex(&mut self, re: Value, im: Value) -> Result<Value> {
        let dtype = match one_dtype(self, &[re, im])? {
            DType::F32 => DType::C64,
            DType::F64 => DType::C128,
            other => bail!(InvalidModel, "a complex number cannot have parts of type {other}"),
        };
        let [re, im] = self.stretch_together(re, im)?;
        let parts = self.pack(&[re, im], self.rank(re))?;
        self.reinterpret(parts, dtype)
    }

    /// Leaves real numbers as they are.
    fn conjugate(&mut self, z: Value) -> Result<Value> {
        match self.dtype(z).is_complex() {
            true => Steps::REAL.formula(self, [z], |[z]| Pair::of(z).conjugate().join()),
            false => Ok(z),
        }
    }

    /// Applies a linear function to a complex tensor.
    fn on_parts(
        &mut self,
        z: Value,
        linear: impl Fn(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        Steps::REAL.formula(self, [z], |[z]| Pair::of(z).map(|part| part.apply(&linear)).join())
    }

    fn complex_unary(&mut self, kind: Unary, z: Value) -> Result<Value> {
        match kind {
            Unary::Real | Unary::Imag | Unary::ComplexAbs => self.real_unary(kind, z),
            Unary::Neg => self.on_parts(z, |b, part| b.real_unary(kind, part)),
            Unary::Square => self.complex_binary(Binary::Mul, z, z),
            Unary::Exp => {
                Steps::REAL.formula(self, [z], |[z]| Pair::polar(z.real().exp(), z.imag()).join())
            }
            Unary::Log | Unary::Sqrt | Unary::Sign => Steps::REAL.formula(self, [z], |[z]| {
                let (size, angle) = (z.unary(Unary::ComplexAbs), Pair::of(z).phase());
                match kind {
                    Unary::Log => Pair { re: size.log(), im: angle },
                    Unary::Sqrt => Pair::polar(size.sqrt(), angle * 0.5),
                    _ => Pair::of(z).map(|part| (part / size).when(size.ne(0.0), 0.0)),
                }
                .join()
            }),
            _ => Err(no_kernel(self.dtype(z))),
        }
    }

    fn complex_binary(&mut self, kind: Binary, x: Value, y: Value) -> Result<Value> {
        use Binary::{Add, Div, Equal, Mul, NotEqual, Sub};
        let known = matches!(kind, Add | Sub | Mul | Div | Equal | NotEqual);
        check_type(known, one_dtype(self, &[x, y])?)?;
        Steps::REAL.formula(self, [x, y], |[x, y]| {
            let (x, y) = (Pair::of(x), Pair::of(y));
            match kind {
                Add => (x + y).join(),
                Sub => (x - y).join(),
                Mul => (x * y).join(),
                Div => x.divided_by(y).join(),
                Equal => x.re.eq(y.re).and(x.im.eq(y.im)),
                _ => x.re.ne(y.re).or(x.im.ne(y.im)),
            }
        })
    }
}
