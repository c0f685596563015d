//! Words for stating a fusion's rules. Each failure names the condition and what was found.

use super::{Annotation, Checked, Shipped};
use crate::ir::source::Function;
use crate::ir::{DType, Dim, Dims, Fact};
use crate::options::Options;

/// `require!(condition, "format", ...)` declines the fusion unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::fuse::signature::mismatch!($($reason)+)),
        }
    };
}

/// `mismatch!("format", ...)` builds the reason for a broken rule.
macro_rules! mismatch {
    ($($reason:tt)+) => {
        $crate::fuse::decision::Declined::new($crate::fuse::decision::Decline::Mismatch, format!($($reason)+))
    };
}

pub(super) use {mismatch, require};

/// One call of an annotated function.
pub struct Call<'a> {
    pub function: &'a Function,
    pub annotation: &'a Annotation<'a>,
    /// As inferred at the call site, or as declared if there is none.
    pub args: &'a [Fact],
    /// As declared.
    pub results: &'a [Fact],
    pub options: &'a Options,
    pub(super) kernel: Shipped,
}

impl<'a> Call<'a> {
    /// The arguments of a function that takes exactly these.
    pub fn arguments<const N: usize>(&self, roles: [&'a str; N]) -> Checked<[Operand<'a>; N]> {
        named("argument", roles, self.args)
    }

    /// The first arguments of a function that may take more.
    pub fn leading_arguments<const N: usize>(
        &self,
        roles: [&'a str; N],
    ) -> Checked<[Operand<'a>; N]> {
        named("argument", roles, &self.args[..N.min(self.args.len())])
    }

    /// The declared results of a function that gives exactly these.
    pub fn results<const N: usize>(&self, roles: [&'a str; N]) -> Checked<[Operand<'a>; N]> {
        named("result", roles, self.results)
    }
}

/// The value of an attribute that a kernel reads as a positive int32.
pub fn positive(name: &str, value: i64) -> Checked<i32> {
    let fitting = i32::try_from(value).ok().filter(|&value| value > 0);
    fitting.ok_or_else(|| mismatch!("attribute `{name}` must be a positive int32, not {value}"))
}

pub fn named<'a, const N: usize>(
    noun: &'static str,
    roles: [&'a str; N],
    facts: &'a [Fact],
) -> Checked<[Operand<'a>; N]> {
    let (plural, found) = (if N == 1 { "" } else { "s" }, facts.len());
    require!(found == N, "needs {N} {noun}{plural} ({}), not {found}", roles.join(", "));
    Ok(std::array::from_fn(|index| Operand { noun, role: roles[index], fact: &facts[index] }))
}

/// An argument or a result. It displays as "argument `flow`".
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    noun: &'static str,
    role: &'a str,
    pub fact: &'a Fact,
}

impl<'a> Operand<'a> {
    pub fn argument(role: &'a str, fact: &'a Fact) -> Self {
        Self { noun: "argument", role, fact }
    }

    pub fn result(role: &'a str, fact: &'a Fact) -> Self {
        Self { noun: "result", role, fact }
    }

    pub fn has_type(self, dtype: DType) -> Checked<Self> {
        require!(self.fact.dtype == dtype, "{self} must be {dtype}, not {}", self.fact);
        Ok(self)
    }

    /// The type of an operand that must hold indices.
    pub fn index_type(self) -> Checked<DType> {
        require!(self.fact.dtype.is_index(), "{self} must be int32 or int64, not {}", self.fact);
        Ok(self.fact.dtype)
    }

    /// The sizes of an operand that must have this type and at least this rank.
    pub fn dims_from(self, dtype: DType, least_rank: usize) -> Checked<&'a [Dim]> {
        let (fact, shape) = (self.fact, self.has_type(dtype)?.ranked()?);
        require!(
            shape.len() >= least_rank,
            "{self} must have rank {least_rank} or more, not {fact}"
        );
        Ok(shape)
    }

    /// The sizes of an operand that must have this type and rank `R`.
    pub fn sizes<const R: usize>(self, dtype: DType) -> Checked<[Dim; R]> {
        let sizes = self.has_type(dtype)?.fact.shape.as_deref().and_then(|s| s.try_into().ok());
        sizes.ok_or_else(|| mismatch!("{self} must have rank {R}, not {}", self.fact))
    }

    /// Like [`Self::sizes`], but each size must be known at conversion.
    pub fn fixed_sizes<const R: usize>(self, dtype: DType) -> Checked<[i64; R]> {
        let sizes = self.sizes::<R>(dtype)?.map(Dim::fixed);
        require!(!sizes.contains(&None), "{self} must have a fixed shape, not {}", self.fact);
        Ok(sizes.map(Option::unwrap_or_default))
    }

    /// Requires the type, the rank, and sizes that can equal `shape` at run time.
    pub fn is(self, dtype: DType, shape: &[Dim]) -> Checked<()> {
        self.ranked()?;
        self.may_be(dtype, shape)
    }

    /// Like [`Self::is`], but accepts an unknown rank, as declared results often have.
    pub fn may_be(self, dtype: DType, shape: &[Dim]) -> Checked<()> {
        let fits = self.has_type(dtype)?.fact.shape.as_ref().is_none_or(|found| {
            found.len() == shape.len() && found.iter().zip(shape).all(|(a, &b)| a.may_equal(b))
        });
        require!(fits, "{self} must have shape {}, not {}", Dims(shape), self.fact);
        Ok(())
    }

    /// The value of a constant with one element.
    pub fn number(self) -> Option<f64> {
        self.fact.tensor().filter(|tensor| tensor.len() == 1)?.floats().ok()?.pop()
    }

    /// A rule, in words and as a test, that can be checked only if the operand is a constant.
    pub fn if_constant(self, rule: &str, holds: fn(f64) -> bool) -> Checked<()> {
        match self.number() {
            Some(value) if !holds(value) => {
                Err(mismatch!("{self} must be {rule}, not {}", value as f32))
            }
            _ => Ok(()),
        }
    }

    fn ranked(self) -> Checked<&'a [Dim]> {
        self.fact.shape.as_deref().ok_or_else(|| mismatch!("{self} must have a known rank"))
    }
}

impl std::fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} `{}`", self.noun, self.role)
    }
}
