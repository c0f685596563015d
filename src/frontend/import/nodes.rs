//! NodeDefs, whose edges are names, to a [`Graph`].
//!
//! | Edge | In a GraphDef | In a function |
//! |---|---|---|
//! | Data | `node` or `node:k` | `node:argument:k`, with `k` counting within the output argument |
//! | Parameter | | `name` |
//! | Control | `^node` | `^node` |

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::graph::{Graph, is_variable, new_node, producer};
use super::library::{Library, shape_hints};
use super::op_defs;
use super::proto::{self, ArgDef, NodeDef};
use crate::frontend::lower::source_op::Rule;
use crate::frontend::lower::tensorflow as ops;
use crate::ir::source::{Attr, Attrs, Edge, Name, Node};
use crate::ir::{DType, Fact, Shape};
use crate::support::diagnostic::{Diagnostic, Origin, Result, bail, ensure, error};
use crate::support::limits::MAX_RESULTS;

/// Hints that nothing reads once a node is converted.
const HINTS: &[&str] = &["_output_shapes", "_class", "_read_only_resource_inputs", "config_proto"];

/// A node's position among the NodeDefs, and one of its results.
pub type Port = (usize, usize);

pub struct Nodes<'a> {
    pub defs: &'a [NodeDef],
    pub library: &'a Library,
    /// The function that holds the nodes, for errors.
    owner: Name,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> Nodes<'a> {
    pub fn new(owner: &Name, defs: &'a [NodeDef], library: &'a Library) -> Result<Self> {
        let mut by_name = HashMap::with_capacity(defs.len());
        for (index, def) in defs.iter().enumerate() {
            ensure!(!def.op.is_empty(), Corrupt, "node `{}` has no op", def.name);
            let earlier = by_name.insert(&*def.name, index);
            ensure!(earlier.is_none(), InvalidModel, "two nodes are named `{}`", def.name);
        }
        Ok(Self { defs, library, owner: owner.clone(), by_name })
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let index = self.by_name.get(name).copied();
        index.ok_or_else(|| error!(InvalidModel, "there is no node named `{name}`"))
    }

    /// A tensor in a GraphDef's spelling.
    pub fn port(&self, tensor: &str) -> Result<Port> {
        match tensor.rsplit_once(':') {
            Some((node, output)) => Ok((self.find(node)?, result_number(output, tensor)?)),
            None => Ok((self.find(tensor)?, 0)),
        }
    }

    /// The shape that the file declares for a tensor.
    pub fn shape_hint(&self, (node, output): Port) -> Result<Option<Shape>> {
        let shapes = shape_hints(&self.defs[node].attr, "_output_shapes")?;
        Ok(shapes.into_iter().nth(output).flatten())
    }

    /// The tensors and nodes that a node of a GraphDef depends on, as far as they exist.
    pub fn predecessors(&self, node: usize) -> impl Iterator<Item = Port> {
        let inputs = self.defs[node].input.iter();
        inputs.filter_map(|input| self.port(input.trim_start_matches('^')).ok())
    }

    /// Whether each node of a GraphDef runs when `fetches` are computed from `feeds`.
    pub fn needed_by(&self, fetches: &[Port], feeds: &[Port]) -> Vec<bool> {
        let feeds: HashSet<&Port> = feeds.iter().collect();
        let (mut needed, mut pending) = (vec![false; self.defs.len()], fetches.to_vec());
        while let Some(port) = pending.pop() {
            if !feeds.contains(&port) && !std::mem::replace(&mut needed[port.0], true) {
                pending.extend(self.predecessors(port.0));
            }
        }
        needed
    }

    /// A part of a GraphDef, whose parameters are the `feeds`.
    pub fn cut(&'a self, feeds: &[Port]) -> Cut<'a> {
        let feeds = feeds.iter().enumerate().map(|(param, &port)| (port, param)).collect();
        Cut { feeds, ..self.function_cut(&[]) }
    }

    pub fn function_cut(&'a self, params: &'a [ArgDef]) -> Cut<'a> {
        Cut {
            nodes: self,
            params: params.iter().enumerate().map(|(index, arg)| (&*arg.name, index)).collect(),
            feeds: HashMap::new(),
            first_results: HashMap::new(),
            hints: HashMap::new(),
            returns: Vec::new(),
            targets: Vec::new(),
        }
    }

    fn at(&self, index: usize) -> impl Fn(Diagnostic) -> Diagnostic {
        move |error| {
            let def = &self.defs[index];
            error.at(&Origin::new(self.owner.clone(), (*def.name).into(), (*def.op).into()))
        }
    }

    pub fn attrs(&self, index: usize) -> Result<Attrs> {
        proto::attrs(self.defs[index].attr.iter().filter(|entry| !HINTS.contains(&&*entry.key)))
    }

    /// Adds the op's defaults to `attrs`, since they may hold a type.
    fn declared_results(&self, def: &NodeDef, attrs: &mut Attrs) -> Result<Vec<Fact>> {
        let types: Vec<DType> = match self.library.op(&def.op) {
            Some(op) => {
                op_defs::add_defaults(op, attrs)?;
                op_defs::result_types(op, attrs)?.concat()
            }
            None => attrs.get_or("_output_types", Vec::new())?,
        };
        let mut shapes = shape_hints(&def.attr, "_output_shapes")?.into_iter();
        let fact = |dtype| Fact { shape: shapes.next().flatten(), ..Fact::unranked(dtype) };
        Ok(types.into_iter().map(fact).collect())
    }

    /// A node without its edges.
    pub fn node(&self, index: usize) -> Result<Node> {
        let def = &self.defs[index];
        let mut node = new_node((*def.name).into(), &def.op, Vec::new(), self.attrs(index)?);
        let entry = ops::entry(&def.op);
        if def.op == "_Retval" {
            node.op = "Identity".into();
        } else if entry.is_none() && self.library.is_function(&def.op) {
            let callee = std::mem::replace(&mut node.op, "PartitionedCall".into());
            node.attrs = [("f", Attr::Func(callee, Attrs::default()))].into_iter().collect();
        } else if entry.is_none_or(|entry| matches!(entry.rule, Rule::LeftOut)) {
            node.results = self.declared_results(def, &mut node.attrs)?;
        } else if self.library.declares_all_results {
            node.results = self.declared_results(def, &mut node.attrs.clone())?;
        }
        self.library.budget.spend_on(&node, def)?;
        Ok(node)
    }

    /// The number of the first result in each output argument of a node, if it has several.
    fn first_results(&self, index: usize) -> Result<IndexMap<String, usize>> {
        let name = &self.defs[index].op;
        let signature = self.library.signature(name)?;
        let Some(op) = signature.as_ref().or(self.library.op(name)) else {
            let outputs = ops::entry(name).map_or(&[][..], |entry| entry.outputs);
            return Ok(outputs.iter().map(|&name| name.to_owned()).zip(0..).collect());
        };
        if op.output_arg.len() < 2 {
            return Ok(IndexMap::new());
        }
        let mut attrs = self.attrs(index)?;
        op_defs::add_defaults(op, &mut attrs)?;

        let mut next = 0;
        let first = |(arg, types): (&ArgDef, Vec<DType>)| {
            next += types.len();
            (arg.name.clone(), next - types.len())
        };
        Ok(op.output_arg.iter().zip(op_defs::result_types(op, &attrs)?).map(first).collect())
    }
}

