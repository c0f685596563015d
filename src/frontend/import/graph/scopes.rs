//! Which loop or branch each node of TF1 control flow runs in.
//!
//! A node runs in the innermost scope of its inputs. Enter and Switch lead into a scope, and Exit and
//! Merge out of it. Names play no part, so graphs that tools have rewritten work too.

use std::collections::HashMap;

use super::unsorted::{Graph, is_control_flow, producer};
use crate::ir::source::Edge;
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::{MAX_CONTROL_DEPTH, MAX_RESULTS};

/// A construct and one of its branches, of which a loop has one. `None` is the top level.
pub type Scope = Option<(usize, usize)>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Loop { frame: String },
    If { predicate: Edge },
    Case { index: Edge, count: usize },
}

/// A loop, or all branching on one value in one scope.
pub struct Construct {
    pub kind: Kind,
    pub parent: Scope,
    depth: usize,
    /// Its Enter, Switch, Merge, LoopCond and Exit nodes.
    pub members: Vec<usize>,
}

pub struct Scopes {
    /// Each comes after those around it.
    pub constructs: Vec<Construct>,
    by_key: HashMap<(Scope, Kind), usize>,
    /// Where each node's results are, except for those of `switches`.
    pub of_node: Vec<Scope>,
    /// The construct into whose branches a Switch sends its results.
    switches: HashMap<usize, usize>,
    /// For each node, the value of its first result if Identity nodes are skipped.
    sources: Vec<Edge>,
}

impl Kind {
    pub fn branch_count(&self) -> usize {
        match self {
            Self::Loop { .. } => 1,
            Self::If { .. } => 2,
            Self::Case { count, .. } => *count,
        }
    }
}

impl Scopes {
    /// `order` has each node after its predecessors, back edges aside.
    pub fn of(graph: &Graph, order: &[usize]) -> Result<Self> {
        let mut scopes = Self {
            constructs: Vec::new(),
            by_key: HashMap::new(),
            of_node: vec![None; graph.nodes.len()],
            switches: HashMap::new(),
            sources: super::sources(&graph.nodes, order.iter().copied()),
        };
        for &node in order {
            scopes.of_node[node] = scopes.place(graph, node).map_err(graph.at(node))?;
        }
        let results = graph.returns.iter().map(|&edge| (producer(edge), scopes.of_edge(edge)));
        let targets = graph.targets.iter().map(|&node| (Some(node), scopes.of_node[node]));
        if let Some((Some(node), _)) = results.chain(targets).find(|(_, scope)| scope.is_some()) {
            let name = &graph.nodes[node].name;
            bail!(
                InvalidModel,
                "node `{name}` is inside a loop or branch, so it cannot be an output"
            );
        }
        Ok(scopes)
    }

    pub fn source(&self, edge: Edge) -> Edge {
        super::source(&self.sources, edge)
    }

    pub fn of_edge(&self, edge: Edge) -> Scope {
        let Edge::Result { node, output } = edge else { return None };
        self.switches.get(&node).map_or(self.of_node[node], |&into| Some((into, output)))
    }

