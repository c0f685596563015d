//! Tells a file whose activations are quantized from one in which only the weights are.

use std::collections::HashMap;

use crate::frontend::lower::tflite::{OPERATOR, operand_quants};
use crate::ir::operators::{Custom, Gather, Quantize, Reshape};
use crate::ir::prequantized::Prequantized;
use crate::ir::source::Module;
use crate::ir::{Bits, DType, Fact, Graph, Op, Program, Scaling};

/// `module` is what has become of the file's `program`, also after a cut. Its parameters become plain
/// reals, as all its other values are.
pub fn describe(program: &Program, module: &mut Module) -> Option<Prequantized> {
    program.graphs().any(has_quantized_activations).then_some(())?;
    let (mut computed, mut all, mut is_unsigned) = (Vec::new(), Vec::new(), false);
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let quants = graph.facts(&node.outputs).iter().filter_map(|result| result.quant);
            for quant in quants.filter(|quant| quant.dtype != DType::I32) {
                all.push(quant.bits());
                let scaling = node.op.integers().scaling;
                if !node.op.is::<Quantize>()
                    && !matches!(scaling, Scaling::Moves | Scaling::Carries)
                {
                    computed.push(quant.bits());
                    is_unsigned |= quant.dtype == DType::U8;
                }
            }
        });
    }
    let kernels = if computed.is_empty() { all } else { computed };
    let bits =
        [kernels.iter().min(), kernels.iter().max()].map(|bits| *bits.unwrap_or(&Bits::Eight));
    let quants = |facts: &[Fact]| Vec::from_iter(facts.iter().map(|fact| fact.quant));
    let signatures = module.signatures.iter().filter_map(|signature| {
        let function = module.functions.get(&signature.function)?;
        Some((signature.key.clone(), [quants(&function.params), quants(&function.results)]))
    });
    let signatures = signatures.collect();
    module
        .functions
        .values_mut()
        .flat_map(|function| &mut function.params)
        .for_each(|param| param.quant = None);
    let mut custom = HashMap::new();
    for function in module.functions.values() {
        for node in function.body.iter().flat_map(|body| &body.nodes) {
            if node.attrs.get(OPERATOR).is_ok_and(Op::is::<Custom>) {
                let sides = [operand_quants(&node.attrs), quants(&node.results)];
                if sides.iter().flatten().any(Option::is_some) {
                    custom.insert((function.name.to_string(), node.name.to_string()), sides);
                }
            }
        }
    }
    Some(Prequantized { bits, is_unsigned, signatures, custom })
}

/// Rows that are looked up in a quantized table are still weights.
fn has_quantized_activations(graph: &Graph) -> bool {
    let mut is_looked_up = vec![false; graph.value_count()];
    let mut found = graph.facts(&graph.inputs).iter().any(|input| input.quant.is_some());
    for node in &graph.nodes {
        let moves_weights = (node.op.is::<Gather>() || node.op == Reshape)
            && node
                .operands()
                .take(1)
                .all(|x| is_looked_up[x.index()] || graph.fact(x).tensor().is_some());
        for &result in &node.outputs {
            is_looked_up[result.index()] = moves_weights;
            found |= graph.fact(result).quant.is_some() && !moves_weights;
        }
        found |= node.op.subgraphs().any(has_quantized_activations);
    }
    found || graph.facts(&graph.outputs).iter().any(|output| output.quant.is_some())
}
