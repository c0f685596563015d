//! `--allow-custom-ops`: a node that has no lowering, as a custom operator.

use super::annotation::public;
use super::custom::{CustomOp, option_of};
use super::signature::named;
use super::{Declined, Shipped, USER_KERNEL, audio, detection_postprocess};
use crate::ir::operators::Custom;
use crate::ir::source::Node;
use crate::ir::{Builder, Fact, Value};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::flexbuffer::encode;

/// Writes a node that has no lowering as a custom operator of the same name.
///
/// As in TensorFlow's converter, attributes that are shapes, tensors or functions are left out.
pub fn custom_node(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
    let facts: Vec<Fact> = inputs.iter().map(|&input| b.fact(input).clone()).collect();
    let stock = match &*node.op {
        "AudioSpectrogram" => Some(audio::spectrogram(&facts, &node.attrs)),
        "Mfcc" => Some(audio::mfcc(&facts, &node.attrs)),
        detection_postprocess::NAME => Some(
            named("operand", detection_postprocess::ARGUMENTS, &facts)
                .and_then(|operands| detection_postprocess::operator(operands, &node.attrs)),
        ),
        _ => None,
    };
    if let Some(operator) = stock {
        let refusal = |Declined { reason, .. }| error!(UnsupportedUse, "{reason}");
        return operator.map_err(refusal)?.push(b, inputs);
    }
    if node.results.is_empty() && !node.awaited {
        let help = "convert a SavedModel, or give the node `_output_types` and `_output_shapes`";
        return Err(error!(UnsupportedUse, "the file does not say what it returns").with_help(help));
    }
    for dtype in facts.iter().chain(&node.results).map(|fact| fact.dtype) {
        ensure!(dtype.is_data(), UnsupportedUse, "a custom op cannot take or give type {dtype}");
    }
    let kernel = match node.op.starts_with("TFText>") {
        true => Shipped::From("`tflite_registrar` in TensorFlow Text"),
        false => USER_KERNEL,
    };
    let options = public(&node.attrs).filter_map(|(key, attr)| Some((key, option_of(attr)?)));
    let results = node.results.iter().map(Fact::without_value).collect();
    let mut operator = CustomOp::new(&node.op, kernel, encode(&options.collect()), results);
    operator
        .op
        .get_mut()
        .into_iter()
        .for_each(|custom: &mut Custom| custom.must_run = node.awaited);
    operator.push(b, inputs)
}
