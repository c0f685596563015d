//! Without `--quantize`, the weights of a `.tflite` source stay as narrow as they were.

use super::layers::{Int8Use, WeightOperands, layer, layer_on_gpu};
use super::narrow::Form;
use super::storage::Storage;
use crate::backends::SmallWeights;
use crate::ir::operators::{Activation, EmbeddingLookup, FullyConnected};
use crate::ir::{DType, Fact, Graph, Node, Role, Tensor};

/// The operands of `node` that the source has in a narrow form which the target takes, and that form.
pub fn as_in_source(
    graph: &Graph,
    node: &mut Node,
    target: SmallWeights,
) -> Option<(WeightOperands, Form)> {
    let constants = || graph.facts(&node.inputs).iter().filter_map(Fact::tensor);
    let storage = match target {
        SmallWeights::None => return None,
        _ if constants().any(Tensor::is_exact_in_float16) => Storage::Fp16,
        _ if constants().any(|tensor| tensor.narrow_source().is_some()) => Storage::Int8,
        _ => return None,
    };
    let is_gpu = target != SmallWeights::Hybrid;
    let mut found = match is_gpu {
        true => layer_on_gpu(graph, node, storage)?,
        false => layer(graph, node).unwrap_or_else(|| other_constants(graph, node)),
    };
    let x = graph.facts(&node.inputs);
    let weights = found.slots.iter().map(|&slot| x[slot].tensor()).collect::<Option<Vec<_>>>()?;
    if weights.iter().all(|tensor| tensor.is_exact_in_float16()) {
        return Some((WeightOperands { kernel: Int8Use::Float, ..found }, Form::F16));
    }
    for tensor in weights {
        let source = tensor.narrow_source()?;
        let Some(scales) = source.tensor.scales() else {
            let is_plain = |dense: &FullyConnected| dense.activation == Activation::None;
            let takes_blocks =
                node.op.get().is_some_and(is_plain) || node.op == EmbeddingLookup && !is_gpu;
            return (takes_blocks && source.is_hybrid).then_some((found, Form::AsInSource));
        };
        let is_symmetric = source.tensor.dtype() == DType::I8
            && scales.zero == 0
            && (scales.axis == found.axis || scales.values.len() == 1);
        // A kernel that takes int8 weights rounds its input, which the source must have done too.
        let never_rounds = target == SmallWeights::Expanded;
        let may_take = source.is_hybrid || never_rounds || found.kernel == Int8Use::Gather;
        let is_per_row = found.kernel != Int8Use::Gather || scales.axis == Some(0);
        if !(is_symmetric && may_take && is_per_row) {
            found.kernel = Int8Use::Float;
        }
        let is_bytes = matches!(source.tensor.dtype(), DType::I8 | DType::U8);
        // The state's kernels take only constants, and the GPU expands only its own kernels' weights.
        let can_expand = is_bytes && !is_gpu && node.op.slot(Role::State).is_none();
        if found.kernel == Int8Use::Float && !can_expand {
            return None;
        }
    }
    Some((found, Form::AsInSource))
}

/// Such as a table of positions that is added.
fn other_constants(graph: &Graph, node: &Node) -> WeightOperands {
    let x = graph.facts(&node.inputs);
    let is_narrow =
        |tensor: &Tensor| tensor.is_exact_in_float16() || tensor.narrow_source().is_some();
    let slots = (0..x.len()).filter(|&slot| {
        node.op.role(slot) == Role::Data
            && x.get(slot).and_then(Fact::tensor).is_some_and(is_narrow)
    });
    WeightOperands { slots: slots.collect(), axis: None, kernel: Int8Use::Float }
}