    fn place(&mut self, graph: &Graph, index: usize) -> Result<Scope> {
        let node = &graph.nodes[index];
        let is_back_edge = |&edge: &Edge| graph.is_back_edge(index, edge);
        if &*node.op == "Merge" && !node.inputs.iter().any(is_back_edge) {
            return self.join(graph, index);
        }
        let data = node.inputs.iter().filter(|edge| !is_back_edge(edge));
        let controls = graph.controls[index].iter().map(|&node| self.of_node[node]);
        let mut inputs = data.map(|&edge| self.of_edge(edge)).chain(controls);
        let scope = inputs.try_fold(None, |a, b| self.innermost(a, b))?;
        match (&*node.op, &node.inputs[..]) {
            ("Enter", [_]) => {
                let frame = node.attrs.get::<&str>("frame_name")?.to_owned();
                Ok(Some((self.add(scope, Kind::Loop { frame }, index)?, 0)))
            }
            ("Switch", &[_, predicate]) if graph.op_of(self.source(predicate)) != "LoopCond" => {
                self.fork(scope, Kind::If { predicate: self.source(predicate) }, index)
            }
            ("_SwitchN", &[_, selector]) => {
                let count = usize::try_from(node.attrs.get::<i64>("num_outs")?).unwrap_or(0);
                ensure!((1..MAX_RESULTS).contains(&count), InvalidModel, "`num_outs` is invalid");
                self.fork(scope, Kind::Case { index: self.source(selector), count }, index)
            }
            ("Switch" | "Merge", [_, _]) | ("LoopCond" | "Exit", [_]) => {
                let around = scope.map(|(construct, _)| &mut self.constructs[construct]);
                let Some(around @ Construct { kind: Kind::Loop { .. }, .. }) = around else {
                    bail!(InvalidModel, "it is part of a loop but is not directly inside one")
                };
                around.members.push(index);
                Ok(if &*node.op == "Exit" { around.parent } else { scope })
            }
            ("NextIteration", [_]) => Ok(scope),
            (op, inputs) if is_control_flow(op) => {
                bail!(InvalidModel, "it cannot have {} inputs", inputs.len())
            }
            _ => Ok(scope),
        }
    }

    fn fork(&mut self, scope: Scope, kind: Kind, switch: usize) -> Result<Scope> {
        let construct = self.add(scope, kind, switch)?;
        self.switches.insert(switch, construct);
        Ok(scope)
    }

    /// Places a Merge that ends a branching.
    fn join(&mut self, graph: &Graph, merge: usize) -> Result<Scope> {
        let mut inputs: Vec<Scope> =
            graph.nodes[merge].inputs.iter().map(|&edge| self.of_edge(edge)).collect();
        inputs.sort_unstable();
        let complete = |&(construct, _): &(usize, usize)| {
            let kind = &self.constructs[construct].kind;
            let branches = (0..kind.branch_count()).map(|branch| Some((construct, branch)));
            !matches!(kind, Kind::Loop { .. }) && branches.eq(inputs.iter().copied())
        };
        let Some((construct, _)) = inputs.first().copied().flatten().filter(complete) else {
            bail!(UnsupportedUse, "its inputs are not one from each branch of one condition")
        };
        let parent = self.constructs[construct].parent;
        for scope in graph.controls[merge].iter().map(|&node| self.of_node[node]) {
            let in_branch = scope.is_some_and(|(other, _)| other == construct);
            let reachable = in_branch || self.contains(scope, parent);
            ensure!(reachable, UnsupportedUse, "it waits for a node in another branch or loop");
        }
        self.constructs[construct].members.push(merge);
        Ok(parent)
    }

    fn add(&mut self, parent: Scope, kind: Kind, member: usize) -> Result<usize> {
        let depth = parent.map_or(0, |(around, _)| self.constructs[around].depth) + 1;
        ensure!(
            depth <= MAX_CONTROL_DEPTH,
            Limit,
            "loops and branches are nested more than {MAX_CONTROL_DEPTH} deep"
        );
        let construct = *self.by_key.entry((parent, kind.clone())).or_insert_with(|| {
            self.constructs.push(Construct { kind, parent, depth, members: Vec::new() });
            self.constructs.len() - 1
        });
        self.constructs[construct].members.push(member);
        Ok(construct)
    }

    fn contains(&self, outer: Scope, inner: Scope) -> bool {
        let parent = |scope: &Scope| scope.map(|(construct, _)| self.constructs[construct].parent);
        std::iter::successors(Some(inner), parent).any(|scope| scope == outer)
    }

    fn innermost(&self, a: Scope, b: Scope) -> Result<Scope> {
        if self.contains(a, b) {
            return Ok(b);
        }
        ensure!(
            self.contains(b, a),
            UnsupportedUse,
            "its inputs are in different branches or loops"
        );
        Ok(a)
    }
}
