//! The ways in which a source writes to a cache, as updates that LiteRT makes in place.
//!
//! It does that only if nothing else reads the old cache. So whoever reads a part of it reads the first one.

use crate::ir::build::{Arithmetic, Gathers, Joins, Reshapes, Slices, Transposes};
use crate::ir::operators::{
    Binary, Concat, Cut, DynamicUpdateSlice, Gather, Reshape, Select, SparseToDense, Transpose,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Pending, Tensor, Value};
use crate::passes::patterns::{Patterns, cuts_of_operands, is_large};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// How many updates are followed back: the keys and values of 128 layers.
const MAX_STEPS: usize = 256;

/// How many updates are made again on a part, and how many runs of elements are read before a write.
const MAX_REPEATED: usize = 2;
const MAX_RUNS: i64 = 4096;

/// Where a block lies on one axis. The start of an update may be computed.
#[derive(Clone, Copy)]
struct Extent {
    start: Option<i64>,
    size: i64,
}

/// A DYNAMIC_UPDATE_SLICE of fixed shapes.
struct Update {
    old: Value,
    new: Value,
    corner: Value,
    extents: Vec<Extent>,
}

impl Update {
    fn of(b: &Builder, result: Value) -> Option<Self> {
        let [old, new, corner] = b.operands_of(result, DynamicUpdateSlice)?;
        (b.dtype(corner) == DType::I32).then_some(())?;
        let (whole, part, known) =
            (b.fact(old).fixed_shape()?, b.fact(new).fixed_shape()?, b.elements(corner));
        let extent = |axis: usize| {
            let room = whole[axis] - part[axis];
            let start =
                if room == 0 { Some(0) } else { known.as_ref().and_then(|at| at[axis].fixed()) };
            Extent { start: start.map(|start| start.clamp(0, room)), size: part[axis] }
        };
        Some(Self { old, new, corner, extents: (0..whole.len()).map(extent).collect() })
    }

    fn misses(&self, block: &[Extent]) -> bool {
        self.extents.iter().zip(block).any(|(own, other)| match own.start.zip(other.start) {
            Some((start, its)) => start + own.size <= its || its + other.size <= start,
            None => false,
        })
    }

    fn lies_in(&self, block: &[Extent], whole: &[i64]) -> bool {
        self.extents.iter().zip(block).zip(whole).all(|((own, other), &size)| {
            let is_inside = |(start, its)| its <= start && start + own.size <= its + other.size;
            other.size == size || own.start.zip(other.start).is_some_and(is_inside)
        })
    }

    /// The elements of `source` that the update would overwrite.
    fn overwritten(&self, b: &mut Builder, source: Value) -> Result<Option<Value>> {
        let (whole, part) =
            (need!(b.fact(source).fixed_shape()), need!(b.fact(self.new).fixed_shape()));
        let depth = 1 + need!((0..whole.len()).rfind(|&axis| part[axis] < whole[axis]));
        let runs = |axis: usize| part[axis..depth].iter().product::<i64>();
        require!((1..=MAX_RUNS).contains(&runs(0)));
        let places = (0..runs(0)).flat_map(|run| (0..depth).map(move |axis| (run, axis)));
        let offsets = Vec::from_iter(places.map(|(run, axis)| run / runs(axis + 1) % part[axis]));
        let offsets = b.constant(Tensor::from_i32s(&[runs(0), depth as i64], &offsets));
        let room = b.int_vector(&Vec::from_iter((0..depth).map(|axis| whole[axis] - part[axis])));
        let corner = b.slice_axis(self.corner, 0, 0, Some(depth as i64))?;
        let corner = b.binary(Binary::Minimum, corner, room)?;
        let corner = b.with_scalar(Binary::Maximum, corner, 0.0)?;
        let old = b.add(offsets, corner).and_then(|indices| b.gather_nd(source, indices))?;
        b.reshape_to(old, &b.shape(self.new)).map(Some)
    }
}

/// JAX's `x.at[i].set(new)` writes nothing if `i` lies outside.
/// ```text
/// SELECT(flag, UPDATE(x, new, corner), x)  =>  UPDATE(x, SELECT(flag, new, what was there), corner)
/// ```
pub fn conditional_update(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Select), &[flag, written, x]) = (site.op.get(), site.inputs) else { return Ok(None) };
    require!(is_large(site.result()) && b.rank(flag) == 0 && b.exclusive(written).is_some());
    let update = need!(Update::of(b, written).filter(|update| update.old == x));
    let earlier =
        |&x: &Value| Update::of(b, x).filter(|it| it.misses(&update.extents)).map(|it| it.old);
    let source = std::iter::successors(Some(x), earlier).take(MAX_STEPS).last().unwrap_or(x);
    let old = need!(update.overwritten(b, source)?);
    let chosen = b.select(flag, update.new, old)?;
    one(b.dynamic_update_slice(x, chosen, update.corner))
}

