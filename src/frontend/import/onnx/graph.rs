//! From ONNX's graphs and functions to source functions.
//!
//! A function of the model is translated for each call that sets its attributes or leaves out an argument. The
//! copy is annotated with the function's name.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;

use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto,
};
use super::tensors::Weights;
use crate::frontend::import::graph::{constant, first_result, new_node};
use crate::frontend::import::mlir::Names;
use crate::frontend::lower::onnx::{self as ops, OPSET, OPSETS, RESULT_COUNT, SLOTS};
use crate::frontend::lower::tensorflow::{list, text};
use crate::ir::source::{
    Attr, Attrs, Body, COMPOSITE, Dialect, Edge, Function, Module, Name, Node,
};
use crate::ir::{DType, Fact};
use crate::support::diagnostic::{Origin, Result, bail, ensure, error};
use crate::support::limits::{MAX_CONTROL_DEPTH, MAX_NODES, MAX_RESULTS};
use crate::support::location::Location;

pub struct Translation<'a> {
    model: &'a ModelProto,
    /// By domain, name and overload.
    defined: HashMap<[&'a str; 3], &'a FunctionProto>,
    /// The copies for calls that set nothing, by the address of the function and the count of arguments.
    plain_copies: HashMap<(*const FunctionProto, usize), Name>,
    facts: &'a HashMap<&'a str, Fact>,
    weights: Weights<'a>,
    module: Module,
    pub names: Names,
    /// The ops of opsets that are too old or too new, each with its opset.
    unknown: BTreeSet<(i64, &'a str)>,
    nodes: usize,
    depth: usize,
}

/// A function while it is being built.
pub struct Frame<'a> {
    pub name: Name,
    pub body: Body,
    /// `None` for an argument that the caller has left out.
    pub edges: HashMap<&'a str, Option<Edge>>,
    opsets: &'a [OperatorSetIdProto],
    /// What the call has set, for attributes that refer to the function's.
    given: HashMap<&'a str, &'a AttributeProto>,
    /// Whether the model's declared types speak of its tensors.
    is_main: bool,
}

impl<'a> Frame<'a> {
    /// For a subgraph, or for a function that a node of this one stands for.
    pub fn inner(&self, name: Name) -> Self {
        let (body, edges) = Default::default();
        Self { name, body, edges, opsets: self.opsets, given: self.given.clone(), is_main: false }
    }

    pub fn push(&mut self, node: Node) -> usize {
        self.body.nodes.push(node);
        self.body.nodes.len() - 1
    }

    pub fn edge(&self, name: &str) -> Result<Option<Edge>> {
        let undefined = || error!(InvalidModel, "no node gives `{name}`, or it depends on itself");
        if name.is_empty() { Ok(None) } else { self.edges.get(name).copied().ok_or_else(undefined) }
    }

    pub fn required(&self, name: &str) -> Result<Edge> {
        self.edge(name)?.ok_or_else(|| error!(InvalidModel, "a required tensor is left out"))
    }

    pub fn attribute(&self, node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
        node.attribute.iter().find(|it| it.name == name).and_then(|it| self.resolved(it))
    }

    fn resolved(&self, attribute: &'a AttributeProto) -> Option<&'a AttributeProto> {
        if attribute.ref_attr_name.is_empty() {
            Some(attribute)
        } else {
            self.given.get(&*attribute.ref_attr_name).copied()
        }
    }

    pub fn opset(&self, node: &NodeProto) -> i64 {
        self.opsets
            .iter()
            .find(|it| domain(&it.domain) == domain(&node.domain))
            .map_or(0, |it| it.version)
    }
}

fn domain(name: &str) -> &str {
    if matches!(name, "" | "ai.onnx") { ops::DOMAIN } else { name }
}

fn unknown() -> Fact {
    Fact::unranked(DType::Unknown)
}

/// The tensors that a node reads: its operands, and what its subgraphs take from outside.
pub fn reads(node: &NodeProto) -> IndexSet<&str> {
    let mut names = IndexSet::from_iter(node.input.iter().map(String::as_str));
    names.extend(captures(node));
    names
}

pub fn captures(node: &NodeProto) -> IndexSet<&str> {
    let mut names = IndexSet::new();
    for graph in node.attribute.iter().filter_map(|it| it.g.as_ref()) {
        let own =
            graph.input.iter().map(|x| &x.name).chain(graph.initializer.iter().map(|x| &x.name));
        let own = HashSet::<&str>::from_iter(
            own.chain(graph.node.iter().flat_map(|it| &it.output)).map(String::as_str),
        );
        let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|y| &*y.name));
        names.extend(read.filter(|name| !name.is_empty() && !own.contains(name)));
    }
    names
}

