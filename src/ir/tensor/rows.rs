//! Tensors that are made row by row from a float32 matrix, which is read in order and in parts.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{Data, Reader, RowMap, Step, Stream, Tensor};
use crate::ir::DType;
use crate::support::diagnostic::Result;

/// Bytes that are gathered before they are handed on.
const PIECE: usize = 1 << 18;

impl Tensor {
    /// A matrix with `width` elements for each row of this one, which is not empty.
    pub fn map_rows(
        &self,
        dtype: DType,
        width: i64,
        map: impl Fn(&[f32], &mut Vec<u8>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let map: Arc<RowMap> = Arc::new(map);
        let by_rows = Some(map.clone());
        let compute = Arc::new(move |x: &[Self], shape: &[i64]| {
            let mut bytes = Vec::new();
            x[0].for_each_row(&mut |row| {
                map(row, &mut bytes);
                ControlFlow::Continue(())
            })?;
            Self::from_bytes(dtype, shape, bytes.into())
        });
        let shape = vec![self.shape[0], width];
        let inputs = vec![self.clone()];
        let step = Step { inputs, shape: shape.clone(), compute, elementwise: false, by_rows };
        Self::new(dtype, &shape, Data::Computed(step))
    }

    fn row_source(&self) -> Option<(&Self, &RowMap)> {
        let Data::Computed(step) = self.data() else { return None };
        Some((&step.inputs[0], step.by_rows.as_deref()?))
    }

    /// Whether it comes from [`Self::map_rows`], so that only [`Self::write_rows`] reads it in parts.
    pub fn is_made_by_rows(&self) -> bool {
        self.row_source().is_some()
    }

    /// Gives `write` all bytes in order.
    pub fn write_rows(&self, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some((source, map)) = self.row_source() else { return write(&self.bytes()?) };
        let (mut bytes, mut outcome) = (Vec::new(), Ok(()));
        source.for_each_row(&mut |row| {
            map(row, &mut bytes);
            if bytes.len() >= PIECE {
                outcome = write(&bytes);
                bytes.clear();
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome.and_then(|()| write(&bytes))
    }

    /// Shows `visit` the float32 elements at each index of the first axis, until it breaks.
    pub fn for_each_row(&self, visit: &mut dyn FnMut(&[f32]) -> ControlFlow<()>) -> Result<()> {
        let width = (self.len() / self.shape[0]) as usize;
        let mut row = Vec::with_capacity(width);
        let mut take = |bytes: &[u8]| {
            let mut rest = bytes.as_chunks().0;
            while let Some(part @ [_, ..]) = rest.split_off(..rest.len().min(width - row.len())) {
                row.extend(part.iter().copied().map(f32::from_le_bytes));
                if row.len() == width {
                    visit(&row)?;
                    row.clear();
                }
            }
            ControlFlow::Continue(())
        };
        let mut bytes = Vec::new();
        if let Some((source, map)) = self.row_source() {
            return source.for_each_row(&mut |row| {
                bytes.clear();
                map(row, &mut bytes);
                take(&bytes)
            });
        }
        let (stream, mut reader) = (Stream::new(self)?, Reader::default());
        for tile in stream.long_tiles() {
            let mut runs = stream.read(&tile, &mut reader, &mut bytes)?;
            if runs.try_for_each(|(_, run)| take(run)).is_break() {
                return Ok(());
            }
        }
        reader.finish()
    }
}
