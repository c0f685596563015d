//! Gives each tensor of a whole graph the order of axes that its producer leaves it in.
//!
//! A source that has its channels first puts a transpose on both sides of each layer. Here every operator that can
//! work in any order reads what lies before such a transpose, however many others read that too, and leaves its result
//! behind one of its own. So the transposes travel on until they meet their inverses, and stay only where the order
//! matters. The new graph is kept if it moves fewer elements.

use crate::ir::build::{Gathers, Joins, Reductions, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{
    AxisMap, Builder, Copier, Dim, Effect, Fact, Graph, Node, Tensor, Value, element_count,
    fixed_dims,
};
use crate::passes::patterns::{Patterns, constant_cuts};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;

/// What a dynamic dimension counts as.
const TYPICAL_SIZE: i64 = 64;

/// Says whether anything changed.
pub fn assign(graph: &mut Graph) -> Result<bool> {
    let mut changed = false;
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        changed |= assign(inner)?;
    }
    let is_spatial = |node: &Node| {
        let op = &node.op;
        op.is::<Conv2d>()
            || op.is::<DepthwiseConv2d>()
            || op.is::<Conv3d>()
            || op.is::<TransposeConv2d>()
            || op.is::<Pool>()
    };
    let before = cost(graph);
    if before == 0.0 || !graph.nodes.iter().any(is_spatial) {
        return Ok(changed);
    }
    let (mut b, mut copier) = Copier::with_inputs(graph)?;
    for node in &graph.nodes {
        b.origin = node.origin.clone();
        let inputs = copier.values(&mut b, &node.inputs);
        match reordered(&mut b, &Site { graph, node, inputs })? {
            Some(results) => {
                node.outputs.iter().zip(results).for_each(|(&old, new)| copier.bind(&b, old, new))
            }
            None => copier.copy(&mut b, node)?,
        }
    }
    let outputs = copier.values(&mut b, &graph.outputs);
    let mut reordered = b.finish(outputs);
    prune(&mut reordered);
    let is_better = cost(&reordered) < before;
    if is_better {
        *graph = reordered;
    }
    Ok(changed || is_better)
}

fn cost(graph: &Graph) -> f64 {
    let results = graph
        .nodes
        .iter()
        .filter(|node| node.op == Transpose)
        .map(|node| graph.fact(node.outputs[0]));
    results
        .map(|y| {
            y.dims().iter().map(|dim| dim.fixed().unwrap_or(TYPICAL_SIZE) as f64).product::<f64>()
        })
        .sum()
}

/// A node of the old graph, with its operands in the new one.
struct Site<'a> {
    graph: &'a Graph,
    node: &'a Node,
    inputs: Vec<Value>,
}

fn reordered(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let (Site { graph, node, inputs }, op) = (site, &site.node.op);
    let is_ranked = |x: &Fact| x.shape.is_some() && x.quant.is_none();
    require!(
        op.is_pure()
            && b.facts(inputs).iter().chain(graph.facts(&node.outputs).iter()).all(is_ranked)
    );
    if op.is::<FullyConnected>() {
        return flattened(b, site);
    }
    if *op == Transpose {
        return one(b.transpose(inputs[0], &need!(b.axes(inputs[1]))));
    }
    let rank = graph.fact(*need!(node.outputs.first())).dims().len();
    let is_elementwise = graph.axis_maps(node).first().is_some_and(AxisMap::is_elementwise)
        && node.outputs.len() == 1;
    if op.is::<Concat>() || is_elementwise && op.effect() == Effect::ELEMENTWISE {
        let moved = inputs
            .iter()
            .filter(|&&x| x != Value::ABSENT && b.rank(x) == rank)
            .filter_map(|&x| Some((size(b, x), b.transposed(x)?.1)));
        let (most, order) = need!(moved.rev().max_by_key(|(size, _)| *size));
        require!(
            op.is::<Concat>()
                || inputs.iter().all(|&x| b.tensor(x).is_some() || size(b, x) <= most)
        );
        let inverse = inverse_order(&order);
        let before = |&x: &Value| {
            if b.rank(x) == 0 {
                Ok(x)
            } else {
                b.with_leading_ones(x, rank).and_then(|x| b.transpose(x, &inverse))
            }
        };
        let inputs = inputs.iter().map(before).collect::<Result<Vec<_>>>()?;
        let y = match op.get() {
            Some(&Concat { axis }) => b.concat(&inputs, order[axis])?,
            None => b.push(op.clone(), &inputs)?,
        };
        return one(b.transpose(y, &order));
    }
    let (x, order) = need!(
        inputs
            .get(usize::from(op.is::<Split>()))
            .and_then(|&x| (x != Value::ABSENT).then(|| b.transposed(x))?)
    );
    if *op == ShapeOf {
        return one(b.shape_tensor(inputs[0]));
    }
    let (results, order) = need!(along_axes(b, site, x, order)?);
    results.into_iter().map(|y| b.transpose(y, &order)).collect::<Result<_>>().map(Some)
}

