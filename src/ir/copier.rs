//! Copies the nodes of one graph into a builder.

use std::collections::HashMap;

use super::{Builder, Dim, Fact, Graph, Node, Value};
use crate::support::diagnostic::Result;

/// Symbols are renamed, so that a graph can be copied several times into one builder.
pub struct Copier<'a> {
    source: &'a Graph,
    values: Vec<Option<Value>>,
    symbols: HashMap<u64, Dim>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Graph) -> Self {
        Self { source, values: vec![None; source.value_count()], symbols: HashMap::new() }
    }

    /// A builder that has the inputs of `source`, and a copier in which they are bound.
    pub fn with_inputs(source: &'a Graph) -> Result<(Builder, Self)> {
        let facts = Vec::from_iter(source.facts(&source.inputs).iter().cloned());
        let ((b, inputs), mut copier) = (Builder::default().subgraph(&facts)?, Self::new(source));
        source.inputs.iter().zip(inputs).for_each(|(&old, new)| copier.bind(&b, old, new));
        Ok((b, copier))
    }

    /// Lets `new`, which has the same shape, stand for `old`.
    pub fn bind(&mut self, b: &Builder, old: Value, new: Value) {
        self.values[old.index()] = Some(new);
        for (old, new) in self.source.fact(old).dims().iter().zip(b.fact(new).dims()) {
            if let Dim::Symbol(symbol) = old {
                self.symbols.entry(*symbol).or_insert(*new);
            }
        }
    }

    /// The copy of a value that is a constant, has been bound, or whose node has been copied.
    pub fn value(&mut self, b: &mut Builder, old: Value) -> Value {
        if old == Value::ABSENT {
            return old;
        }
        *self.values[old.index()].get_or_insert_with(|| {
            let tensor = self.source.fact(old).tensor().expect("a value is defined before its use");
            b.constant(tensor.clone())
        })
    }

    pub fn values(&mut self, b: &mut Builder, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.value(b, value)).collect()
    }

    /// Copies a node of the source, unless its result has been bound to something else.
    pub fn copy(&mut self, b: &mut Builder, node: &Node) -> Result<()> {
        if node.outputs.first().is_some_and(|output| self.values[output.index()].is_some()) {
            return Ok(());
        }
        let inputs = self.values(b, &node.inputs);
        let facts = node.outputs.iter().map(|&output| self.renamed(output)).collect();
        let outer = std::mem::replace(&mut b.origin, node.origin.clone());
        let results = b.copy(node.op.clone(), &inputs, facts)?;
        b.origin = outer;
        for (old, new) in node.outputs.iter().zip(results) {
            self.values[old.index()] = Some(new);
        }
        Ok(())
    }

    /// Copies every node, and gives the source's outputs.
    pub fn copy_all(mut self, b: &mut Builder) -> Result<Vec<Value>> {
        let source = self.source;
        source.nodes.iter().try_for_each(|node| self.copy(b, node))?;
        Ok(self.values(b, &source.outputs))
    }

    /// The fact of a value, with the symbols of the copy.
    pub fn renamed(&mut self, old: Value) -> Fact {
        let mut fact = self.source.fact(old).clone();
        for dim in fact.sizes_mut() {
            if let Dim::Symbol(symbol) = *dim {
                *dim = *self.symbols.entry(symbol).or_insert_with(Dim::new_symbol);
            }
        }
        fact
    }
}
