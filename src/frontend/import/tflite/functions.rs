//! From the file's graphs to source functions.
//!
//! - Loops and branches get functions of their own. Composites, and branches on a constant, are inlined.
//! - Variables and tables become TensorFlow's ops, which mean the same.
//! - Narrow weights become float32, and remember how they were stored.
//! - Any other node carries its decoded operator.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::flex;
use super::loops::{Substitute, only_new_rank, padded_lists, whole_window};
use super::state::States;
use crate::frontend::import::mlir::Names;
use crate::frontend::lower::tflite::{
    ABSENT, CONDITION, CONSTANT, OPERATOR, WITH_RANK, set_operand_quants,
};
use crate::ir::operators::{
    AssignVariable, Attention, Custom, Dequantize, Hashtable, HashtableFind, HashtableImport, If,
    ReadVariable, VarHandle, While,
};
use crate::ir::source::Dialect::{TensorFlow, Tflite};
use crate::ir::source::{Attr, Attrs, Body, COMPOSITE, Edge, Function, Name, Node, Writer};
use crate::ir::{self, DType, Dim, Fact, Graph, QuantParams, Tensor, Value};
use crate::support::diagnostic::{Result, ensure, error};

#[derive(Default)]
pub struct Translation {
    pub functions: IndexMap<Name, Function>,
    names: Names,
    /// Whether we wrote the file, so that its loops have our forms.
    is_ours: bool,
    /// Loops around the current node.
    depth: usize,
}

/// What changes in a graph as it is translated.
#[derive(Default)]
struct Changes<'a> {
    /// A node is named after its first result. These are the names of others.
    names: Option<&'a HashMap<Value, String>>,
    substitutes: HashMap<Value, Substitute>,
    /// Parameters that arrive at a lower rank than the graph takes, and that rank.
    widened: Vec<(usize, usize)>,
    /// Results that leave at a lower rank than the graph gives, and the lower one.
    narrowed: Vec<(usize, usize)>,
}

/// A body, whose nodes have names of their own so that a cut can name them.
#[derive(Default)]
struct Draft {
    nodes: Vec<Node>,
    names: Names,
}

/// One graph while its nodes are added to a body.
struct Frame<'a> {
    graph: &'a Graph,
    body: &'a mut Draft,
    edges: HashMap<Value, Edge>,
    states: States,
}

impl Translation {
    pub fn new(writer: Writer) -> Self {
        Self { is_ours: writer == Writer::TfliteFuse, ..Self::default() }
    }

    pub fn entry(&mut self, graph: &Graph, names: &HashMap<Value, String>) -> Result<Name> {
        self.changed(graph, &Changes { names: Some(names), ..Changes::default() })
    }

    fn changed(&mut self, graph: &Graph, changes: &Changes) -> Result<Name> {
        let name = graph.nodes.first().map_or("subgraph", |node| node.origin.function());
        let name = self.names.fresh(name);
        let mut body = Draft::default();
        let mut params = Vec::from_iter((0..graph.inputs.len()).map(Edge::Param));
        body.set_ranks(&name, &mut params, &changes.widened);
        let mut returns = self.inline(graph, &mut body, &params, changes)?;
        body.set_ranks(&name, &mut returns, &changes.narrowed);
        let [params, results] = [&graph.inputs, &graph.outputs].map(|all| declared(graph, all));
        let (attrs, body) = (Attrs::default(), Some(Body { nodes: body.nodes, returns }));
        let function = Function { name: name.clone(), params, results, attrs, body };
        self.functions.insert(name.clone(), function);
        Ok(name)
    }

    pub fn function(&mut self, graph: &Graph) -> Result<Name> {
        self.changed(graph, &Changes::default())
    }

