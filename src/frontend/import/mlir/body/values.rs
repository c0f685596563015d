//! What `%name` stands for, across nested regions.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::frontend::import::graph::Graph;
use crate::frontend::import::mlir::fault::fault;
use crate::frontend::import::mlir::syntax::{Operand, Operation};
use crate::frontend::import::mlir::{Fault, Symbols, Translation};
use crate::ir::Fact;
use crate::ir::source::{Edge, Name};

pub type Translated<'a, T = Vec<Value>> = Result<T, Fault<'a>>;

pub struct Walk<'w, 'c, 'a> {
    pub symbols: &'w Symbols<'c, 'a>,
    pub translation: &'w mut Translation,
    pub function: &'w Name,
    /// The function being built, and those that it is nested in, outermost first.
    pub frame: Frame,
    pub outer_frames: Vec<Frame>,
    pub scopes: Vec<Scope<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Data(Edge),
    /// A control edge from this node.
    Token(usize),
}

/// The values that one region defines.
pub struct Scope<'a> {
    /// The number of frames around the one that the values belong to.
    pub depth: usize,
    pub values: HashMap<&'a str, Vec<Value>>,
}

/// A function while it is being built.
#[derive(Default)]
pub struct Frame {
    pub graph: Graph,
    pub params: Vec<Fact>,
    /// The values of the frame around this one that follow `params` as further parameters.
    pub captures: IndexMap<Edge, Fact>,
    /// The control operands of the island that is open, and the name of its first result.
    pub waits_for: Vec<usize>,
    pub island: Option<Name>,
}

impl Frame {
    pub fn fact(&self, edge: Edge) -> &Fact {
        match edge {
            Edge::Param(index) if index < self.params.len() => &self.params[index],
            Edge::Param(index) => &self.captures[index - self.params.len()],
            Edge::Result { node, output } => &self.graph.nodes[node].results[output],
        }
    }

    /// The parameter by which this frame knows a value of `outer`.
    fn capture(&mut self, outer: &Self, edge: Edge) -> Edge {
        let (index, _) = self.captures.insert_full(edge, outer.fact(edge).clone());
        Edge::Param(self.params.len() + index)
    }
}

/// The data edges, and the nodes that the control edges come from.
pub fn split(values: Vec<Value>) -> (Vec<Edge>, Vec<usize>) {
    let (mut edges, mut controls) = (Vec::new(), Vec::new());
    for value in values {
        match value {
            Value::Data(edge) => edges.push(edge),
            Value::Token(node) => controls.push(node),
        }
    }
    (edges, controls)
}

impl<'a> Walk<'_, '_, 'a> {
    pub(super) fn define(&mut self, name: &'a str, values: Vec<Value>) -> Translated<'a, ()> {
        match self.scopes.last_mut().and_then(|scope| scope.values.insert(name, values)) {
            Some(_) => Err(fault!(name, InvalidModel, "this value is defined twice")),
            None => Ok(()),
        }
    }

    pub(super) fn define_results(
        &mut self,
        op: &Operation<'a>,
        results: Vec<Value>,
    ) -> Translated<'a, ()> {
        let named = op.results.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
        if !op.results.is_empty() && named != results.len() {
            let count = results.len();
            return Err(fault!(op.span, InvalidModel, "this op has {count} results, not {named}"));
        }
        let mut results = results.into_iter();
        let mut names = op.results.iter();
        names.try_for_each(|&(name, count)| {
            self.define(name, results.by_ref().take(count).collect())
        })
    }

    pub(super) fn operands(&mut self, op: &Operation<'a>) -> Translated<'a> {
        op.operands.iter().map(|&operand| self.value(operand)).collect()
    }

    fn value(&mut self, Operand { name, index }: Operand<'a>) -> Translated<'a, Value> {
        let mut scopes = self.scopes.iter().rev();
        let found = scopes.find_map(|scope| Some((scope.depth, scope.values.get(name)?)));
        let (depth, values) =
            found.ok_or_else(|| fault!(name, InvalidModel, "this value is not defined above"))?;
        match values.get(index) {
            None => Err(fault!(name, InvalidModel, "this value has no result {index}")),
            Some(&value) if depth == self.outer_frames.len() => Ok(value),
            Some(Value::Token(_)) => {
                Err(fault!(name, InvalidModel, "a control token cannot enter a loop or a branch"))
            }
            Some(&Value::Data(mut edge)) => {
                let mut outer = &mut self.outer_frames[depth..];
                while let [from, inner @ ..] = outer {
                    edge = inner.first_mut().unwrap_or(&mut self.frame).capture(from, edge);
                    outer = inner;
                }
                Ok(Value::Data(edge))
            }
        }
    }
}
