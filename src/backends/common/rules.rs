//! The rewrites that every target starts from.

use super::{legalize, quirks};
use crate::ir::build::Reshapes;
use crate::ir::operators::Reshape;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Program, Rewrite, Value, fixed_dims, fold};
use crate::passes::rewrite;
use crate::support::diagnostic::Result;

pub type Rules = std::sync::LazyLock<Vec<Rewrite>>;

/// Those that LiteRT's kernels need, and then a target's `own`.
pub fn for_any_shapes(own: &[&[Rewrite]]) -> Vec<Rewrite> {
    [legalize::REWRITES, quirks::REWRITES, &own.concat()].concat()
}

pub fn for_fixed_shapes(own: &[&[Rewrite]]) -> Vec<Rewrite> {
    [vec![fold_constants as Rewrite, merge_reshapes], for_any_shapes(own)].concat()
}

/// Offers every node to the `rules`.
pub fn apply(program: &mut Program, rules: &'static [Rewrite]) {
    program.graphs_mut().for_each(|graph| rewrite(graph, rules, &|_| true));
}

/// Unrolling leaves operators on constants, if optimization is off.
fn fold_constants(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.results.len() == 1 && b.facts(node.inputs).iter().all(|x| x.tensor().is_some()));
    let folded = fold(node.op, b.facts(node.inputs), &node.results[0])?;
    Ok(folded.map(|tensor| vec![b.constant(tensor)]))
}

/// Rewrites reshape their results back, often to a rank that the target lacks.
fn merge_reshapes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Reshape);
    let (x, shape) = (node.inputs[Reshape::INPUT], node.results[0].dims());
    let [source, _] = need!(b.operands_of(x, Reshape));
    require!(fixed_dims(shape).is_some() && b.fact(source).shape.is_some() && b.shape(x) != shape);
    one(b.reshape_to(x, shape))
}
