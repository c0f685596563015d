//! It merges a node with the only one that reads its result on the GPU, and checks too little.
//!
//! - It forgets that the result is also an output, or that the CPU reads it, and never writes it.
//! - Some merged pairs compute something else.
//!
//! It merges nothing that has a second reader, so such a result gets an idle one.

use super::kernels::is_layer;
use super::partition::Parts;
use crate::backends::common::editor::Editor;
use crate::ir::operators::{
    Activation, Binary, Concat, Pack, Pad, Pairwise, Pool, Pooling, Reduce, Reduction, Reshape,
    Split, SplitV, Unary, Unpack, activation_mut,
};
use crate::ir::{DType, Graph, Node, Value};

/// If `is_thorough`, it trusts no pair in the part that the GPU takes, since each of the accelerator's
/// back ends merges others. Otherwise it parts the known pairs, so that a CPU has less to do.
pub fn keep_apart(graph: &mut Graph, starts_on_cpu: bool, is_thorough: bool) {
    let needs_reader = at_risk(graph, starts_on_cpu, is_thorough);
    for node in std::mem::take(&mut graph.nodes) {
        let is_marked = |y: &Value| needs_reader[y.index()] && can_be_read(graph, *y);
        let results = Vec::from_iter(node.outputs.iter().copied().filter(is_marked));
        let origin = node.origin.clone();
        graph.nodes.push(node);
        let mut editor = Editor { graph, origin: &origin };
        results.into_iter().for_each(|result| editor.add_idle_reader(result));
    }
}

/// The first node of a finished graph whose result lacks the second reader that it needs.
pub fn first_at_risk(graph: &Graph, starts_on_cpu: bool) -> Option<&Node> {
    let (needs_reader, mut readers) = (at_risk(graph, starts_on_cpu, false), graph.use_counts());
    graph.outputs.iter().for_each(|output| readers[output.index()] -= 1);
    let lacks =
        |&y: &Value| needs_reader[y.index()] && can_be_read(graph, y) && readers[y.index()] < 2;
    graph.nodes.iter().find(|node| node.outputs.iter().any(lacks))
}

fn can_be_read(graph: &Graph, value: Value) -> bool {
    graph.fact(value).dtype != DType::Bool
}

/// For each value, whether a merge with its reader would go wrong.
fn at_risk(graph: &Graph, starts_on_cpu: bool, is_thorough: bool) -> Vec<bool> {
    let (parts, producers) = (Parts::of(graph, starts_on_cpu), graph.producers());
    let maker =
        |value: Value, part| producers[value.index()].filter(|&at| parts.claimed(at) == part);
    let mut leaves = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|output| leaves[output.index()] = true);
    for (at, node) in graph.nodes.iter().enumerate() {
        for operand in node.operands() {
            leaves[operand.index()] |= maker(operand, parts.claimed(at)).is_none();
        }
    }
    let moderate = if is_thorough { MODERATE_IN_HALF } else { MODERATE };
    let mut needs_reader = vec![false; graph.value_count()];
    for (at, second) in
        graph.nodes.iter().enumerate().filter(|(at, _)| parts.claimed(*at).is_some())
    {
        let part = parts.claimed(at);
        let made = |value: Value| Some((value, &graph.nodes[maker(value, part)?]));
        for operand in second.operands() {
            // It drops a RESHAPE that changes nothing in its own layout, and then sees a pair.
            let before =
                |&(_, node): &(Value, &Node)| made(node.inputs[0]).filter(|_| node.op == Reshape);
            let chain =
                Vec::from_iter(std::iter::successors(made(operand), before).take(MAX_RESHAPES));
            let Some(&(_, first)) = chain.last() else { continue };
            let pair = Pair { graph, first, second };
            needs_reader[first.outputs[0].index()] |= pair.is_wrong(&producers, moderate);
            if is_thorough && part == parts.largest() || pair.may_merge() {
                chain
                    .iter()
                    .for_each(|(value, _)| needs_reader[value.index()] |= leaves[value.index()]);
            }
        }
    }
    needs_reader
}

/// Weights stay in range under factors up to this and its inverse, in float32 and in float16.
const MODERATE: f64 = (1 << 24) as f64;
const MODERATE_IN_HALF: f64 = 16.0;

