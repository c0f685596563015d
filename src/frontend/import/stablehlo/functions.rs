//! From the tree to source functions.
//!
//! Each region becomes a function. It takes its own parameters, and then every value that the op's
//! regions use from outside. A composite becomes a call of an annotated function, which calls the
//! decomposition.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::tree::{Id, Operation, Region};
use crate::frontend::import::mlir::Names;
use crate::frontend::lower::stablehlo::{self as ops, CUSTOM_CALL, REGION};
use crate::ir::Fact;
use crate::ir::source::Dialect::StableHlo;
use crate::ir::source::{Attr, Attrs, Body, COMPOSITE, Edge, Function, Module, Name, Node};
use crate::support::diagnostic::{Origin, Result, bail, ensure, error};
use crate::support::limits::{MAX_NODES, MAX_RESULTS};

/// Names are clipped where any number of functions or nodes may repeat them.
const MAX_NAME: usize = 200;

pub struct Translation<'t> {
    module: &'t mut Module,
    names: &'t mut Names,
    /// What each of the module's symbols is called among all functions of the model.
    symbols: HashMap<&'t str, Name>,
    /// Each function gets its own copy of a constant, so that a loop need not carry it.
    constants: HashMap<Id, &'t Operation>,
    facts: HashMap<Id, &'t Fact>,
    /// JAX never broadcasts a dynamic dimension, although the op allows it.
    is_from_jax: bool,
    captured: usize,
}

/// A function while it is being built.
struct Frame {
    name: Name,
    body: Body,
    edges: HashMap<Id, Edge>,
}

pub fn call_of(name: Name, callee: Name, inputs: Vec<Edge>) -> Node {
    StableHlo.node(name, "func.call", inputs, [("f", function_attr(callee))].into_iter().collect())
}

fn function_attr(name: Name) -> Attr {
    Attr::Func(name, Attrs::default())
}

impl<'t> Translation<'t> {
    /// Adds the functions of `holder`, which is a `builtin.module`.
    pub fn of(holder: &'t Operation, module: &'t mut Module, names: &'t mut Names) -> Result<Self> {
        let mut decompositions = HashSet::new();
        holder.visit_nested(&mut |op| {
            decompositions.extend(op.attrs.get::<&str>("decomposition").ok())
        });
        let is_from_jax = holder.attrs.raw("jax.uses_shape_polymorphism").is_some();
        let (symbols, constants, facts) = Default::default();
        let mut this = Self { module, names, symbols, constants, facts, is_from_jax, captured: 0 };
        for function in super::tree::functions_in(holder) {
            let symbol: &str = function.attrs.get("sym_name")?;
            // The plain name goes to the annotated function, which is the one that reports show.
            let suffix = if decompositions.contains(symbol) { "/decomposition" } else { "" };
            let name = this.names.fresh(&format!("{symbol}{suffix}"));
            ensure!(
                this.symbols.insert(symbol, name).is_none(),
                InvalidModel,
                "two functions are named `{symbol}`"
            );
        }
        for function in super::tree::functions_in(holder) {
            let name = this.symbol(&function.attrs, "sym_name")?;
            this.add(name, &function.regions[0], &IndexSet::new(), false)?;
        }
        Ok(this)
    }

    pub fn symbol(&self, attrs: &Attrs, key: &str) -> Result<Name> {
        self.named(attrs.get(key)?)
    }

    fn named(&self, symbol: &str) -> Result<Name> {
        self.symbols
            .get(symbol)
            .cloned()
            .ok_or_else(|| error!(InvalidModel, "`@{symbol}` is not defined"))
    }

    /// If it `passes_captures`, as a loop's body does, they follow its results.
    fn add(
        &mut self,
        name: Name,
        region: &'t Region,
        captures: &IndexSet<Id>,
        passes_captures: bool,
    ) -> Result<()> {
        self.facts.extend(region.params.iter().map(|param| (param.id, &param.fact)));
        let params = Vec::from_iter(
            region.params.iter().map(|param| param.id).chain(captures.iter().copied()),
        );
        let edges = params.iter().copied().zip((0..).map(Edge::Param)).collect();
        let mut frame = Frame { name, body: Body::default(), edges };
        let Some((last, ops)) =
            region.ops.split_last().filter(|(last, _)| last.op.ends_with(".return"))
        else {
            bail!(InvalidModel, "`{}` does not end in a return", frame.name)
        };
        for op in ops {
            self.facts.extend(op.results.iter().map(|(id, fact)| (*id, fact)));
            if let ("stablehlo.constant", [(id, _)]) = (&*op.op, &op.results[..]) {
                self.constants.insert(*id, op);
                continue;
            }
            let origin =
                |frame: &Frame| Origin::new(frame.name.clone(), node_name(op), (*op.op).into());
            let node = self.node(&mut frame, op).map_err(|error| error.at(&origin(&frame)))?;
            frame.push(node, op);
        }
        let mut returned = last.operands.clone();
        returned.extend(captures.iter().filter(|_| passes_captures));
        frame.body.returns = self.edges(&mut frame, &returned)?;
        let [params, results] =
            [params, returned].map(|ids| ids.iter().map(|id| self.facts[id].clone()).collect());
        let Frame { name, body, .. } = frame;
        let function = Function {
            name: name.clone(),
            params,
            results,
            attrs: Attrs::default(),
            body: Some(body),
        };
        self.module.functions.insert(name, function);
        Ok(())
    }

