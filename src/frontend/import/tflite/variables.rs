//! The shapes and first values of resource variables, which a `.tflite` file does not declare.

use indexmap::IndexMap;

use crate::ir::source::{Attr, Edge, Module, Name, Node};
use crate::ir::{Dim, Fact, Tensor};
use crate::support::diagnostic::Result;

/// A variable has the shape that all its reads declare. It holds zeros until the initializer has run.
pub fn declare(module: &mut Module) -> Result<()> {
    let mut read: IndexMap<Name, Fact> = IndexMap::new();
    let mut assigned: IndexMap<Name, Fact> = IndexMap::new();
    for function in module.functions.values() {
        let nodes = function.body.as_ref().map_or(&[][..], |body| &body.nodes);
        let fact_of = |edge: &Edge| match *edge {
            Edge::Param(index) => function.params.get(index),
            Edge::Result { node, output } => nodes[node].results.get(output),
        };
        for node in nodes {
            let Some(&Edge::Result { node: handle, .. }) = node.inputs.first() else { continue };
            let (facts, fact) = match &*node.op {
                "ReadVariableOp" => (&mut read, node.results.first()),
                "AssignVariableOp" => (&mut assigned, node.inputs.get(1).and_then(fact_of)),
                _ => continue,
            };
            if let (Some(name), Some(fact)) = (variable_of(&nodes[handle]), fact) {
                widen(facts.entry(name).or_insert_with(|| fact.clone()), fact);
            }
        }
    }
    let bodies = module.functions.values_mut().flat_map(|function| &mut function.body);
    for node in bodies.flat_map(|body| &mut body.nodes) {
        if let Some(fact) =
            variable_of(node).and_then(|name| read.get(&name).or(assigned.get(&name)))
        {
            node.attrs.set("shape", Attr::Shape(fact.shape.clone()));
        }
    }
    for (name, fact) in read.iter().chain(&assigned).filter(|(_, fact)| fact.shape.is_some()) {
        let sizes = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(1)));
        if fact.dtype.is_data() && !module.variables.contains_key(name) {
            module.variables.insert(name.clone(), Tensor::zeros(fact.dtype, &sizes)?);
        }
    }
    Ok(())
}

fn variable_of(node: &Node) -> Option<Name> {
    let name = node.attrs.get::<&str>("shared_name").ok().filter(|_| &*node.op == "VarHandleOp");
    name.map(Name::from)
}

fn widen(fact: &mut Fact, other: &Fact) {
    let joined = fact.dims().iter().zip(other.dims()).map(|(&a, &b)| Dim::join(a, b));
    fact.shape = (fact.rank().is_some() && fact.rank() == other.rank()).then(|| joined.collect());
}