/// As the file has them, but each behind those that it reads. Some tools leave them unsorted.
fn sorted(nodes: &[NodeProto]) -> Vec<&NodeProto> {
    let results = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.output.iter().map(move |name| (&**name, at)));
    let producers = HashMap::<&str, usize>::from_iter(results.filter(|(name, _)| !name.is_empty()));
    let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut pending = Vec::from_iter((0..nodes.len()).rev().map(|at| (at, false)));
    while let Some((at, is_ready)) = pending.pop() {
        if is_ready {
            order.push(&nodes[at]);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            pending.push((at, true));
            pending.extend(
                reads(&nodes[at])
                    .iter()
                    .rev()
                    .filter_map(|name| Some((*producers.get(name)?, false))),
            );
        }
    }
    order
}

impl<'a> Translation<'a> {
    pub fn new(
        model: &'a ModelProto,
        path: &'a Location,
        facts: &'a HashMap<&'a str, Fact>,
    ) -> Self {
        let defined = model
            .functions
            .iter()
            .map(|it| ([domain(&it.domain), &*it.name, &*it.overload], it))
            .collect();
        let (plain_copies, module, names, unknown) = Default::default();
        let weights = Weights::of(path);
        Self {
            model,
            defined,
            plain_copies,
            facts,
            weights,
            module,
            names,
            unknown,
            nodes: 0,
            depth: 0,
        }
    }

    pub fn main(
        &mut self,
        graph: &'a GraphProto,
        inputs: &[&'a str],
        outputs: &IndexSet<String>,
    ) -> Result<Name> {
        let edges = inputs.iter().copied().zip((0..).map(Edge::Param).map(Some)).collect();
        let (name, (body, given)) = (self.names.fresh("graph"), Default::default());
        let mut frame =
            Frame { name, body, edges, opsets: &self.model.opset_import, given, is_main: true };
        self.graph(&mut frame, graph)?;
        let returns = outputs.iter().map(|name| frame.required(name)).collect::<Result<_>>()?;
        let params = inputs.iter().map(|name| self.facts[name].clone()).collect();
        let function = self.add(frame, inputs.len(), returns);
        function.params = params;
        Ok(function.name.clone())
    }

    pub fn finish(self) -> Result<Module> {
        let Some(&(opset, _)) = self.unknown.first() else { return Ok(self.module) };
        let (oldest, newest) = OPSETS.into_inner();
        let ops = Vec::from_iter(self.unknown.iter().map(|(_, op)| *op)).join(", ");
        let error = error!(
            UnsupportedFormat,
            "only opsets {oldest} to {newest} are known, and these ops are of opset {opset}: {ops}"
        );
        Err(error.with_help(format!("export it with an opset from {oldest} to {newest}")))
    }

    pub fn add(&mut self, frame: Frame, params: usize, returns: Vec<Edge>) -> &mut Function {
        let (name, params, results) =
            (frame.name, vec![unknown(); params], vec![unknown(); returns.len()]);
        let body = Some(Body { returns, ..frame.body });
        let function =
            Function { name: name.clone(), params, results, attrs: Attrs::default(), body };
        self.module.functions.entry(name).or_insert(function)
    }

    /// Adds the graph's nodes to the frame, which has its inputs.
    pub fn graph(&mut self, frame: &mut Frame<'a>, graph: &'a GraphProto) -> Result<()> {
        ensure!(
            graph.sparse_initializer.is_empty(),
            UnsupportedFormat,
            "sparse initializers are not supported"
        );
        for tensor in &graph.initializer {
            let node = self.constant(tensor.name.as_str().into(), tensor)?;
            let node = frame.push(node);
            frame.edges.insert(&tensor.name, Some(first_result(node)));
        }
        self.nodes(frame, &graph.node)
    }

    fn constant(&mut self, name: Name, tensor: &'a TensorProto) -> Result<Node> {
        Ok(match self.weights.tensor(tensor)? {
            Some(tensor) => constant(name, tensor),
            None => new_node(
                name,
                "Const",
                Vec::new(),
                [("dtype", Attr::Type(DType::Unknown))].into_iter().collect(),
            ),
        })
    }

    /// Counts work that the size of the file does not bound.
    pub fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        ensure!(
            self.nodes <= MAX_NODES,
            Limit,
            "the model has more than {MAX_NODES} nodes once its calls are inlined"
        );
        Ok(())
    }

