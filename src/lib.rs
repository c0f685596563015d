//! Converts TensorFlow models to `.tflite`.
#![allow(dead_code, unused_imports, unused_macros)]

mod diagnostic;
mod fuse;
mod import;
mod ir;
mod limits;
mod lower;
mod ops;
mod options;
mod passes;
mod pipeline;
mod recurrent;
mod report;
mod tflite;
