//! Reading and writing a block that is given by its corner and its size.

use super::kernel::MAX_DELEGATED_RANK;
use super::strided::Cut;
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, Dim, Fact, Op, Value};
use crate::ops::{Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Slice", |b, args| {
        let [x, begin, size] = args.operands()?;
        b.slice(x, begin, size)
    }),
    op("XlaDynamicUpdateSlice", |b, args| {
        let [x, update, starts] = args.operands()?;
        b.dynamic_update_slice(x, update, starts)
    }),
];

impl Builder {
    /// A size of -1 reaches to the end of its axis.
    pub fn slice(&mut self, x: Value, begin: Value, size: Value) -> Result<Value> {
        let (starts, sizes) = (self.per_axis(begin, x, "begin")?, self.per_axis(size, x, "size")?);
        // SLICE keeps a fixed size on a free axis, but XNNPACK overruns its arrays at a high rank.
        let is_deep = self.rank(x) > MAX_DELEGATED_RANK;
        let (mut cuts, mut shape) = (Vec::new(), Vec::new());
        for ((whole, start), size) in self.shape(x).into_iter().zip(starts).zip(sizes) {
            let (first, count) = (start.fixed().unwrap_or(0), size.fixed().unwrap_or(0));
            let end = first.saturating_add(count.max(0));
            let inside =
                first >= 0 && count >= -1 && whole.fixed().is_none_or(|whole| end <= whole);
            ensure!(
                inside,
                InvalidModel,
                "{size} elements from {start} are outside an axis of size {whole}"
            );
            shape.push(if size.is(-1) { whole + start.map(|start| -start) } else { size });
            cuts.push(match (start, size) {
                _ if size == whole => Some(Cut::WHOLE),
                (Dim::Fixed(_), Dim::Fixed(-1)) => Some(Cut::between(first, None)),
                (Dim::Fixed(_), Dim::Fixed(_)) if whole.fixed().is_some() || is_deep => {
                    Some(Cut::between(first, Some(end)))
                }
                _ => None,
            });
        }
        if let Some(cuts) = cuts.into_iter().collect() {
            return self.cut(x, cuts);
        }
        let inputs = [x, self.int32_vector(begin)?, self.int32_vector(size)?];
        self.push_moving(Op::Slice, &inputs, Fact::new(self.dtype(x), shape))
    }

    /// Writes `update` into `x`. The corner `starts` moves as far as is needed for it to fit.
    pub fn dynamic_update_slice(
        &mut self,
        x: Value,
        update: Value,
        starts: Value,
    ) -> Result<Value> {
        self.per_axis(starts, x, "the corner")?;
        let (whole, part) = (self.fact(x), self.fact(update));
        let larger =
            |(part, whole): (&Dim, &Dim)| whole.fixed().is_some() && part.fixed() > whole.fixed();
        let fits = part.dtype == whole.dtype
            && part.rank() == whole.rank()
            && !part.dims().iter().zip(whole.dims()).any(larger);
        ensure!(fits, InvalidModel, "cannot write {part} into {whole}");
        if part.dims() == whole.dims() {
            return Ok(update);
        }
        let result = whole.without_value();
        let starts = self.int32_vector(starts)?;
        self.push_moving(Op::DynamicUpdateSlice, &[x, update, starts], result)
    }
}
