//! How a node's frames follow from those of its operands.

use std::ops::Range;

use crate::fuse::recurrent::Stepped;
use crate::ir::operators::*;
use crate::ir::{Graph, Link, Node, Reach, Role, Value};

/// Block `j` of a result needs the `extent` frames of an operand from `j * stride - before` on.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub stride: i64,
    pub extent: i64,
    pub before: i64,
}

impl Span {
    const SAME: Self = Self { stride: 1, extent: 1, before: 0 };

    /// The frames that these blocks need. They may lie outside the operand.
    pub fn needed(self, blocks: &Range<i64>) -> Range<i64> {
        blocks.start * self.stride - self.before
            ..(blocks.end - 1) * self.stride - self.before + self.extent
    }

    /// The blocks that need only these frames.
    pub fn within(self, frames: &Range<i64>) -> Range<i64> {
        let first = -(-frames.start - self.before).div_euclid(self.stride);
        first..(frames.end + self.before - self.extent).div_euclid(self.stride) + 1
    }
}

/// An operand that streams.
#[derive(Clone, Copy)]
pub struct Follower {
    pub slot: usize,
    pub span: Span,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// The same operator, on fewer frames.
    Plain,
    Transpose,
    Reshape,
    Broadcast,
    Pad,
    Slice,
    /// A GATHER that cuts a signal into frames.
    Framing,
    Resize,
    /// A convolution or a pool.
    Window,
    /// A transposed convolution.
    Spread,
    /// Each pair is the operand that is a first state, and the result that is the last.
    Recurrent(Vec<[usize; 2]>),
    Cumsum,
}

pub struct Rule {
    pub kind: Kind,
    /// The frames in a block of the result.
    pub block: i64,
    pub followers: Vec<Follower>,
    /// The axis of time in each result. A last state has none.
    pub axes: Vec<Option<usize>>,
    /// The slots of constants that repeat one number along time, with that axis.
    pub constants: Vec<[usize; 2]>,
}

/// The rest of a sentence about an operator that cannot stream.
pub type Reason = &'static str;

const NEEDS_ALL: Reason = "needs the whole signal";

impl Rule {
    /// `axis_of` gives the axis of time of each value that streams. At least one operand does.
    pub fn of(
        graph: &Graph,
        node: &Node,
        axis_of: &dyn Fn(Value) -> Option<usize>,
    ) -> Result<Self, Reason> {
        let streamed =
            node.inputs.iter().enumerate().filter_map(|(slot, &x)| Some((slot, axis_of(x)?)));
        let streamed = Vec::from_iter(streamed);
        let tensors = graph.facts(&node.inputs).iter().chain(graph.facts(&node.outputs).iter());
        if !tensors.clone().all(|fact| fact.fixed_shape().is_some()) {
            return Err("has a size that is known only at run time");
        }
        if let Some(rule) = recurrent(node, &streamed).or_else(|| framing(graph, node, &streamed)) {
            return Ok(rule);
        }
        let maps = graph.axis_maps(node);
        if maps.is_empty() || !node.op.is_pure() {
            return Err(if node.op.subgraphs().next().is_some() {
                "is no plain loop over the frames"
            } else {
                NEEDS_ALL
            });
        }
        let mut rule = Self {
            kind: Kind::Plain,
            block: 1,
            followers: Vec::new(),
            axes: Vec::new(),
            constants: Vec::new(),
        };
        for (index, (map, y)) in maps.iter().zip(graph.facts(&node.outputs).iter()).enumerate() {
            let Link::Follows(time, _) = map.links(streamed[0].0)[streamed[0].1] else {
                return Err(NEEDS_ALL);
            };
            let length = y.dims()[time].fixed().unwrap_or(0);
            let mut followers = Vec::new();
            for &(slot, axis) in &streamed {
                let size = graph.fact(node.inputs[slot]).dims()[axis].fixed().unwrap_or(0);
                match map.links(slot)[axis] {
                    Link::Follows(to, reach) if to == time => {
                        let (kind, block, span) = follow(node, reach, [size, length])?;
                        (rule.kind, rule.block) = (kind, block);
                        followers.push(Follower { slot, span });
                    }
                    _ => return Err("compares each frame with all others"),
                }
            }
            for slot in
                (0..node.inputs.len()).filter(|slot| streamed.iter().all(|(own, _)| own != slot))
            {
                for (axis, link) in map.links(slot).iter().enumerate() {
                    let fact = graph.fact(node.inputs[slot]);
                    if matches!(*link, Link::Follows(to, _) if to == time)
                        && !fact.dims()[axis].is(1)
                    {
                        fact.uniform()
                            .ok_or("takes something for each frame that does not stream")?;
                        rule.constants.extend((index == 0).then_some([slot, axis]));
                    }
                }
            }
            rule.followers = followers;
            rule.axes.push(Some(time));
        }
        Ok(rule)
    }

