//! The variable tensors in which the fused recurrent kernels keep their state.

use crate::ir::DType::F32;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operand, Operands, Operator, Run, Takes,
    Tensor, Work, operands, shape_of,
};
use crate::support::diagnostic::Result;

/// A variable tensor that holds whatever the last invocation left, and at first zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeptState {
    pub shape: [i64; 2],
}

operands!(KeptState {});

impl Operator for KeptState {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(F32, shape_of(&self.shape))])
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::zeros(F32, &self.shape)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::TensorOnly)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }
}

/// An operator that writes or reads a variable tensor, and so is neither folded nor merged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OnState<T>(pub T);

impl<T: Operator> Takes for OnState<T> {
    const OPERANDS: &[Operand] = T::OPERANDS;
}

impl<T: Operator> Operator for OnState<T> {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        self.0.infer(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        self.0.eval(x, run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        self.0.encode(x)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        self.0.integers()
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        self.0.work(x, y)
    }
}