    fn nodes(&mut self, frame: &mut Frame<'a>, nodes: &'a [NodeProto]) -> Result<()> {
        self.spend(nodes.len())?;
        let limit = MAX_CONTROL_DEPTH;
        ensure!(
            self.depth <= limit,
            Limit,
            "functions, loops and branches are nested more than {limit} deep"
        );
        self.depth += 1;
        for node in sorted(nodes) {
            let Some(first) = node.output.iter().position(|name| !name.is_empty()) else {
                continue;
            };
            let (name, op) = (
                Name::from(&*node.output[first]),
                format!("{}.{}", domain(&node.domain), node.op_type),
            );
            let origin = Origin::new(frame.name.clone(), name.clone(), (*op).into());
            let results = self.node(frame, node, &name, &op).map_err(|error| error.at(&origin))?;
            ensure!(
                node.output.len() <= results.len(),
                InvalidModel,
                "`{name}` has too many results"
            );
            for (tensor, mut edge) in
                node.output.iter().zip(results).filter(|(tensor, _)| !tensor.is_empty())
            {
                let is_named = |node: &Node| *node.name == **tensor;
                if !matches!(edge, Edge::Result { node, output: 0 } if is_named(&frame.body.nodes[node]))
                {
                    let mut named =
                        new_node((**tensor).into(), "Identity", vec![edge], Attrs::default());
                    named.results.extend(self.fact(frame, tensor));
                    edge = first_result(frame.push(named));
                }
                frame.edges.insert(tensor, Some(edge));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn fact(&self, frame: &Frame, tensor: &str) -> Option<Fact> {
        self.facts.get(tensor).filter(|_| frame.is_main).cloned()
    }

    /// Gives the node's results.
    fn node(
        &mut self,
        frame: &mut Frame<'a>,
        node: &'a NodeProto,
        name: &Name,
        op: &str,
    ) -> Result<Vec<Edge>> {
        ensure!(
            node.output.len() <= MAX_RESULTS,
            Limit,
            "a node has more than {MAX_RESULTS} results"
        );
        let (opset, function) = (
            frame.opset(node),
            self.defined.get(&[domain(&node.domain), &node.op_type, &node.overload]).copied(),
        );
        if function.is_none() && domain(&node.domain) == ops::DOMAIN && !OPSETS.contains(&opset) {
            self.unknown.insert((opset, &node.op_type));
        }
        let operands =
            node.input.iter().map(|name| frame.edge(name)).collect::<Result<Vec<_>>>()?;
        let results: Vec<_> = node
            .output
            .iter()
            .map(|name| self.fact(frame, name))
            .collect::<Option<_>>()
            .unwrap_or_default();
        let (inputs, name) = (Vec::from_iter(operands.iter().copied().flatten()), name.clone());
        let source =
            match (op, function, frame.attribute(node, "value").and_then(|it| it.t.as_ref())) {
                (_, Some(function), _) => {
                    let callee = self.callee(frame, node, function, &operands, &results)?;
                    new_node(
                        name,
                        "PartitionedCall",
                        inputs,
                        [("f", Attr::Func(callee, Attrs::default()))].into_iter().collect(),
                    )
                }
                ("onnx.If", ..) => return self.branch(frame, node, &name),
                ("onnx.Loop" | "onnx.Scan", ..) => return self.repeat(frame, node, &name),
                ("onnx.Identity", ..) => new_node(name, "Identity", inputs, Attrs::default()),
                ("onnx.Constant", _, Some(tensor)) => self.constant(name, tensor)?,
                _ => {
                    let mut attrs = self.attrs(
                        node.attribute
                            .iter()
                            .filter_map(|it| Some((&*it.name, frame.resolved(it)?))),
                    )?;
                    attrs.set(OPSET, Attr::Int(opset));
                    attrs.set(RESULT_COUNT, Attr::Int(node.output.len() as i64));
                    if inputs.len() < operands.len() {
                        attrs.set(
                            SLOTS,
                            list(
                                (0..).zip(&operands).filter_map(|(slot, edge)| edge.map(|_| slot)),
                            ),
                        );
                    }
                    Dialect::Onnx.node(name, op, inputs, attrs)
                }
            };
        let at = frame.push(Node { results, ..source });
        Ok((0..node.output.len()).map(|output| Edge::Result { node: at, output }).collect())
    }

    /// Graphs and types are left out.
    fn attrs(
        &mut self,
        attributes: impl Iterator<Item = (&'a str, &'a AttributeProto)>,
    ) -> Result<Attrs> {
        let mut attrs = Vec::new();
        for (name, it) in attributes {
            let attr = match (it.r#type, &it.t) {
                (1, _) => Attr::Float(it.f),
                (2, _) => Attr::Int(it.i),
                (3, _) => Attr::Bytes(it.s.clone()),
                (4, Some(tensor)) => {
                    self.weights.tensor(tensor)?.map_or(Attr::Type(DType::Unknown), Attr::Tensor)
                }
                (6, _) => Attr::List(it.floats.iter().copied().map(Attr::Float).collect()),
                (7, _) => list(it.ints.iter().copied()),
                (8, _) => Attr::List(it.strings.iter().cloned().map(Attr::Bytes).collect()),
                (0, _) => bail!(InvalidModel, "attribute `{name}` has no type"),
                _ => continue,
            };
            attrs.push((name, attr));
        }
        Ok(attrs.into_iter().collect())
    }

    fn callee(
        &mut self,
        caller: &Frame<'a>,
        call: &'a NodeProto,
        function: &'a FunctionProto,
        operands: &[Option<Edge>],
        results: &[Fact],
    ) -> Result<Name> {
        let is_plain = call.attribute.is_empty() && !operands.contains(&None) && results.is_empty();
        let key = is_plain.then_some((std::ptr::from_ref(function), operands.len()));
        if let Some(name) = key.and_then(|key| self.plain_copies.get(&key)) {
            return Ok(name.clone());
        }
        ensure!(operands.len() <= function.input.len(), InvalidModel, "it has too many arguments");
        let annotation = format!("{}.{}", function.domain, function.name);
        let mut frame =
            Frame { opsets: &function.opset_import, ..caller.inner(self.names.fresh(&annotation)) };
        let set = call.attribute.iter().filter_map(|it| Some((&*it.name, caller.resolved(it)?)));
        frame.given =
            function.attribute_proto.iter().map(|it| (&*it.name, it)).chain(set).collect();
        let mut params = 0..;
        for (slot, name) in function.input.iter().enumerate() {
            frame.edges.insert(
                name,
                operands.get(slot).copied().flatten().and_then(|_| params.next()).map(Edge::Param),
            );
        }
        let mut attrs = self.attrs(frame.given.clone().into_iter())?;
        attrs.set("_implements", text(&annotation));
        attrs.set(COMPOSITE, Attr::Bool(true));
        self.nodes(&mut frame, &function.node)?;
        let returns =
            function.output.iter().map(|name| frame.required(name)).collect::<Result<_>>()?;
        let copy = self.add(frame, params.start, returns);
        copy.attrs = attrs;
        copy.results.iter_mut().zip(results).for_each(|(own, declared)| *own = declared.clone());
        let name = copy.name.clone();
        self.plain_copies.extend(key.map(|key| (key, name.clone())));
        Ok(name)
    }
}
