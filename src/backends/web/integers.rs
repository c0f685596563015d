//! Integer models. In wasm they run on the CPU's kernels. The accelerator claims them too: it computes
//! in floats and rounds each result. That is right only for plain layers, so it is offered nothing else.

use std::collections::HashMap;

use super::faults;
use crate::backends::common::on_cpu::{OnCpu, Reason, delegated_subgraphs_mut, move_to_cpu};
use crate::backends::common::site::Site;
use crate::backends::gpu::{MAX_RANK, Placement, placement};
use crate::ir::operators::Quantize;
use crate::ir::{DType, Fact, Graph, Node, Program, QuantParams, Value};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

const UNTRUSTED: Reason = "in an integer model, the GPU gets only plain int8 layers";

const PLAIN_LAYERS: &[B] = &[
    B::ADD,
    B::AVERAGE_POOL_2D,
    B::BATCH_MATMUL,
    B::CONV_2D,
    B::DEPTHWISE_CONV_2D,
    B::FULLY_CONNECTED,
    B::HARD_SWISH,
    B::LEAKY_RELU,
    B::LOGISTIC,
    B::MAX_POOL_2D,
    B::MEAN,
    B::MUL,
    B::PAD,
    B::RESIZE_BILINEAR,
    B::SOFTMAX,
    B::SUB,
    B::TANH,
    B::TRANSPOSE,
    B::TRANSPOSE_CONV,
];

pub fn is_integer(program: &Program) -> bool {
    let mut found = false;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let mut tensors = node.operands().chain(node.outputs.iter().copied());
            found |= tensors.any(|value| graph.fact(value).quant.is_some())
        });
    }
    found
}

/// Whether the accelerator may be offered a node of an integer model.
fn is_safe(graph: &Graph, node: &Node) -> bool {
    let site = Site::of(graph, node);
    // It has no kernel for these.
    let has_handle = site.tensors().any(|fact| fact.dtype.size().is_none());
    let has_subgraph = node.op.subgraphs().next().is_some();
    if !node.op.is_pure() || has_handle || has_subgraph || site.rank() > MAX_RANK {
        return true;
    }
    let is_bytes = |fact: &Fact| fact.quant.is_some_and(|quant| quant.dtype.size() == Some(1));
    let computed = || site.tensors().filter(|fact| fact.tensor().is_none());
    let is_plain = match site.code {
        B::QUANTIZE => return site.is_computed(0) && computed().all(|x| is_bytes(x) || is_real(x)),
        B::DEQUANTIZE => return site.is_computed(0) && is_bytes(&site.x[0]),
        // The copies that the guard of shared memory adds later.
        B::RESHAPE => true,
        B::MAXIMUM => node.inputs[0] == node.inputs[1],
        B::CONCATENATION => site.x.iter().all(|x| x.tensor().is_none() && is_bytes(x)),
        code => PLAIN_LAYERS.contains(&code) && computed().all(is_bytes),
    };
    // The table of float forms would take the versions of integer kernels for unknown ones.
    let as_float = Site { version: 1, ..site };
    let is_faulty = matches!(placement(&as_float), Placement::Faulty(_));
    is_plain && !is_faulty && faults::fault(&as_float).is_none()
}

fn is_real(fact: &Fact) -> bool {
    fact.stored_type() == DType::F32
}

pub fn guard(graph: &mut Graph) -> Result<()> {
    graph.nodes.iter_mut().flat_map(delegated_subgraphs_mut).try_for_each(guard)?;
    let reasons = graph.nodes.iter().map(|node| (!is_safe(graph, node)).then_some(UNTRUSTED));
    let reasons = Vec::from_iter(reasons);
    move_to_cpu(graph, &reasons)
}

pub fn is_guarded(graph: &Graph) -> bool {
    let mut offered = graph.nodes.iter().filter(|node| !node.op.is::<OnCpu>());
    offered.all(|node| is_safe(graph, node) && node.op.subgraphs().all(is_guarded))
}

/// Makes quantized int8 inputs and outputs uint8, with a zero point that is 128 higher. Says
/// whether there were any.
pub fn unsign(graph: &mut Graph) -> bool {
    let unsigned = |graph: &Graph, value: Value| {
        let signed = graph.fact(value).quant.filter(|quant| quant.dtype == DType::I8)?;
        Some([signed, QuantParams::new(DType::U8, signed.scale, signed.zero + 128)])
    };
    if graph.inputs.iter().chain(&graph.outputs).all(|&value| unsigned(graph, value).is_none()) {
        return false;
    }
    let requantize = |quant, from, to| Node {
        op: Quantize(quant).into(),
        inputs: vec![from],
        outputs: vec![to],
        origin: Default::default(),
    };
    // Inputs are in ascending order, so each gets a new value.
    let (mut first, mut renamed) = (Vec::new(), HashMap::new());
    for (slot, old) in graph.inputs.clone().into_iter().enumerate() {
        let (fact, quants) = (graph.fact(old).clone(), unsigned(graph, old));
        let new = graph.add_value(Fact { quant: quants.map(|[_, to]| to).or(fact.quant), ..fact });
        graph.inputs[slot] = new;
        match quants {
            Some([signed, _]) => first.push(requantize(signed, new, old)),
            None => drop(renamed.insert(old, new)),
        }
    }
    let uses = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut graph.outputs);
    uses.for_each(|value| *value = *renamed.get(value).unwrap_or(value));
    graph.nodes.splice(..0, first);
    for (slot, old) in graph.outputs.clone().into_iter().enumerate() {
        if let Some([_, quant]) = unsigned(graph, old) {
            let new =
                graph.add_value(Fact { quant: Some(quant), ..graph.fact(old).without_value() });
            graph.nodes.push(requantize(quant, old, new));
            graph.outputs[slot] = new;
        }
    }
    true
}
