//! The range of each class.

use std::collections::BTreeSet;

use super::measure::Measurements;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Graph, Node, Range};
use crate::options::RangeMethod;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::equalize::Equalization;
use crate::quantize::analysis::relations::{Class, Fixed, Handling, hull};
use crate::quantize::analysis::values::{Id, activations};

/// 16 bits have precision to spare for values that no sample reached.
const HEADROOM: f32 = 1.5;

/// Up to this size, a tanh is nearer to its operand than its kernel's result is, for 8 and for 16 bits.
const QUIET_TANH: [f32; 2] = [0.25, 0.04];

/// Kernels overflow on a value that is many more times its range than this.
const MAX_SATURATION: f32 = (1 << 14) as f32;

/// With `--ranges robust`, this share of the samples is clipped even if none stands out.
const RARE: f32 = 0.01;

/// [`Reach::Short`] leaves out this share of the samples, and at least two.
const FURTHEST: f32 = 0.05;

const BYTES: Range = Range::new(0.0, 255.0);

/// For each class that has one, a range for 8 bits and one for 16.
pub type Ranges = Vec<Option<[Range; 2]>>;

/// How far the range for 8 bits goes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reach {
    /// It leaves room for inputs that go further than any sample.
    #[default]
    Roomy,
    /// The rarest values may also give way to finer steps.
    Clipped,
    MinMax,
    /// The same without the samples that reach furthest, which then show what clipping costs.
    Short,
}

pub fn ranges(
    analysis: &Analysis,
    found: &Measurements,
    equalization: &Equalization,
    reach: Reach,
) -> Ranges {
    let (none, useful) = (BTreeSet::new(), useful_ranges(analysis, found));
    let (ignored, rare) = if analysis.options.ranges == RangeMethod::Robust {
        (&found.extremes, RARE)
    } else {
        (&none, 0.0)
    };
    let bytes = from_bytes(analysis);
    let reach = if analysis.options.ranges == RangeMethod::MinMax { Reach::MinMax } else { reach };
    let of_class = analysis.relations.classes.iter().zip(&useful).map(|(class, useful)| {
        let of_member = |id: &Id, bits: Bits| {
            let (histogram, useful) = (found.histograms.get(id)?, useful[bits as usize]);
            let whole = histogram.range(ignored, rare);
            let useful = useful.hull(whole.times(MAX_SATURATION.recip()));
            let seen = whole.within(useful);
            let scaled = equalization.values.get(id).map(|&(_, range)| range.within(useful));
            Some(match (bits, scaled) {
                (Bits::Sixteen, _) => {
                    let headroom = histogram.headroom(whole).max(HEADROOM);
                    scaled.unwrap_or(seen).times(headroom).within(useful)
                }
                // Bytes that fill most of their type lose nothing with a scale of 1.
                _ if bytes.contains(id) && seen.high > BYTES.high / 2.0 => BYTES,
                _ if reach == Reach::Short => {
                    let most = histogram
                        .range(ignored, FURTHEST.max(2.5 / found.calls as f32))
                        .within(useful);
                    scaled.map_or(most, |all| {
                        all.times(most.width() / seen.width().max(f32::MIN_POSITIVE))
                    })
                }
                _ if reach == Reach::MinMax => scaled.unwrap_or(seen),
                (Bits::Eight, None) => histogram.least_error(seen, useful, reach == Reach::Clipped),
                // Its histogram is that of the channels as they were, so only the room to spare carries over.
                (Bits::Eight, Some(scaled)) => scaled.times(
                    histogram.least_error(seen, useful, false).width()
                        / seen.width().max(f32::MIN_POSITIVE),
                ),
            })
        };
        let [narrow, wide] = Bits::BOTH.map(|bits| match fixed(analysis, found, class) {
            Some(Fixed::Trained(quant)) => Some(quant.range()),
            Some(Fixed::Result(quants)) => Some(quants[0].range()),
            // Without samples, the type is all that is known.
            _ if found.calls == 0 && class.members.iter().any(|id| bytes.contains(id)) => {
                Some(BYTES)
            }
            _ => class.members.iter().filter_map(|id| of_member(id, bits)).reduce(Range::hull),
        });
        narrow.zip(wide).map(<[Range; 2]>::from)
    });
    let mut ranges = Vec::from_iter(of_class);
    infer(analysis, &mut ranges);
    for ((ranges, class), useful) in ranges.iter_mut().zip(&analysis.relations.classes).zip(useful)
    {
        if let (Some(ranges), Some(constants)) = (ranges, class.constants) {
            *ranges = [0, 1].map(|at| ranges[at].hull(constants.within(useful[at])));
        }
    }
    for (.., class) in analysis.outputs().filter(|(.., class)| analysis.parts.whole.contains(class))
    {
        if let Some([narrow, wide]) = &mut ranges[class] {
            (*narrow, *wide) = (on_whole_steps(*narrow, 255.0), on_whole_steps(*wide, 32767.0));
        }
    }
    ranges
}

