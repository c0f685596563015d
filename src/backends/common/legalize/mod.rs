//! Writes each node that no kernel takes in nodes that one does. What a rewrite adds is legalized in
//! turn, so each needs to take only one step.

pub mod blocks;
mod convolutions;
mod elementwise;
mod fake_quant;
mod functions;
mod indexing;
mod masked_logistic;
mod products;
pub mod ranks;
mod recurrent;
mod types;

use crate::ir::Rewrite;
use crate::ir::operators::{Lstm, Rnn};

pub use types::through;

pub const REWRITES: &[Rewrite] = &[
    functions::expand,
    fake_quant::expand,
    recurrent::expand::<Lstm>,
    recurrent::expand::<Rnn>,
    indexing::list_write,
    elementwise::integer_unary,
    elementwise::binary,
    elementwise::cast,
    masked_logistic::clip,
    products::dense,
    products::batched,
    convolutions::grouped_3d,
    convolutions::dilated_transpose,
    blocks::split_and_transpose,
    indexing::arg_extreme,
    indexing::segments,
    indexing::scalar_updates,
    indexing::unpack,
    indexing::nearest_pixels,
    ranks::lower,
    types::change,
];
