//! Undoes the forms in which we write a loop for LiteRT, so that another target can pick its own.
//!
//! - A loop that fills a list runs an inner loop on one window of the list after another. With the whole
//!   list as its window, the inner loop does all the steps at once.
//! - A list is carried at rank 4, for the GPU's DYNAMIC_UPDATE_SLICE.

use std::collections::{HashMap, HashSet};

use crate::ir::operators::{
    Binary, Concat, CountUp, DynamicUpdateSlice, Gather, Pack, Reshape, StridedSlice, While,
};
use crate::ir::{Dim, Graph, Node, Op, Value};

/// What stands for a value in the body of a loop over windows.
#[derive(Clone, Copy)]
pub enum Substitute {
    Value(Value),
    Zero,
}

struct Producers<'a> {
    graph: &'a Graph,
    nodes: Vec<Option<usize>>,
}

impl<'a> Producers<'a> {
    fn of(graph: &'a Graph) -> Self {
        Self { graph, nodes: graph.producers() }
    }

    fn node(&self, value: Value) -> Option<&'a Node> {
        Some(&self.graph.nodes[(*self.nodes.get(value.index())?)?])
    }

    fn operands<const N: usize>(&self, value: Value, op: impl Into<Op>) -> Option<[Value; N]> {
        let node = self.node(value).filter(|node| node.operands().count() == N)?;
        node.inputs[..].try_into().ok().filter(|_| node.op == op.into())
    }

    /// The tensor that `value` is a copy of, with or without leading axes of size 1.
    fn original(&self, mut value: Value) -> Value {
        while let Some(node) =
            self.node(value).filter(|node| only_new_rank(self.graph, node).is_some())
        {
            value = node.inputs[Reshape::INPUT];
        }
        value
    }

    /// The axes that were put in front of an update's corner, and the corner without them.
    fn corner(&self, corner: Value) -> (usize, Value) {
        let padded = self.operands(corner, Concat { axis: 0 }).and_then(|[zeros, rest]| {
            let zeros = self.graph.fact(zeros).ints().filter(|all| all.iter().all(|&x| x == 0))?;
            Some((zeros.len(), rest))
        });
        padded.unwrap_or((0, corner))
    }
}

/// The rank of the result, if `node` is a RESHAPE that at most adds or drops leading axes of size 1.
pub fn only_new_rank(graph: &Graph, node: &Node) -> Option<usize> {
    let (x, y) = (node.inputs.first().filter(|_| node.op == Reshape)?, node.outputs.first()?);
    let sizes = |&value: &Value| {
        let shape = graph.facts(std::slice::from_ref(&value)).get(0)?.shape.clone()?;
        Some(Vec::from_iter(shape.into_iter().skip_while(|dim| dim.is(1)).map(Dim::fixed)))
    };
    let own = sizes(x)?;
    (own == sizes(y)? && own.iter().filter(|size| size.is_none()).count() <= 1)
        .then(|| graph.fact(*y).dims().len())
}

/// Each variable that is a list with axes in front, and its rank with and without them.
pub fn padded_lists(body: &Graph) -> Vec<(usize, [usize; 2])> {
    let producers = Producers::of(body);
    let list = |(slot, (&before, &after)): (usize, (&Value, &Value))| {
        let [whole, _, corner] = producers.operands(after, DynamicUpdateSlice)?;
        let (added, dims) = (producers.corner(corner).0, body.fact(before).dims());
        let is_padded =
            added > 0 && whole == before && dims.get(..added)?.iter().all(|dim| dim.is(1));
        is_padded.then(|| (slot, [dims.len(), dims.len() - added]))
    };
    body.inputs.iter().zip(&body.outputs).enumerate().filter_map(list).collect()
}

