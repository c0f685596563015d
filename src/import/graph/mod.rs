//! A graph as TensorFlow keeps it, in no order, and its conversion to a function's body.

use crate::diagnostic::{Result, bail};
use crate::ir::source::{Attrs, Body, Edge, Module, Name, Node};

/// Unlike in a [`Body`], an edge may point to any node.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// For each node, the nodes that it waits for.
    pub controls: Vec<Vec<usize>>,
    pub returns: Vec<Edge>,
    /// Nodes that run for their side effects.
    pub targets: Vec<usize>,
}

pub fn new_node(name: Name, op: &str, inputs: Vec<Edge>, attrs: Attrs) -> Node {
    Node { name, op: op.into(), inputs, attrs, results: Vec::new(), awaited: false }
}

pub fn producer(edge: Edge) -> Option<usize> {
    match edge {
        Edge::Param(_) => None,
        Edge::Result { node, .. } => Some(node),
    }
}

impl Graph {
    pub fn push(&mut self, node: Node, controls: Vec<usize>) -> usize {
        self.nodes.push(node);
        self.controls.push(controls);
        self.nodes.len() - 1
    }

    /// The body of the function `name`. Functions for its TF1 control flow go into `module`.
    pub fn into_body(self, _name: &Name, _module: &mut Module) -> Result<Body> {
        self.sort()
    }

    /// Changes the number by which every edge and target knows a node.
    pub fn renumber(&mut self, new: impl Fn(usize) -> usize) {
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        for edge in inputs.chain(&mut self.returns) {
            if let Edge::Result { node, .. } = edge {
                *node = new(*node);
            }
        }
        for node in self.controls.iter_mut().flatten().chain(&mut self.targets) {
            *node = new(*node);
        }
    }

    fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        let data = self.nodes[node].inputs.iter().copied().filter_map(producer);
        data.chain(self.controls[node].iter().copied())
    }

    /// Whether a result or a target needs each node.
    fn live(&self) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        let mut pending = self.targets.clone();
        pending.extend(self.returns.iter().copied().filter_map(producer));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut live[node], true) {
                pending.extend(self.predecessors(node));
            }
        }
        live
    }

    /// The live nodes, each after its predecessors and otherwise in the order in which they came.
    fn order(&self) -> Result<Vec<usize>> {
        let live = self.live();
        let (mut entered, mut placed) = (vec![false; live.len()], vec![false; live.len()]);
        let mut order = Vec::new();
        for root in (0..live.len()).filter(|&node| live[node]) {
            if std::mem::replace(&mut entered[root], true) {
                continue;
            }
            let mut path = vec![(root, self.predecessors(root))];
            while let Some((node, predecessors)) = path.last_mut() {
                match predecessors.find(|&next| !placed[next]) {
                    Some(next) if std::mem::replace(&mut entered[next], true) => {
                        bail!(InvalidModel, "node `{}` is part of a cycle", self.nodes[next].name)
                    }
                    Some(next) => path.push((next, self.predecessors(next))),
                    None => {
                        placed[*node] = true;
                        order.push(*node);
                        path.pop();
                    }
                }
            }
        }
        Ok(order)
    }

    fn sort(mut self) -> Result<Body> {
        let order = self.order()?;
        let mut position = vec![usize::MAX; self.nodes.len()];
        for (index, &node) in order.iter().enumerate() {
            position[node] = index;
        }
        for &node in order.iter().flat_map(|&node| &self.controls[node]).chain(&self.targets) {
            self.nodes[node].awaited = true;
        }
        self.renumber(|node| position[node]);
        let mut unsorted: Vec<Option<Node>> = self.nodes.into_iter().map(Some).collect();
        let nodes = order.iter().filter_map(|&node| unsorted[node].take()).collect();
        Ok(Body { nodes, returns: self.returns })
    }
}
