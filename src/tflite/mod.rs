//! The `.tflite` format: reading, writing, metadata, and a file as C source.

pub mod c;
pub mod inspect;
pub mod metadata;
pub mod read;
pub mod write;
