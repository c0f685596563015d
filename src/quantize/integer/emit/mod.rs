//! Writes the integer program that an assignment describes. The float program stays as it is.
//!
//! Each node asks for its operands with the quantization parameters that it needs. A QUANTIZE or
//! DEQUANTIZE appears wherever the operand was stored with others.

mod computed;
mod emitter;
mod layer;
mod limits;
mod resize;
mod scales;
mod softmax;
mod steps;

pub use emitter::emit;
