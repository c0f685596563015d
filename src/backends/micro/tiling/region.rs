//! A run of nodes that is computed one tile after the other, and an estimate of what that takes.
//!
//! Only the last node's result is read outside the run. A tile is a range of one of its axes: rows for a strip,
//! or the last axis for a group of channels. Rows that two tiles need are computed twice.

use std::ops::Range;
use std::rc::Rc;

use super::stage::{Rule, Stage};
use crate::backends::common::lifetimes::{ALIGNMENT, bytes_of};
use crate::backends::micro::arena::{Build, Layout, own_bytes};
use crate::backends::micro::editor::declared;
use crate::backends::micro::kernels::kernel;
use crate::ir::{Graph, Value};
use crate::support::schema::BuiltinOperator as B;

const MAX_TILES: usize = 96;

/// What is known of the graph around the regions.
pub struct Context<'a> {
    pub graph: &'a Graph,
    pub build: Build,
    /// For each value, the index of its last reader, or more than any for an output.
    pub last_uses: Vec<usize>,
    /// For each node, the bytes of the tensors that outlive it.
    pub left: Vec<u64>,
}

/// A tensor that is cut along an axis.
#[derive(Clone)]
pub struct Slab {
    pub value: Value,
    pub axis: usize,
    size: i64,
    /// Of one index of the axis.
    bytes: u64,
    elements: f64,
    /// Whether a part of it can lie in its place in the whole.
    is_contiguous: bool,
    pub source: Source,
    /// The step that reads it last.
    last_reader: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Computed,
    Constant,
    /// It is given, and what a tile is done with is free again.
    Consumed,
    /// It is given, and stays whole.
    Kept,
}

#[derive(Clone)]
pub struct Step {
    pub stage: Rc<Stage>,
    /// The slabs of its result, and of its followers.
    pub result: usize,
    pub operands: Vec<usize>,
}

#[derive(Clone)]
pub struct Region {
    /// From the last node to the first.
    pub steps: Vec<Step>,
    /// The first is the region's result.
    pub slabs: Vec<Slab>,
    /// The computed operands that each tile needs all of.
    wholes: Vec<Value>,
    /// The bytes that live throughout, and those of them that outlive the region.
    resident: u64,
    outliving: u64,
    /// What each tile keeps in the arena.
    kept: u64,
}

/// A way to cut a region.
#[derive(Clone)]
pub struct Tiles {
    /// Where each ends.
    pub ends: Vec<i64>,
    pub peak: u64,
    /// Beyond those of the region as it is.
    pub kept: u64,
    pub work: f64,
}

/// Room for the figures of one tile.
#[derive(Default)]
pub struct Tile {
    /// For each slab, the indices that are needed.
    pub wanted: Vec<Range<i64>>,
    held: Vec<u64>,
}

impl Slab {
    fn new(cx: &Context, value: Value, axis: usize, last_reader: usize) -> Self {
        let (fact, sizes) = (cx.graph.fact(value), declared(cx.graph.fact(value)));
        Self {
            value,
            axis,
            size: sizes[axis],
            bytes: bytes_of(fact) / sizes[axis] as u64,
            elements: (sizes.iter().product::<i64>() / sizes[axis]) as f64,
            is_contiguous: sizes[..axis].iter().all(|&size| size == 1),
            source: Source::Computed,
            last_reader,
        }
    }

    fn is_aligned(&self) -> bool {
        self.is_contiguous && self.bytes.is_multiple_of(ALIGNMENT)
    }
}

impl Region {
    /// That of one node.
    pub fn new(cx: &Context, stage: Rc<Stage>) -> Self {
        let y = cx.graph.nodes[stage.node].outputs[0];
        let outliving = cx.left[stage.node].saturating_sub(bytes_of(cx.graph.fact(y)));
        let (slabs, wholes) = (vec![Slab::new(cx, y, stage.axis, usize::MAX)], Vec::new());
        let mut region = Self { steps: Vec::new(), slabs, wholes, resident: 0, outliving, kept: 0 };
        region.add(cx, stage, 0);
        region
    }

    pub fn nodes(&self) -> Range<usize> {
        let end = self.steps[0].stage.node + 1;
        end - self.steps.len()..end
    }

    /// Takes in the node before it, if that can be tiled with the others. `stage` gives that of a node and an axis.
    pub fn extend(
        &mut self,
        cx: &Context,
        stage: &mut impl FnMut(usize, usize) -> Option<Rc<Stage>>,
    ) -> Option<()> {
        let (nodes, index) = (self.nodes(), self.nodes().start.checked_sub(1)?);
        let &[y] = &cx.graph.nodes[index].outputs[..] else { return None };
        let mut slabs = (0..self.slabs.len()).filter(|&at| self.slabs[at].value == y);
        let (slab, None) = (slabs.next()?, slabs.next()) else { return None };
        (cx.last_uses[y.index()] < nodes.end && !self.wholes.contains(&y)).then_some(())?;
        self.add(cx, stage(index, self.slabs[slab].axis)?, slab);
        Some(())
    }

