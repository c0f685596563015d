//! TFLite Micro.

use super::{Findings, is_flex, operands, shapes, type_of};
use crate::backends::by_code;
use crate::ir::build::MAX_JOINED;
use crate::ir::operators::{DetectionPostProcess, Lstm};
use crate::ir::{Bits, DType};
use crate::support::diagnostic::Result;
use crate::support::schema;
use crate::support::schema::{ActivationFunctionType, BuiltinOperator as B};
use crate::tflite::inspect::node::Node;
use crate::tflite::read::model::{Model, Tensor};

/// Micro has these kernels, but the converter never writes them, so its table lacks them.
const UNTABLED_ON_MICRO: [&str; 7] =
    ["ADD_N", "BROADCAST_ARGS", "EXPAND_DIMS", "L2_POOL_2D", "SQUEEZE", "SVDF", "ZEROS_LIKE"];

/// The operator that stands for all that Vela has compiled.
const VELA_OUTPUT: &str = "ethos-u";

pub fn judge(model: &Model) -> Result<Findings> {
    let mut found = Findings::default();
    if model.tensors().any(|tensor| model.buffers[tensor.buffer].is_by_offset) {
        found.fail("its weights are found by offset, as in a file past 2 GiB");
    }
    if model.signatures.iter().any(|signature| signature.subgraph != 0) {
        found.doubt("it would run only the first subgraph, and the signatures have others");
    }
    shapes::need_fixed(model, &mut found);
    for tensor in model.tensors() {
        if tensor.kind.dtype() == DType::String {
            found.fail("it cannot size a tensor of strings");
        } else if (tensor.is_stored_specially || tensor.is_sparse)
            || tensor.is_in_blocks
            || !by_code::micro_holds(tensor.kind.dtype())
        {
            found.doubt(format!(
                "it may not read a tensor of {} as it is stored",
                tensor.kind.name()
            ));
        }
    }
    for node in model.nodes_to_judge() {
        judge_node(node, &mut found)?;
        if let Some(need) = operands::unmet(model, node) {
            found.doubt(format!("{} may need {need}", node.code.name));
        }
    }
    Ok(found)
}

fn judge_node(node: Node, found: &mut Findings) -> Result<()> {
    let (name, code) = (&node.code.name, node.code.builtin);
    if !by_code::micro_has(code) {
        match node.builtin() {
            "CUSTOM" if name == DetectionPostProcess::NAME => {
                if node.inputs().any(|input| input.kind.dtype() != DType::F32) {
                    found.doubt(format!("{name} is only known to take float32"));
                }
            }
            "CUSTOM" if is_flex(name) => found.fail("it has no Flex delegate"),
            "CUSTOM" if name == VELA_OUTPUT => {
                found.doubt("Vela compiled it, so it needs that NPU")
            }
            "CUSTOM" => found.doubt(format!("the app must register a kernel for `{name}`")),
            other if UNTABLED_ON_MICRO.contains(&other) => {
                found.doubt(format!("what its {name} takes is not known"));
            }
            _ => found.fail(format!("it has no kernel for {name}")),
        }
        return Ok(());
    }
    let Some(data) = node.data() else { return Ok(()) };
    let is_float = |tensor: &Tensor| tensor.kind.dtype() == DType::F32;
    let has_narrow_weights =
        is_float(data) && node.inputs().any(|x| x.is_constant && x.is_quantized());
    if code == B::DEQUANTIZE && data.kind.dtype() == DType::F16 {
        found.fail("it has no DEQUANTIZE for float16");
    } else if has_narrow_weights && matches!(code, B::CONV_2D | B::FULLY_CONNECTED) {
        found.fail(format!("it has no {name} for float32 with integer weights"));
    } else if has_narrow_weights || data.scales > 1 || !takes_types(node, data) {
        found.doubt(format!("{name} is not known to take these types, such as {}", type_of(data)));
    }
    if code == B::RELU6 && node.outputs().any(|result| data.quant_gap(result).is_some()) {
        found.fail(
            "its RELU6 ignores the result's scale and zero point, which differ from the input's",
        );
    }
    if by_code::micro_max_rank(code).is_some_and(|most| node.rank() > most) {
        found.doubt(format!("{name} is not known to take rank {}", node.rank()));
    }
    if node.computed_sizes().any(|slot| (code, slot) != (B::SLICE, 1)) {
        found.doubt(format!("{name} has sizes that are computed"));
    }
    if let Some(case) = vendor_fault(node, data) {
        found.doubt(format!("CMSIS-NN, ESP-NN or an older release gets {name} wrong {case}"));
    }
    if !has_plain_options(node)? {
        found.doubt(format!("{name} has options or operands that it may get wrong"));
    }
    Ok(())
}

