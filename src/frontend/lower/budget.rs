//! Refuses recursion, and call trees too large to inline, before any work is spent on them.

use std::collections::HashMap;

use super::source_op::Rule;
use crate::ir::source::{Module, Name, Node};
use crate::support::diagnostic::{Diagnostic, Result, bail, error};
use crate::support::limits::MAX_NODES;

pub fn too_many_nodes(limit: usize) -> Diagnostic {
    error!(Limit, "the model has more than {limit} nodes once its calls are inlined")
}

pub fn check<'a>(module: &'a Module, roots: impl Iterator<Item = &'a Name>) -> Result<()> {
    let nodes = |name: &Name| -> &'a [Node] {
        let body = module.functions.get(name).and_then(|function| function.body.as_ref());
        body.map_or(&[], |body| &body.nodes)
    };
    let callees = |name: &Name| {
        let runs_them = |node: &&Node| {
            super::entry(node)
                .is_some_and(|entry| matches!(entry.rule, Rule::Control(_) | Rule::WithRegion(_)))
        };
        nodes(name).iter().filter(runs_them).flat_map(|node| node.attrs.functions())
    };
    // `None` marks a function whose callees are still being measured.
    let mut sizes: HashMap<&Name, Option<usize>> = HashMap::new();
    let mut pending: Vec<(&Name, bool)> = roots.map(|root| (root, false)).collect();
    while let Some((name, callees_done)) = pending.pop() {
        if callees_done {
            let inlined = callees(name).filter_map(|callee| sizes[callee]);
            let size = inlined.fold(nodes(name).len(), usize::saturating_add);
            if size > MAX_NODES {
                return Err(too_many_nodes(MAX_NODES));
            }
            sizes.insert(name, Some(size));
            continue;
        }
        match sizes.get(name) {
            Some(Some(_)) => {}
            Some(None) => bail!(UnsupportedUse, "function `{name}` calls itself"),
            None => {
                sizes.insert(name, None);
                pending.push((name, true));
                pending.extend(callees(name).map(|callee| (callee, false)));
            }
        }
    }
    Ok(())
}