/// Longer chains of RESHAPEs are not followed, which would take quadratic time.
const MAX_RESHAPES: usize = 16;

struct Pair<'a> {
    graph: &'a Graph,
    first: &'a Node,
    second: &'a Node,
}

impl Pair<'_> {
    fn may_merge(&self) -> bool {
        let Self { first, second, .. } = *self;
        let kind = |node: &Node| node.op.get().map(|&Pairwise(kind, _)| kind);
        let is_mean =
            |node: &Node| node.op.get().is_some_and(|op: &Reduce| op.kind == Reduction::Mean);
        let is_square = |node: &Node| {
            node.op == Unary::Square
                || kind(node) == Some(Binary::SquaredDifference)
                || kind(node) == Some(Binary::Mul) && node.inputs[0] == node.inputs[1]
        };
        let is_affine = |node| self.computed_operand(node).is_some();
        let in_norm = is_mean(first) && (kind(second).is_some() || is_square(second))
            || kind(first) == Some(Binary::Sub)
                && (is_square(second) || kind(second) == Some(Binary::Add))
            || is_square(first) && is_mean(second)
            || is_affine(first) && second.op == Unary::Rsqrt
            || first.op == Unary::Rsqrt && kind(second) == Some(Binary::Mul);
        let in_mish = first.op == Unary::Exp && is_affine(second)
            || is_affine(first) && second.op == Unary::Log
            || first.op == Unary::Log && second.op == Unary::Tanh;
        // A layer takes in one neighbour after the other.
        is_layer(&first.op) && is_affine(second)
            || is_affine(first)
                && (is_layer(&second.op) || is_affine(second) || self.is_border(second))
            || self.is_border(first)
            || kind(first) == Some(Binary::Add) && second.op.is::<Reduce>()
            || second.op == Reshape && first.op == Reshape
            || in_norm
            || in_mish
    }

    fn is_wrong(&self, producers: &[Option<usize>], moderate: f64) -> bool {
        let Self { graph, first, second } = *self;
        // A constant that widens a single channel would go into weights that have only that one.
        let widens = |node: &Node| {
            let channels = |value: Value| graph.fact(value).dims().last();
            self.computed_operand(node).is_some_and(|x| channels(x) != channels(node.outputs[0]))
        };
        let is_extreme = |node: &Node| {
            let is_product = matches!(node.op.get(), Some(Pairwise(Binary::Mul | Binary::Div, _)));
            let mut factors = node.operands().filter_map(|x| graph.fact(x).floats()).flatten();
            is_product
                && factors.any(|x| x != 0.0 && !(1.0 / moderate..=moderate).contains(&x.abs()))
        };
        let spoils_weights = |node| widens(node) || is_extreme(node);
        // A pool skips its own padding, which the border becomes. No zero beats what a ReLU gave.
        let counts_border = |pool: &Pool| {
            let source = producers[first.inputs[0].index()].map(|at| &graph.nodes[at]);
            !(pool.kind == Pooling::Max && first.op == Pad && source.is_some_and(is_rectifier))
        };
        // It takes a split and a join for the identity, even on different axes.
        let splits = first.op.is::<Unpack>() || first.op.is::<Split>() || first.op.is::<SplitV>();
        is_layer(&first.op) && spoils_weights(second)
            || spoils_weights(first) && is_layer(&second.op)
            || self.is_border(first) && second.op.get().is_some_and(counts_border)
            || splits && (second.op.is::<Concat>() || second.op.is::<Pack>())
    }

    /// That of arithmetic with a constant.
    fn computed_operand(&self, node: &Node) -> Option<Value> {
        let Pairwise(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, _) = node.op.get()?
        else {
            return None;
        };
        let constant = node.operands().position(|x| self.graph.fact(x).tensor().is_some())?;
        Some(node.inputs[1 - constant])
    }

    /// It makes a PAD of a CONCATENATION with zeros.
    fn is_border(&self, node: &Node) -> bool {
        let has_constant = node.operands().any(|x| self.graph.fact(x).tensor().is_some());
        node.op == Pad || node.op.is::<Concat>() && has_constant
    }
}

fn is_rectifier(node: &Node) -> bool {
    let mut op = node.op.clone();
    op == Unary::Relu
        || op == Unary::Relu6
        || matches!(activation_mut(&mut op), Some(Activation::Relu | Activation::Relu6))
}
