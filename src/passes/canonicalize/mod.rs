//! Finds the functions that a source spells out in several operators, and writes each in its one usual form.
//!
//! Every source gets the same rules, straight after it is lowered: before loops are rewritten, and before
//! optimization changes the spellings. Each keeps the result's type, shape and value, up to float rounding.

mod activations;
mod choices;
mod clips;
mod dilation;
mod integer_products;
mod normalization;
mod pools;

use std::sync::LazyLock;

use super::engine::improve;
use crate::ir::{Graph, Rewrite};
use crate::support::diagnostic::Result;

/// Functions that some formats cannot name. Later stages count on finding them whole, as the recognition
/// of recurrent cells does.
const BASIC: &[Rewrite] = &[
    activations::square,
    activations::logistic,
    normalization::mean,
    normalization::variance,
    normalization::log_softmax,
    pools::average,
    clips::named,
    choices::erfc,
    choices::leaky,
];

/// These only make a model faster, so no later stage may depend on them.
const FOR_SPEED: &[Rewrite] = &[
    activations::small_power,
    activations::gated,
    activations::leaky_sum,
    activations::leaky_maximum,
    normalization::l2,
    normalization::softmax,
    normalization::centre_first,
    dilation::dilated_convolution,
    integer_products::as_float,
];

pub(super) use clips::named as named_clip;

pub fn canonicalize(graph: &mut Graph, optimizes: bool) -> Result<()> {
    static ALL: LazyLock<Vec<Rewrite>> = LazyLock::new(|| [BASIC, FOR_SPEED].concat());
    improve(graph, if optimizes { &ALL } else { BASIC })
}