/// If the loop goes over windows: with what its body, run once, does the work of all its iterations.
pub fn whole_window(While { cond, body }: &While) -> Option<HashMap<Value, Substitute>> {
    let outer = Producers::of(body);
    let mut nested =
        body.nodes.iter().filter(|node| node.op.subgraphs().next().is_some() || node.has_effect());
    let call = nested.next().filter(|_| nested.next().is_none())?;
    let inner: &While = call.op.get()?;
    let counts = [body.inputs.len(), call.inputs.len()];
    let fits = [
        (body.outputs.len(), inner.body.inputs.len()),
        (cond.inputs.len(), inner.body.outputs.len()),
    ]
    .into_iter()
    .all(|(of_outer, of_inner)| [of_outer, of_inner] == counts);
    if !fits
        || call.outputs.len() != counts[1]
        || inner.cond.inputs.len() != counts[1]
        || call.operands().count() != counts[1]
    {
        return None;
    }
    let is_invariant = |graph: &Graph, slot: usize| graph.inputs[slot] == graph.outputs[slot];

    // Both loops count the same steps, and the inner one stops after a window or where the outer does.
    let ([steps, limit], [place, end]) = (compared(cond)?, compared(&inner.cond)?);
    let [reach, bound] = outer.operands(call.inputs[end], Binary::Minimum.plain())?;
    let [from, _] = outer.operands(reach, Binary::Add.plain())?;
    let is_counted = [from, call.inputs[place]] == [body.inputs[steps]; 2]
        && bound == body.inputs[limit]
        && is_invariant(body, limit)
        && is_invariant(&inner.body, end)
        && reads_only_as_limit(&inner.body, end, whole_window(inner));
    let mut substitutes = HashMap::from([(call.inputs[end], Substitute::Value(bound))]);

    let slots: HashMap<Value, usize> = call.outputs.iter().copied().zip(0..).collect();
    let mut is_carried = vec![false; counts[1]];
    for slot in (0..counts[0]).filter(|&slot| !is_invariant(body, slot)) {
        let (before, after) = (body.inputs[slot], outer.original(body.outputs[slot]));
        let update = outer.operands(after, DynamicUpdateSlice);
        let own = *slots.get(&update.map_or(after, |[_, window, _]| outer.original(window)))?;
        let first = outer.original(call.inputs[own]);
        is_carried[own] = true;
        let Some([list, window, corner]) = update else {
            (first == before).then_some(())?;
            continue;
        };
        let corner = outer
            .node(outer.corner(corner).1)
            .filter(|node| node.op.is::<Pack>() || node.op == Reshape)?;
        let (start, [whole, rows]) =
            (*corner.inputs.first()?, outer.operands(first, Gather::ROWS)?);
        let is_window = outer.operands::<2>(rows, Binary::Add.plain())?.contains(&start)
            && [list, whole].map(|x| outer.original(x)) == [before; 2];
        is_window.then_some(())?;
        substitutes.extend([
            (first, Substitute::Value(whole)),
            (start, Substitute::Zero),
            (after, Substitute::Value(window)),
        ]);
    }

    // Whatever else the inner loop gets must be the same for each window, or only locate the window.
    let invariants =
        (0..counts[0]).filter(|&slot| is_invariant(body, slot)).map(|slot| body.inputs[slot]);
    let invariants = HashSet::<Value>::from_iter(invariants);
    let is_settled = |x: Value| {
        invariants.contains(&x) || substitutes.contains_key(&x) || body.fact(x).tensor().is_some()
    };
    let is_passed = |own: usize| {
        let first = call.inputs[own];
        let is_offsets = outer
            .node(first)
            .is_some_and(|node| node.op == CountUp || node.op.is::<StridedSlice>());
        let is_start = outer
            .operands::<2>(first, Binary::Add.plain())
            .is_some_and(|sides| sides.into_iter().all(is_settled));
        is_invariant(&inner.body, own) && (is_settled(first) || is_start || is_offsets)
    };
    let is_whole = is_counted
        && substitutes.len() > 1
        && (0..counts[1]).all(|own| is_carried[own] || is_passed(own));
    is_whole.then_some(substitutes)
}

/// Whether a body only passes its variable `end` on, or stops its own `windows` there.
fn reads_only_as_limit(
    body: &Graph,
    end: usize,
    windows: Option<HashMap<Value, Substitute>>,
) -> bool {
    let is_limit =
        |it: &Substitute| matches!(*it, Substitute::Value(limit) if limit == body.inputs[end]);
    let limits = windows.iter().flat_map(HashMap::values).filter(|it| is_limit(it)).count();
    body.use_counts()[body.inputs[end].index()] as usize == 1 + limits
}

/// The variables `a` and `b` of a condition that is `a < b`.
fn compared(cond: &Graph) -> Option<[usize; 2]> {
    let [a, b] = Producers::of(cond).operands(*cond.outputs.first()?, Binary::Less.plain())?;
    let slot = |value| cond.inputs.iter().position(|&input| input == value);
    Some([slot(a)?, slot(b)?])
}