    /// Whether it only moves elements, and so is done again instead of being kept.
    pub fn only_moves(&self) -> bool {
        matches!(
            self.kind,
            Kind::Transpose
                | Kind::Reshape
                | Kind::Broadcast
                | Kind::Pad
                | Kind::Slice
                | Kind::Framing
                | Kind::Resize
        )
    }

    pub fn has_memory(&self) -> bool {
        matches!(self.kind, Kind::Recurrent(_) | Kind::Cumsum)
    }

    /// The blocks that hold these frames of the result.
    pub fn blocks(&self, frames: &Range<i64>) -> Range<i64> {
        frames.start.div_euclid(self.block)..-(-frames.end).div_euclid(self.block)
    }
}

/// The kind, the block and the span for one operand, given its length and the result's.
fn follow(
    node: &Node,
    reach: Reach,
    [size, length]: [i64; 2],
) -> Result<(Kind, i64, Span), Reason> {
    let op = &node.op;
    let is_resize = op.is::<ResizeNearest>();
    let (block, span) = match reach {
        Reach::Same | Reach::Broadcast if size == length => (1, Span::SAME),
        Reach::Offset(offset) if *op == Pad || is_slice(node) => {
            (1, Span { before: -offset, ..Span::SAME })
        }
        Reach::Window(window) if window.stride > 0 && (has_window(node) || is_slice(node)) => (
            1,
            Span {
                stride: window.stride,
                extent: window.extent(),
                before: window.padding_at(size)[0],
            },
        ),
        Reach::Blocks { result, operand }
            if *op == Reshape || op.is::<DepthToSpace>() || op.is::<SpaceToDepth>() =>
        {
            (result, Span { stride: operand, extent: operand, before: 0 })
        }
        Reach::Spread(window) if op.is::<TransposeConv2d>() => {
            let (stride, padding) = (window.stride, window.padding_at(length)[0]);
            let before = -(padding - window.extent() + stride).div_euclid(stride);
            (
                stride,
                Span {
                    stride: 1,
                    extent: before + (padding + stride - 1).div_euclid(stride) + 1,
                    before,
                },
            )
        }
        Reach::Nearest(sampling) if !sampling.align_corners && length % size == 0 => {
            let repeats = |at| sampling.nearest(at, size, length) == at / (length / size);
            (0..length).all(repeats).then_some((length / size, Span::SAME)).ok_or(NEEDS_ALL)?
        }
        Reach::Past if op.get().is_some_and(|sum: &Cumsum| !sum.exclusive) => (1, Span::SAME),
        Reach::Future => return Err("needs the whole future"),
        Reach::Window(window) if window.stride < 0 => {
            return Err("runs backwards, and so needs the whole future");
        }
        Reach::Mirrored { .. } | Reach::Linear(_) | Reach::Offset(_) => {
            return Err("has no streaming form along time");
        }
        _ => return Err(NEEDS_ALL),
    };
    let has_sizes = (0..node.inputs.len()).any(|slot| op.role(slot) == Role::Sizes);
    // Their sizes say nothing of an axis that they leave as it is.
    let ignores_length = op.is::<Reduce>()
        || op.is::<ArgExtreme>()
        || op.is::<Split>()
        || op.is::<SplitV>()
        || op.is::<MirrorPad>()
        || op.is::<OneHot>()
        || op.is::<Cumsum>()
        || *op == Rfft2d
        || *op == Tile
        || *op == TopK;
    let kind = match () {
        () if reach == Reach::Past => Kind::Cumsum,
        () if *op == Transpose => Kind::Transpose,
        () if *op == Reshape => Kind::Reshape,
        () if *op == BroadcastTo => Kind::Broadcast,
        () if *op == Pad => Kind::Pad,
        () if is_slice(node) => Kind::Slice,
        () if is_resize && matches!(reach, Reach::Nearest(_)) => Kind::Resize,
        () if matches!(reach, Reach::Window(_)) => Kind::Window,
        () if matches!(reach, Reach::Spread(_)) => Kind::Spread,
        () if !has_sizes || ignores_length => Kind::Plain,
        () => return Err("has no streaming form"),
    };
    Ok((kind, block, span))
}

