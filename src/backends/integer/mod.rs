//! How each target computes on quantized reals.
//!
//! - [`way`] says how a node runs in integers, if it can.
//! - `forms` writes those that cannot in others that can, while they are still float.
//! - `flat` does so for 3-D convolutions, and `untabulated` for functions on an NPU, which has no GATHER.
//! - `masks` shrinks the huge numbers with which attention masks its scores.
//! - `stages` splits sums that would overflow.
//! - `resizing` knows the sizes that RESIZE_BILINEAR gets right.

mod flat;
mod forms;
mod masks;
mod resizing;
mod stages;
mod untabulated;

use super::site::Site;
use super::{Filter, micro, npu, rewrite};
use crate::ir::operators::{ArgExtreme, Lstm, ResizeBilinear, Tabulated, Unary};
use crate::ir::{Bits, DType, Effect, Graph, Program, Rewrite, Role, Scaling};
use crate::options::Target;
use crate::support::schema::BuiltinOperator as B;

pub use masks::MASKED;
pub use resizing::Resizing;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Kernel,
    /// GATHER looks each level up in a table of the function's values.
    Table,
    /// The operator's int32 kernel gets the levels.
    Levels,
}

/// How `target` runs the node with the `wanted` bits, or else with the others.
pub fn way(target: Target, site: &Site, wanted: Bits) -> Option<(Bits, Way)> {
    let order = if wanted == Bits::Eight { Bits::BOTH } else { [Bits::Sixteen, Bits::Eight] };
    let on =
        |runtime| order.into_iter().find_map(|bits| Some((bits, way_with(runtime, site, bits)?)));
    on(target).or_else(|| on(Target::Micro).filter(|_| target == Target::Npu))
}

fn way_with(target: Target, site: &Site, bits: Bits) -> Option<Way> {
    let integers = site.op.integers();
    let on_target = match target {
        // Without the sizes, neither the kernel nor another form is known to be right.
        _ if site.op.is::<ResizeBilinear>() && Resizing::of(site).is_none() => false,
        Target::Micro | Target::Npu if micro::overflows(site, bits) => false,
        Target::Micro => micro::has_integer_kernel(site.code, bits),
        Target::Npu => npu::gap(site, bits).is_none(),
        _ => true,
    };
    if integers.version(bits).is_some() && on_target && has_plain_weights(site) {
        return Some(Way::Kernel);
    }
    let compares_levels =
        target != Target::Npu && !(target == Target::Micro && site.op.is::<ArgExtreme>());
    match integers.scaling {
        Scaling::Orders => compares_levels.then_some(Way::Levels),
        _ => (is_function(site) && has_tables(target, bits)).then_some(Way::Table),
    }
}

pub fn has_tables(target: Target, bits: Bits) -> bool {
    match target {
        Target::Micro => micro::has_integer_kernel(B::GATHER, bits),
        Target::Npu => false,
        _ => true,
    }
}

/// Whether it maps each real to a real. Rounding to whole numbers would turn the least error of its
/// operand into a whole one.
fn is_function(site: &Site) -> bool {
    let rounds = matches!(site.op.get(), Some(Unary::Floor | Unary::Ceil | Unary::Round));
    let is_unary =
        site.x.len() == 1 && site.op.effect() == Effect::ELEMENTWISE || site.op.is::<Tabulated>();
    is_unary && !rounds && site.tensors().all(|fact| fact.dtype == DType::F32)
}

/// An integer layer takes only constant weights, and the LSTM only the four usual gates.
fn has_plain_weights(site: &Site) -> bool {
    let is_parameter = |&slot: &usize| matches!(site.op.role(slot), Role::Weights(_) | Role::Bias);
    let is_constant = !(0..site.x.len()).filter(is_parameter).any(|slot| site.is_computed(slot));
    is_constant && !(site.op.is::<Lstm>() && Lstm::has_extras(site.x))
}

/// Before legalization, gives the nodes that `is_quantized` the forms that have integer kernels.
/// Activations have these `bits`, and some may get `widest`. If any changes, gives the program as it was.
pub fn prepare(
    program: &mut Program,
    target: Target,
    [bits, widest]: [Bits; 2],
    is_quantized: Filter,
) -> Option<Program> {
    let source = program.clone();
    let passes: [(&'static [Rewrite], bool); 14] = [
        (&[masks::shrink], true),
        (&[flat::convolution], true),
        (forms::WIDE, bits == Bits::Sixteen),
        (forms::WIDE_ON_LITERT, bits == Bits::Sixteen && has_tables(target, bits)),
        (forms::WIDE_ON_MICRO, bits == Bits::Sixteen && target == Target::Micro),
        (forms::LIFTABLE, widest == Bits::Sixteen),
        (forms::LIFTABLE_ON_CPU, widest == Bits::Sixteen && target != Target::Npu),
        (&[stages::fixed_sizes, stages::large_window], true),
        (&[stages::free_sizes, stages::fixed_sizes], widest == Bits::Sixteen),
        (forms::LIFTABLE_ON_LITERT, widest == Bits::Sixteen && has_tables(target, Bits::Sixteen)),
        (forms::ON_MICRO_AND_NPU, matches!(target, Target::Micro | Target::Npu)),
        (forms::ON_MICRO, target == Target::Micro),
        (forms::ALWAYS, true),
        (&[untabulated::function, untabulated::power], target == Target::Npu),
    ];
    for (rewrites, _) in passes.into_iter().filter(|&(_, applies)| applies) {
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
