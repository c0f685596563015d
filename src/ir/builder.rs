//! Builds a graph front to back. It infers each node's results, folds constants, and merges equal
//! nodes. The helpers that compose operators are in `crate::ir::build`.

mod queries;
mod reopened;

use std::any::TypeId;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::fold::fold;
use super::verify::check_results;
use super::{
    DType, Dim, Effect, Fact, Graph, Known, Node, Op, Tensor, Value, check_shape, fixed_dims,
};
use crate::support::diagnostic::{Origin, Result, ensure};
use crate::support::limits::MAX_RESULTS;

/// Equal constants up to this many elements share a value, so that their users can be merged.
const MAX_INTERNED: i64 = 64;

/// A node is compared with this many others that differ from it at most in their options. More
/// would take quadratic time.
const MAX_COMPARED: usize = 64;

/// Rewrites that undo one another would otherwise overflow the stack.
const MAX_REWRITE_DEPTH: usize = 64;

/// Gives what stands for the results of a node, or `None` to leave it as it is.
pub type Rewrite = fn(&mut Builder, &Pending) -> Result<Option<Vec<Value>>>;

/// A node that is about to be added.
pub struct Pending<'a> {
    pub op: &'a Op,
    pub inputs: &'a [Value],
    pub results: &'a [Fact],
    /// The rewrites that come after the one that is looking at it.
    later: &'static [Rewrite],
}

impl Pending<'_> {
    /// The first result.
    pub fn result(&self) -> &Fact {
        &self.results[0]
    }

    /// Adds a node in place of this one, which only the later rewrites see.
    pub fn pass_on(
        &self,
        b: &mut Builder,
        op: impl Into<Op>,
        inputs: &[Value],
        results: Vec<Fact>,
    ) -> Result<Vec<Value>> {
        b.offer(self.later, op.into(), inputs, results)
    }
}

/// The state of a pass, which `crate::passes` keeps up to date.
#[derive(Default)]
pub struct Rewriting {
    rewrites: &'static [Rewrite],
    /// Optional rewrites see only what [`Builder::emit`] adds. Others see each node before it is added.
    are_optional: bool,
    /// How many rewrites are at work, one inside the other.
    depth: usize,
    /// For each value, how many nodes read it.
    pub readers: Vec<i64>,
    /// The operands of the nodes that gather rows.
    pub tables: Vec<Value>,
    pub table_fingerprints: OnceCell<HashSet<u64>>,
    /// The results before and after each [`Builder::amend`].
    pub amended: Vec<[Value; 2]>,
}

impl Rewriting {
    /// Those that every new node is offered to.
    fn required(&self) -> &'static [Rewrite] {
        if self.are_optional { &[] } else { self.rewrites }
    }
}

#[derive(Default)]
pub struct Builder {
    graph: Graph,
    producers: Vec<Option<usize>>,
    pure_nodes: HashMap<(TypeId, Vec<Value>), Vec<usize>>,
    small_constants: HashMap<Interned, Value>,
    symbol_axes: HashMap<u64, (Value, usize)>,
    /// Whether `pure_nodes` and `small_constants` are yet to be filled. A pass that changes nothing needs neither.
    unindexed: bool,
    pub rewriting: Rewriting,
    /// The source node that new nodes are attributed to.
    pub origin: Origin,
}

impl Builder {
    pub fn finish(mut self, outputs: Vec<Value>) -> Graph {
        self.graph.outputs = outputs;
        self.graph
    }

    pub fn input(&mut self, fact: Fact) -> Result<Value> {
        let value = self.runtime_value(fact)?;
        self.graph.inputs.push(value);
        self.note_input(value);
        Ok(value)
    }

    /// Its dynamic dimensions are read from this input from now on. So the last input wins.
    pub fn note_input(&mut self, value: Value) {
        for (axis, dim) in self.graph.fact(value).dims().iter().enumerate() {
            if let Dim::Symbol(symbol) = dim {
                self.symbol_axes.insert(*symbol, (value, axis));
            }
        }
    }

