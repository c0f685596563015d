//! The program that will be written.
//!
//! Nodes are in execution order, and each value is assigned once. A constant is a value without a
//! node. A subgraph sees nothing of its parent but its own inputs.

use std::ops::{Deref, DerefMut};

use super::{AxisMap, Effect, Fact, Operands, Role, Value, Work};
use super::{Graph, Node};

impl Node {
    /// The inputs that are not [`Value::ABSENT`].
    pub fn operands(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().copied().filter(|&value| value != Value::ABSENT)
    }

    /// The operands that are a recurrent layer's state.
    pub fn states(&self) -> impl Iterator<Item = Value> {
        (0..self.inputs.len())
            .filter(|&slot| self.op.role(slot) == Role::State)
            .map(|slot| self.inputs[slot])
    }

    /// Whether the node must run even if nothing uses its results.
    pub fn has_effect(&self) -> bool {
        self.op.effect() == Effect::Writes
    }
}

impl Graph {
    pub fn fact(&self, value: Value) -> &Fact {
        &self.facts[value.index()]
    }

    pub fn fact_mut(&mut self, value: Value) -> &mut Fact {
        &mut self.facts[value.index()]
    }

    pub fn facts<'a>(&'a self, values: &'a [Value]) -> Operands<'a, Fact> {
        Operands::new(&self.facts, values)
    }

    /// One for each result of the node, or none.
    pub fn axis_maps(&self, node: &Node) -> Vec<AxisMap> {
        node.op.axis_maps(self.facts(&node.inputs), &self.results(node))
    }

    pub fn work(&self, node: &Node) -> Work {
        node.op.work(self.facts(&node.inputs), &self.results(node))
    }

    /// The facts of a node's results.
    pub fn results(&self, node: &Node) -> Vec<Fact> {
        self.facts(&node.outputs).iter().cloned().collect()
    }

    /// The node that reads each constant which is stored sparse.
    pub fn sparse_readers(&self) -> impl Iterator<Item = &Node> {
        let mut seen = std::collections::HashSet::new();
        let is_sparse = |x: &Value| self.fact(*x).tensor().is_some_and(|x| x.nonzeros().is_some());
        self.nodes
            .iter()
            .filter(move |node| node.operands().filter(is_sparse).any(|x| seen.insert(x)))
    }

    /// An upper bound on [`Value::index`]. It also counts values that nothing uses any more.
    pub fn value_count(&self) -> usize {
        self.facts.len()
    }

    pub fn add_value(&mut self, fact: Fact) -> Value {
        // Every stage that builds or rewrites a graph comes by here.
        crate::support::cancel::checkpoint();
        self.facts.push(fact);
        Value::at(self.facts.len() - 1)
    }

    /// Numbers the values in the order in which they first appear, and forgets those that nothing names.
    pub fn renumber(&mut self) {
        self.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()).for_each(Self::renumber);
        let mut old = Vec::from_iter(self.facts.drain(..).map(|fact| (Some(fact), Value::ABSENT)));
        let in_nodes =
            self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        let unread = self.unread.iter_mut().map(|(_, value)| value);
        for value in self.inputs.iter_mut().chain(in_nodes).chain(&mut self.outputs).chain(unread) {
            let Some((fact, new)) = old.get_mut(value.index()) else { continue };
            if let Some(fact) = fact.take() {
                *new = Value::at(self.facts.len());
                self.facts.push(fact);
            }
            *value = *new;
        }
        let offsets = self.arena_offsets.drain().map(|(value, at)| (old[value.index()].1, at));
        self.arena_offsets = offsets.collect();
    }

    /// For each value, how many operands and graph outputs name it.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.facts.len()];
        for value in self.nodes.iter().flat_map(Node::operands).chain(self.outputs.clone()) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// For each value, the index of the last node that names it. That of an output is past all nodes.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last_uses = vec![0; self.facts.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            let named = node.operands().chain(node.outputs.iter().copied());
            named.for_each(|value| last_uses[value.index()] = index);
        }
        self.outputs.iter().for_each(|output| last_uses[output.index()] = self.nodes.len());
        last_uses
    }

    /// For each value, the index of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.facts.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for output in &node.outputs {
                producers[output.index()] = Some(index);
            }
        }
        producers
    }

    /// Calls `visit` on every node, those of subgraphs included, with the graph that holds it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Graph, &'a Node)) {
        for node in &self.nodes {
            visit(self, node);
            node.op.subgraphs().for_each(|graph| graph.walk(visit));
        }
    }
}

/// A graph owned by a control-flow op. No two compare equal, so such ops are never merged.
#[derive(Clone)]
pub struct Subgraph(Box<Graph>);

/// Printed graphs show it below its node.
impl std::fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl From<Graph> for Subgraph {
    fn from(graph: Graph) -> Self {
        Self(Box::new(graph))
    }
}

impl PartialEq for Subgraph {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

impl Deref for Subgraph {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl DerefMut for Subgraph {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.0
    }
}

/// A signature: a graph, with names for its inputs and outputs in their order.
#[derive(Clone, Debug)]
pub struct EntryPoint {
    /// Empty if the source exports it under no name.
    pub key: String,
    /// Further keys for the same graph.
    pub aliases: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub graph: Graph,
}

impl EntryPoint {
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.key).chain(&self.aliases)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub entries: Vec<EntryPoint>,
    /// Fills variables and tables. It runs once, before whichever entry is invoked first.
    pub initializer: Option<Graph>,
}

impl Program {
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.entries.iter().map(|entry| &entry.graph).chain(&self.initializer)
    }

    pub fn has_variable_tensors(&self) -> bool {
        let mut found = false;
        self.graphs()
            .for_each(|graph| graph.walk(&mut |_, node| found |= node.states().next().is_some()));
        found
    }

    pub fn has_memory_plan(&self) -> bool {
        self.graphs().any(|graph| !graph.arena_offsets.is_empty())
    }

    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.entries.iter_mut().map(|entry| &mut entry.graph).chain(&mut self.initializer)
    }
}
