//! Which part of its operands a part of an operator's result needs.
//!
//! Each axis of each operand has one [`Link`]: the axis of the result that it follows, and how. A box of the
//! result then needs a box of each operand. A map may name more than is read, but never less. It speaks only
//! of elements: an operand's sizes may matter although none of its elements does.

use std::ops::Range;

use super::{Dim, Fact, Operands, Sampling};

/// The links for one result.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisMap {
    rank: usize,
    /// By operand, and then by its axis. An absent operand has no axes.
    operands: Vec<Vec<Link>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// It follows this axis of the result.
    Follows(usize, Reach),
    /// The result lacks the axis, and needs this one index of it.
    At(i64),
    /// The result needs all of the axis, and has none in its place.
    All,
}

/// What index `i` on an axis of the result needs of the operand's axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Index `i`.
    Same,
    /// Index 0 if the operand's size is 1, and else `i`.
    Broadcast,
    /// Index `i + offset`, if the operand has it.
    Offset(i64),
    /// Like an offset, where an index past an end is mirrored back.
    Mirrored {
        offset: i64,
        repeats_edge: bool,
    },
    /// Those under the window's `i`th position.
    Window(Sliding),
    /// The positions at which the window, sliding over the result, covers `i`.
    Spread(Sliding),
    /// Each run of so many indices of the `result` needs its run of so many of the `operand`.
    Blocks {
        result: i64,
        operand: i64,
    },
    /// The pixel that a resize repeats.
    Nearest(Sampling),
    /// The two pixels that a resize blends.
    Linear(Sampling),
    /// Index `i` and all before it.
    Past,
    /// Index `i` and all after it.
    Future,
    All,
}

/// At position `i`, it covers `i * stride - padding[0] + k * dilation` for each `k` below `size`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sliding {
    pub size: i64,
    /// Negative for a slice that runs backwards.
    pub stride: i64,
    pub dilation: i64,
    /// Before and after the axis; a negative amount crops. `None` is SAME, where a dynamic size decides it.
    pub padding: Option<[i64; 2]>,
}

impl Sliding {
    /// How many elements it spans.
    pub fn extent(self) -> i64 {
        (self.size - 1) * self.dilation + 1
    }

    /// Its padding on an axis of this size.
    pub fn padding_at(self, size: i64) -> [i64; 2] {
        self.padding.unwrap_or_else(|| {
            let last = (size - 1).div_euclid(self.stride) * self.stride;
            let total = (last + self.extent() - size).max(0);
            [total / 2, total - total / 2]
        })
    }
}

impl Reach {
    /// The operand's indices that a `part` of the result's needs, given the sizes of the two axes.
    /// The part is not empty. What it needs may be.
    pub fn needed(self, part: Range<i64>, operand: i64, result: i64) -> Range<i64> {
        let (first, last) = (part.start, part.end - 1);
        let [low, high] = match self {
            Self::Broadcast if operand == 1 => [0, 0],
            Self::Same | Self::Broadcast => [first, last],
            Self::Offset(offset) => [first + offset, last + offset],
            Self::Mirrored { offset, repeats_edge } => {
                let (first, last, edge) = (first + offset, last + offset, i64::from(repeats_edge));
                [first.min(2 * operand - 2 + edge - last), last.max(-first - edge)]
            }
            Self::Window(window) => {
                let [a, b] =
                    [first, last].map(|at| at * window.stride - window.padding_at(operand)[0]);
                [a.min(b), a.max(b) + window.extent() - 1]
            }
            Self::Spread(window) => {
                let [first, last] = [first, last].map(|at| at + window.padding_at(result)[0]);
                [first - window.extent() + window.stride, last]
                    .map(|at| at.div_euclid(window.stride))
            }
            Self::Blocks { result, operand } => {
                [first / result * operand, (last / result + 1) * operand - 1]
            }
            Self::Nearest(sampling) => {
                [first, last].map(|at| sampling.nearest(at, operand, result))
            }
            Self::Linear(sampling) => {
                let pixels = |at| sampling.neighbours(at, operand, result).0;
                [pixels(first)[0], pixels(last)[1]]
            }
            Self::Past => [0, last],
            Self::Future => [first, operand - 1],
            Self::All => [0, operand - 1],
        };
        let start = low.clamp(0, operand);
        start..(high + 1).clamp(start, operand)
    }
}

