//! It keeps channels in fours, and computes on the unused lanes too. A layer or a sum multiplies those
//! by 0, so an infinity or a NaN in them spoils its result.
//!
//! A RESHAPE to another count of channels and back clears them, and costs a CPU nothing.

use std::collections::HashMap;

use super::kernels::{LANES, MAX_RANK, Placement, is_layer, placement, sums_products};
use crate::backends::common::editor::{Editor, constant_sizes};
use crate::backends::common::on_cpu::Reason;
use crate::backends::common::site::Site;
use crate::ir::operators::{
    BatchMatMul, Binary, DepthwiseConv2d, Normalize, Pairwise, Reduce, Reshape, Unary,
};
use crate::ir::{Dim, Effect, Graph, Node, Shape, Value};

const SPOILT: Reason = "its kernel would sum a NaN from beyond the last channel";

/// What the unused lanes may hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lanes {
    Zero,
    /// From -1 to 1.
    Small,
    Finite,
    Anything,
}

struct Tracker {
    /// For each value, its lanes at a count of channels. It may drop a RESHAPE and the one that undoes it.
    known: HashMap<Value, (Lanes, Dim)>,
    /// Whether products can overflow, as they do in float16.
    is_half: bool,
    /// In a finished graph, how many nodes read each value. It drops no RESHAPE whose result has two.
    readers: Vec<u32>,
}

/// Gives a reason for each node whose operands cannot be cleared, and that the CPU must run.
pub fn clear(graph: &mut Graph, is_half: bool) -> Vec<Option<Reason>> {
    let mut tracker = Tracker { known: HashMap::new(), is_half, readers: Vec::new() };
    let (mut cleared, mut reasons) = (HashMap::new(), Vec::new());
    for mut node in std::mem::take(&mut graph.nodes) {
        let mut reason = None;
        if placement(&Site::of(graph, &node)) == Placement::Gpu {
            for slot in summed_slots(graph, &node) {
                let x = node.inputs[slot];
                if tracker.lanes(graph, x) == Lanes::Anything {
                    let editor = Editor { graph, origin: &node.origin };
                    match *cleared.entry(x).or_insert_with(|| reshaped_and_back(editor, x)) {
                        Some(clean) => node.inputs[slot] = clean,
                        None => reason = Some(SPOILT),
                    }
                }
            }
            tracker.follow(graph, &node);
        }
        reasons.resize(graph.nodes.len(), None);
        reasons.push(reason);
        graph.nodes.push(node);
    }
    reasons
}

/// The first node of a finished graph whose operands [`clear`] would have to clear.
pub fn first_spoilt(graph: &Graph) -> Option<&Node> {
    let mut tracker =
        Tracker { known: HashMap::new(), is_half: false, readers: graph.use_counts() };
    let mut claimed =
        graph.nodes.iter().filter(|it| placement(&Site::of(graph, it)) == Placement::Gpu);
    claimed.find(|node| {
        let mut summed = summed_slots(graph, node).into_iter().map(|slot| node.inputs[slot]);
        let is_spoilt = summed.any(|x| tracker.lanes(graph, x) == Lanes::Anything);
        tracker.follow(graph, node);
        is_spoilt
    })
}

/// The operands whose channels it sums.
fn summed_slots(graph: &Graph, node: &Node) -> Vec<usize> {
    let x = graph.facts(&node.inputs);
    if let Some(&BatchMatMul { adj_x, adj_y }) = node.op.get() {
        [(0, !adj_x), (1, adj_y)].into_iter().filter_map(|(slot, is)| is.then_some(slot)).collect()
    } else if node.op.is::<Reduce>() {
        let last = x[Reduce::INPUT].dims().len() as i64 - 1;
        let is_last = |axes: Vec<i64>| axes.contains(&last) || axes.contains(&-1);
        // It lays a vector out along the batch.
        Vec::from_iter((last > 0 && x[Reduce::AXES].ints().is_none_or(is_last)).then_some(0))
    } else if is_layer(&node.op) && !node.op.is::<DepthwiseConv2d>() {
        (0..x.len()).filter(|&slot| x.get(slot).is_some()).collect()
    } else {
        Vec::new()
    }
}

fn channels(graph: &Graph, value: Value) -> Dim {
    match graph.fact(value).dims() {
        [_, .., last] => *last,
        _ => Dim::Fixed(1),
    }
}