fn size(b: &Builder, x: Value) -> i64 {
    b.fact(x)
        .dims()
        .iter()
        .fold(1, |count, dim| count.saturating_mul(dim.fixed().unwrap_or(TYPICAL_SIZE)))
}

/// The order that is left once these axes of the untransposed tensor are gone.
fn without(order: &[usize], gone: &[usize]) -> Vec<usize> {
    order
        .iter()
        .filter(|axis| !gone.contains(axis))
        .map(|axis| axis - gone.iter().filter(|&other| other < axis).count())
        .collect()
}

/// The node's results for `x`, which its operand is a transpose of, and the order that makes them the node's.
fn along_axes(
    b: &mut Builder,
    site: &Site,
    x: Value,
    order: Vec<usize>,
) -> Result<Option<(Vec<Value>, Vec<usize>)>> {
    let (Site { graph, node, inputs }, op, inverse) = (site, &site.node.op, inverse_order(&order));
    let (mut gone, result) = (Vec::new(), graph.fact(node.outputs[0]).dims());
    let y = if *op == Reshape {
        return reshaped(b, site, x, &order);
    } else if op.is::<Split>() || op.is::<SplitV>() {
        let axis = need!(b.axes(inputs[if op.is::<Split>() { 0 } else { 2 }]))[0];
        let sizes: Option<Vec<i64>> =
            graph.facts(&node.outputs).iter().map(|y| y.dims().get(axis)?.fixed()).collect();
        return Ok(Some((b.split(x, *need!(order.get(axis)), &need!(sizes))?, order)));
    } else if *op == Pad || op.is::<MirrorPad>() {
        let amounts = need!(b.ints(inputs[1]));
        let pairs = Vec::from_iter(inverse.iter().map(|&axis| amounts.as_chunks::<2>().0[axis]));
        let border = b.constant(Tensor::from_i32s(&[order.len() as i64, 2], pairs.as_flattened()));
        b.push(op.clone(), &[&[x, border], &inputs[2..]].concat())?
    } else if let Some(&Reduce { kind, keep_dims }) = op.get() {
        let axes: Vec<_> =
            need!(need!(b.axes(inputs[1])).iter().map(|&axis| order.get(axis).copied()).collect());
        gone.extend(axes.iter().filter(|_| !keep_dims));
        b.reduce(kind, x, &axes, keep_dims)?
    } else if op.is::<ArgExtreme>() {
        gone.push(*need!(order.get(need!(b.axes(inputs[1]))[0])));
        let axis = b.int(gone[0] as i64);
        b.push(op.clone(), &[x, axis])?
    } else if let Some(&Gather { axis, batch_dims: 0 }) =
        op.get().filter(|_| result.len() == order.len())
    {
        b.gather(x, inputs[1], order[axis], 0)?
    } else if let Some(cuts) = constant_cuts(graph, node) {
        gone.extend(
            order
                .iter()
                .zip(&cuts)
                .filter(|(_, cut)| matches!(cut, Cut::Index(_)))
                .map(|(axis, _)| axis),
        );
        b.cut(x, inverse.iter().map(|&axis| cuts[axis]).collect())?
    } else {
        return Ok(None);
    };
    Ok(Some((vec![y], without(&order, &gone))))
}