    fn edges(&self, frame: &mut Frame, ids: &[Id]) -> Result<Vec<Edge>> {
        let edge = |id: &Id| {
            if let (None, Some(op)) = (frame.edges.get(id), self.constants.get(id)) {
                let mut attrs = op.attrs.clone();
                attrs.set("dtype", Attr::Type(op.results[0].1.dtype));
                frame.push(StableHlo.node(node_name(op), &op.op, Vec::new(), attrs), op);
            }
            frame
                .edges
                .get(id)
                .copied()
                .ok_or_else(|| error!(InvalidModel, "a value is used where it is not defined"))
        };
        ids.iter().map(edge).collect()
    }

    fn node(&mut self, frame: &mut Frame, op: &'t Operation) -> Result<Node> {
        ensure!(
            op.results.len() <= MAX_RESULTS,
            Limit,
            "a node has more than {MAX_RESULTS} results"
        );
        let mut node = StableHlo.node(
            node_name(op),
            &op.op,
            self.edges(frame, &op.operands)?,
            op.attrs.clone(),
        );
        match &*op.op {
            "func.call" => {
                node = call_of(node.name, self.symbol(&op.attrs, "callee")?, node.inputs)
            }
            "stablehlo.composite" => self.composite(&mut node, op)?,
            "stablehlo.custom_call" => self.custom_call(&mut node)?,
            "stablehlo.dynamic_broadcast_in_dim" => {
                node.attrs.set(ops::KEEPS_DYNAMIC_SIZES, Attr::Bool(self.is_from_jax))
            }
            _ if !op.regions.is_empty() => self.outline(frame, &mut node, op)?,
            _ => {}
        }
        if let Some((_, result)) = op.results.first() {
            node.attrs.set(ops::RESULT_TYPE, Attr::Type(result.dtype));
            node.attrs.set(ops::RESULT_SHAPE, Attr::Shape(result.shape.clone()));
        }
        node.results = op.results.iter().map(|(_, fact)| fact.clone()).collect();
        node.awaited = op.results.is_empty() || op.attrs.get_or("has_side_effect", false)?;
        Ok(node)
    }

    fn outline(&mut self, frame: &mut Frame, node: &mut Node, op: &'t Operation) -> Result<()> {
        let mut captures = IndexSet::new();
        let is_outer = |id: &&Id| frame.edges.contains_key(id) && !self.constants.contains_key(id);
        op.visit_nested(&mut |inner| captures.extend(inner.operands.iter().filter(is_outer)));
        self.captured += captures.len() * op.regions.len();
        ensure!(self.captured <= MAX_NODES, Limit, "regions capture more than {MAX_NODES} values");
        let roles = match &*op.op {
            "stablehlo.while" => vec!["cond", "body"],
            "stablehlo.if" => vec!["then_branch", "else_branch"],
            "stablehlo.case" => vec!["branch"; op.regions.len()],
            _ => {
                ensure!(
                    captures.is_empty(),
                    UnsupportedUse,
                    "its region uses a value from outside"
                );
                vec![REGION; op.regions.len()]
            }
        };
        ensure!(
            roles.len() == op.regions.len(),
            InvalidModel,
            "it must have {} regions",
            roles.len()
        );
        let mut functions = Vec::new();
        for (&role, region) in roles.iter().zip(&op.regions) {
            let name = self.names.fresh(&format!("{:.MAX_NAME$}/{role}", frame.name));
            self.add(name.clone(), region, &captures, role == "body")?;
            functions.push(function_attr(name));
        }
        match &*op.op {
            "stablehlo.case" => node.attrs.set("branches", Attr::List(functions)),
            _ => roles
                .into_iter()
                .zip(functions)
                .for_each(|(role, function)| node.attrs.set(role, function)),
        }
        node.inputs.extend(captures.iter().map(|id| frame.edges[id]));
        Ok(())
    }

