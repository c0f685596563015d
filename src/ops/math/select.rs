//! The choice between two tensors, element by element.

use super::cast::{known_elements, no_kernel};
use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value, fixed_dims};
use crate::ops::{Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Select", |b, args| {
        let [mut condition, x, y] = args.operands()?;
        // A vector chooses whole rows.
        if let [rows] = b.shape(condition)[..]
            && b.rank(x) > 1
        {
            let mut aligned = vec![Dim::Fixed(1); b.rank(x)];
            aligned[0] = rows;
            condition = b.reshape_to(condition, &aligned)?;
        }
        b.select(condition, x, y)
    }),
    op("SelectV2", |b, args| {
        let [condition, x, y] = args.operands()?;
        b.select(condition, x, y)
    }),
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
        match dtype {
            DType::String => self.select_strings(operands),
            _ if dtype.size().is_none_or(|size| size > 8) => Err(no_kernel(dtype)),
            _ => self.push_elementwise(Op::Select, &operands, result),
        }
    }

    /// The kernel takes no strings, so it chooses among their positions.
    fn select_strings(&mut self, [condition, x, y]: [Value; 3]) -> Result<Value> {
        let flat = [self.reshape_to(x, &[Dim::Unknown])?, self.reshape_to(y, &[Dim::Unknown])?];
        let both = self.concat(&flat, 0)?;
        let (zero, one) = (self.int(0), self.int(1));
        let (middle, end) = (self.dim(flat[0], 0)?, self.dim(both, 0)?);
        let mut positions = |start, limit, strings| {
            let positions = self.range(start, limit, one)?;
            self.restore_shape(positions, &self.shape(strings))
        };
        let (x, y) = (positions(zero, middle, x)?, positions(middle, end, y)?);
        let chosen = self.select(condition, x, y)?;
        self.gather(both, chosen, 0, 0)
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
