//! What there is to say about an operator. `crate::ir::operators` says it for each one.

use std::fmt::Debug;

use super::{Encoded, Encoding, Fact, Graph, Integers, Operands, Run, Takes, Tensor};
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

    /// How many multiplications or comparisons each element of the result takes.
    fn steps_per_element(&self, _: Operands<Fact>) -> i64 {
        1
    }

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Equal operands give equal results, so two such nodes may be merged.
    Pure(Folding),
    /// It may give other results each time, but need not run if nothing uses them.
    Varies,
    /// It must run.
    Writes,
}

/// How a pure operator on constants becomes a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folding {
    /// It broadcasts its operands and treats all positions alike, so any part can be computed alone.
    Elementwise,
    /// Its result is a view of its data, which costs nothing to make.
    View,
    /// It is computed whole, once the result is read.
    Whole,
    Never,
}

impl Effect {
    pub const ELEMENTWISE: Self = Self::Pure(Folding::Elementwise);
    pub const VIEW: Self = Self::Pure(Folding::View);
    pub const FOLDED: Self = Self::Pure(Folding::Whole);
    pub const UNFOLDED: Self = Self::Pure(Folding::Never);
}
