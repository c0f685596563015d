//! The order in which a float program gets the forms that have integer kernels.

use super::kernels::IntegerKernels;
use super::{flat, forms, masks, stages};
use crate::ir::{Bits, Graph, Program, Rewrite};
use crate::passes::{Filter, rewrite};

/// Before legalization, gives the nodes that `is_quantized` the forms that have integer kernels.
/// Activations have these `bits`, and some may get `widest`. If any changes, gives the program as it was.
pub fn prepare(
    program: &mut Program,
    kernels: &IntegerKernels,
    [bits, widest]: [Bits; 2],
    is_quantized: Filter,
) -> Option<Program> {
    let source = program.clone();
    let (own, is_wide, may_widen) =
        (&kernels.forms, bits == Bits::Sixteen, widest == Bits::Sixteen);
    let first: [(&'static [Rewrite], bool); 9] = [
        (&[masks::shrink], true),
        (&[flat::convolution], true),
        (forms::WIDE, is_wide),
        (own.wide, is_wide),
        (forms::PROMOTABLE, may_widen),
        (own.before_sums, may_widen),
        (&[stages::fixed_sizes, stages::large_window], true),
        (&[stages::free_sizes, stages::fixed_sizes], may_widen),
        (own.after_sums, may_widen),
    ];
    let first = first.into_iter().filter_map(|(rewrites, applies)| applies.then_some(rewrites));
    let passes = first.chain(own.always.iter().copied()).chain([forms::ALWAYS, own.last]);
    for rewrites in passes.filter(|rewrites| !rewrites.is_empty()) {
        program.graphs_mut().for_each(|graph| rewrite(graph, rewrites, is_quantized));
    }
    (extent(&source) != extent(program)).then_some(source)
}

/// The counts of nodes and of values, which no rewrite leaves as they are.
fn extent(program: &Program) -> [usize; 2] {
    let [mut nodes, mut values] = [0, program.graphs().map(Graph::value_count).sum()];
    for graph in program.graphs() {
        graph.walk(&mut |_, node| {
            nodes += 1;
            values += node.op.subgraphs().map(Graph::value_count).sum::<usize>();
        });
    }
    [nodes, values]
}

/// Likewise for what legalization has added.
pub fn finish_preparing(program: &mut Program, is_quantized: Filter) {
    program.graphs_mut().for_each(|graph| rewrite(graph, forms::AFTER_LEGALIZATION, is_quantized));
}
