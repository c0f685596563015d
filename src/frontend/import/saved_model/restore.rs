//! Which checkpoint entry each variable gets. Names do not say, so this follows the restore op.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use crate::frontend::import::budget::Budget;
use crate::frontend::import::graph;
use crate::frontend::import::library::Library;
use crate::support::diagnostic::{Result, bail};

use crate::ir::source::{Attr, Body, Edge, Module, Name, Node};

/// A tensor in the checkpoint, or a slice of one.
pub struct Saved {
    pub key: String,
    pub slice: String,
}

/// What `body`, which runs the restore op, assigns to each shared name.
pub fn trace(body: Body, library: &Library) -> Result<HashMap<Name, Saved>> {
    let mut saved = HashMap::new();
    let mut visited = HashSet::new();
    let mut pending = vec![(body, Vec::<Option<Name>>::new())];
    while let Some((body, params)) = pending.pop() {
        let sources = graph::sources(&body.nodes, 0..body.nodes.len());
        let source = |edge| graph::source(&sources, edge);
        let resource = |edge: &Edge| match source(*edge) {
            Edge::Param(index) => params.get(index).cloned().flatten(),
            Edge::Result { node, .. } => shared_name(&body.nodes[node]).map(Name::from),
        };
        let mut lists = HashMap::new();
        for (index, node) in body.nodes.iter().enumerate() {
            match (&*node.op, &node.inputs[..]) {
                ("RestoreV2", &[_, keys, slices]) => {
                    let strings = |edge| strings(&body, source(edge), &library.budget);
                    lists.insert(index, (strings(keys)?, strings(slices)?));
                }
                ("AssignVariableOp", [handle, value]) => {
                    if let Some(name) = resource(handle)
                        && let Edge::Result { node, output } = source(*value)
                        && let Some((keys, slices)) = lists.get(&node)
                        && let (Some(key), Some(slice)) = (keys.get(output), slices.get(output))
                    {
                        saved.insert(name, Saved { key: key.clone(), slice: slice.clone() });
                    }
                }
                (_, inputs) => {
                    if let Ok(callee) = node.attrs.get::<&Name>("f")
                        && visited.insert(callee.clone())
                        && let Some(callee) = library.function(callee, &mut Module::default())?
                    {
                        let params = inputs.iter().map(resource).collect();
                        pending.push((callee.body.unwrap_or_default(), params));
                    }
                }
            }
        }
    }
    Ok(saved)
}

pub fn shared_name(node: &Node) -> Option<&str> {
    node.attrs.get("shared_name").ok()
}

fn strings(body: &Body, edge: Edge, budget: &Budget) -> Result<Vec<String>> {
    let value = graph::producer(edge).and_then(|node| body.nodes[node].attrs.raw("value"));
    let Some(Attr::Tensor(value)) = value else {
        bail!(UnsupportedUse, "the keys of the checkpoint are not constants")
    };
    budget.spend(value.len() as u64 * size_of::<Saved>() as u64)?;
    let text = |bytes: &Bytes| {
        budget.spend(bytes.len() as u64)?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    };
    value.strings()?.iter().map(text).collect()
}
