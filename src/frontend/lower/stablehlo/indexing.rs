//! `gather` and `scatter`, which read or write a window of their operand at each index.
//!
//! An axis on which the window moves or is shorter than the operand is *picked*. The picked axes are
//! merged into one, so that each element of a window on them is one row of the operand.

use super::slices::{clamped_start, index, scalars};
use super::{Attributes, as_tensorflow, other_axes, region, resize};
use crate::frontend::lower::source_op::{Args, SourceOp, op, with_region};
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Pads, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{Binary, Bound, Cut, inverse_order};
use crate::ir::{Builder, DType, Dim, Graph, Value, element_count};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("stablehlo.dynamic_gather", |b, args| {
        let [x, indices, sizes] = args.operands()?;
        gather(b, args, x, indices, sizes)
    }),
    op("stablehlo.gather", |b, args| {
        let [x, indices] = args.operands()?;
        let sizes = b.int_vector(&args.numbers("slice_sizes")?);
        gather(b, args, x, indices, sizes)
    }),
    with_region("stablehlo.scatter", |b, args, region| scatter(b, args, region).map(|y| vec![y])).note(
        "One operand, whose elements are replaced, added to, subtracted from, multiplied, or raised or lowered to a \
         bound. Of several replacements for one element, the last counts.",
    ),
];

/// What an axis of the windows' tensor stands for.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    /// An axis of the indices, not counting that of the index vector.
    Batch(usize),
    Operand(usize),
}

struct Geometry {
    /// The indices' shape without the index vector.
    batch: Vec<Dim>,
    /// For each axis of the operand, the int32 starts in the shape of the batch, if the indices give any.
    starts: Vec<Option<Value>>,
    /// The axes of the operand that go along with one of the batch, and that one.
    paired: Vec<[usize; 2]>,
    /// The axes of the gathered result, or of the updates.
    labels: Vec<Label>,
}

impl Geometry {
    /// The `names` are those of the attributes that are `offset_dims`, `collapsed_slice_dims`,
    /// `operand_batching_dims`, `start_indices_batching_dims` and `start_index_map` in a gather.
    fn of(
        b: &mut Builder,
        args: &Args,
        x: Value,
        indices: Value,
        names: [&str; 5],
    ) -> Result<Self> {
        let (rank, mut indices) = (b.rank(x), index(b, indices)?);
        let vector = args.axes("index_vector_dim", b.rank(indices) + 1)?.pop().unwrap_or(0);
        if vector == b.rank(indices) {
            indices = b.expand_dims(indices, vector)?;
        }
        let (mut batch, map) = (b.shape(indices), args.axes(names[4], rank)?);
        ensure!(
            batch.remove(vector).is(map.len() as i64),
            InvalidModel,
            "an index must have {} elements",
            map.len()
        );
        let mut starts = vec![None; rank];
        for (element, &axis) in map.iter().enumerate() {
            starts[axis] = Some(b.index_axis(indices, vector, element as i64)?);
        }
        let (own, theirs) = (args.axes(names[2], rank)?, args.axes(names[3], batch.len() + 1)?);
        let in_window = other_axes(rank, &[args.axes(names[1], rank)?, own.clone()].concat());
        let places = args.axes(names[0], batch.len() + in_window.len())?;
        let fits = own.len() == theirs.len()
            && !theirs.contains(&vector)
            && own.iter().all(|&axis| starts[axis].is_none())
            && places.len() == in_window.len()
            && places.is_sorted();
        ensure!(fits, InvalidModel, "its axes do not pair up");
        let mut labels = Vec::from_iter((0..batch.len()).map(Label::Batch));
        places
            .into_iter()
            .zip(in_window)
            .for_each(|(place, axis)| labels.insert(place, Label::Operand(axis)));
        let paired = own
            .into_iter()
            .zip(theirs)
            .map(|(own, theirs)| [own, theirs - usize::from(theirs > vector)])
            .collect();
        Ok(Self { batch, starts, paired, labels })
    }

