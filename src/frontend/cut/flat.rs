//! A signature's function with its plain calls inlined, in which each tensor has one name.

use std::collections::HashMap;

use crate::frontend::lower::check_calls;
use crate::fuse::is_annotated;
use crate::ir::source::{Edge, Function, Module, Name, Node, Signature};
use crate::ir::{DType, Fact};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::scope;

/// How many names an error offers in place of a wrong one.
const MAX_OFFERED: usize = 6;

pub struct Flat<'a> {
    pub signature: &'a Signature,
    pub params: &'a [Fact],
    pub nodes: Vec<Inlined<'a>>,
    pub returns: Vec<Edge>,
    /// For each path, the node and the last number that was put after a repeat of it.
    places: HashMap<Name, (usize, usize)>,
}

pub struct Inlined<'a> {
    pub source: &'a Node,
    pub function: &'a Function,
    /// The node's name behind the scopes of its calls, numbered if that is not unique.
    pub path: Name,
    pub inputs: Vec<Edge>,
}

/// A call that is being inlined.
struct Frame<'a> {
    function: &'a Function,
    scope: Option<Name>,
    args: Vec<Edge>,
    /// One for each node so far.
    results: Vec<Results>,
}

enum Results {
    Node(usize),
    Returned(Vec<Edge>),
}

impl Frame<'_> {
    fn edges(&self, edges: &[Edge]) -> Result<Vec<Edge>> {
        let edge = |&edge: &Edge| match edge {
            Edge::Param(index) => self.args.get(index).copied(),
            Edge::Result { node, output } => match &self.results[node] {
                Results::Node(node) => Some(Edge::Result { node: *node, output }),
                Results::Returned(edges) => edges.get(output).copied(),
            },
        };
        let edges: Option<_> = edges.iter().map(edge).collect();
        let name = &self.function.name;
        edges.ok_or_else(|| error!(InvalidModel, "a call does not fit, in or of `{name}`"))
    }
}

impl<'a> Flat<'a> {
    pub fn new(module: &'a Module, signature: &'a Signature) -> Result<Self> {
        check_calls(module, [&signature.function].into_iter())?;
        let Some(function) = module.functions.get(&signature.function) else {
            bail!(InvalidModel, "`{}` has no function", signature.key)
        };
        let (params, places) = (&function.params, HashMap::new());
        let mut flat = Self { signature, params, nodes: Vec::new(), returns: Vec::new(), places };
        let args = (0..params.len()).map(Edge::Param).collect();
        let (mut frame, mut callers) =
            (Frame { function, scope: None, args, results: Vec::new() }, Vec::new());
        loop {
            let Some(body) = &frame.function.body else {
                bail!(UnsupportedUse, "`{}` has no body", frame.function.name)
            };
            let Some(source) = body.nodes.get(frame.results.len()) else {
                flat.returns = frame.edges(&body.returns)?;
                let Some(caller) = callers.pop() else { return Ok(flat) };
                frame = caller;
                frame.results.push(Results::Returned(std::mem::take(&mut flat.returns)));
                continue;
            };
            let inputs = frame.edges(&source.inputs)?;
            let path = [frame.scope.as_deref().unwrap_or_default(), &source.name].concat();
            if let Some(function) = plain_callee(module, source) {
                let scope = scope::of_callee(&path);
                let callee = Frame { function, scope, args: inputs, results: Vec::new() };
                callers.push(std::mem::replace(&mut frame, callee));
            } else {
                frame.results.push(Results::Node(flat.nodes.len()));
                let path = flat.unique(path);
                flat.nodes.push(Inlined { source, function: frame.function, path, inputs });
            }
        }
    }

    fn unique(&mut self, path: String) -> Name {
        let path: Name = match self.places.get_mut(&*path) {
            Some((_, repeats)) => {
                *repeats += 1;
                format!("{path}#{repeats}").into()
            }
            None => path.into(),
        };
        self.places.insert(path.clone(), (self.nodes.len(), 0));
        path
    }

    /// The tensor `NODE` or `NODE:INDEX`. A node's own name does for its path if no other has it.
    pub fn find(&self, name: &str) -> Result<Edge> {
        let numbered = name.rsplit_once(':').and_then(|(node, n)| Some((node, n.parse().ok()?)));
        // The name of a tensor in a `.tflite` file may itself end in a number.
        let (wanted, output) =
            numbered.filter(|_| !self.places.contains_key(name)).unwrap_or((name, 0));
        let those = |is_like: &dyn Fn(&Inlined) -> bool| {
            Vec::from_iter((0..self.nodes.len()).filter(|&node| is_like(&self.nodes[node])))
        };
        let offer = |nodes: &[usize]| {
            let last = &nodes[nodes.len().saturating_sub(MAX_OFFERED)..];
            let paths = Vec::from_iter(last.iter().map(|&node| &*self.nodes[node].path));
            format!("did you mean `{}`?", paths.join("`, `"))
        };
        let found = match self.places.get(wanted) {
            Some(&(node, _)) => vec![node],
            None => those(&|node| *node.source.name == *wanted),
        };
        let node = match found[..] {
            [node] => node,
            [] => {
                let part = wanted.to_lowercase();
                let help = match &those(&|node| node.path.to_lowercase().contains(&part))[..] {
                    [] => "give a node's name as errors and Netron show it, outside any loop, branch or annotated function".into(),
                    alike => offer(alike),
                };
                let key = &self.signature.key;
                return Err(error!(InvalidOption, "`{key}` has no node `{wanted}`").with_help(help));
            }
            _ => {
                let error = error!(InvalidOption, "several nodes are named `{wanted}`");
                return Err(error.with_help(offer(&found)));
            }
        };
        let count = self.nodes[node].source.results.len();
        ensure!(count == 0 || output < count, InvalidOption, "`{wanted}` has no result {output}");
        Ok(Edge::Result { node, output })
    }

    /// What [`Self::find`] takes for a node's result, or the name of an input.
    pub fn name(&self, edge: Edge) -> String {
        match edge {
            Edge::Param(index) => self.signature.inputs[index].clone(),
            Edge::Result { node, output: 0 } => self.nodes[node].path.to_string(),
            Edge::Result { node, output } => format!("{}:{output}", self.nodes[node].path),
        }
    }

    /// The type and shape that the file declares.
    pub fn fact(&self, edge: Edge) -> Fact {
        let declared = match edge {
            Edge::Param(index) => self.params.get(index),
            Edge::Result { node, output } => self.nodes[node].source.results.get(output),
        };
        declared.cloned().unwrap_or(Fact::unranked(DType::Unknown))
    }
}

/// An annotated function stays a call, so that it can fuse.
fn plain_callee<'a>(module: &'a Module, node: &Node) -> Option<&'a Function> {
    let is_call = matches!(&*node.op, "PartitionedCall" | "StatefulPartitionedCall");
    let name: &Name = node.attrs.get("f").ok().filter(|_| is_call)?;
    module.functions.get(name).filter(|function| function.body.is_some() && !is_annotated(function))
}
