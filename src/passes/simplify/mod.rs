//! Local rewrites that leave fewer or faster operators.

use crate::diagnostic::Result;
use crate::ir::Graph;

pub fn simplify(graph: Graph) -> Result<Graph> {
    Ok(graph)
}