/// Gives a node that makes a variable or table a `shared_name` that tells its resource from others.
/// `scope` is the function that holds it, if any. Unless `shares`, each node is its own resource.
pub fn name_resource(node: &mut Node, scope: &str, shares: bool) -> Result<()> {
    if is_variable(&node.op) || matches!(&*node.op, "VarHandleOp" | "HashTable" | "HashTableV2") {
        let (scope, name) = match node.attrs.get_or("shared_name", "")? {
            shared if shares && !shared.is_empty() => (node.attrs.get_or("container", "")?, shared),
            _ => (scope, &*node.name),
        };
        let name = if scope.is_empty() { name.to_owned() } else { format!("{scope}:{name}") };
        node.attrs.set("shared_name", Attr::Bytes(name.into()));
    }
    Ok(())
}

fn result_number(text: &str, tensor: &str) -> Result<usize> {
    let number = text.parse().ok().filter(|&number| number < MAX_RESULTS);
    number.ok_or_else(|| error!(InvalidModel, "`{tensor}` is not the name of a tensor"))
}

/// The nodes that some results and side effects need. No other node is converted.
pub struct Cut<'a> {
    nodes: &'a Nodes<'a>,
    params: HashMap<&'a str, usize>,
    feeds: HashMap<Port, usize>,
    first_results: HashMap<usize, IndexMap<String, usize>>,
    hints: HashMap<usize, Vec<Option<Shape>>>,
    returns: Vec<Edge>,
    targets: Vec<usize>,
}

