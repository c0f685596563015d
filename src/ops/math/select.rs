//! The choice between two tensors, element by element.

use super::cast::{known_elements, no_kernel};
use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value, fixed_dims};
use crate::ops::{Entry, op};

const NO_STRINGS: &str = "Strings only if all operands are constant.";

pub const ENTRIES: &[Entry] = &[
    op("Select", |b, args| {
        let [mut condition, x, y] = args.operands()?;
        // A vector chooses whole rows.
        if b.rank(condition) == 1 && b.rank(x) > 1 {
            condition = b.vector_on_axis(condition, 0, b.rank(x))?;
        }
        b.select(condition, x, y)
    })
    .note(NO_STRINGS),
    op("SelectV2", |b, args| {
        let [condition, x, y] = args.operands()?;
        b.select(condition, x, y)
    })
    .note(NO_STRINGS),
];

impl Builder {
    /// All three operands broadcast.
    pub fn select(&mut self, condition: Value, x: Value, y: Value) -> Result<Value> {
        let found = self.dtype(condition);
        ensure!(found == DType::Bool, InvalidModel, "the condition must be bool, not {found}");
        let dtype = self.common_dtype(&[x, y])?;
        let mut result = Fact::new(dtype, self.broadcast_shape(&[condition, x, y])?);
        let chosen = self.uniform(condition).map(|holds| if holds == 0.0 { y } else { x });
        if let Some(chosen) = chosen.or((x == y).then_some(x))
            && self.fact(chosen).dims() == result.dims()
        {
            return Ok(chosen);
        }
        let operands = self.shrink_splats([condition, x, y])?;
        let compute = |t: &[_], shape: &[i64]| evaluate::select([&t[0], &t[1], &t[2]], shape);
        if let Some(folded) = self.fold_elementwise(&operands, &result, compute)? {
            return Ok(folded);
        }
        if let Some(elements) = self.selected_elements(operands, result.dims()) {
            result.known = known_elements(dtype, elements);
        }
        if dtype.size().is_none_or(|size| size > 8) {
            return Err(no_kernel(dtype));
        }
        self.push_elementwise(Op::Select, &operands, result)
    }

    fn selected_elements(&self, [condition, x, y]: [Value; 3], shape: &[Dim]) -> Option<Vec<Dim>> {
        let shape = fixed_dims(shape)?;
        let pairs =
            self.spread_elements(x, &shape)?.into_iter().zip(self.spread_elements(y, &shape)?);
        let Some(holds) = self.ints(condition) else {
            return Some(pairs.map(|(x, y)| x.join(y)).collect());
        };
        let positions = evaluate::positions(self.tensor(condition)?.shape(), &shape);
        Some(pairs.zip(positions).map(|((x, y), at)| if holds[at] == 0 { y } else { x }).collect())
    }
}
