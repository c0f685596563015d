//! Which layers may have sparse weights. To the accelerator those are computed ones, and any file may end up there.

use super::faults;
use crate::backends::common::site::Site;
use crate::ir::operators::{Conv2d, DepthwiseConv2d, FullyConnected};
use crate::ir::{DType, Rewrite};
use crate::support::schema::BuiltinOperator as B;

/// They let more layers of a float model take them.
pub const SPARSE_FORMS: &[Rewrite] = &[faults::without_bias];

/// Of the narrow types, XNNPACK reads memory that it has not filled for float16, and fails to load int8 in a hybrid
/// or a dense layer.
pub fn takes_sparse_weights(site: &Site) -> bool {
    let (Some((slot, _)), Some(y)) = (site.op.weights(), site.y) else { return false };
    let channels = |slot: usize| site.x[slot].dims().last().copied();
    match site.x[slot].stored_type() {
        DType::I8 => y.quant.is_some() && matches!(site.code, B::CONV_2D | B::DEPTHWISE_CONV_2D),
        DType::F32 => match site.code {
            B::CONV_2D => channels(Conv2d::INPUT) == channels(slot),
            B::DEPTHWISE_CONV_2D => channels(DepthwiseConv2d::INPUT) == channels(slot),
            B::FULLY_CONNECTED => site.x.get(FullyConnected::BIAS).is_none(),
            code => code == B::TRANSPOSE_CONV,
        },
        _ => false,
    }
}