fn is_slice(node: &Node) -> bool {
    node.op == Slice || node.op.is::<StridedSlice>()
}

fn has_window(node: &Node) -> bool {
    let op = &node.op;
    op.is::<Conv2d>() || op.is::<DepthwiseConv2d>() || op.is::<Conv3d>() || op.is::<Pool>()
}

fn recurrent(node: &Node, streamed: &[(usize, usize)]) -> Option<Rule> {
    let lstm = node.op.get().map(|it: &Recurrent<Lstm>| (it.kernel.steps(), Lstm::STATES));
    let layer = lstm.or(node.op.get().map(|it: &Recurrent<Rnn>| (it.kernel.steps(), Rnn::STATES)));
    let (time, sequences, states): (usize, usize, Vec<usize>) =
        match (layer, node.op.get::<Stepped>()) {
            (Some((steps, states)), _) => (steps.time_axis(), 1, states.to_vec()),
            (_, Some(scan)) => (0, scan.sequences, scan.states().collect()),
            _ => return None,
        };
    streamed.iter().copied().eq((0..sequences).map(|slot| (slot, time))).then_some(())?;
    let results = node.outputs.len() - states.len();
    Some(Rule {
        kind: Kind::Recurrent(states.into_iter().zip(results..).map(Into::into).collect()),
        block: 1,
        followers: (0..sequences).map(|slot| Follower { slot, span: Span::SAME }).collect(),
        axes: (0..node.outputs.len()).map(|index| (index < results).then_some(time)).collect(),
        constants: Vec::new(),
    })
    .filter(|_| results > 0)
}

/// Each row of the indices counts up, from a start that moves on evenly.
fn framing(graph: &Graph, node: &Node, streamed: &[(usize, usize)]) -> Option<Rule> {
    let &Gather { axis, batch_dims: 0 } = node.op.get()? else { return None };
    let indices = graph
        .fact(node.inputs[Gather::INDICES])
        .tensor()
        .filter(|_| streamed == [(Gather::INPUT, axis)])?;
    let &[(2..), extent @ (1..)] = indices.shape() else { return None };
    let indices = indices.ints().ok()?;
    let (first, stride) = (indices[0], indices[extent as usize] - indices[0]);
    let is_even =
        (0..).zip(&indices).all(|(at, &index)| index == first + at / extent * stride + at % extent);
    (is_even && stride > 0 && first >= 0).then(|| Rule {
        kind: Kind::Framing,
        block: 1,
        followers: vec![Follower {
            slot: Gather::INPUT,
            span: Span { stride, extent, before: -first },
        }],
        axes: vec![Some(axis)],
        constants: Vec::new(),
    })
}