    fn add(&mut self, cx: &Context, stage: Rc<Stage>, result: usize) {
        let (node, step) = (&cx.graph.nodes[stage.node], self.steps.len());
        let end = self.steps.first().map_or(stage.node, |last| last.stage.node) + 1;
        let (ends, bytes) =
            (|x: Value| cx.last_uses[x.index()] < end, |x: Value| bytes_of(cx.graph.fact(x)));
        self.slabs[result].source = Source::Computed;
        let mut operands = Vec::new();
        for (slot, &x) in node.inputs.iter().enumerate().filter(|(_, x)| **x != Value::ABSENT) {
            let is_constant = cx.graph.fact(x).tensor().is_some();
            let Some(follower) = stage.followers.iter().find(|it| it.slot == slot) else {
                self.wholes.extend((!is_constant && !self.wholes.contains(&x)).then_some(x));
                continue;
            };
            let known = self.slabs.iter().position(|it| (it.value, it.axis) == (x, follower.axis));
            operands.push(known.unwrap_or_else(|| {
                let slab = Slab::new(cx, x, follower.axis, step);
                let source = match () {
                    () if is_constant => Source::Constant,
                    () if ends(x) && slab.is_aligned() => Source::Consumed,
                    () => Source::Kept,
                };
                self.slabs.push(Slab { source, ..slab });
                self.slabs.len() - 1
            }));
        }
        self.steps.push(Step { stage, result, operands });
        let kept = self.slabs.iter().filter(|it| it.source == Source::Kept).map(|it| it.value);
        let staying = kept.chain(self.wholes.iter().copied()).filter(|&x| ends(x));
        self.resident = self.outliving + staying.map(bytes).sum::<u64>();
        let given =
            self.slabs.iter().filter(|it| matches!(it.source, Source::Kept | Source::Consumed));
        let code = if cx.build == Build::Reference { B::SLICE } else { B::STRIDED_SLICE };
        let slice = own_bytes(kernel(code), cx.build) + 3 * Layout::of(cx.build).tensor;
        // A second reader mostly wants other rows than the first.
        let reads = self.steps.iter().map(|it| it.operands.len()).sum::<usize>();
        let slices = given.count() + reads + 1 - self.slabs.len();
        self.kept = self.steps.iter().map(|it| it.stage.kept).sum::<u64>() + slices as u64 * slice;
    }

    /// Finds what a `part` of the result needs of each slab. `None` if some node would read only padding.
    pub fn trace(&self, part: Range<i64>, tile: &mut Tile) -> Option<()> {
        tile.wanted.clear();
        tile.wanted.resize(self.slabs.len(), 0..0);
        tile.wanted[0] = part;
        for Step { stage, result, operands } in &self.steps {
            let wanted = tile.wanted[*result].clone();
            for (follower, &slab) in stage.followers.iter().zip(operands) {
                let (read, known) = (stage.read(follower, &wanted), &mut tile.wanted[slab]);
                (!read.is_empty()).then_some(())?;
                *known = match known.is_empty() {
                    true => read,
                    false => known.start.min(read.start)..known.end.max(read.end),
                };
            }
        }
        Some(())
    }