/// The least range around `range` whose step is a power of two, so that class numbers stay whole.
fn on_whole_steps(range: Range, steps: f32) -> Range {
    let needed = if steps > 255.0 { range.magnitude() } else { range.width() };
    let step = (needed.max(1.0) / steps).log2().ceil().exp2();
    let low = if steps > 255.0 { 0.0 } else { (range.low / step).floor() * step };
    Range::new(low, low + steps * step)
}

/// Whether the results of a tanh are so small that its kernel would lose them in these `bits`.
pub fn is_quiet_tanh(found: &Measurements, class: &Class, bits: Bits) -> bool {
    let histograms = class.members.iter().filter_map(|id| found.histograms.get(id));
    let largest =
        histograms.map(|one| one.range(&BTreeSet::new(), 0.0).magnitude()).reduce(f32::max);
    class.is_tanh && largest.is_some_and(|largest| largest < QUIET_TANH[bits as usize])
}

/// The quantization parameters that a class has whatever its range.
pub fn fixed(analysis: &Analysis, found: &Measurements, class: &Class) -> Option<Fixed> {
    let bits = if is_in_steps(analysis, class) { Bits::Sixteen } else { analysis.bits };
    class.fixed.filter(|_| !is_quiet_tanh(found, class, bits))
}

pub fn is_in_steps(analysis: &Analysis, class: &Class) -> bool {
    class.members.iter().all(|&id| analysis.steps.contains(analysis.values.origin(id)))
}

/// The reals that are casts of uint8.
fn from_bytes(analysis: &Analysis) -> BTreeSet<Id> {
    let casts = analysis.values.nodes.iter().filter(|(graph, node)| {
        node.op.is::<Cast>() && graph.fact(node.inputs[Cast::INPUT]).dtype == DType::U8
    });
    casts.map(|(graph, node)| analysis.values.id(graph, node.outputs[0])).collect()
}

/// Gives a class that no sample reached the range that follows from its sources, if each has one.
fn infer(analysis: &Analysis, ranges: &mut Ranges) {
    let mut sources = vec![Vec::new(); ranges.len()];
    analysis.relations.links.iter().for_each(|link| sources[link.to].push(link.from));
    let mut order = Vec::new();
    for &(graph, node) in &analysis.values.nodes {
        let results =
            Vec::from_iter(activations(graph, &node.outputs).map(|y| analysis.class(graph, y)));
        let stays_within = node.op == Unary::Relu
            || matches!(node.op.get(), Some(Reduce { kind: Reduction::Mean, .. }));
        if let (true, &[result]) = (stays_within, &results[..]) {
            sources[result].push(analysis.class(graph, node.inputs[0]));
        }
        order.extend(results);
    }
    for class in order.into_iter().chain(0..ranges.len()) {
        if ranges[class].is_none() && sources[class].iter().all(|&source| ranges[source].is_some())
        {
            let both = Bits::BOTH.map(|bits| {
                let known = sources[class]
                    .iter()
                    .map(|&source| ranges[source].map(|both| both[bits as usize]));
                known.fold(analysis.relations.classes[class].constants, hull)
            });
            ranges[class] = both[0].zip(both[1]).map(<[Range; 2]>::from);
        }
    }
}

