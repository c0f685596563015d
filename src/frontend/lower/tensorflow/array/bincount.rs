//! Ops that count how often each integer occurs.

use easy_ext::ext;

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::frontend::lower::tensorflow::array::ragged::RaggedRows;
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::ir::build::{Arithmetic, Fills, Gathers, Reshapes, Sizes, Slices};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, Value, element_count};
use crate::support::diagnostic::{Result, bail};

pub const ENTRIES: &[SourceOp] = &[
    op("Bincount", |b, args| {
        let [values, size, weights] = args.operands()?;
        let values = b.flatten(values)?;
        b.bincount(values, None, size, weights, false)
    }),
    op("DenseBincount", |b, args| {
        let [values, size, weights] = args.operands()?;
        let binary = args.attrs.get_or("binary_output", false)?;
        if b.rank(values) < 2 {
            let values = b.flatten(values)?;
            return b.bincount(values, None, size, weights, binary);
        }
        b.shape_of_rank::<2>(values, "the input")?;
        let count = b.dim(values, 0)?;
        let rows = b.iota(count)?;
        let rows = b.expand_dims(rows, 1)?;
        b.bincount(values, Some([rows, count]), size, weights, binary)
    }),
    op("SparseBincount", |b, args| {
        let [indices, values, shape, size, weights] = args.operands()?;
        let rows = match b.size_list(shape)?[..] {
            [_] => None,
            [count, _] => {
                let rows = b.index_axis(indices, 1, 0)?;
                Some([b.index32(rows)?, b.int32(count)?])
            }
            _ => bail!(InvalidModel, "the input must have rank 1 or 2"),
        };
        b.bincount(values, rows, size, weights, args.attrs.get_or("binary_output", false)?)
    }),
    op("RaggedBincount", |b, args| {
        let [splits, values, size, weights] = args.operands()?;
        let splits = b.row_splits(splits)?;
        let rows = [b.row_ids(splits)?, b.row_count(splits)?];
        b.bincount(values, Some(rows), size, weights, args.attrs.get_or("binary_output", false)?)
    }),
];

#[ext(Bincounts)]
pub impl Builder {
    /// `rows` holds each value's row, and the number of rows. Empty `weights` stand for ones.
    fn bincount(
        &mut self,
        values: Value,
        rows: Option<[Value; 2]>,
        size: Value,
        weights: Value,
        binary: bool,
    ) -> Result<Value> {
        let (values, size) = (self.int32(values)?, self.int32_scalar(size)?);
        let (mut bins, mut sizes) = (values, vec![size]);
        if let Some([rows, count]) = rows {
            let starts = self.mul(rows, size)?;
            bins = self.add(starts, values)?;
            sizes.insert(0, count);
        }
        let (counted, dropped) = (self.binary(Binary::Less, values, size)?, self.int(-1));
        let (bins, count) = (self.select(counted, bins, dropped)?, self.product(&sizes)?);
        let weights = if binary || element_count(&self.shape(weights)).is(0) {
            let one = self.scalar_like(weights, 1.0)?;
            self.broadcast_like(one, bins)?
        } else {
            self.reshape_like(weights, bins)?
        };
        let mut sums = self.segment_reduce(Reduction::Sum, weights, bins, count)?;
        if binary {
            sums = self.with_scalar(Binary::Minimum, sums, 1.0)?;
        }
        self.reshape_to_sizes(sums, &sizes)
    }
}