    /// For each batch index and each element of a window on the `picked` axes, its row once those axes are
    /// merged. Also gives the labels of that tensor.
    fn rows(
        &self,
        b: &mut Builder,
        x: Value,
        picked: &[usize],
        sizes: &[Value],
    ) -> Result<(Value, Vec<Label>)> {
        let is_paired = |axis| self.paired.iter().find(|pair| pair[0] == axis);
        let spans = Vec::from_iter(
            picked
                .iter()
                .copied()
                .filter(|&axis| b.uniform(sizes[axis]) != Some(1.0) && is_paired(axis).is_none()),
        );
        let rank = self.batch.len() + spans.len();
        let count_along = |b: &mut Builder, size, axis| {
            b.iota(size).and_then(|numbers| b.vector_on_axis(numbers, axis, rank))
        };
        let mut rows = b.int(0);
        for &axis in picked {
            let mut position = match (self.starts[axis], is_paired(axis)) {
                (Some(start), _) => b.reshape_to(
                    start,
                    &[b.shape(start), vec![Dim::Fixed(1); spans.len()]].concat(),
                )?,
                (_, Some(&[_, theirs])) => b
                    .dim_scalar(self.batch[theirs])
                    .and_then(|size| count_along(b, size, theirs))?,
                _ => b.int(0),
            };
            if let Some(span) = spans.iter().position(|&span| span == axis) {
                position = count_along(b, sizes[axis], self.batch.len() + span)
                    .and_then(|offsets| b.add(position, offsets))?;
            }
            let whole = b.dim(x, axis)?;
            rows = if axis == picked[0] {
                position
            } else {
                b.formula([rows, whole, position], |[rows, whole, position]| {
                    rows * whole + position
                })?
            };
        }
        if picked.iter().all(|&axis| self.starts[axis].is_none()) {
            let zeros = b.zeros(
                DType::I32,
                &[self.batch.clone(), vec![Dim::Fixed(1); spans.len()]].concat(),
            )?;
            rows = b.add(zeros, rows)?;
        }
        Ok((
            rows,
            (0..self.batch.len())
                .map(Label::Batch)
                .chain(spans.into_iter().map(Label::Operand))
                .collect(),
        ))
    }
}

fn operand_labels(axes: impl IntoIterator<Item = usize>) -> Vec<Label> {
    axes.into_iter().map(Label::Operand).collect()
}

/// Puts the axes of `x` in the `wanted` order. One that only a single side has is of size 1.
fn arranged(b: &mut Builder, x: Value, labels: &[Label], wanted: &[Label]) -> Result<Value> {
    ensure!(
        b.rank(x) == labels.len(),
        InvalidModel,
        "{} must have rank {}",
        b.fact(x),
        labels.len()
    );
    let axis = |label: &Label| labels.iter().position(|own| own == label);
    let (order, shape) = (Vec::from_iter(wanted.iter().filter_map(axis)), b.shape(x));
    let units = other_axes(labels.len(), &order);
    let moved = b.transpose(x, &[order, units].concat())?;
    b.reshape_to(
        moved,
        &Vec::from_iter(
            wanted.iter().map(|label| axis(label).map_or(Dim::Fixed(1), |axis| shape[axis])),
        ),
    )
}

fn is_whole(b: &Builder, x: Value, axis: usize, size: Value) -> bool {
    b.single_element(size, "").is_ok_and(|size| size == b.shape(x)[axis])
}

fn gather(
    b: &mut Builder,
    args: &Args,
    mut x: Value,
    indices: Value,
    sizes: Value,
) -> Result<Value> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let (mut geometry, rank) = (Geometry::of(b, args, x, indices, names)?, b.rank(x));
    let (sizes, mut moving, mut cuts) =
        (scalars(b, sizes, rank)?, Vec::new(), vec![Cut::WHOLE; rank]);
    for axis in other_axes(rank, &Vec::from_iter(geometry.paired.iter().map(|pair| pair[0]))) {
        match geometry.starts[axis] {
            _ if is_whole(b, x, axis, sizes[axis]) => {}
            Some(start) => {
                geometry.starts[axis] = Some(clamped_start(b, x, axis, start, sizes[axis])?);
                moving.push(axis);
            }
            None => {
                cuts[axis] = Cut::Span {
                    start: None,
                    end: Some(b.bound(sizes[axis])),
                    step: Bound::Constant(1),
                }
            }
        }
    }
    x = b.cut(x, cuts)?;
    let shared = geometry.paired.len();
    let (y, labels) = match moving[..] {
        // GATHER takes one axis, after those that it shares with the indices.
        [axis] if geometry.paired.iter().copied().eq((0..shared).map(|axis| [axis; 2])) => {
            let (rows, own) = geometry.rows(b, x, &moving, &sizes)?;
            let y = resize::nearest(b, x, axis, rows).map(|found| found.filter(|_| shared == 0))?;
            let labels = [
                &own[..shared],
                &operand_labels(shared..axis),
                &own[shared..],
                &operand_labels(axis + 1..rank),
            ]
            .concat();
            (y.map_or_else(|| b.gather(x, rows, axis, shared), Ok)?, labels)
        }
        _ => {
            let picked = Vec::from_iter(geometry.paired.iter().map(|pair| pair[0]).chain(moving));
            let ((rows, own), rest) =
                (geometry.rows(b, x, &picked, &sizes)?, other_axes(rank, &picked));
            let table = b
                .transpose(x, &[&picked[..], &rest].concat())
                .and_then(|x| b.merge_leading(x, picked.len()))?;
            (b.gather(table, rows, 0, 0)?, [own, operand_labels(rest)].concat())
        }
    };
    arranged(b, y, &labels, &geometry.labels)
}

