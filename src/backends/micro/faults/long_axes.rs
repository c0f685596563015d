//! CMSIS-NN and ESP-NN keep the sizes of a layer in 16 bits. On Helium, so are the offsets of eight
//! rows in a TRANSPOSE of the last two axes, except at rank 3.

use super::fault::{Fault, Remedy, gives};
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::Transpose;
use crate::ir::rule::one;
use crate::ir::{DType, Node, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub const MAX_SIZE: i64 = u16::MAX as i64;

pub const LAYER: Fault = Fault {
    case: "for an axis of more than 65,535, on CMSIS-NN and ESP-NN",
    is_met: |site| match site.code {
        B::FULLY_CONNECTED => gives(site, DType::I8) && is_long(&declared(&site.x[1])),
        B::CONV_2D | B::DEPTHWISE_CONV_2D | B::AVERAGE_POOL_2D | B::MAX_POOL_2D => {
            gives(site, DType::I8) && site.tensors().any(|fact| is_long(&declared(fact)))
        }
        _ => false,
    },
    remedy: Remedy::Help("pass shorter inputs with --input-shape, or split the layer in the model"),
    is_silent: true,
};

pub const TRANSPOSE: Fault = Fault {
    case: "for rows this long in int8, on CMSIS-NN",
    is_met: |site| {
        *site.op == Transpose && gives(site, DType::I8) && {
            let (sizes, order) = (declared(&site.x[0]), site.x[Transpose::ORDER].ints());
            matches!(order.as_deref(), Some([1, 0] | [0, 1, 3, 2]))
                && is_long(&[sizes[sizes.len() - 2], 7 * sizes[sizes.len() - 1]])
        }
    },
    remedy: Remedy::Form(at_rank_three),
    is_silent: true,
};

fn is_long(sizes: &[i64]) -> bool {
    sizes.iter().any(|&size| size > MAX_SIZE)
}

fn at_rank_three(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let dims = e.dims(node.inputs[Transpose::INPUT]);
    let (batch, matrix) = dims.split_at(dims.len() - 2);
    let matrices = e.reshaped(node.inputs[0], &[element_count(batch), matrix[0], matrix[1]])?;
    let y = e.transposed(matrices, &[0, 2, 1])?;
    one(e.as_result(node, y))
}
