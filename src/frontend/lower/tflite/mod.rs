//! The operators of a `.tflite` file. A node carries its operator as the reader decoded it, and is named
//! as in the file.

mod entries;
mod layers;
mod marks;
mod operator;
mod workarounds;

pub use entries::*;
pub use marks::{operand_quants, set_operand_quants};