impl Tracker {
    fn lanes(&self, graph: &Graph, value: Value) -> Lanes {
        let count = channels(graph, value);
        let is_full = count.fixed().is_some_and(|count| count % LANES == 0);
        match self.known.get(&value) {
            Some(&(lanes, at)) if at == count && !is_full => lanes,
            _ => Lanes::Zero,
        }
    }

    fn follow(&mut self, graph: &Graph, node: &Node) {
        for &y in node.outputs.iter().filter(|&&y| graph.fact(y).dtype.is_float()) {
            let own = (self.of_result(graph, node, y), channels(graph, y));
            let viewed = self.known.get(&node.inputs[0]).filter(|_| {
                node.op == Reshape && self.readers.get(node.inputs[0].index()) < Some(&2)
            });
            self.known.insert(y, viewed.copied().filter(|all| all.0 > own.0).unwrap_or(own));
        }
    }

    fn of_result(&self, graph: &Graph, node: &Node, y: Value) -> Lanes {
        use Lanes::{Anything, Finite, Small, Zero};
        let is_elementwise = node.op.effect() == Effect::ELEMENTWISE;
        // A single number fills all four lanes.
        let is_spread = |x: Value| {
            let is_single = graph.fact(x).dims().last().is_none_or(|last| last.is(1));
            is_single && (graph.fact(x).tensor().is_some() || !channels(graph, y).is(1))
        };
        let of = |x| if is_elementwise && is_spread(x) { Finite } else { self.lanes(graph, x) };
        let worst = node.operands().map(of).max().unwrap_or(Zero);
        let grown = if worst == Zero || !self.is_half { worst } else { Anything };
        if let (Some(&Pairwise(kind, _)), &[left, right]) = (node.op.get(), &node.inputs[..]) {
            let is_constant = |x: Value| graph.fact(x).tensor().is_some();
            return match kind {
                _ if worst == Anything => Anything,
                Binary::Mul if of(left) == Zero || of(right) == Zero => Zero,
                Binary::Mul if is_constant(left) || is_constant(right) => worst,
                Binary::Mul if of(left) == Small || of(right) == Small => worst,
                Binary::Mul | Binary::SquaredDifference => grown,
                Binary::Div if is_spread(right) && (is_constant(right) || of(left) == Zero) => {
                    of(left)
                }
                Binary::Div | Binary::FloorDiv | Binary::FloorMod if is_spread(right) => grown,
                Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::Pow => Anything,
                _ if worst == Zero => Zero,
                _ => Finite,
            };
        }
        match node.op.get() {
            Some(Unary::Log | Unary::Rsqrt) => Anything,
            Some(Unary::Exp | Unary::Sqrt) if worst != Zero => Anything,
            Some(Unary::Square) => grown,
            _ if worst == Anything && is_elementwise => Anything,
            Some(Unary::Exp | Unary::Cos | Unary::Logistic) => Small,
            Some(Unary::Tanh | Unary::Sin) => worst.min(Small),
            Some(_) => worst,
            None if node.op == Reshape => Zero,
            None if node.op.is::<Normalize>() => Finite,
            None if sums_products(&node.op) && worst == Zero => Zero,
            None if node.op.is::<Reduce>() && !summed_slots(graph, node).is_empty() => Finite,
            // A slice or a pad can leave other elements there.
            None => worst.max(Finite),
        }
    }
}

fn reshaped_and_back(mut editor: Editor, x: Value) -> Option<Value> {
    let shape = editor.graph.fact(x).dims().to_vec();
    constant_sizes(&shape)?;
    let other = editor.reshape(x, with_other_channels(&shape)?)?;
    // It would drop both otherwise.
    editor.add_idle_reader(other);
    editor.reshape(other, shape)
}

/// A shape of rank 4 with the same elements, and another last size whatever the dynamic one is.
fn with_other_channels(shape: &[Dim]) -> Option<Shape> {
    let mut long = Vec::from_iter(shape.iter().copied().filter(|dim| !dim.is(1)));
    match (shape.last()?.fixed()?, &long[..]) {
        (1, [.., Dim::Fixed(_)]) => {}
        (1, _) => return None,
        (count, [.., Dim::Fixed(rows), _]) => {
            let merged = Dim::Fixed(rows * count);
            long.splice(long.len() - 2.., [merged]);
        }
        _ => long.push(Dim::Fixed(1)),
    }
    let ones = vec![Dim::Fixed(1); MAX_RANK.checked_sub(long.len())?];
    Some([ones, long].concat())
}