/// ```text
/// UPDATE(UPDATE(x, a, [0, at]), b, [1, at])[1:2]  =>  UPDATE(x[1:2], b, [0, at])
/// ```
pub fn slice_of_updates(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let cuts = need!(cuts_of_operands(b.graph(), site.op, site.inputs));
    let mut source = site.inputs[0];
    let whole = need!(b.fact(source).fixed_shape().filter(|_| is_large(b.fact(source))));
    let kept = need!(
        cuts.iter().zip(&whole).map(|(cut, &size)| cut.stride(size)).collect::<Option<Vec<_>>>()
    );
    require!(kept.iter().all(|it| it.step == 1));
    let block =
        Vec::from_iter(kept.iter().map(|it| Extent { start: Some(it.start), size: it.count }));
    let mut repeated = Vec::new();
    for _ in 0..MAX_STEPS {
        let Some(update) = Update::of(b, source) else { break };
        if update.misses(&block) {
            source = update.old;
        } else if update.lies_in(&block, &whole) && repeated.len() < MAX_REPEATED {
            source = update.old;
            repeated.push(update);
        } else {
            break;
        }
    }
    // A reader in the middle of the updates would cost the next one a copy.
    require!(source != site.inputs[0] && Update::of(b, source).is_none());
    let spans = kept.iter().map(|it| Cut::between(it.start, Some(it.start + it.count)));
    let mut part = b.cut(source, spans.collect())?;
    for update in repeated.iter().rev() {
        let mut corner = b.size_list(update.corner)?;
        for ((at, own), kept) in corner.iter_mut().zip(&update.extents).zip(&kept) {
            *at = own.start.map_or(*at, |start| b.int(start - kept.start));
        }
        let corner = b.pack(&corner, 0)?;
        part = b.dynamic_update_slice(part, update.new, corner)?;
    }
    one(b.reshape_to(part, site.result().dims()))
}

/// Moves a squeeze, or a transpose that undoes one, ahead of an update. There it costs no copy.
pub fn rearranged_update(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let is_transpose = *site.op == Transpose;
    require!((is_transpose || *site.op == Reshape) && is_large(site.result()));
    let update =
        need!(Update::of(b, site.inputs[0]).filter(|_| b.exclusive(site.inputs[0]).is_some()));
    let axes = match is_transpose {
        true => need!(b.axes(site.inputs[1]).filter(|_| b.transposed(update.old).is_some())),
        false => need!(left_by_squeeze(&b.shape(update.old), site.result().dims())),
    };
    let mut moved = |x: Value| match is_transpose {
        true => b.transpose(x, &axes),
        false => b.reshape_to(x, &Vec::from_iter(axes.iter().map(|&axis| b.shape(x)[axis]))),
    };
    let (old, new, corner) = (moved(update.old)?, moved(update.new)?, b.size_list(update.corner)?);
    let corner = b.pack(&Vec::from_iter(axes.iter().map(|&axis| corner[axis])), 0)?;
    one(b.dynamic_update_slice(old, new, corner))
}

/// The axes that a reshape keeps, if it only drops some of size 1.
fn left_by_squeeze(from: &[Dim], to: &[Dim]) -> Option<Vec<usize>> {
    let mut axes = 0..from.len();
    let left = to.iter().map(|&size| axes.find(|&axis| from[axis] == size));
    left.collect::<Option<Vec<_>>>().filter(|left| left.len() < from.len())
}

/// A scatter of one row, such as PyTorch's `index_copy`, is lowered to a gather from the old rows and the new.
/// ```text
/// GATHER(CONCAT(x, new), MAXIMUM(SPARSE_TO_DENSE([at], count), [0, 1, ...]))  =>  UPDATE(x, new, [at, 0, ...])
/// ```
pub fn scattered_row(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Gather::ROWS && is_large(site.result()));
    let [x, new] = need!(b.operands_of(site.inputs[0], Concat { axis: 0 }));
    let [written, numbers] = need!(b.operands_of(site.inputs[1], Binary::Maximum.plain()));
    let [at, _, writers, unwritten] = need!(b.operands_of(written, SparseToDense));
    let count = need!(b.shape(x)[0].fixed());
    require!(b.ints(numbers).is_some_and(|numbers| numbers.into_iter().eq(0..count)));
    require!(b.ints(writers) == Some(vec![count]) && b.ints(unwritten) == Some(vec![0]));
    require!(b.shape(new)[0].is(1) && b.shape(x) == site.result().dims());
    // A row that does not exist stays an error, where the update alone would take the nearest.
    let at = b.push(Gather::ROWS, &[numbers, at])?;
    let mut corner = vec![b.int(0); b.rank(x)];
    corner[0] = b.reshape_to(at, &[])?;
    let corner = b.pack(&corner, 0)?;
    one(b.dynamic_update_slice(x, new, corner))
}