    /// The target becomes part of the op's name, and its options become attributes.
    fn custom_call(&self, node: &mut Node) -> Result<()> {
        node.op =
            format!("{CUSTOM_CALL}{:.MAX_NAME$}", node.attrs.get::<&str>("call_target_name")?)
                .into();
        // The last operands may give the shapes of the results, which inference finds anyway.
        let shapes = match node.attrs.raw("indices_of_shape_operands") {
            Some(Attr::Tensor(places)) => places.len() as usize,
            _ => 0,
        };
        node.inputs.truncate(node.inputs.len().saturating_sub(shapes));
        let called: Vec<&str> = node.attrs.get_or("called_computations", Vec::new())?;
        let region = called.first().map(|symbol| self.named(symbol)).transpose()?;
        let options = ["backend_config", "mhlo.backend_config", "mhlo.attributes"]
            .map(|key| node.attrs.raw(key));
        let options =
            options.into_iter().flatten().filter_map(Attr::dictionary).flat_map(Attrs::iter);
        let message = node.attrs.iter().filter(|(key, _)| &***key == "error_message");
        node.attrs =
            options.chain(message).map(|(key, value)| (key.clone(), value.clone())).collect();
        region.into_iter().for_each(|region| node.attrs.set(REGION, function_attr(region)));
        Ok(())
    }

    fn composite(&mut self, node: &mut Node, op: &Operation) -> Result<()> {
        let (name, decomposition): (&str, _) =
            (op.attrs.get("name")?, self.symbol(&op.attrs, "decomposition")?);
        let given = op.attrs.raw("composite_attributes").and_then(Attr::dictionary);
        let given = given
            .into_iter()
            .flat_map(Attrs::iter)
            .map(|(key, value)| Ok((key.clone(), plain(value)?)));
        let mut attrs = given.collect::<Result<Attrs>>()?;
        // Serializing wraps the ops of CHLO in composites, which are no annotations of the user's.
        if name.starts_with("chlo.") {
            match ops::entry(name) {
                Some(_) => (node.op, node.attrs) = (name.into(), attrs),
                None => node.attrs = [("f", function_attr(decomposition))].into_iter().collect(),
            }
            return Ok(());
        }
        attrs.set("_implements", Attr::Bytes(name.to_owned().into()));
        attrs.set(COMPOSITE, Attr::Bool(true));
        let annotated = self.names.fresh(&format!("{name:.MAX_NAME$}"));
        let inputs = (0..op.operands.len()).map(Edge::Param).collect();
        let nodes = vec![call_of(node.name.clone(), decomposition, inputs)];
        let returns =
            (0..op.results.len()).map(|output| Edge::Result { node: 0, output }).collect();
        let function = Function {
            name: annotated.clone(),
            params: op.operands.iter().map(|id| self.facts[id].clone()).collect(),
            results: op.results.iter().map(|(_, fact)| fact.clone()).collect(),
            attrs,
            body: Some(Body { nodes, returns }),
        };
        self.module.functions.insert(annotated.clone(), function);
        node.attrs = [("f", function_attr(annotated))].into_iter().collect();
        Ok(())
    }
}

impl Frame {
    fn push(&mut self, node: Node, op: &Operation) {
        let results = (0..).map(|output| Edge::Result { node: self.body.nodes.len(), output });
        self.edges.extend(op.results.iter().map(|(id, _)| *id).zip(results));
        self.body.nodes.push(node);
    }
}

/// JAX names a node by its stack of scopes. Those of `jit` say nothing about the model.
fn node_name(op: &Operation) -> Name {
    let scopes = op.name.iter().flat_map(|name| name.split('/'));
    match Vec::from_iter(scopes.filter(|scope| !scope.starts_with("jit("))).join("/") {
        name if name.is_empty() => op.op.rsplit('.').next().unwrap_or_default().into(),
        name => format!("{name:.MAX_NAME$}").into(),
    }
}

/// A NumPy scalar or a short vector as a number or a list, which is what fusions and kernels read.
fn plain(attr: &Attr) -> Result<Attr> {
    let Attr::Tensor(tensor) = attr else { return Ok(attr.clone()) };
    match *tensor.shape() {
        _ if tensor.dtype().is_complex() => Ok(attr.clone()),
        [] => Attr::of_scalar(tensor),
        [count @ ..=1024] => (0..count)
            .map(|at| Attr::of_scalar(&tensor.row(at)?))
            .collect::<Result<_>>()
            .map(Attr::List),
        _ => Ok(attr.clone()),
    }
}
