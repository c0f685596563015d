//! What a slice or a gather reads of each axis.

use std::ops::Range;

use crate::ir::build::{Arithmetic, Fills, Gathers, Reshapes, Slices};
use crate::ir::operators::{Bound, Cut, Gather, GatherNd, Slice};
use crate::ir::{Builder, Dim, Graph, Node, Value, element_count};
use crate::passes::patterns::constant_cuts;
use crate::support::diagnostic::Result;

/// For each axis, its indices, or `None` for all.
pub type Part = Vec<Option<Span>>;

#[derive(Clone, PartialEq)]
pub enum Span {
    /// Of a dynamic axis it is one index, which may count from the back.
    Range(Range<i64>),
    Pick(Pick),
}

/// Indices that a tensor gives.
#[derive(Clone, Copy, PartialEq)]
pub struct Pick {
    pub source: Value,
    count: i64,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    List,
    /// Each entry of the batch, on axis 0, has its own list.
    Batched,
    /// The last of some coordinates.
    Coordinates,
    /// They follow one another from this element of a corner on.
    From(usize),
}

impl Span {
    pub fn count(&self) -> i64 {
        match self {
            Self::Range(range) => range.end - range.start,
            Self::Pick(pick) => pick.count,
        }
    }

    pub fn range(&self) -> Option<Range<i64>> {
        if let Self::Range(range) = self { Some(range.clone()) } else { None }
    }

    /// One that holds both, on an axis of this `size`.
    pub fn hull(self, other: Self, size: Dim) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        let (one, other) = self.range().zip(other.range()).filter(|_| size.fixed().is_some())?;
        Some(Self::Range(one.start.min(other.start)..one.end.max(other.end)))
    }
}

/// How much of an axis of this `size` it is.
pub fn share(span: Option<&Span>, size: Dim) -> f64 {
    span.map_or(1.0, |span| match size.fixed() {
        Some(size) => span.count() as f64 / size as f64,
        None => f64::from(span.count() > 1),
    })
}

impl Pick {
    pub fn is_batched(self) -> bool {
        self.layout == Layout::Batched
    }

    /// Takes these indices of `x`. `source` stands for the pick's own in the new graph.
    pub fn gather(self, b: &mut Builder, x: Value, axis: usize, source: Value) -> Result<Value> {
        let count = Dim::Fixed(self.count);
        let indices = match self.layout {
            Layout::List => b.reshape_to(source, &[count])?,
            Layout::Batched => b.reshape_to(source, &[b.shape(source)[0], count])?,
            Layout::Coordinates => b
                .index_axis(source, b.rank(source) - 1, -1)
                .and_then(|last| b.reshape_to(last, &[count]))?,
            Layout::From(element) => {
                let (first, count) = (b.index_axis(source, 0, element as i64)?, b.int(self.count));
                b.iota(count).and_then(|offsets| b.add(offsets, first))?
            }
        };
        b.gather(x, indices, axis, self.is_batched().into())
    }
}

/// How a node takes a part of its first operand.
pub enum Reading {
    Cuts(Vec<Cut>),
    Picks(usize, Pick),
}

impl Reading {
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        if let Some(cuts) = constant_cuts(graph, node) {
            return Some(Self::Cuts(cuts));
        }
        (node.op.is::<Gather>() || node.op == GatherNd || node.op == Slice).then_some(())?;
        let source = node.inputs[1];
        let [sizes, indices, result] =
            [node.inputs[0], source, node.outputs[0]].map(|x| graph.fact(x).shape.as_ref());
        let (sizes, indices, result) = (sizes?, indices?, result?);
        let (axis, counted, layout) = match node.op.get() {
            Some(&Gather { axis, batch_dims })
                if sizes[..batch_dims].iter().all(|size| size.is(1)) =>
            {
                (axis, &indices[..], Layout::List)
            }
            Some(&Gather { axis, batch_dims: 1 }) => (axis, &indices[1..], Layout::Batched),
            None if node.op == GatherNd => {
                let (depth, counted) = indices.split_last()?;
                let axis = usize::try_from(depth.fixed()? - 1).ok()?;
                sizes[..axis].iter().all(|size| size.is(1)).then_some((
                    axis,
                    counted,
                    Layout::Coordinates,
                ))?
            }
            None => {
                let axis = (0..sizes.len()).find(|&axis| sizes[axis] != result[axis])?;
                (sizes[axis + 1..] == result[axis + 1..]).then_some((
                    axis,
                    &result[axis..=axis],
                    Layout::From(axis),
                ))?
            }
            _ => return None,
        };
        let count = element_count(counted).fixed().filter(|&count| count > 0)?;
        Some(Self::Picks(axis, Pick { source, count, layout }))
    }

    /// Of an operand that has these `sizes`.
    pub fn part(&self, sizes: &[Dim]) -> Part {
        let span = |(axis, &size)| match self {
            Self::Cuts(cuts) => range_of(cuts[axis], size).map(Span::Range),
            Self::Picks(picked, pick) => (axis == *picked).then_some(Span::Pick(*pick)),
        };
        sizes.iter().enumerate().map(span).collect()
    }
}

pub fn range_of(cut: Cut, size: Dim) -> Option<Range<i64>> {
    match (cut, size.fixed()) {
        (Cut::Index(Bound::Constant(index)), size) => {
            Some(size.map_or(index, |size| index.rem_euclid(size.max(1)))).map(|at| at..at + 1)
        }
        (_, Some(size)) => cut
            .stride(size)
            .filter(|it| it.step == 1 && it.count > 0)
            .map(|it| it.start..it.start + it.count),
        _ => None,
    }
}
