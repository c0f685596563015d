//! Finds a node's op in its dialect.

use super::source_op::SourceOp;
use super::{onnx, stablehlo, tensorflow, tflite};
use crate::ir::source::{Dialect, Node};

pub fn entry(node: &Node) -> Option<&'static SourceOp> {
    match node.dialect {
        Dialect::TensorFlow => tensorflow::entry(&node.op),
        Dialect::StableHlo => stablehlo::entry(&node.op),
        Dialect::Onnx => onnx::entry(&node.op),
        Dialect::Tflite => tflite::entry(node),
    }
}
