//! One layer of a stacked cache, in one copy.
//!
//! A source takes it out in several slices, each of which copies. Above rank 5, which the kernel of a slice
//! lacks, a reshape would first copy the whole cache.

use num_integer::gcd;

use crate::ir::build::{Gathers, Reshapes};
use crate::ir::operators::{Bound, Cut, GatherNd, Reshape, Unpack};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Op, Pending, Tensor, Value, fixed_dims};
use crate::passes::patterns::{cuts_of_operands, is_large};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

const MAX_SLICED_RANK: usize = 5;

/// With more blocks or shorter ones, a gather is no faster than a slice.
const MAX_BLOCKS: i64 = 256;
const LEAST_LENGTH: i64 = 1024;

/// How many reshapes and slices are followed back.
const MAX_STEPS: usize = 8;

/// A tensor that consists of runs of the elements of `source`. Each starts at a multiple of their `length`.
struct Blocks {
    source: Value,
    length: i64,
    starts: Vec<i64>,
}

impl Blocks {
    /// For one result of a constant slice, an UNPACK, or a GATHER_ND of constant indices.
    fn of(b: &Builder, op: &Op, inputs: &[Value], result: usize) -> Option<Self> {
        let source = *inputs.first().filter(|&&x| x != Value::ABSENT)?;
        let sizes = b.fact(source).fixed_shape()?;
        let stride = |axis: usize| sizes[axis + 1..].iter().product::<i64>();
        if *op == GatherNd {
            let depth = b.shape(inputs[1]).last()?.fixed().filter(|&depth| depth > 0)? as usize;
            let indices = b.ints(inputs[1])?;
            let is_inside = indices
                .iter()
                .zip(sizes[..depth].iter().cycle())
                .all(|(at, &size)| (0..size).contains(at));
            let start =
                |at: &[i64]| at.iter().enumerate().map(|(axis, at)| at * stride(axis)).sum();
            return is_inside.then(|| Self {
                source,
                length: stride(depth - 1),
                starts: indices.chunks(depth).map(start).collect(),
            });
        }
        let cuts = match op.get() {
            Some(&Unpack { axis, .. }) => {
                [vec![Cut::WHOLE; axis], vec![Cut::Index(Bound::Constant(result as i64))]].concat()
            }
            None => cuts_of_operands(b.graph(), op, inputs)?,
        };
        let (last, mut starts) = (cuts.iter().rposition(|&cut| cut != Cut::WHOLE)?, vec![0]);
        for (axis, cut) in cuts[..=last].iter().enumerate() {
            let kept = cut
                .stride(sizes[axis])
                .filter(|kept| kept.count * starts.len() as i64 <= MAX_BLOCKS)?;
            let offsets = (0..kept.count).map(|at| (kept.start + at * kept.step) * stride(axis));
            starts = starts
                .iter()
                .flat_map(|start| offsets.clone().map(move |offset| start + offset))
                .collect();
        }
        Some(Self { source, length: stride(last), starts })
    }

    /// The same elements, in runs whose length divides `other`.
    fn dividing(&self, other: i64) -> Option<Self> {
        let length = Some(gcd(self.length, other)).filter(|&length| length >= LEAST_LENGTH)?;
        (self.length / length * self.starts.len() as i64 <= MAX_BLOCKS).then_some(())?;
        let runs = self
            .starts
            .iter()
            .flat_map(|&start| (start..start + self.length).step_by(length as usize));
        Some(Self { source: self.source, length, starts: runs.collect() })
    }

    /// The same elements in the operand of the node that computes `source`, and whether that node copies.
    fn earlier(&self, b: &Builder) -> Option<(Self, bool)> {
        let node = b.producer(self.source)?;
        if node.op == Reshape {
            return Some((
                Self { source: node.inputs[0], starts: self.starts.clone(), ..*self },
                false,
            ));
        }
        let result = node.outputs.iter().position(|&y| y == self.source)?;
        let inner = Self::of(b, &node.op, &node.inputs, result)?;
        let Self { length, starts, .. } = self.dividing(inner.length)?;
        let start = |at: i64| inner.starts[(at / inner.length) as usize] + at % inner.length;
        Some((
            Self { source: inner.source, length, starts: starts.into_iter().map(start).collect() },
            true,
        ))
    }

    fn gather(&self, b: &mut Builder, shape: &[i64]) -> Result<Option<Value>> {
        let sizes = need!(b.fact(self.source).fixed_shape());
        let length_from = |axis: usize| sizes[axis..].iter().product::<i64>();
        let depth = need!((1..sizes.len()).find(|&axis| self.length % length_from(axis) == 0));
        let Self { starts, .. } = need!(self.dividing(length_from(depth)));
        let indices = starts.iter().flat_map(|start| (0..depth).map(move |axis| (start, axis)));
        let indices = Vec::from_iter(
            indices.map(|(start, axis)| start / length_from(axis + 1) % sizes[axis]),
        );
        // With the result's own leading axes, no reshape has to copy it again.
        let count = [starts.len() as i64];
        let leading = shape.strip_suffix(&sizes[depth..]).unwrap_or(&count);
        let indices = b.constant(Tensor::from_i32s(&[leading, &[depth as i64]].concat(), &indices));
        b.gather_nd(self.source, indices).map(Some)
    }
}

/// ```text
/// x[:, 3][:, 1]  =>  GATHER_ND(x, [[0, 3, 1]])
/// ```
pub fn gathered_once(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(site.result().dtype == DType::F32 && site.results.iter().all(is_large));
    let mut results = Vec::new();
    for (number, result) in site.results.iter().enumerate() {
        let (mut blocks, mut copies) = match *site.op == Reshape {
            true => {
                let gather = need!(b.exclusive(site.inputs[0]).filter(|node| node.op == GatherNd));
                (need!(Blocks::of(b, &gather.op, &gather.inputs, 0)), 2)
            }
            false => (need!(Blocks::of(b, site.op, site.inputs, number)), 1),
        };
        for _ in 0..MAX_STEPS {
            let Some((earlier, is_copy)) = blocks.earlier(b) else { break };
            (blocks, copies) = (earlier, copies + u32::from(is_copy));
        }
        require!(copies > 1 || b.rank(blocks.source) > MAX_SLICED_RANK);
        let gathered = need!(blocks.gather(b, &need!(fixed_dims(result.dims())))?);
        results.push(b.reshape_to(gathered, result.dims())?);
    }
    Ok(Some(results))
}
