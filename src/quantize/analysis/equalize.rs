//! Equalizes the channels between two layers.
//!
//! An activation's scale is per-tensor, so a quiet channel gets few of the quantized values. The layer
//! before can make that channel louder, and the layer after takes the factor out again.

use std::collections::HashMap;

use super::layers::Layers;
use super::relations::{Handling, Relations};
use super::values::{Id, Values};
use crate::ir::interpret::address;
use crate::ir::operators::*;
use crate::ir::{AxisMap, Graph, Link, Node, Range, Reach, Value};

/// A channel that the samples leave quiet may not stay so.
const MAX_FACTOR: f32 = 16.0;

/// The values from one layer's result to the next one's input, which nothing else reads.
pub struct Chain {
    /// The matrices of the two layers.
    pub first: usize,
    pub second: usize,
    pub values: Vec<Id>,
    pub channels: usize,
}

/// The factors of each chain's channels, by the matrices and the values that they scale.
#[derive(Default)]
pub struct Equalization {
    pub outputs: HashMap<usize, Vec<f32>>,
    pub inputs: HashMap<usize, Vec<f32>>,
    /// With the new range of the value.
    pub values: HashMap<Id, (Vec<f32>, Range)>,
}

pub fn chains(values: &Values, relations: &Relations, layers: &Layers) -> Vec<Chain> {
    let mut uses = HashMap::new();
    let mut open = HashMap::<Id, Chain>::new();
    let mut chains = Vec::new();
    for (&(graph, node), &handling) in values.nodes.iter().zip(&relations.handlings) {
        let (Some(&input), &[result]) =
            (node.inputs.first().filter(|&&x| x != Value::ABSENT), &node.outputs[..])
        else {
            continue;
        };
        let is_layer = handling == Handling::Computes
            && (node.op.is::<Conv2d>()
                || node.op.is::<DepthwiseConv2d>()
                || node.op.is::<FullyConnected>());
        let matrix = is_layer
            .then(|| layers.number(values, graph, node.inputs[1]))
            .filter(|&matrix| layers.matrices[matrix].readers == 1)
            // Factors would give each channel values of its own.
            .filter(|&matrix| !layers.matrices[matrix].is_clustered);
        let width = |value| {
            graph.fact(value).dims().last().and_then(|dim| dim.fixed()).unwrap_or(0) as usize
        };
        let before = open.remove(&values.id(graph, input));
        let after = match (before, matrix) {
            (before, Some(matrix)) => {
                let fits = |chain: &Chain| {
                    node.op.is::<FullyConnected>() || width(input) == chain.channels
                };
                chains.extend(before.filter(fits).map(|chain| Chain { second: matrix, ..chain }));
                let commutes = matches!(
                    activation_mut(&mut node.op.clone()),
                    Some(Activation::None | Activation::Relu)
                );
                commutes.then(|| Chain {
                    first: matrix,
                    second: matrix,
                    values: Vec::new(),
                    channels: width(result),
                })
            }
            (Some(chain), None) if handling != Handling::Island && keeps_channels(graph, node) => {
                Some(chain).filter(|chain| {
                    if node.op == Reshape {
                        width(result) > 0 && width(result) % chain.channels == 0
                    } else {
                        width(result) == width(input)
                    }
                })
            }
            _ => None,
        };
        let uses = uses.entry(address(graph)).or_insert_with(|| graph.use_counts());
        if let Some(mut chain) =
            after.filter(|chain| uses[result.index()] == 1 && chain.channels > 1)
        {
            chain.values.push(values.id(graph, result));
            open.insert(values.id(graph, result), chain);
        }
    }
    chains
}

/// Whether scaling a channel of its operand by a positive factor scales that of its result alike.
fn keeps_channels(graph: &Graph, node: &Node) -> bool {
    let (op, x) = (&node.op, graph.facts(&node.inputs));
    let spares_channels = || {
        let is_kept =
            |map: &AxisMap| matches!(map.links(Reduce::INPUT), [.., Link::Follows(_, Reach::Same)]);
        graph.axis_maps(node).iter().any(is_kept)
    };
    match (op.get::<Pool>(), op.get::<Reduce>()) {
        (Some(pool), _) => matches!(pool.activation, Activation::None | Activation::Relu),
        (_, Some(Reduce { kind: Reduction::Mean | Reduction::Max, .. })) => spares_channels(),
        _ => {
            *op == Reshape
                || *op == Unary::Relu
                || op.is::<LeakyRelu>()
                || *op == Pad && x.len() == 2
        }
    }
}

impl Equalization {
    /// `channels` has the range of each channel of each value. A `strength` of 1 would let every
    /// channel fill the range, at the cost of the second layer's weights.
    pub fn new(
        chains: &[Chain],
        layers: &Layers,
        channels: &HashMap<Id, Vec<Range>>,
        strength: f32,
    ) -> Self {
        let mut all = Self::default();
        for chain in
            chains.iter().filter(|chain| chain.values.iter().all(|id| channels.contains_key(id)))
        {
            let ranges = &channels[&chain.values[0]];
            let whole = ranges.iter().copied().fold(Range::default(), Range::hull);
            // Each row of a depthwise filter reads one channel, so its scale makes up for any factor.
            let strength = if layers.matrices[chain.second].groups == chain.channels {
                strength.max(0.8)
            } else {
                strength
            };
            let factor = |own: &Range| {
                (whole.low / own.low)
                    .abs()
                    .min(whole.high / own.high)
                    .powf(strength)
                    .min(MAX_FACTOR)
            };
            let factors = Vec::from_iter(ranges.iter().map(factor));
            for id in &chain.values {
                let scaled =
                    channels[id].iter().zip(&factors).map(|(range, &factor)| range.times(factor));
                all.values
                    .insert(*id, (factors.clone(), scaled.fold(Range::default(), Range::hull)));
            }
            all.outputs.insert(chain.first, factors.clone());
            all.inputs.insert(chain.second, factors);
        }
        all
    }
}
