//! Tells which large weights stay float32, and why.

use std::collections::{HashMap, HashSet};

use super::layers::layer;
use super::recover::may_be_quantized;
use super::scales::row_scales;
use super::storage::{Storage, Storages};
use crate::backends::Site;
use crate::backends::SmallWeights;
use crate::ir::interpret::address;
use crate::ir::operators::While;
use crate::ir::{DType, Graph, Node, Program, Role, Tensor, Value};
use crate::options::{Options, Quantization};
use crate::quantize::analysis::Kept;
use crate::report::FloatWeights;

/// Smaller constants are not worth a line in the report.
const LARGE: i64 = 1 << 12;

/// The largest first. Without `--quantize`, only those that the source stores as integers.
pub fn float_weights(program: &Program, options: &Options, kept: &Kept) -> Vec<FloatWeights> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let is_listed = |tensor: &Tensor| {
        tensor.distinct_len() > LARGE
            && tensor.blocks().is_none()
            && tensor.nonzeros().is_none()
            && (options.quantize.is_some() || may_be_quantized(tensor))
    };
    let mut scales = HashMap::new();
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let scales = scales.entry(address(graph)).or_insert_with(|| row_scales(graph));
            for x in node.operands().filter(|x| !scales.contains(x)) {
                let fact = graph.fact(x);
                if let Some(tensor) = fact.tensor()
                    && fact.stored_type() == DType::F32
                    && is_listed(tensor)
                    && seen.insert((tensor.fingerprint(), &node.origin))
                {
                    found.push(FloatWeights {
                        origin: node.origin.clone(),
                        shape: tensor.shape().to_vec(),
                        bytes: tensor.byte_len(),
                        reason: reason(graph, node, x, options, kept),
                    });
                }
            }
        });
    }
    found.sort_by_key(|weights| std::cmp::Reverse(weights.bytes));
    found
}

fn reason(graph: &Graph, node: &Node, x: Value, options: &Options, kept: &Kept) -> String {
    let name = Site::of(graph, node).name();
    let is_bias = node.op.slot(Role::Bias).and_then(|slot| node.inputs.get(slot)) == Some(&x);
    match (kept.reason(node), options.quantize) {
        (Some(reason), _) => reason.text().into(),
        (_, Some(Quantization::Int8 | Quantization::Int16x8)) => {
            format!("its {name} has no integer kernel")
        }
        _ if Storages::of(options).named(node) == Some(Storage::Float32) => {
            "--weight-type names it".into()
        }
        _ if is_bias => "it is a bias, which the kernel adds in float32".into(),
        _ if node.op.is::<While>() => {
            "a loop picks from it, as in a scan over layers. Unroll that loop in the source".into()
        }
        _ if layer(graph, node).is_none() => {
            format!("{name} reads it, and not as a layer's weights or an embedding table")
        }
        _ if options.target.profile().small_weights == SmallWeights::None => {
            "TFLite Micro has no float kernel with smaller weights".into()
        }
        (_, None) => "it has no exact form in int8 or int4 that the target takes".into(),
        _ if options.target.profile().small_weights != SmallWeights::Hybrid => {
            format!(
                "the GPU takes no smaller weights for this {name}, or they cannot hold its values"
            )
        }
        _ => "the smaller type cannot hold its values".into(),
    }
}