/// The commonest of the forms that the converter avoids, among those that shapes and types show.
fn vendor_fault(node: Node, data: &Tensor) -> Option<&'static str> {
    let weights = node.input(1).filter(|_| data.is_quantized())?;
    match node.code.builtin {
        B::FULLY_CONNECTED if weights.scales > 1 => Some("with a scale for each channel"),
        B::FULLY_CONNECTED
            if node.outputs().any(|y| y.kind.dtype() == DType::I8 && y.shape.len() > 2) =>
        {
            Some("above rank 2")
        }
        B::CONV_2D if data.shape.last() != weights.shape.last() => Some("with groups"),
        _ => None,
    }
}

fn takes_types(node: Node, data: &Tensor) -> bool {
    let code = node.code.builtin;
    let takes = |tensor: &Tensor| match (tensor.is_quantized(), tensor.kind.dtype()) {
        (true, DType::I8) => by_code::micro_takes_integers(code, Bits::Eight),
        (true, DType::I16) => by_code::micro_takes_integers(code, Bits::Sixteen),
        (true, DType::U8) => matches!(code, B::QUANTIZE | B::DEQUANTIZE | B::RESHAPE),
        (_, dtype) => by_code::micro_takes(code, dtype),
    };
    let is_wide = |tensor: &Tensor| tensor.kind.dtype() == DType::I64 && !tensor.is_quantized();
    match code {
        B::IF | B::WHILE | B::RESHAPE => true,
        B::CAST => takes(data) && node.outputs().all(takes),
        // It reads a uint8 only to make an int8 of it, and the reverse.
        B::QUANTIZE if node.outputs().chain([data]).any(|x| x.kind.dtype() == DType::U8) => {
            node.outputs().chain([data]).any(|x| x.kind.dtype() == DType::I8)
        }
        // Indices and sizes must be int32.
        _ => takes(data) && (is_wide(data) || !node.inputs().chain(node.outputs()).any(is_wide)),
    }
}

/// Whether it keeps to the forms that the converter writes for Micro.
fn has_plain_options(node: Node) -> Result<bool> {
    let option = |field| node.operator.options.map_or(Ok(0), |options| options.get::<u8>(field));
    let is_set = |field| node.operator.options.map_or(Ok(0), |options| options.get::<i32>(field));
    Ok(match node.code.builtin {
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => {
            let activation =
                schema::UnidirectionalSequenceLSTMOptions::VT_FUSED_ACTIVATION_FUNCTION;
            let extras = [Lstm::CELL_TO_FORGET, Lstm::PROJECTION, Lstm::FORGET_NORM];
            option(activation)? == ActivationFunctionType::TANH.0 as u8
                && node.input(Lstm::INPUT_TO_INPUT).is_some()
                && node.input(Lstm::RECURRENT_TO_OUTPUT).is_some_and(|x| x.shape.len() == 2)
                && extras.into_iter().all(|slot| node.input(slot).is_none())
                && node.inputs().filter(|x| x.is_variable).all(|state| !state.has_free_size())
        }
        // The masks for an ellipsis and for new axes follow that for the ends.
        B::STRIDED_SLICE => {
            let ends = schema::StridedSliceOptions::VT_END_MASK;
            is_set(ends + 2)? == 0 && is_set(ends + 4)? == 0
        }
        B::CONCATENATION => node.operator.inputs.len() <= MAX_JOINED,
        _ => true,
    })
}