/// For each class, the reals beyond which no reader tells one from another.
fn useful_ranges(analysis: &Analysis, found: &Measurements) -> Vec<[Range; 2]> {
    // How many of a class's readers have a limit, and the hull of those.
    let mut limited = vec![(0, [Range::default(); 2]); analysis.values.count];
    let limit = |limited: &[(u32, [Range; 2])], class: Id| {
        let (readers, ranges) = limited[class];
        (readers > 0 && readers == analysis.relations.classes[class].readers).then_some(ranges)
    };
    for (&(graph, node), &handling) in
        analysis.values.nodes.iter().zip(&analysis.relations.handlings).rev()
    {
        let operands = Vec::from_iter(activations(graph, &node.inputs));
        let own = match (handling, &operands[..]) {
            (Handling::Computes | Handling::Joins, [_]) => useful_to(analysis, found, graph, node),
            _ => None,
        };
        // What only picks among its operands needs no more of them than is read of its result.
        let result =
            activations(graph, &node.outputs).next().filter(|_| handling == Handling::Joins);
        let scaled = || {
            let factor = graph.facts(&node.inputs).iter().find_map(|x| x.uniform())? as f32;
            let is_scaled =
                node.op == Binary::Mul.plain() && factor > 0.0 && handling == Handling::Computes;
            let ranges =
                limit(&limited, analysis.class(graph, node.outputs[0])).filter(|_| is_scaled);
            Some(ranges?.map(|range| range.times(factor.recip())))
        };
        let picked = || limit(&limited, analysis.class(graph, result?));
        let is_pairwise = node.op.is::<Pairwise>();
        let Some(own) = own.or_else(picked).or_else(|| is_pairwise.then(scaled)?) else { continue };
        for x in operands {
            let (readers, ranges) = &mut limited[analysis.class(graph, x)];
            (*readers, *ranges) = (*readers + 1, [0, 1].map(|at| ranges[at].hull(own[at])));
        }
    }
    (0..limited.len()).map(|class| limit(&limited, class).unwrap_or([Range::ALL; 2])).collect()
}

fn useful_to(
    analysis: &Analysis,
    found: &Measurements,
    graph: &Graph,
    node: &Node,
) -> Option<[Range; 2]> {
    let above = |low: [f32; 2]| Some(low.map(|low| Range::new(low, f32::INFINITY)));
    let around = |reach: [f32; 2]| Some(reach.map(|reach| Range::new(-reach, reach)));
    let bound =
        || graph.facts(&node.inputs).iter().find_map(|x| x.uniform()).map(|bound| bound as f32);
    // Past these, each function is within half a step of its limit.
    match (node.op.get(), node.op.get()) {
        (Some(Unary::Logistic), _) => around([6.3, 11.1]),
        (Some(Unary::Tanh), _) => around([3.2, 5.9]),
        (Some(Unary::Relu), _) => above([0.0; 2]),
        (Some(Unary::Relu6), _) => Some([Range::new(0.0, 6.0); 2]),
        (Some(Unary::Elu), _) => above([-5.6, -11.1]),
        (Some(Unary::HardSwish), _) => above([-3.0; 2]),
        (_, Some(Pairwise(Binary::Maximum, _))) => above([bound()?; 2]),
        (_, Some(Pairwise(Binary::Minimum, _))) => {
            Some([Range::new(f32::NEG_INFINITY, bound()?); 2])
        }
        _ if node.op.is::<Gelu>()
            || node.op.get().is_some_and(|table: &Tabulated| table.op.is::<Gelu>()) =>
        {
            above([-3.5, -5.0])
        }
        _ if node.op == Normalize::Softmax => {
            let peak = found.least_peaks.get(&analysis.values.id(graph, node.outputs[0]))?;
            above([peak - 9.0, peak - 16.0])
        }
        _ => None,
    }
}