impl Cut<'_> {
    pub fn fetch_port(&mut self, port: Port) {
        self.returns.push(self.fed_or_computed(port));
    }

    /// Adds a result, and gives the shape that the file declares for it.
    pub fn fetch(&mut self, tensor: &str) -> Result<Option<Shape>> {
        let edge = self.edge(tensor)?;
        self.returns.push(edge);
        let Edge::Result { node, output } = edge else { return Ok(None) };
        let hints = match self.hints.entry(node) {
            Entry::Occupied(hints) => hints.into_mut(),
            Entry::Vacant(hints) => {
                hints.insert(shape_hints(&self.nodes.defs[node].attr, "_output_shapes")?)
            }
        };
        Ok(hints.get(output).cloned().flatten())
    }

    /// Adds a node that runs for its side effects.
    pub fn run(&mut self, node: usize) {
        self.targets.push(node);
    }

    pub fn finish(mut self) -> Result<Graph> {
        let mut found = HashMap::new();
        let mut pending = self.targets.clone();
        pending.extend(self.returns.iter().copied().filter_map(producer));
        while let Some(index) = pending.pop() {
            if let Entry::Vacant(slot) = found.entry(index) {
                let (node, controls) = self.connected(index).map_err(self.nodes.at(index))?;
                pending.extend(node.inputs.iter().copied().filter_map(producer));
                pending.extend(&controls);
                slot.insert((node, controls));
            }
        }
        let mut indices: Vec<usize> = found.keys().copied().collect();
        indices.sort_unstable();
        let mut graph = Graph { returns: self.returns, targets: self.targets, ..Graph::default() };
        for (node, controls) in indices.iter().filter_map(|index| found.remove(index)) {
            graph.push(node, controls);
        }
        graph.renumber(|index| indices.partition_point(|&other| other < index));
        Ok(graph)
    }

    /// A node with its data edges, and its control edges.
    fn connected(&mut self, index: usize) -> Result<(Node, Vec<usize>)> {
        let (mut node, mut controls) = (self.nodes.node(index)?, Vec::new());
        for input in &self.nodes.defs[index].input {
            match input.strip_prefix('^') {
                None => node.inputs.push(self.edge(input)?),
                Some(name) if self.params.contains_key(name) => {}
                Some(name) => {
                    let awaited = self.nodes.find(name)?;
                    controls.extend((!self.feeds.contains_key(&(awaited, 0))).then_some(awaited));
                }
            }
        }
        Ok((node, controls))
    }

    fn edge(&mut self, tensor: &str) -> Result<Edge> {
        if let Some(&param) = self.params.get(tensor) {
            return Ok(Edge::Param(param));
        }
        let mut parts = tensor.splitn(3, ':');
        let port = match (parts.next(), parts.next(), parts.next()) {
            (Some(node), Some(argument), Some(number)) => {
                let node = self.nodes.find(node)?;
                (node, self.first_result(node, argument)? + result_number(number, tensor)?)
            }
            _ => self.nodes.port(tensor)?,
        };
        Ok(self.fed_or_computed(port))
    }

    fn fed_or_computed(&self, port @ (node, output): Port) -> Edge {
        self.feeds.get(&port).map_or(Edge::Result { node, output }, |&param| Edge::Param(param))
    }

    fn first_result(&mut self, node: usize, argument: &str) -> Result<usize> {
        let firsts = match self.first_results.entry(node) {
            Entry::Occupied(firsts) => firsts.into_mut(),
            Entry::Vacant(firsts) => firsts.insert(self.nodes.first_results(node)?),
        };
        let NodeDef { name, op, .. } = &self.nodes.defs[node];
        match firsts.get(argument) {
            Some(&first) => Ok(first),
            None if firsts.is_empty() => Ok(0),
            None => {
                let known = Vec::from_iter(firsts.keys().map(String::as_str)).join(", ");
                bail!(InvalidModel, "node `{name}` ({op}) has no output `{argument}`, only {known}")
            }
        }
    }
}
