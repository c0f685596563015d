//! LiteRT's `Interpreter`.

use super::{Findings, is_flex, operands, type_of};
use crate::backends::by_code;
use crate::ir::DType;
use crate::ir::operators::Custom;
use crate::support::schema::BuiltinOperator as B;
use crate::tflite::inspect::node::Node;
use crate::tflite::read::codes;
use crate::tflite::read::model::{Model, Tensor};

/// The kernels for quantized reals whose 16-bit form is missing from some releases, or from all.
const ONLY_8_BITS: [&str; 11] = [
    "ARG_MAX",
    "ARG_MIN",
    "DEPTH_TO_SPACE",
    "ELU",
    "HARD_SWISH",
    "L2_NORMALIZATION",
    "LOG_SOFTMAX",
    "PRELU",
    "RELU_N1_TO_1",
    "SPACE_TO_DEPTH",
    "SQUARED_DIFFERENCE",
];

pub fn judge(model: &Model) -> Findings {
    let mut found = Findings::default();
    // It resolves each builtin that the file lists, even one that no operator uses.
    for code in model.codes.iter().filter(|code| code.builtin != B::CUSTOM) {
        let (name, versions) = (&code.name, codes::versions(code.builtin));
        if versions.is_empty() {
            found.fail(format!("LiteRT 2.4 has no kernel for {name}"));
        } else if !versions.contains(&code.version) {
            found.fail(format!("LiteRT 2.4 has no version {} of {name}", code.version));
        }
    }
    for node in model.nodes_to_judge() {
        let name = &node.code.name;
        if let Some(need) = operands::unmet(model, node) {
            found.fail(format!("{name} needs {need}"));
        }
        match node.builtin() {
            "CUSTOM" if Custom::STOCK.contains(&name.as_str()) => {}
            "CUSTOM" if is_flex(name) => found.doubt("the app must link the Flex delegate"),
            "CUSTOM" => found.doubt(format!("the app must register a kernel for `{name}`")),
            "FULLY_CONNECTED" | "EMBEDDING_LOOKUP" if is_tabled_for_litert(node) => {}
            _ if node.inputs().any(|input| input.is_in_blocks) => {
                found.doubt(format!("{name} is not known to take weights in blocks"));
            }
            builtin if ONLY_8_BITS.contains(&builtin) && node.data().is_some_and(is_wide) => {
                found.doubt(format!("{name} is not known to take quantized int16"));
            }
            _ if is_tabled_for_litert(node) => {}
            _ => {
                let dtype = node.data().map(type_of).unwrap_or_default();
                found.doubt(format!("{name} is not known to take {dtype} at rank {}", node.rank()));
            }
        }
    }
    if model.tensors().any(|tensor| !tensor.scales_fit) {
        found.fail("a tensor's scales do not fit the axis that they are for");
    }
    if model.tensors().any(|tensor| tensor.is_stored_specially || tensor.is_sparse) {
        found.doubt("some weights are sparse, compressed or in another file");
    }
    found
}

fn is_wide(tensor: &Tensor) -> bool {
    tensor.is_quantized() && tensor.kind.dtype() == DType::I16
}

fn is_tabled_for_litert(node: Node) -> bool {
    // Kernels that the converter never writes take no less than these do.
    let code = match node.builtin() {
        "EXPAND_DIMS" | "SQUEEZE" | "RANK" => B::RESHAPE,
        "SELECT" => B::SELECT_V2,
        "ZEROS_LIKE" => B::NEG,
        _ => node.code.builtin,
    };
    let operands = Vec::from_iter(node.inputs().map(Tensor::fact));
    by_code::litert_takes(code, operands, node.data().map(Tensor::meaning), node.rank())
}
