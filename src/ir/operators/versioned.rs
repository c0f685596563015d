//! An operator under a later version than it needs.

use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operand, Operands, Operator, Run, Takes,
    Tensor, Version, Work,
};
use crate::support::diagnostic::Result;

/// A builtin that is written with at least this version, whatever its operands need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AtVersion<T>(pub T, pub Version);

impl<T: Operator> Takes for AtVersion<T> {
    const OPERANDS: &[Operand] = T::OPERANDS;
}

impl<T: Operator> Operator for AtVersion<T> {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        self.0.infer(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        self.0.eval(x, run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let mut encoding = self.0.encode(x)?;
        if let Encoding::Builtin(builtin) = &mut encoding {
            builtin.version = builtin.version.max(self.1);
        }
        Ok(encoding)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        self.0.integers()
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        self.0.axis_maps(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        self.0.work(x, y)
    }
}
