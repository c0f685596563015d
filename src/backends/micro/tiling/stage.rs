//! How one node computes a part of its result along an axis.

use std::ops::Range;

use crate::backends::common::lifetimes::bytes_of;
use crate::backends::common::site::Site;
use crate::backends::micro::arena::{Build, Layout, Needs, Sharing, own_bytes, sharing_of};
use crate::backends::micro::editor::declared;
use crate::backends::micro::faults::Convolution;
use crate::backends::micro::kernels::{MAX_RANK, kernel};
use crate::ir::operators::*;
use crate::ir::{AxisMap, DType, Dim, Fact, Graph, Link, Reach, Role, Sliding};
use crate::support::schema::BuiltinOperator as B;

/// SLICE and CONCATENATION take these on every release.
const TYPES: [DType; 4] = [DType::F32, DType::I8, DType::I16, DType::I32];

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// The same operator, on parts of its operands.
    Plain,
    /// These are given other sizes.
    Reshape,
    Pad,
    Crop,
    /// It enlarges the axis by this factor.
    Resize(i64),
    /// A window without padding of its own. Any zeros that it needs are put around the part.
    Valid(Sliding),
    /// A pool, for which zeros are no padding. It gets a part with the same padding as the whole, and the results
    /// at a cut are dropped.
    Same(Sliding),
}

/// An operand of which only a part is needed.
#[derive(Clone, Copy)]
pub struct Follower {
    pub slot: usize,
    pub axis: usize,
    pub size: i64,
    reach: Reach,
}

pub struct Stage {
    /// Its index in the graph.
    pub node: usize,
    pub axis: usize,
    pub size: i64,
    pub rule: Rule,
    /// Those of a crop.
    pub starts: Vec<i64>,
    pub followers: Vec<Follower>,
    /// Of the whole node.
    pub work: f64,
    /// What each copy of it keeps in the arena.
    pub kept: u64,
    scratch: u64,
    /// Whether each copy has only a part of the weights.
    splits_weights: bool,
    pub works_in_place: bool,
    /// By how much its padding on the other axis enlarges its operand, if it has padding at all.
    pub widening: Option<f64>,
}

impl Stage {
    pub fn of(graph: &Graph, index: usize, axis: usize, build: Build) -> Option<Self> {
        let node = &graph.nodes[index];
        let (site, maps) = (Site::of(graph, node), graph.axis_maps(node));
        let ([map], true) = (&maps[..], node.op.is_pure() && site.code != B::CUSTOM) else {
            return None;
        };
        let y = site.y.filter(|y| is_divisible(y))?;
        let size = y.dims()[axis].fixed().filter(|&size| size > 1)?;
        let mut followers = Vec::new();
        for slot in 0..node.inputs.len() {
            let follows = |(own, link): (usize, &Link)| match *link {
                Link::Follows(to, reach) if to == axis => {
                    let size = declared(&site.x[slot])[own];
                    let is_whole = reach == Reach::All || reach == Reach::Broadcast && size == 1;
                    (!is_whole).then_some(Follower { slot, axis: own, size, reach })
                }
                _ => None,
            };
            let mut found = map.links(slot).iter().enumerate().filter_map(follows);
            followers.extend(found.next());
            found.next().is_none().then_some(())?;
        }
        let is_cut = |it: &Follower| site.is_constant(it.slot) || is_divisible(&site.x[it.slot]);
        followers.iter().all(is_cut).then_some(())?;
        let (rule, needs) = (rule(&site, map, &followers, size)?, Needs::of(graph, node, build));
        let weights = node.op.weights().map(|(slot, _)| slot);
        let splits_weights = followers.iter().any(|it| Some(it.slot) == weights);
        let widening =
            Convolution::of(&site).filter(|_| matches!(rule, Rule::Valid(_))).and_then(|c| {
                let (padding, other) = (c.padding(), 2 - axis);
                let widened = c.input[other] + padding[other][0] + padding[other][1];
                (padding != [[0; 2]; 2]).then(|| widened as f64 / c.input[other] as f64)
            });
        let tensor = Layout::of(build).tensor;
        let constants = followers.iter().filter(|it| site.is_constant(it.slot)).count() as u64;
        let kept = needs.kept
            + tensor * (1 + constants)
            + if splits_weights { 0 } else { needs.per_channel }
            + widening.map_or(0, |_| own_bytes(kernel(B::PAD), build) + tensor);
        let works_in_place = match sharing_of(graph, node) {
            Sharing::Overwrites(operands, _) => !operands.is_empty(),
            _ => rule == Rule::Reshape,
        };
        let (work, scratch) = (graph.work(node).total() as f64, needs.all_scratch());
        Some(Self {
            node: index,
            axis,
            size,
            rule,
            starts: crop_starts(&site, map).filter(|_| rule == Rule::Crop).unwrap_or_default(),
            followers,
            work,
            kept,
            scratch,
            splits_weights,
            works_in_place,
            widening,
        })
    }

    /// The indices that it computes for those that are `wanted`. Only the wanted ones are right.
    pub fn computed(&self, wanted: &Range<i64>) -> Range<i64> {
        let first = &self.followers[0];
        match (self.rule, first.reach) {
            (Rule::Resize(factor), _) => {
                let read = self.read(first, wanted);
                read.start * factor..read.end * factor
            }
            (Rule::Same(Sliding { stride, .. }), _) => {
                let read = self.read(first, wanted);
                read.start / stride..(read.end + stride - 1) / stride
            }
            (_, Reach::Blocks { result, .. }) => {
                wanted.start / result * result..(wanted.end + result - 1) / result * result
            }
            _ => wanted.clone(),
        }
    }