    /// The most bytes that live while a `part` is computed, and its work.
    fn cost(&self, part: Range<i64>, tile: &mut Tile) -> Option<(u64, f64)> {
        self.trace(part.clone(), tile)?;
        let (whole, mut work) = (&self.slabs[0], 0.0);
        let mut live = self.resident + whole.bytes * part.start as u64;
        tile.held.clear();
        for (slab, wanted) in self.slabs.iter().zip(&tile.wanted) {
            let count = match slab.source {
                Source::Consumed => {
                    let done = match part.end == whole.size {
                        true => slab.size,
                        false => wanted.start + (part.end - part.start) * slab.size / whole.size,
                    };
                    live += slab.bytes * (slab.size - done.min(wanted.end)) as u64;
                    done.min(wanted.end) - wanted.start
                }
                Source::Kept if !slab.is_aligned() => wanted.end - wanted.start,
                _ => 0,
            };
            if matches!(slab.source, Source::Consumed | Source::Kept) {
                work += slab.elements * (wanted.end - wanted.start) as f64;
            }
            tile.held.push(slab.bytes * count as u64);
            live += slab.bytes * count as u64;
        }
        let mut peak = 0;
        for (index, Step { stage, result, operands }) in self.steps.iter().enumerate().rev() {
            let (wanted, first) = (&tile.wanted[*result], &self.slabs[operands[0]]);
            let computed = stage.computed(wanted);
            let written = self.slabs[*result].bytes * (computed.end - computed.start) as u64;
            work += stage.work * (computed.end - computed.start) as f64 / stage.size as f64;
            let (mut freed, mut reusable) = (0, 0);
            for &slab in operands.iter().filter(|&&slab| self.slabs[slab].last_reader == index) {
                let held = std::mem::take(&mut tile.held[slab]);
                let is_own =
                    self.slabs[slab].source != Source::Consumed || stage.rule == Rule::Reshape;
                (freed, reusable) = (freed + held, reusable.max(if is_own { held } else { 0 }));
            }
            // A PAD in place needs a row to spare.
            let beside_row = |bytes: u64| match first.axis {
                1 => bytes.saturating_sub(first.bytes),
                _ => 0,
            };
            let extra = match (stage.widening, stage.rule) {
                (Some(widening), _) => {
                    let (read, [before, after]) =
                        (stage.read(&stage.followers[0], wanted), stage.padding(wanted));
                    let count = (read.end - read.start + before + after) as f64 * widening;
                    let padded = (first.bytes as f64 * count) as u64;
                    work += first.elements * count;
                    padded
                        .saturating_sub(beside_row(reusable))
                        .max((padded + written).saturating_sub(freed))
                }
                (None, Rule::Pad) if stage.works_in_place => {
                    written.saturating_sub(beside_row(reusable))
                }
                _ if stage.works_in_place => written.saturating_sub(reusable),
                _ => written,
            };
            peak = peak.max(live + extra + stage.scratch(computed.end - computed.start));
            (live, tile.held[*result]) = (live + written - freed, written);
        }
        Some((peak, work))
    }

    /// Tiles start at multiples of this, so that they lie in their places in the result, or suit vector instructions.
    fn unit(&self) -> i64 {
        let Slab { size, bytes, is_contiguous, .. } = self.slabs[0];
        let unit = match is_contiguous {
            true => (ALIGNMENT >> bytes.trailing_zeros().min(ALIGNMENT.trailing_zeros())) as i64,
            false if size % 8 == 0 && size > 8 => 8,
            false => 1 << size.trailing_zeros().min(2),
        };
        if unit < size { unit } else { 1 }
    }

    /// The tiles that end at `ends`, or their mirror images, which go from the last index to the first.
    pub fn parts(&self, ends: &[i64], is_backward: bool) -> Vec<Range<i64>> {
        let (size, unit) = (self.slabs[0].size, self.unit());
        let mirrored = |at: i64| if at == 0 { size } else { (size - at) / unit * unit };
        let parts = [0].iter().chain(ends).zip(ends).map(|(&start, &end)| match is_backward {
            true => mirrored(end)..mirrored(start),
            false => start..end,
        });
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// The fewest tiles that each need at most `limit` bytes, if that takes two or more.
    pub fn tiles(&self, limit: u64, tile: &mut Tile) -> Option<Tiles> {
        let (whole, unit) = (&self.slabs[0], self.unit());
        let joins_in_place =
            whole.is_contiguous && (whole.bytes * unit as u64).is_multiple_of(ALIGNMENT);
        let joining = whole.bytes * whole.size as u64 * if joins_in_place { 1 } else { 2 };
        let own = self.steps.iter().map(|step| step.stage.work).sum::<f64>();
        let work = whole.elements * whole.size as f64 - own;
        let mut tiles = Tiles { ends: Vec::new(), peak: self.outliving + joining, kept: 0, work };
        let (mut start, mut guess) = (0, 1);
        while start < whole.size {
            (tiles.peak <= limit && tiles.ends.len() < MAX_TILES).then_some(())?;
            let end = |units: i64| whole.size.min(start + units * unit);
            let most = (whole.size - start + unit - 1) / unit - i64::from(start == 0);
            // The most units that are known to fit, with their cost, and the fewest that are known not to.
            let (mut fitting, mut too_many, mut next, mut stride) =
                (None, most + 1, guess.min(most), 1);
            loop {
                match self.cost(start..end(next), tile) {
                    Some(cost) if cost.0 <= limit => fitting = Some((next, cost)),
                    _ => too_many = next,
                }
                let low = fitting.map_or(0, |(units, _)| units);
                if too_many - low <= 1 {
                    break;
                }
                // Neighbours have about the same size, so it gallops from the last one's.
                let middle = (low + too_many) / 2;
                next = if low == next {
                    middle.min(low + stride)
                } else {
                    middle.max(too_many - stride)
                };
                stride *= 2;
            }
            let (units, (peak, work)) = fitting?;
            (tiles.peak, tiles.work) = (tiles.peak.max(peak), tiles.work + work);
            (start, guess) = (end(units), units);
            tiles.ends.push(start);
        }
        Some(Tiles { kept: self.kept * (tiles.ends.len() as u64 - 1), ..tiles })
    }
}
