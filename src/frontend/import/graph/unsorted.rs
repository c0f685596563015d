//! The graph, and the order of its nodes.

use crate::ir::Tensor;
use crate::ir::source::{Attr, Attrs, Body, Dialect, Edge, Name, Node};
use crate::support::diagnostic::{Diagnostic, Result, bail, error};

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
    Dialect::TensorFlow.node(name, op, inputs, attrs)
}

pub fn constant(name: Name, value: Tensor) -> Node {
    let attrs = [("dtype", Attr::Type(value.dtype())), ("value", Attr::Tensor(value))];
    new_node(name, "Const", Vec::new(), attrs.into_iter().collect())
}

pub fn first_result(node: usize) -> Edge {
    Edge::Result { node, output: 0 }
}

/// For each node, where its first result comes from if Identity nodes are skipped.
pub fn sources(nodes: &[Node], order: impl IntoIterator<Item = usize>) -> Vec<Edge> {
    let mut sources: Vec<Edge> = (0..nodes.len()).map(first_result).collect();
    for node in order {
        if let ("Identity", &[operand]) = (&*nodes[node].op, &nodes[node].inputs[..]) {
            sources[node] = source(&sources, operand);
        }
    }
    sources
}

/// Skips the Identity nodes before `edge`, given the result of [`sources`].
pub fn source(sources: &[Edge], edge: Edge) -> Edge {
    match edge {
        Edge::Result { node, output: 0 } => sources[node],
        edge => edge,
    }
}

/// Whether each result of a node is its first operand, whenever it has a value.
pub(super) fn forwards(node: &Node) -> bool {
    match &*node.op {
        "Enter" => matches!(node.attrs.raw("is_constant"), Some(Attr::Bool(true))),
        op => matches!(op, "Identity" | "Switch" | "_SwitchN"),
    }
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

    /// Turns a node into another, which has the same name, users and control inputs.
    pub(super) fn rewrite(&mut self, node: usize, op: &str, inputs: Vec<Edge>) {
        self.nodes[node] = new_node(self.nodes[node].name.clone(), op, inputs, Attrs::default());
    }

    /// Moves a node's work to a new node, and leaves its users with one that is yet to be rewritten.
    pub(super) fn split_off(&mut self, node: usize) -> usize {
        let empty = new_node(self.nodes[node].name.clone(), "NoOp", Vec::new(), Attrs::default());
        let moved = std::mem::replace(&mut self.nodes[node], empty);
        let controls = std::mem::take(&mut self.controls[node]);
        self.push(moved, controls)
    }

    pub(super) fn at(&self, node: usize) -> impl Fn(Diagnostic) -> Diagnostic {
        let Node { name, op, .. } = &self.nodes[node];
        move |error| error.within(format_args!("node `{name}` ({op})"))
    }

    pub(super) fn op_of(&self, edge: Edge) -> &str {
        producer(edge).map_or("", |node| &self.nodes[node].op)
    }

    pub(super) fn is_back_edge(&self, user: usize, edge: Edge) -> bool {
        &*self.nodes[user].op == "Merge" && self.op_of(edge) == "NextIteration"
    }

    /// For each node, the root that its first operand leads back to through nodes that `pass` it on.
    pub(super) fn origins(
        &self,
        order: &[usize],
        is_root: impl Fn(&str) -> bool,
        passes: impl Fn(&Node) -> bool,
    ) -> Vec<Option<usize>> {
        let mut origins = vec![None; self.nodes.len()];
        for &index in order {
            let node = &self.nodes[index];
            let passed = node.inputs.first().filter(|_| passes(node));
            let inherited = passed.and_then(|&edge| origins[producer(edge)?]);
            origins[index] = if is_root(&node.op) { Some(index) } else { inherited };
        }
        origins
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

    pub(super) fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        let data = self.nodes[node].inputs.iter().copied().filter_map(producer);
        data.chain(self.controls[node].iter().copied())
    }

    /// Whether a result or a target needs each node.
    pub(super) fn live(&self) -> Vec<bool> {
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
    /// The edges that close TF1 loops do not count.
    pub(super) fn order(&self) -> Result<Vec<usize>> {
        let live = self.live();
        let (mut entered, mut placed) = (vec![false; live.len()], vec![false; live.len()]);
        let mut order = Vec::new();
        for root in (0..live.len()).filter(|&node| live[node]) {
            if std::mem::replace(&mut entered[root], true) {
                continue;
            }
            let mut path = vec![(root, self.predecessors(root))];
            while let Some((node, predecessors)) = path.last_mut() {
                match predecessors
                    .find(|&next| !placed[next] && !self.is_back_edge(*node, first_result(next)))
                {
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

    pub(super) fn sort(mut self) -> Result<Body> {
        let order = self.order()?;
        if let Some(&node) = order.iter().find(|&&n| is_control_flow(&self.nodes[n].op)) {
            return Err(self.at(node)(error!(
                InvalidModel,
                "it is used outside its place in a loop"
            )));
        }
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

pub fn is_control_flow(op: &str) -> bool {
    matches!(op, "Switch" | "_SwitchN" | "Merge" | "Enter" | "Exit" | "NextIteration" | "LoopCond")
}