    /// The indices of an operand that it is given for those.
    pub fn read(&self, follower: &Follower, wanted: &Range<i64>) -> Range<i64> {
        let needed = |part: Range<i64>| follower.reach.needed(part, follower.size, self.size);
        match self.rule {
            Rule::Same(Sliding { stride, .. }) => {
                let Range { start, end } = needed(wanted.clone());
                start / stride * stride..follower.size - (follower.size - end) / stride * stride
            }
            Rule::Plain => needed(self.computed(wanted)),
            _ => needed(wanted.clone()),
        }
    }

    /// The zeros that belong before and after what it reads.
    pub fn padding(&self, wanted: &Range<i64>) -> [i64; 2] {
        let first = &self.followers[0];
        let [start, end] = match (self.rule, first.reach) {
            (Rule::Valid(window), _) => {
                let start = |at: i64| at * window.stride - window.padding_at(first.size)[0];
                [start(wanted.start), start(wanted.end - 1) + window.extent()]
            }
            (Rule::Pad, Reach::Offset(offset)) => [wanted.start + offset, wanted.end + offset],
            _ => return [0; 2],
        };
        [(-start).max(0), (end - first.size).max(0)]
    }

    pub fn scratch(&self, computed: i64) -> u64 {
        match self.splits_weights {
            true => self.scratch * computed as u64 / self.size as u64,
            false => self.scratch,
        }
    }
}

fn is_divisible(fact: &Fact) -> bool {
    TYPES.contains(&fact.stored_type()) && fact.dims().len() <= MAX_RANK && bytes_of(fact) > 0
}

/// Where a slice starts on each axis, if it keeps them all and skips nothing.
fn crop_starts(site: &Site, map: &AxisMap) -> Option<Vec<i64>> {
    let start = |(axis, link): (usize, &Link)| match *link {
        Link::Follows(to, Reach::Same) if to == axis => Some(0),
        Link::Follows(to, Reach::Offset(start)) if to == axis => Some(start),
        _ => None,
    };
    site.computed_sizes().next().is_none().then_some(())?;
    map.links(0).iter().enumerate().map(start).collect()
}

/// `None` unless a part has exactly the bytes that it has in the whole.
fn rule(site: &Site, map: &AxisMap, followers: &[Follower], size: i64) -> Option<Rule> {
    let (first, others) = followers.split_first()?;
    let is_in_step = |it: &Follower| matches!(it.reach, Reach::Same | Reach::Broadcast);
    others.iter().all(is_in_step).then_some(())?;
    let factor = (size % first.size == 0).then_some(size / first.size);
    let has_sizes = (0..site.x.len()).any(|slot| site.op.role(slot) == Role::Sizes);
    match (site.code, first.reach) {
        (B::RESHAPE, Reach::Same | Reach::Blocks { .. }) => Some(Rule::Reshape),
        (B::PAD | B::PADV2, Reach::Offset(_)) => Some(Rule::Pad),
        (B::SLICE | B::STRIDED_SLICE, _) => crop_starts(site, map).map(|_| Rule::Crop),
        (B::CONV_2D | B::DEPTHWISE_CONV_2D, Reach::Window(window)) => {
            Convolution::of(site).map(|_| Rule::Valid(window))
        }
        (_, Reach::Window(window)) if let Some(pool) = site.op.get::<Pool>() => {
            let sizes = declared(&site.x[0]);
            let is_unpadded = |axis: usize| {
                let length = sizes[axis + 1];
                pool.window.sliding(axis, pool.size[axis], Dim::Fixed(length)).padding_at(length)
                    == [0; 2]
            };
            Some(if (0..2).all(is_unpadded) { Rule::Valid(window) } else { Rule::Same(window) })
        }
        // Kernels find the pixels in float32, which may be off at the far end of a long axis.
        (_, Reach::Nearest(sampling)) if !sampling.align_corners => {
            let repeats =
                |&n: &i64| (0..size).all(|at| sampling.nearest(at, first.size, size) == at / n);
            factor.filter(repeats).map(Rule::Resize)
        }
        // The integer kernel counts in 1024ths of a pixel.
        (_, Reach::Linear(sampling)) if !sampling.align_corners => {
            factor.filter(|factor| 512 % factor == 0).map(Rule::Resize)
        }
        (B::CONV_2D | B::DEPTHWISE_CONV_2D, Reach::Blocks { .. }) => Some(Rule::Plain),
        (B::DEPTH_TO_SPACE | B::SPACE_TO_DEPTH, Reach::Blocks { .. }) if first.axis < 3 => {
            Some(Rule::Plain)
        }
        _ if !is_in_step(first) => None,
        // Their sizes say nothing of this axis.
        (B::PAD | B::PADV2 | B::TRANSPOSE, _) => Some(Rule::Plain),
        (B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR, _) if first.axis == 3 => {
            Some(Rule::Plain)
        }
        _ => (!has_sizes || site.op.is::<Reduce>()).then_some(Rule::Plain),
    }
}