impl AxisMap {
    /// A map by which `y` needs all of each operand.
    pub fn new(x: Operands<Fact>, y: &Fact) -> Self {
        let links = |slot| vec![Link::All; x.get(slot).map_or(0, |fact| fact.dims().len())];
        Self { rank: y.dims().len(), operands: (0..x.len()).map(links).collect() }
    }

    /// The one map of an operator that broadcasts its operands and treats all positions alike.
    pub fn elementwise(x: Operands<Fact>, y: &[Fact]) -> Vec<Self> {
        let join = |map: Self, slot| map.broadcast(slot, x[slot].dims(), y[0].dims());
        vec![(0..x.len()).fold(Self::new(x, &y[0]), join)]
    }

    /// The maps of an operator whose results each need all of each operand.
    pub fn global(x: Operands<Fact>, y: &[Fact]) -> Vec<Self> {
        y.iter().map(|result| Self::new(x, result)).collect()
    }

    /// A map by which `y` has the axes of the operand in `slot`, one to one but for `axis`.
    pub fn along(x: Operands<Fact>, y: &Fact, slot: usize, axis: usize, reach: Reach) -> Self {
        Self::new(x, y).each(slot, |own| if own == axis { reach } else { Reach::Same })
    }

    /// Links each axis of an operand to the result's axis of the same number.
    pub fn each(mut self, slot: usize, reach: impl Fn(usize) -> Reach) -> Self {
        let links = self.operands[slot].iter_mut().enumerate();
        links.for_each(|(axis, link)| *link = Link::Follows(axis, reach(axis)));
        self
    }

    /// Links an `axis` of the operand in `slot`, unless that is absent.
    pub fn with(mut self, slot: usize, axis: usize, link: Link) -> Self {
        if let Some(links) = self.operands.get_mut(slot).filter(|links| !links.is_empty()) {
            links[axis] = link;
        }
        self
    }

    pub fn link(self, slot: usize, axis: usize, result_axis: usize, reach: Reach) -> Self {
        self.with(slot, axis, Link::Follows(result_axis, reach))
    }

    /// Links the operand's `axes` one to one with the result's, from axis `first` on.
    pub fn same(self, slot: usize, axes: impl IntoIterator<Item = usize>, first: usize) -> Self {
        axes.into_iter()
            .zip(first..)
            .fold(self, |map, (axis, to)| map.link(slot, axis, to, Reach::Same))
    }

    /// Links the first axes of an operand, with the sizes `from`, to the first of the result, to whose sizes they broadcast.
    pub fn broadcast(self, slot: usize, from: &[Dim], to: &[Dim]) -> Self {
        (0..from.len()).zip(to.len() - from.len()..).fold(self, |map, (axis, target)| {
            map.link(
                slot,
                axis,
                target,
                if from[axis] == to[target] { Reach::Same } else { Reach::Broadcast },
            )
        })
    }

    /// The link of each axis of the operand in `slot`.
    pub fn links(&self, slot: usize) -> &[Link] {
        &self.operands[slot]
    }

    /// Whether each element of the result needs only the one in its place in each broadcast operand.
    pub fn is_elementwise(&self) -> bool {
        let is_in_place = |(link, axis): (&Link, usize)| matches!(*link, Link::Follows(to, Reach::Same | Reach::Broadcast) if to == axis);
        self.operands.iter().all(|links| {
            links.len() <= self.rank && links.iter().zip(self.rank - links.len()..).all(is_in_place)
        })
    }

    /// The box of the operand in `slot` that a `part` of the result needs, given the actual shapes of the two.
    pub fn needed(
        &self,
        slot: usize,
        part: &[Range<i64>],
        operand: &[i64],
        result: &[i64],
    ) -> Vec<Range<i64>> {
        let range = |(link, &size): (&Link, &i64)| match *link {
            Link::Follows(axis, reach) => reach.needed(part[axis].clone(), size, result[axis]),
            Link::At(index) => index..index + 1,
            Link::All => 0..size,
        };
        self.links(slot).iter().zip(operand).map(range).collect()
    }
}
