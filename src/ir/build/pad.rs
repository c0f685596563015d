//! Adds borders.

use easy_ext::ext;

use crate::ir::build::{Reshapes, Sizes};
use crate::ir::operators::{MAX_STEP, Pad, borders};
use crate::ir::{Builder, Dim, Sliding, Tensor, Value};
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

    /// [`is_same_padding`] for the height and the width of an image.
    fn has_same_padding(
        &self,
        image: Value,
        extents: [i64; 2],
        strides: [i64; 2],
        padding: [[i64; 2]; 2],
    ) -> bool {
        let sizes = &self.fact(image).dims()[1..];
        (0..2).all(|axis| is_same_padding(sizes[axis], extents[axis], strides[axis], padding[axis]))
    }
}

/// Whether a kernel's SAME gives the same results as this padding.
pub fn is_same_padding(size: Dim, extent: i64, stride: i64, [low, high]: [i64; 2]) -> bool {
    // With a stride of 1, the padding is the same at every size.
    let Some(size @ 1..) = size.fixed().or((stride == 1).then_some(1)) else { return false };
    let steps = (size + stride - 1) / stride;
    low == Sliding { size: extent, stride, dilation: 1, padding: None }.padding_at(size)[0]
        && (0..MAX_STEP).contains(&high)
        && low < MAX_STEP
        && (size + low + high - extent + stride) / stride == steps
}