    /// A builder for a subgraph, with one input for each fact.
    pub fn subgraph(&self, inputs: &[Fact]) -> Result<(Self, Vec<Value>)> {
        let rewriting = Rewriting { rewrites: self.rewriting.required(), ..Rewriting::default() };
        let mut inner = Self { origin: self.origin.clone(), rewriting, ..Self::default() };
        let inputs = inputs.iter().map(|fact| inner.input(fact.clone())).collect::<Result<_>>()?;
        Ok((inner, inputs))
    }

    /// A value that no node computes: a constant, or a handle that exists only during lowering.
    pub fn value(&mut self, fact: Fact) -> Value {
        self.producers.push(None);
        self.graph.add_value(fact)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.index();
        let Some(key) = interning_key(&tensor) else { return self.value(Fact::constant(tensor)) };
        if let Some(&value) = self.small_constants.get(&key) {
            return value;
        }
        let value = self.value(Fact::constant(tensor));
        self.small_constants.insert(key, value);
        value
    }

    /// A rank-0 constant of any real or bool type.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        Ok(self.constant(Tensor::from_floats(dtype, &[], [value])?))
    }

    /// A rank-0 constant of the same type as `like`.
    pub fn scalar_like(&mut self, like: Value, value: f64) -> Result<Value> {
        self.scalar(self.dtype(like), value)
    }

    /// A rank-0 int32 constant. Like [`Self::int_vector`], it saturates.
    pub fn int(&mut self, value: i64) -> Value {
        self.constant(Tensor::from_i32s(&[], &[value]))
    }

    /// A rank-1 int32 constant.
    pub fn int_vector(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::from_i32s(&[values.len() as i64], values))
    }

    /// Adds an operator with one result.
    pub fn push(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        Ok(self.push_many(op, inputs)?[0])
    }

    pub fn push_many(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Vec<Value>> {
        let op = op.into();
        let results = op.infer(self.facts(inputs))?;
        self.push_inferred(op, inputs, results)
    }

    /// Like [`Self::push`], for a caller that knows more of the result's shape than the operands show.
    pub fn push_as(&mut self, op: impl Into<Op>, inputs: &[Value], result: Fact) -> Result<Value> {
        Ok(self.push_many_as(op, inputs, vec![result])?[0])
    }

    pub fn push_many_as(
        &mut self,
        op: impl Into<Op>,
        inputs: &[Value],
        results: Vec<Fact>,
    ) -> Result<Vec<Value>> {
        let op = op.into();
        check_results(&op.infer(self.facts(inputs))?, results.iter())?;
        self.push_inferred(op, inputs, results)
    }

    /// Like [`Self::push_many`], for a caller that has just inferred the results.
    pub fn push_inferred(
        &mut self,
        op: Op,
        inputs: &[Value],
        results: Vec<Fact>,
    ) -> Result<Vec<Value>> {
        if let [result] = &results[..]
            && op.effect() != Effect::Writes
        {
            check_shape(result.dims())?;
            if let Some(tensor) = fold(&op, self.facts(inputs), result)?
                .map_or_else(|| settled(result), |folded| Ok(Some(folded)))?
            {
                return Ok(vec![self.constant(tensor)]);
            }
        }
        self.offer(self.rewriting.required(), op, inputs, results)
    }

    /// Adds a node of another graph with the facts that it had there. Nothing is folded.
    pub fn copy(&mut self, op: Op, inputs: &[Value], results: Vec<Fact>) -> Result<Vec<Value>> {
        self.offer(self.rewriting.required(), op, inputs, results)
    }

    fn offer(
        &mut self,
        rewrites: &'static [Rewrite],
        op: Op,
        inputs: &[Value],
        results: Vec<Fact>,
    ) -> Result<Vec<Value>> {
        ensure!(results.len() <= MAX_RESULTS, Limit, "a node has more than {MAX_RESULTS} results");
        if let Some(values) = self.replacement(rewrites, &op, inputs, &results)? {
            return Ok(values);
        }
        self.index();
        if let Some(outputs) = self.equal_node(&op, inputs) {
            return Ok(outputs);
        }
        let outputs = results.into_iter().map(|fact| self.runtime_value(fact));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let origin = self.origin.clone();
        self.append(Node { op, inputs: inputs.to_vec(), outputs: outputs.clone(), origin });
        Ok(outputs)
    }

    fn replacement(
        &mut self,
        mut rewrites: &'static [Rewrite],
        op: &Op,
        inputs: &[Value],
        results: &[Fact],
    ) -> Result<Option<Vec<Value>>> {
        ensure!(
            self.rewriting.depth < MAX_REWRITE_DEPTH,
            Limit,
            "no form of this was found in {MAX_REWRITE_DEPTH} steps"
        );
        while let [rewrite, later @ ..] = rewrites {
            self.rewriting.depth += 1;
            let replaced = rewrite(self, &Pending { op, inputs, results, later });
            self.rewriting.depth -= 1;
            if let Some(values) = replaced? {
                return Ok(Some(values));
            }
            rewrites = later;
        }
        Ok(None)
    }

    /// The results of a pure node like this one. A reopened graph has none until something is added.
    pub fn equal_node(&self, op: &Op, inputs: &[Value]) -> Option<Vec<Value>> {
        let is_comparable = op.is_pure() && !self.unindexed;
        let candidates =
            self.pure_nodes.get(&is_comparable.then(|| (op.kind(), inputs.to_vec()))?)?;
        let mut nodes = candidates.iter().take(MAX_COMPARED).map(|&index| &self.graph.nodes[index]);
        nodes.find(|node| node.op == *op).map(|node| node.outputs.clone())
    }

    fn append(&mut self, node: Node) {
        let index = self.graph.nodes.len();
        node.outputs.iter().for_each(|output| self.producers[output.index()] = Some(index));
        self.graph.nodes.push(node);
        if !self.unindexed {
            self.index_node(index);
        }
    }

    fn index_node(&mut self, index: usize) {
        let Node { op, inputs, .. } = &self.graph.nodes[index];
        if op.is_pure() {
            self.pure_nodes.entry((op.kind(), inputs.clone())).or_default().push(index);
        }
    }

    fn index(&mut self) {
        if !std::mem::take(&mut self.unindexed) {
            return;
        }
        (0..self.graph.nodes.len()).for_each(|index| self.index_node(index));
        for value in (0..self.graph.value_count()).map(Value::at) {
            if let Some(key) = self.tensor(value).and_then(interning_key) {
                self.small_constants.entry(key).or_insert(value);
            }
        }
    }

    fn runtime_value(&mut self, mut fact: Fact) -> Result<Value> {
        check_shape(fact.dims())?;
        for dim in fact.shape.iter_mut().flatten().filter(|dim| matches!(dim, Dim::Unknown)) {
            *dim = Dim::new_symbol();
        }
        let value = self.value(fact);
        self.note_symbols(value);
        Ok(value)
    }

    fn note_symbols(&mut self, value: Value) {
        for (axis, dim) in self.graph.fact(value).dims().iter().enumerate() {
            if let Dim::Symbol(symbol) = dim {
                self.symbol_axes.entry(*symbol).or_insert((value, axis));
            }
        }
    }
}

type Interned = (DType, Vec<i64>, Bytes);

fn interning_key(tensor: &Tensor) -> Option<Interned> {
    let small = tensor.len() <= MAX_INTERNED
        && tensor.is_in_memory()
        && tensor.scales().is_none()
        && tensor.narrow_source().is_none();
    let bytes = small.then(|| tensor.bytes().ok())??;
    Some((tensor.dtype(), tensor.shape().to_vec(), bytes))
}

/// The constant that a result must be, because it is empty or each of its elements is known.
fn settled(result: &Fact) -> Result<Option<Tensor>> {
    let Some(shape) = result.fixed_shape() else { return Ok(None) };
    match &result.known {
        _ if shape.contains(&0) && result.dtype.is_data() => {
            Tensor::zeros(result.dtype, &shape).map(Some)
        }
        Known::Dims(elements) => {
            let constant = |elements| Tensor::from_ints(result.dtype, &shape, elements);
            fixed_dims(elements).map(constant).transpose()
        }
        _ => Ok(None),
    }
}