    fn inline(
        &mut self,
        graph: &Graph,
        body: &mut Draft,
        args: &[Edge],
        changes: &Changes,
    ) -> Result<Vec<Edge>> {
        let (wanted, given) = (graph.inputs.len(), args.len());
        ensure!(wanted == given, InvalidModel, "a subgraph takes {wanted} values, not {given}");
        let edges = graph.inputs.iter().copied().zip(args.iter().copied()).collect();
        let mut frame = Frame { graph, body, edges, states: States::default() };
        for node in &graph.nodes {
            let results = self.node(&mut frame, node);
            let results = results.map_err(|e| e.within(node.origin.op()).at(&node.origin))?;
            for (value, mut edge) in results {
                match changes.substitutes.get(&value) {
                    Some(&Substitute::Value(other)) => edge = frame.edge(other, "window")?,
                    Some(Substitute::Zero) => {
                        edge = frame.constant("start", Tensor::from_i32s(&[], &[0]))
                    }
                    None => {}
                }
                let name = changes.names.and_then(|names| names.get(&value));
                if let Some(name) = name.filter(|_| node.outputs.contains(&value)) {
                    let copy = TensorFlow.node(
                        name.as_str().into(),
                        "Identity",
                        vec![edge],
                        Attrs::default(),
                    );
                    edge = frame.body.append(Node { results: declared(graph, &[value]), ..copy });
                }
                frame.edges.insert(value, edge);
            }
        }
        frame.states.check_outputs(graph)?;
        graph.outputs.iter().map(|&output| frame.edge(output, "output")).collect()
    }

    /// Gives what stands for each value that the node writes.
    fn node(&mut self, frame: &mut Frame, node: &ir::Node) -> Result<Vec<(Value, Edge)>> {
        let (graph, name) = (frame.graph, node.origin.node());
        let written = [node.outputs.clone(), frame.states.updated_by(node)?].concat();
        if let (true, &[x], &[y]) = (node.op == Dequantize, &node.inputs[..], &written[..])
            && let Some(weights) = graph.facts(&[x]).get(0).and_then(Fact::tensor)
        {
            return Ok(vec![(y, frame.constant(name, weights.expanded(false)?))]);
        }
        let inputs = node.operands().map(|operand| frame.edge(operand, name));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let returned = if let Some(op) = node.op.get() {
            self.depth += 1;
            let returned = self.while_loop(frame, node, op, inputs.clone())?;
            self.depth -= 1;
            Some(returned)
        } else if let Some((callee, skipped)) = inlined_callee(graph, node) {
            Some(self.inline(callee, frame.body, &inputs[skipped..], &Changes::default())?)
        } else if let Some(rank) =
            only_new_rank(graph, node).filter(|_| self.is_ours && self.depth > 0)
        {
            // Its constant shape may be that of a window.
            let quant = graph.fact(node.inputs[0]).quant;
            Some(vec![frame.body.with_rank(name, inputs[0], rank, quant)])
        } else {
            None
        };
        if let Some(returned) = returned {
            ensure!(
                returned.len() == written.len(),
                InvalidModel,
                "its subgraph gives other results"
            );
            return Ok(written.into_iter().zip(returned).collect());
        }
        let mut source = match resource_op(node) {
            Some((op, attrs)) => TensorFlow.node(name.into(), op, inputs, attrs),
            None => self.builtin(frame, node, inputs)?,
        };
        source.results = declared(graph, &written);
        let node = frame.body.nodes.len();
        frame.body.append(source);
        Ok(written.into_iter().zip((0..).map(|output| Edge::Result { node, output })).collect())
    }

