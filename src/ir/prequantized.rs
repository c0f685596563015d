//! What a source with quantized activations stores, beyond the `Quantize` marks in its graphs.

use std::collections::HashMap;

use super::{Bits, QuantParams};
use crate::support::diagnostic::Origin;

/// For inputs and for outputs, the quantization parameters of each. `None` is for any other tensor.
pub type Sides = [Vec<Option<QuantParams>>; 2];

#[derive(Debug)]
pub struct Prequantized {
    /// The least and the most bits that its kernels compute with.
    pub bits: [Bits; 2],
    /// Whether its layers compute in uint8, as those of old converters do.
    pub is_unsigned: bool,
    /// By signature key.
    pub signatures: HashMap<String, Sides>,
    /// Of the custom operators that have a quantized tensor, by the names of the function and the node.
    pub custom: HashMap<(String, String), Sides>,
}

impl Prequantized {
    pub fn of_custom(&self, origin: &Origin) -> Option<&Sides> {
        self.custom.get(&(origin.function().into(), origin.node().into()))
    }
}
