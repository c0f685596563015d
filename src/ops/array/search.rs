//! Ops that find elements by their values.

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value};
use crate::ops::{Entry, multi};

pub const ENTRIES: &[Entry] = &[multi("TopKV2", |b, args| {
    let [x, k] = args.operands()?;
    let [values, indices] = b.top_k(x, k)?;
    Ok(vec![values, b.cast(indices, args.attrs.get_or("index_type", DType::I32)?)?])
})
.outputs(&["values", "indices"])];

impl Builder {
    /// The `k` largest elements along the last axis, largest first, and their int32 indices.
    pub fn top_k(&mut self, x: Value, k: Value) -> Result<[Value; 2]> {
        let k = self.int32(k)?;
        let (mut shape, count) = (self.shape(x), self.single_element(k, "k")?);
        let Some(last) = shape.last_mut() else { bail!(InvalidModel, "the input is a scalar") };
        let fits = count.fixed().is_none_or(|k| (0..=last.fixed().unwrap_or(k)).contains(&k));
        ensure!(fits, InvalidModel, "cannot take {count} of {last} elements");
        *last = if matches!(count, Dim::Unknown) { Dim::new_symbol() } else { count };
        let (keys, k) = (self.comparable(x)?, self.reshape_to(k, &[])?);
        let facts = vec![Fact::new(self.dtype(keys), shape.clone()), Fact::new(DType::I32, shape)];
        let results = self.push_many(Op::TopK, &[keys, k], facts)?;
        Ok([self.cast(results[0], self.dtype(x))?, results[1]])
    }

    /// The same numbers in a type that TOPK_V2 and UNIQUE have.
    fn comparable(&mut self, x: Value) -> Result<Value> {
        use DType::*;
        let wider = match self.dtype(x) {
            dtype @ (F32 | I8 | U8 | I16 | I32 | I64) => dtype,
            F16 | BF16 => F32,
            Bool | U16 => I32,
            U32 => I64,
            dtype => bail!(UnsupportedUse, "no builtin operator does this for {dtype}"),
        };
        self.cast(x, wider)
    }
}