    fn builtin(
        &mut self,
        frame: &mut Frame,
        node: &ir::Node,
        mut inputs: Vec<Edge>,
    ) -> Result<Node> {
        let (name, op) = (Name::from(node.origin.node()), node.origin.op());
        let mut attrs = Attrs::default();
        if let Some(If { then, otherwise }) = node.op.get() {
            let condition =
                inputs.first_mut().ok_or_else(|| error!(InvalidModel, "takes an operand"))?;
            *condition = frame.body.append(as_condition(&name, *condition));
            attrs.set("then_branch", callee(self.function(then)?));
            attrs.set("else_branch", callee(self.function(otherwise)?));
        } else if let Some(attention) = node.op.get() {
            attrs.set("f", callee(self.annotated(attention)?));
        } else {
            if let Some(custom) = node.op.get::<Custom>() {
                attrs = flex::attributes(custom)?;
            }
            let absent = (0..node.inputs.len()).filter(|&slot| node.inputs[slot] == Value::ABSENT);
            attrs.set(ABSENT, Attr::List(absent.map(|slot| Attr::Int(slot as i64)).collect()));
            let quants =
                (0..node.inputs.len()).map(|slot| frame.graph.facts(&node.inputs).get(slot)?.quant);
            set_operand_quants(&mut attrs, quants.collect());
            attrs.set(OPERATOR, Attr::Operator(node.op.clone()));
        }
        let touches_state =
            frame.graph.facts(&node.inputs).iter().any(|x| x.dtype == DType::Resource);
        let awaited = node.op.is::<Custom>() && (node.outputs.is_empty() || touches_state);
        Ok(Node { awaited, ..Tflite.node(name, op, inputs, attrs) })
    }

    fn while_loop(
        &mut self,
        frame: &mut Frame,
        node: &ir::Node,
        op: &While,
        mut inputs: Vec<Edge>,
    ) -> Result<Vec<Edge>> {
        if let Some(substitutes) = self.is_ours.then(|| whole_window(op)).flatten() {
            return self.inline(
                &op.body,
                frame.body,
                &inputs,
                &Changes { substitutes, ..Changes::default() },
            );
        }
        let (name, lists) = (node.origin.node(), padded_lists(&op.body));
        let [high, low] =
            [0, 1].map(|at| Vec::from_iter(lists.iter().map(|&(slot, ranks)| (slot, ranks[at]))));
        let mut changes = Changes { widened: high, ..Changes::default() };
        let cond = self.changed(&op.cond, &changes)?;
        if let Some(cond) = &mut self.functions[&cond].body
            && let [proceeds] = cond.returns[..]
        {
            cond.returns = vec![Edge::Result { node: cond.nodes.len(), output: 0 }];
            cond.nodes.push(as_condition(name, proceeds));
        }
        changes.narrowed = low;
        let body = self.changed(&op.body, &changes)?;
        frame.body.set_ranks(name, &mut inputs, &changes.narrowed);
        let attrs = [("cond", callee(cond)), ("body", callee(body))].into_iter().collect();
        let (at, results) = (frame.body.nodes.len(), declared(frame.graph, &node.outputs));
        let mut edges =
            Vec::from_iter((0..results.len()).map(|output| Edge::Result { node: at, output }));
        frame
            .body
            .append(Node { results, ..Tflite.node(name.into(), node.origin.op(), inputs, attrs) });
        frame.body.set_ranks(name, &mut edges, &changes.widened);
        Ok(edges)
    }

    /// The fusion then decides again whether the target gets the composite or its decomposition.
    fn annotated(&mut self, Attention { scale, cap, decomposition }: &Attention) -> Result<Name> {
        let name = self.function(decomposition)?;
        let attrs = &mut self.functions[&name].attrs;
        attrs.set("_implements", Attr::Bytes(Attention::NAME.into()));
        attrs.set(COMPOSITE, Attr::Bool(true));
        attrs.set("scale", Attr::Float(*scale));
        cap.iter().for_each(|&cap| attrs.set("logit_cap", Attr::Float(cap)));
        Ok(name)
    }
}

impl Frame<'_> {
    /// A constant gets its node here, named after its first `reader`.
    fn edge(&mut self, value: Value, reader: &str) -> Result<Edge> {
        if let Some(&edge) = self.edges.get(&value) {
            return Ok(edge);
        }
        let tensor = self.graph.fact(value).tensor();
        let tensor =
            tensor.ok_or_else(|| error!(InvalidModel, "a tensor is read before it is written"))?;
        let is_narrow = tensor.scales().is_some() || tensor.blocks().is_some();
        let tensor = if is_narrow { tensor.expanded(true)? } else { tensor.clone() };
        let edge = self.constant(&format!("{reader}/const"), tensor);
        self.edges.insert(value, edge);
        Ok(edge)
    }

    fn constant(&mut self, name: &str, tensor: Tensor) -> Edge {
        let results = vec![Fact::constant(tensor.clone()).without_value()];
        let attrs = [("value", Attr::Tensor(tensor))].into_iter().collect();
        self.body.append(Node { results, ..Tflite.node(name.into(), CONSTANT, Vec::new(), attrs) })
    }
}

