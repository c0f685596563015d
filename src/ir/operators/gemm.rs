//! The float32 matrix product behind every layer.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, PackedBMatrix};
use rten_tensor::NdTensorView;

use crate::ir::Tensor;
use crate::ir::tensor::Floats;
use crate::support::diagnostic::Result;

/// Weights with one row for each output.
pub(super) struct Matrix {
    pub outputs: usize,
    pub depth: usize,
    elements: Elements,
}

enum Elements {
    /// Summed in float64 and in order, which gives the same result on every processor.
    Plain(Floats),
    Packed(PackedBMatrix<f32>),
}

impl Matrix {
    /// The first axis of `weights` counts the outputs.
    pub fn new(weights: &Tensor, fast: bool) -> Result<Self> {
        let (outputs, elements) = (weights.shape()[0] as usize, weights.f32s()?);
        let depth = elements.len().checked_div(outputs).unwrap_or(0);
        if !fast || elements.is_empty() {
            return Ok(Self { outputs, depth, elements: Elements::Plain(elements) });
        }
        let rows = NdTensorView::from_data([outputs, depth], &elements[..]);
        let packed = GemmExecutor::<f32>::new().prepack_b(rows.transposed());
        Ok(Self { outputs, depth, elements: Elements::Packed(packed) })
    }

    /// Sets each row of `results` to the products of the same row of `x` with the weights.
    pub fn multiply(&self, x: &[f32], results: &mut [f32]) {
        let (rows, depth) = (results.len() / self.outputs.max(1), self.depth);
        match &self.elements {
            Elements::Plain(weights) => {
                for (at, result) in results.iter_mut().enumerate() {
                    let (row, own) = (
                        &x[at / self.outputs * depth..],
                        &weights[at % self.outputs * depth..][..depth],
                    );
                    *result = row
                        .iter()
                        .zip(own)
                        .map(|(&x, &w)| f64::from(x) * f64::from(w))
                        .sum::<f64>() as f32;
                }
            }
            Elements::Packed(weights) => {
                let x = GemmInputA::Unpacked(NdTensorView::from_data(
                    [rows, depth],
                    &x[..rows * depth],
                ));
                let product = GemmExecutor::<f32>::new().gemm(
                    results,
                    x,
                    GemmInputB::Packed(weights),
                    Default::default(),
                );
                product.expect("the sizes fit");
            }
        }
    }
}

/// The rows that one product takes at a time. They stay in the cache, and fill whole kernel tiles.
pub(super) const BLOCK_ROWS: usize = 96;