/// Runs of axes, longer than 1, that hold the same elements before and after a reshape.
pub fn blocks(from: &[Dim], to: &[Dim]) -> Option<Vec<[Vec<usize>; 2]>> {
    let [mut sources, mut targets] =
        [from, to].map(|shape| Vec::from_iter((0..shape.len()).filter(|&axis| !shape[axis].is(1))));
    let (mut front, mut back) = (Vec::new(), Vec::new());
    // A dynamic size stops a walk from one end. What lies between the two walks is one block.
    for (found, is_back) in [(&mut front, false), (&mut back, true)] {
        let (mut taken, mut counts) = ([0; 2], [Dim::Fixed(1); 2]);
        loop {
            let side = usize::from(
                taken[0] > 0 && (taken[1] == 0 || counts[1].fixed() < counts[0].fixed()),
            );
            let (axes, shape) = [(&sources, from), (&targets, to)][side];
            let is_stuck = taken.iter().all(|&count| count > 0)
                && counts.iter().any(|count| count.fixed().is_none());
            let Some(&axis) = axes.get(taken[side]).filter(|_| !is_stuck) else { break };
            (taken[side], counts[side]) = (taken[side] + 1, counts[side] * shape[axis]);
            if counts[0] == counts[1] {
                let mut block = [
                    Vec::from_iter(sources.drain(..taken[0])),
                    Vec::from_iter(targets.drain(..taken[1])),
                ];
                block.iter_mut().filter(|_| is_back).for_each(|axes| axes.reverse());
                found.push(block);
                (taken, counts) = ([0; 2], [Dim::Fixed(1); 2]);
            }
        }
        sources.reverse();
        targets.reverse();
    }
    (sources.is_empty() == targets.is_empty() && !from.contains(&Dim::Fixed(0))).then_some(())?;
    front.extend((!sources.is_empty()).then_some([sources, targets]));
    Some(front.into_iter().chain(back.into_iter().rev()).collect())
}

/// Each block stays where its innermost axis lies. Only a block whose axes lie apart, or in another order, takes a transpose.
fn reshaped(
    b: &mut Builder,
    site: &Site,
    x: Value,
    order: &[usize],
) -> Result<Option<(Vec<Value>, Vec<usize>)>> {
    let (from, to) =
        (site.graph.fact(site.node.inputs[0]).dims(), site.graph.fact(site.node.outputs[0]).dims());
    let mut blocks = need!(blocks(from, to));
    blocks.sort_by_key(|[sources, _]| sources.iter().map(|&axis| order[axis]).max());
    let [sources, targets] = [0, 1]
        .map(|side| Vec::from_iter(blocks.iter().flat_map(|block| block[side].iter().copied())));
    require!(!targets.is_sorted());
    // An axis of size 1 stays in its place.
    let filled = |longer: Vec<usize>, shape: &[Dim]| {
        let mut longer = longer.into_iter();
        Vec::from_iter(
            (0..shape.len())
                .map(|axis| if shape[axis].is(1) { axis } else { longer.next().unwrap_or(axis) }),
        )
    };
    let (own, targets) = (b.shape(site.inputs[0]), filled(targets, to));
    let size = |&axis: &usize| {
        from.iter().position(|&size| size == to[axis]).map_or(to[axis].fixed().into(), |at| own[at])
    };
    let shape = Vec::from_iter(targets.iter().map(size));
    require!(shape.iter().filter(|size| matches!(size, Dim::Unknown)).count() <= 1);
    let gathered =
        b.transpose(x, &filled(sources.iter().map(|&axis| order[axis]).collect(), &b.shape(x)))?;
    Ok(Some((vec![b.reshape_to(gathered, &shape)?], inverse_order(&targets))))
}

/// ```text
/// FULLY_CONNECTED(RESHAPE(TRANSPOSE(x)), w)  =>  FULLY_CONNECTED(RESHAPE(x), w with its columns in x's order)
/// ```
fn flattened(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let (mut inputs, rows) = (site.inputs.clone(), site.inputs[0]);
    let [moved, _] = need!(b.operands_of(rows, Reshape));
    let ((x, order), weights) = (need!(b.transposed(moved)), need!(b.tensor(inputs[1])));
    let (&[units, depth], shape) = (weights.shape(), b.shape(moved)) else { return Ok(None) };
    require!(
        weights.narrow_source().is_none()
            && weights.scales().is_none()
            && b.shape(rows).last() == Some(&Dim::Fixed(depth))
    );
    let first = need!((0..shape.len()).find(|&first| element_count(&shape[first..]).is(depth)));
    require!((0..first).all(|axis| order[axis] == axis));
    let weights = weights.reshape(&[vec![units], need!(fixed_dims(&shape[first..]))].concat())?;
    let columns = inverse_order(&order).into_iter().skip(first).map(|axis| axis - first + 1);
    let weights = weights
        .transpose(&Vec::from_iter([0].into_iter().chain(columns)))?
        .reshape(&[units, depth])?;
    (inputs[0], inputs[1]) = (b.reshape_like(x, rows)?, b.constant(weights));
    one(b.push(site.node.op.clone(), &inputs))
}
