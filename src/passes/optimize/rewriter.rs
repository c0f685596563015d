//! Copies a graph front to back, and offers each node to the rules on the way.
//!
//! Rules look at the copy, so they see the results of earlier rewrites. They never delete: what
//! they bypass is left for pruning. Use counts only tell them whether a rewrite pays.

use std::collections::{HashMap, HashSet};

use crate::ir::operators::{EmbeddingLookup, Gather, ShapeOf};
use crate::ir::{Builder, Fact, Graph, Node, Op, Renaming, Tensor, Value};
use crate::support::diagnostic::Result;

/// How many rules may follow one another on one node.
const MAX_DEPTH: u32 = 8;

/// Gives the value that stands for the site's result, or `None` if the rule does not apply.
pub type Rule = fn(&mut Rewriter, &Site) -> Result<Option<Value>>;

/// A node with one result that is about to be added.
pub struct Site<'a> {
    pub op: &'a Op,
    pub inputs: &'a [Value],
    pub result: &'a Fact,
}

#[derive(Default)]
pub struct Rewriter {
    pub b: Builder,
    rules: &'static [Rule],
    depth: u32,
    /// For each value, its readers among the live nodes of the copy and those yet to be copied.
    readers: Vec<i64>,
    /// The results before and after each [`Self::amend`].
    amended: Vec<[Value; 2]>,
    sizes: Renaming,
    /// The fingerprints of the constants that rows are gathered from.
    tables: HashSet<u64>,
}

/// A value of the graph that is being copied.
#[derive(Clone, Default)]
struct Original {
    readers: i64,
    copy: Option<Value>,
}

pub fn rewrite(mut old: Graph, rules: &'static [Rule]) -> Result<Graph> {
    let mut originals = vec![Original::default(); old.value_count()];
    for value in old.nodes.iter().flat_map(read_operands).chain(old.outputs.iter().copied()) {
        originals[value.index()].readers += 1;
    }
    let lookups =
        old.nodes.iter().filter(|node| node.op.is::<Gather>() || node.op == EmbeddingLookup);
    let tables = lookups.flat_map(Node::operands).filter_map(|value| old.fact(value).tensor());
    let tables = tables.map(Tensor::fingerprint).collect();
    let mut r = Rewriter { rules, tables, ..Rewriter::default() };
    for &input in &old.inputs {
        let copy = r.b.input(old.fact(input).clone())?;
        r.bind(&mut originals[input.index()], copy);
    }
    for mut node in std::mem::take(&mut old.nodes) {
        for subgraph in node.op.subgraphs_mut() {
            *subgraph = rewrite(std::mem::take(subgraph), rules)?;
        }
        node.inputs = r.translate(&node.inputs, &old, &mut originals);
        r.b.origin = node.origin.clone();
        let operands: Vec<Value> = read_operands(&node).collect();
        let results = match node.outputs[..] {
            [result] if is_plain(&node) => {
                vec![r.emit(node.op, &node.inputs, r.renamed(old.fact(result)))?]
            }
            _ => {
                // Such a node stays, so its operands never lose it as a reader.
                operands.iter().for_each(|&operand| r.count(operand, 1));
                let facts = node.outputs.iter().map(|&output| r.renamed(old.fact(output)));
                r.b.copy(node.op, &node.inputs, facts.collect())?
            }
        };
        for (output, copy) in node.outputs.into_iter().zip(results) {
            r.sizes.learn(&r.b, old.fact(output), copy);
            r.bind(&mut originals[output.index()], copy);
        }
        operands.into_iter().for_each(|operand| r.count(operand, -1));
    }
    let outputs = r.translate(&old.outputs, &old, &mut originals);
    Ok(measure_amended(r.b.finish(outputs), &r.amended))
}

fn is_plain(node: &Node) -> bool {
    node.op.is_pure() && node.outputs.len() == 1
}

/// The operands whose elements matter, which that of SHAPE does not.
fn read_operands(node: &Node) -> impl Iterator<Item = Value> {
    node.operands().filter(|_| node.op != ShapeOf)
}

