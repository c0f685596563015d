//! What there is to say about an operator. `crate::ir::operators` says it for each one.

use std::fmt::Debug;

use super::Effect;
use super::{
    AxisMap, Encoded, Encoding, Fact, Graph, Integers, Operands, Run, Takes, Tensor, Work,
};
use crate::support::diagnostic::Result;

/// An operator's meaning, for every type and rank at which it has one. What a runtime's kernel
/// accepts is the business of `crate::backends`.
///
/// The struct's fields are its options. `operands!` names its operands.
pub trait Operator: Takes + Clone + Debug + PartialEq + Send + Sync + 'static {
    const EFFECT: Effect;

    /// Checks the operands, and gives the facts of the results. Their count and roles are checked.
    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>>;

    /// Computes the results from operands that have passed [`Self::infer`]. After them come the new
    /// contents of the variable tensors that it updates.
    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>>;

    /// Its code, version and options in a `.tflite` file.
    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>>;

    /// The inverse of [`Self::encode`], for a file from any converter: `None` unless the operator in
    /// the file means exactly this one. A virtual operator, or one that wraps another, is never read.
    fn decode(from: &Encoded) -> Option<Self>;

    /// Its rule and its kernels in an integer model.
    fn integers(&self) -> Integers;

    /// For each result, the part of the operands that a part of it needs. There are no maps if the results
    /// depend on more than the operands, or on a subgraph. `x` and `y` fit [`Self::infer`], and have ranks.
    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap>;

    /// What it takes to compute the results `y`.
    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work;

    /// [`Self::EFFECT`], unless an option or a subgraph decides it.
    fn effect(&self) -> Effect {
        Self::EFFECT
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        Vec::new()
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        Vec::new()
    }
}