impl Draft {
    fn append(&mut self, node: Node) -> Edge {
        self.nodes.push(Node { name: self.names.fresh(&node.name), ..node });
        Edge::Result { node: self.nodes.len() - 1, output: 0 }
    }

    fn with_rank(
        &mut self,
        name: &str,
        edge: Edge,
        rank: usize,
        quant: Option<QuantParams>,
    ) -> Edge {
        let mut attrs = [("rank", Attr::Int(rank as i64))].into_iter().collect();
        set_operand_quants(&mut attrs, vec![quant]);
        self.append(Tflite.node(name.into(), WITH_RANK, vec![edge], attrs))
    }

    /// `ranks` has the positions of some of the `edges`, and the rank for each.
    fn set_ranks(&mut self, owner: &str, edges: &mut [Edge], ranks: &[(usize, usize)]) {
        for &(slot, rank) in ranks {
            if let Some(edge) = edges.get_mut(slot) {
                *edge = self.with_rank(&format!("{owner}/list"), *edge, rank, None);
            }
        }
    }
}

fn as_condition(reader: &str, edge: Edge) -> Node {
    Tflite.node(format!("{reader}/condition").into(), CONDITION, vec![edge], Attrs::default())
}

fn callee(name: Name) -> Attr {
    Attr::Func(name, Attrs::default())
}

/// The only subgraph that a node ever runs, and how many of its operands come before the arguments.
fn inlined_callee<'a>(graph: &Graph, node: &'a ir::Node) -> Option<(&'a Graph, usize)> {
    match node.op.get() {
        Some(If { then, otherwise }) => {
            let holds = graph.facts(&node.inputs).get(If::CONDITION)?.uniform()? != 0.0;
            Some((if holds { then } else { otherwise }, If::INPUTS))
        }
        None if node.op.is::<Attention>() => None,
        None => Some((node.op.subgraphs().next()?, 0)),
    }
}

fn resource_op(node: &ir::Node) -> Option<(&'static str, Attrs)> {
    let named = |name: &Name| ("shared_name", Attr::Bytes(name.to_string().into()));
    let op = match &node.op {
        op if let Some(VarHandle { name }) = op.get() => {
            return Some(("VarHandleOp", [named(name)].into_iter().collect()));
        }
        op if let Some(Hashtable { name, key, value }) = op.get() => {
            let types = [("key_dtype", Attr::Type(*key)), ("value_dtype", Attr::Type(*value))];
            return Some(("HashTableV2", types.into_iter().chain([named(name)]).collect()));
        }
        op if op.is::<ReadVariable>() => "ReadVariableOp",
        op if op.is::<AssignVariable>() => "AssignVariableOp",
        op if op.is::<HashtableImport>() => "LookupTableImportV2",
        op if op.is::<HashtableFind>() => "LookupTableFindV2",
        op if !op.is::<Custom>() && node.origin.op() == "HASHTABLE_SIZE" => "LookupTableSizeV2",
        _ => return None,
    };
    Some((op, Attrs::default()))
}

/// The file does not say which dynamic dimensions are equal.
fn declared(graph: &Graph, values: &[Value]) -> Vec<Fact> {
    let fact = |&value: &Value| {
        let fact = graph.fact(value);
        let sizes = |shape: &Vec<Dim>| shape.iter().map(|dim| dim.fixed().into()).collect();
        let shape = fact.shape.as_ref().map(sizes);
        Fact { shape, quant: fact.quant, ..Fact::unranked(fact.computed_type()) }
    };
    values.iter().map(fact).collect()
}
