//! Minima and maxima that have an operator of their own.

use crate::ir::operators::Pairwise;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value};
use crate::passes::patterns::{Patterns, intersect, named_clip};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// ```text
/// min(max(x, 0), 6)    =>  RELU6(x)
/// max(x, 0)            =>  RELU(x)
/// ```
/// Likewise for the other clips that have a name.
pub fn named(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(site.result().dtype == DType::F32);
    let (x, range) = need!(b.clip_of(site.op, site.inputs));
    require!(b.fact(x).dims() == site.result().dims());
    if let Some((inner, earlier)) = b.exclusive(x).and(b.clipped(x))
        && let Some(both) = named_clip(intersect(range, earlier))
        && b.fact(inner).dims() == site.result().dims()
    {
        return one(b.emit(both.0, &[inner], site.result().clone()));
    }
    require!(site.op.is::<Pairwise>());
    one(b.emit(need!(named_clip(range)).0, &[x], site.result().clone()))
}
