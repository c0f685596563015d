//! Operands that a kernel refuses, although it takes the data's type and rank. TensorFlow's
//! converter writes each of these.

use crate::ir::DType;
use crate::tflite::inspect::node::Node;
use crate::tflite::read::model::Model;

/// What LiteRT's kernel needs, if the node does not give it.
pub fn unmet(model: &Model, node: Node) -> Option<&'static str> {
    let rank = node.input(0)?.shape.len() as i64;
    let (is_met, need) = match node.builtin() {
        "RFFT2D" => {
            let lengths = model.short_list(node.input(1)?)?;
            (
                lengths.iter().all(|length| length.count_ones() == 1),
                "lengths that are powers of two",
            )
        }
        "REVERSE_V2" if rank > 0 => {
            let axes = model.short_list(node.input(1)?)?;
            let mut axes =
                Vec::from_iter(axes.into_iter().map(|at| i64::from(at).rem_euclid(rank)));
            axes.sort_unstable();
            (axes.windows(2).all(|pair| pair[0] + 1 == pair[1]), "axes that are adjacent")
        }
        "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" if rank > 0 => {
            let blocks = (*node.input(1)?.shape.first()?)?;
            (blocks == rank - 2, "a block size for each axis but the first and the last")
        }
        "QUANTIZE" if node.input(0)?.kind.dtype() == DType::F32 => {
            let result = node.outputs().next()?.kind.name();
            let is_known = ["int4", "uint4", "int8", "uint8", "int16"].contains(&result.as_str());
            (is_known, "a result of 4 or 8 bits, or of int16")
        }
        "PADV2" => (
            node.input(2)?.kind.dtype() == node.input(0)?.kind.dtype(),
            "a fill of the data's type",
        ),
        _ => return None,
    };
    (!is_met).then_some(need)
}
