//! A file that was made for no target is right on Micro, or does not load there.
//!
//! Micro ignores operators' versions, and takes each dynamic dimension for 1. But it sizes every tensor of a
//! file before it runs any, and no release can size a string. LiteRT never looks at one that nothing reads.

use bytes::Bytes;

use super::{editor, faults, kernels};
use crate::backends::common::site::Site;
use crate::ir::operators::Reshape;
use crate::ir::{Dim, Fact, Graph, Node, Program, Tensor};
use crate::support::schema::BuiltinOperator as B;

/// The name of that tensor.
pub const GUARD: &str = "not for TFLite Micro; convert with --target micro";

/// What Micro makes of a node or a program. The worst counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Right,
    /// Some builds assert, and the others are right.
    Asserts,
    MayBeWrong,
    LacksKernel,
}

/// An integer model gets the forms that Micro needs, if those are all that it needs. They cost a CPU
/// little. A float model keeps its forms, which were picked for the CPU and the GPU.
pub fn make_safe(program: &mut Program) {
    let mut found = outcome(program);
    if matches!(found, Outcome::Asserts | Outcome::MayBeWrong) && is_integer(program) {
        let mut mended = program.clone();
        mended.graphs_mut().for_each(|graph| editor::rewrite(graph, &faults::remedy));
        if outcome(&mended) == Outcome::Right {
            (*program, found) = (mended, Outcome::Right);
        }
    }
    if let (Outcome::MayBeWrong, Some(entry), Ok(text)) =
        (found, program.entries.first_mut(), Tensor::from_strings(&[], vec![Bytes::new()]))
    {
        let guard = entry.graph.add_value(Fact::constant(text));
        entry.graph.unread.push((GUARD, guard));
    }
}

fn is_integer(program: &Program) -> bool {
    let is_quantized = |graph: &Graph, node: &Node| {
        graph.facts(&node.outputs).iter().any(|result| result.quant.is_some())
    };
    program.graphs().any(|graph| graph.nodes.iter().any(|node| is_quantized(graph, node)))
}

fn outcome(program: &Program) -> Outcome {
    let inputs = program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
    let given =
        Vec::from_iter(inputs.flat_map(Fact::dims).copied().filter(|dim| dim.fixed().is_none()));
    let mut worst = Outcome::Right;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            if worst < Outcome::LacksKernel {
                worst = worst.max(outcome_of(graph, node, &given));
            }
        });
    }
    worst
}

/// The sizes of the inputs are `given`. Any other dynamic dimension may be more than the 1 that it is taken for.
fn outcome_of(graph: &Graph, node: &Node, given: &[Dim]) -> Outcome {
    let site = Site::of(graph, node);
    let is_declared = |dim: &Dim| dim.fixed().is_some() || given.contains(dim);
    let mut sizes = graph.facts(&node.outputs).iter().flat_map(Fact::dims);
    match kernels::kernel_of(&site) {
        // The app registers it, or the file does not load.
        None if site.code == B::CUSTOM => Outcome::Right,
        None => Outcome::LacksKernel,
        _ if !sizes.all(is_declared) => Outcome::MayBeWrong,
        // Its kernel copies any bytes, and does not read its operand of sizes.
        _ if node.op == Reshape => Outcome::Right,
        _ if kernels::gap(&site).is_some() => Outcome::MayBeWrong,
        _ => faults::met_by(&site)
            .map(|fault| if fault.is_silent { Outcome::MayBeWrong } else { Outcome::Asserts })
            .fold(Outcome::Right, Outcome::max),
    }
}
