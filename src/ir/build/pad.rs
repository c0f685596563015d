//! Adds borders.

use easy_ext::ext;

use crate::ir::build::{Reshapes, Sizes};
use crate::ir::operators::{Pad, borders};
use crate::ir::{Builder, Tensor, Value};
use crate::support::diagnostic::Result;

#[ext(Pads)]
pub impl Builder {
    /// Without `fill`, the border holds zeros.
    fn pad(&mut self, x: Value, paddings: &[[i64; 2]], fill: Option<Value>) -> Result<Value> {
        let shape = [paddings.len() as i64, 2];
        let paddings = self.constant(Tensor::from_i32s(&shape, paddings.as_flattened()));
        self.pad_by(x, paddings, fill)
    }

    /// Like [`Self::pad`], with a `[rank, 2]` tensor that may be computed.
    fn pad_by(&mut self, x: Value, paddings: Value, fill: Option<Value>) -> Result<Value> {
        let borders = borders(self.rank(x), self.fact(paddings))?;
        if borders.as_flattened().iter().all(|border| border.is(0)) {
            return Ok(x);
        }
        let fill = fill.map(|fill| self.reshape_to(fill, &[])).transpose()?;
        let is_zero = |fill| self.floats(fill).is_some_and(|fill| fill[0].to_bits() == 0);
        let fill = fill.filter(|&fill| !is_zero(fill));

        let inputs: Vec<Value> = [x, self.int32(paddings)?].into_iter().chain(fill).collect();
        self.push(Pad, &inputs)
    }
}