/// As in XLA, a window that does not lie wholly inside the operand is skipped.
fn scatter(b: &mut Builder, args: &Args, region: &Graph) -> Result<Value> {
    let &[x, indices, updates] = args.inputs else {
        bail!(UnsupportedUse, "it must have one operand, with its indices and updates")
    };
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let (mut geometry, rank) = (Geometry::of(b, args, x, indices, names)?, b.rank(x));
    let replaces =
        region.nodes.is_empty() && region.inputs.len() == 2 && region.outputs == region.inputs[1..];
    let (mut sizes, mut inside) = (vec![b.int(1); rank], b.scalar(DType::Bool, 1.0)?);
    for (place, &label) in geometry.labels.iter().enumerate() {
        if let Label::Operand(axis) = label {
            sizes[axis] = b.dim(updates, place)?;
        }
    }
    for (axis, start) in geometry
        .starts
        .iter_mut()
        .enumerate()
        .filter_map(|(axis, start)| Some((axis, start.as_mut()?)))
    {
        let clamped = clamped_start(b, x, axis, *start, sizes[axis])?;
        inside = b.formula([inside, *start, clamped], |[inside, start, clamped]| {
            inside.and(start.eq(clamped))
        })?;
        *start = clamped;
    }
    let never_skips = b.uniform(inside) == Some(1.0);
    if replaces && rank > 0 && geometry.paired.is_empty() && element_count(&geometry.batch).is(1) {
        let zero = b.int(0);
        let corner = geometry
            .starts
            .iter()
            .map(|start| b.reshape_to(start.unwrap_or(zero), &[]))
            .collect::<Result<Vec<_>>>()?;
        let (window, corner) = (
            arranged(b, updates, &geometry.labels, &operand_labels(0..rank))?,
            b.pack(&corner, 0)?,
        );
        let written = b.dynamic_update_slice(x, window, corner)?;
        let inside = b.reshape_to(inside, &[])?;
        return if never_skips { Ok(written) } else { b.select(inside, written, x) };
    }
    let is_picked = |&axis: &usize| {
        geometry.starts[axis].is_some()
            || geometry.paired.iter().any(|pair| pair[0] == axis)
            || !is_whole(b, x, axis, sizes[axis])
    };
    let picked = Vec::from_iter((0..rank).filter(is_picked));
    let ((mut rows, own), rest) =
        (geometry.rows(b, x, &picked, &sizes)?, other_axes(rank, &picked));
    let order = [&picked[..], &rest].concat();
    let moved = b.transpose(x, &order)?;
    let mut table = b.merge_leading(moved, picked.len())?;
    let count = b.dim(table, 0)?;
    if !never_skips {
        // The skipped windows go to a row that is cut off again.
        let spans = vec![Dim::Fixed(1); b.rank(rows).saturating_sub(b.rank(inside))];
        rows = b
            .reshape_to(inside, &[b.shape(inside), spans].concat())
            .and_then(|inside| b.select(inside, rows, count))?;
        table = b.pad(table, &[vec![[0, 1]], vec![[0; 2]; rest.len()]].concat(), None)?;
    }
    let updates =
        arranged(b, updates, &geometry.labels, &[&own[..], &operand_labels(rest)].concat())?;
    let (rows, updates) = (b.flatten(rows)?, b.merge_leading(updates, own.len())?);
    let written =
        write_rows(b, [table, rows, updates], if replaces { None } else { Some(region) })?;
    let kept = if never_skips { written } else { b.without_last(written, &[0])? };
    b.reshape_like(kept, moved).and_then(|y| b.transpose(y, &inverse_order(&order)))
}

/// Without a region, the updates replace the rows.
fn write_rows(
    b: &mut Builder,
    [table, rows, updates]: [Value; 3],
    region: Option<&Graph>,
) -> Result<Value> {
    let op = match region.map(region::operator) {
        None => "TensorScatterUpdate",
        Some(Some(Binary::Add)) => "TensorScatterAdd",
        Some(Some(Binary::Sub)) => "TensorScatterSub",
        Some(Some(Binary::Maximum)) => "TensorScatterMax",
        Some(Some(Binary::Minimum)) => "TensorScatterMin",
        Some(Some(Binary::Mul)) => {
            let count = b.dim(table, 0)?;
            return as_tensorflow(b, "UnsortedSegmentProd", &[updates, rows, count], [])
                .and_then(|factors| b.mul(table, factors));
        }
        _ => bail!(
            UnsupportedUse,
            "its region must replace, add, subtract, multiply, or take the larger or smaller"
        ),
    };
    let indices = b.expand_dims(rows, 1)?;
    as_tensorflow(b, op, &[table, indices, updates], [])
}
