//! The names and roles of an operator's operands, and the operands of one node.

use std::ops::Index;

use super::{Fact, Value};
use crate::support::diagnostic::{Result, bail, ensure};

/// Lists operands in the order of the TFLite kernel. Each name becomes a constant of the operator
/// that holds the operand's position.
///
/// ```text
/// operands!(Conv2d { INPUT: Data, FILTER: Weights(0), BIAS: Bias as Optional });
/// ```
macro_rules! operands {
    ($op:ty { $($name:ident: $role:ident $(($axis:expr))? $(as $arity:ident)?),* $(,)? }) => {
        #[allow(dead_code, non_camel_case_types, clippy::upper_case_acronyms)]
        const _: () = {
            enum Slot { $($name),* }
            impl $op { $(pub const $name: usize = Slot::$name as usize;)* }
            impl $crate::ir::Takes for $op {
                const OPERANDS: &[$crate::ir::Operand] = &[$($crate::ir::Operand {
                    name: stringify!($name),
                    role: $crate::ir::Role::$role $(($axis))?,
                    arity: [$($crate::ir::Arity::$arity,)? $crate::ir::Arity::One][0],
                }),*];
            }
        };
    };
}
pub(crate) use operands;

pub trait Takes {
    const OPERANDS: &[Operand];
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub name: &'static str,
    pub role: Role,
    pub arity: Arity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Elements that are moved or computed with. These and the next three roles have one type.
    Data,
    /// A layer's weights, with the axis that counts its output channels. They may be quantized.
    Weights(usize),
    Bias,
    /// The state of a recurrent layer.
    State,
    /// Integers that pick elements.
    Index,
    /// Integers that decide the shape of a result.
    Sizes,
    /// The operator checks it itself.
    Other,
}

impl Role {
    pub fn holds_elements(self) -> bool {
        matches!(self, Self::Data | Self::Weights(_) | Self::Bias | Self::State)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    One,
    /// It may be [`Value::ABSENT`], or missing from the end.
    Optional,
    /// Any number of them, last.
    Repeated,
}

/// The operands of one node, as facts or as tensors. Indexing one that is absent panics.
pub struct Operands<'a, T> {
    pool: &'a [T],
    values: &'a [Value],
}

impl<T> Clone for Operands<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Operands<'_, T> {}

impl<'a, T> Operands<'a, T> {
    /// `values` index `pool`.
    pub fn new(pool: &'a [T], values: &'a [Value]) -> Self {
        Self { pool, values }
    }

    pub fn len(self) -> usize {
        self.values.len()
    }

    pub fn get(self, slot: usize) -> Option<&'a T> {
        self.pool.get(self.values.get(slot)?.index())
    }

    /// The first operands, which are required ones.
    pub fn first<const N: usize>(self) -> [&'a T; N] {
        std::array::from_fn(|slot| &self.pool[self.values[slot].index()])
    }

    /// Those that are present.
    pub fn iter(self) -> impl Iterator<Item = &'a T> + Clone {
        (0..self.len()).filter_map(move |slot| self.get(slot))
    }
}

impl<T> Index<usize> for Operands<'_, T> {
    type Output = T;

    fn index(&self, slot: usize) -> &T {
        &self.pool[self.values[slot].index()]
    }
}

/// What `wanted` says of the operand in `slot`.
pub(super) fn at(wanted: &'static [Operand], slot: usize) -> Option<&'static Operand> {
    wanted.get(slot).or(wanted.last().filter(|last| last.arity == Arity::Repeated))
}

/// Checks the count of the operands, and the types that their roles call for.
pub(super) fn check(wanted: &'static [Operand], x: Operands<Fact>) -> Result<()> {
    let mut elements = None;
    for slot in 0..x.len().max(wanted.len()) {
        let Some(operand) = at(wanted, slot) else {
            bail!(InvalidModel, "takes {} operands, not {}", wanted.len(), x.len());
        };
        let name = || operand.name.to_lowercase().replace('_', " ");
        let Some(fact) = x.get(slot) else {
            ensure!(operand.arity != Arity::One, InvalidModel, "needs the operand `{}`", name());
            continue;
        };
        let dtype = fact.dtype;
        if matches!(operand.role, Role::Index | Role::Sizes) {
            ensure!(dtype.is_integer(), InvalidModel, "the {} cannot have type {dtype}", name());
        } else if operand.role.holds_elements() {
            ensure!(dtype.is_data(), InvalidModel, "the {} cannot have type {dtype}", name());
            let first = *elements.get_or_insert(fact.computed_type());
            let alike = first == fact.computed_type();
            ensure!(alike, InvalidModel, "operands have types {first} and {dtype}");
        }
    }
    Ok(())
}