/// Moves each amended node up to its original, and has SHAPE measure it instead, so that no layer
/// runs a second time just for its shape.
fn measure_amended(mut graph: Graph, amended: &[[Value; 2]]) -> Graph {
    let mut places = graph.producers();
    let mut latest = HashMap::new();
    for [before, after] in amended {
        places[after.index()] = places[after.index()].min(places[before.index()]);
    }
    for [before, after] in amended.iter().rev() {
        latest.insert(*before, *latest.get(after).unwrap_or(after));
    }
    let mut nodes: Vec<(usize, Node)> = graph.nodes.into_iter().enumerate().collect();
    for (place, node) in &mut nodes {
        *place = node.outputs.first().and_then(|output| places[output.index()]).unwrap_or(*place);
        if node.op == ShapeOf {
            node.inputs[0] = *latest.get(&node.inputs[0]).unwrap_or(&node.inputs[0]);
        }
    }
    nodes.sort_by_key(|(place, _)| *place);
    graph.nodes = nodes.into_iter().map(|(_, node)| node).collect();
    graph
}

impl Rewriter {
    /// Adds a pure node, or whatever the first rule that applies makes of it.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: &[Value], result: Fact) -> Result<Value> {
        let op = op.into();
        let site = Site { op: &op, inputs, result: &result };
        let rules = if self.depth < MAX_DEPTH { self.rules } else { &[] };
        self.depth += 1;
        let rewritten = rules.iter().find_map(|rule| rule(self, &site).transpose());
        self.depth -= 1;
        rewritten.unwrap_or_else(|| Ok(self.b.copy(op, inputs, vec![result])?[0]))
    }

    /// Adds a twin of the node that computes `value`. Its operands are the same, twins, or constants.
    pub fn amend(&mut self, value: Value, op: Op, inputs: &[Value]) -> Result<Value> {
        let own = self.b.origin.clone();
        if let Some(layer) = self.b.producer(value) {
            self.b.origin = own.clone().merged_into(&layer.origin);
        }
        let twin = self.b.copy(op, inputs, vec![self.b.fact(value).without_value()]);
        self.b.origin = own;
        let twin = twin?[0];
        self.amended.push([value, twin]);
        Ok(twin)
    }

    pub fn readers(&self, value: Value) -> i64 {
        self.readers.get(value.index()).copied().unwrap_or(0)
    }

    /// Whether the file would keep a constant if one reader gave it up, as with tied embeddings.
    pub fn is_shared(&self, constant: Value) -> bool {
        let is_table = |tensor: &Tensor| self.tables.contains(&tensor.fingerprint());
        self.readers(constant) > 1 || self.b.tensor(constant).is_some_and(is_table)
    }

    /// The node that computes `value`, if bypassing it in one place makes it dead.
    pub fn exclusive(&self, value: Value) -> Option<&Node> {
        self.b.producer(value).filter(|_| self.readers(value) <= 1)
    }

    /// Changes a count. A node counts as a reader of its operands while its result has readers.
    fn count(&mut self, value: Value, change: i64) {
        let mut pending = vec![(value, change)];
        while let Some((value, change)) = pending.pop() {
            if self.readers.len() <= value.index() {
                self.readers.resize(value.index() + 1, 0);
            }
            let readers = &mut self.readers[value.index()];
            let step = i64::from(*readers + change > 0) - i64::from(*readers > 0);
            *readers += change;
            if let Some(node) = self.b.producer(value).filter(|node| step != 0 && is_plain(node)) {
                pending.extend(read_operands(node).map(|operand| (operand, step)));
            }
        }
    }

    fn renamed(&self, fact: &Fact) -> Fact {
        let mut fact = fact.clone();
        self.sizes.apply(&mut fact);
        fact
    }

    /// The copies of `values`. A constant is copied when it is first needed.
    fn translate(
        &mut self,
        values: &[Value],
        old: &Graph,
        originals: &mut [Original],
    ) -> Vec<Value> {
        let translate = |&value: &Value| {
            let Some(original) = originals.get_mut(value.index()) else { return Value::ABSENT };
            original.copy.unwrap_or_else(|| {
                let copy = match old.fact(value).tensor() {
                    Some(tensor) => self.b.constant(tensor.clone()),
                    None => self.b.value(old.fact(value).clone()),
                };
                self.bind(original, copy)
            })
        };
        values.iter().map(translate).collect()
    }

    fn bind(&mut self, original: &mut Original, copy: Value) -> Value {
        self.count(copy, original.readers);
        *original.copy.insert(copy)
    }
}
