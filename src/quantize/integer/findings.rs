//! What the report says of an integer model.

use indexmap::{IndexMap, IndexSet};

use super::assignment::Assignment;
use super::remedies::POOR_DECIBELS;
use super::search::{Candidate, Search};
use super::sensitivity::{losses, noise_sources};
use crate::backends::{Site, float_refusal};
use crate::ir::operators::Quantize;
use crate::ir::{Bits, Graph, Node, Program};
use crate::options::RangeMethod;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::kept::Reason;
use crate::quantize::analysis::layers::weight_slots;
use crate::quantize::analysis::relations::Handling;
use crate::quantize::calibration::ranges::Reach;
use crate::quantize::calibration::score::{Score, decibels, rounded};
use crate::report::{FloatOperator, IntegerModel, LayerLoss, OutputQuality, PartQuality};
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};

/// Of an integer output's elements, at least this share should stay the same.
const POOR_AGREEMENT: f64 = 0.9;

/// Above this, a few decibels make no difference.
const FINE_DECIBELS: f64 = 50.0;

/// With this many multiplications in 16 bits for each call, their slow kernels are worth a word.
const MANY_PRODUCTS: i64 = 1 << 26;

const FEW_SAMPLES: u64 = 16;

const WORST_LAYERS: usize = 8;

/// The work that naming the worst layers may take, and how many trials it needs at most.
const SENSITIVITY_STEPS: i64 = 1 << 31;
const SENSITIVITY_ROWS: usize = 8;

/// Past that work, the search ends once the layers so far account for this share of the noise.
const EXPLAINED: f64 = 0.9;

/// The nodes that stay float, and why.
fn islands<'a>(analysis: &'a Analysis) -> impl Iterator<Item = (&'a Graph, &'a Node, Reason)> {
    let nodes = analysis.values.nodes.iter().zip(&analysis.relations.handlings);
    nodes
        .filter(|&(&(_, node), &handling)| {
            handling == Handling::Island && !node.op.is::<Quantize>()
        })
        .map(|(&(graph, node), _)| {
            (graph, node, analysis.kept.reason(node).unwrap_or(Reason::NoKernel))
        })
}

/// The islands, by their source node and operator.
fn float_operators(analysis: &Analysis) -> Vec<FloatOperator> {
    let mut operators = IndexMap::new();
    for (graph, node, reason) in islands(analysis) {
        let name = Site::of(graph, node).name();
        let first = || FloatOperator {
            operator: name.into(),
            count: 0,
            reason: reason.text().into(),
            origin: node.origin.clone(),
        };
        operators.entry((name, &node.origin)).or_insert_with(first).count += 1;
    }
    operators.into_values().collect()
}

/// An error for each island that the target was not meant to have.
pub fn unwanted_islands(analysis: &Analysis) -> Vec<Diagnostic> {
    let target = analysis.options.target;
    let unwanted = islands(analysis).filter(|(.., reason)| {
        !matches!(reason, Reason::Asked | Reason::Enclosed | Reason::InSource)
            && !target.integers().has_cheap_floats()
    });
    let error = |(graph, node, reason): (&Graph, &Node, Reason)| {
        // `--keep-float` is no help where the float kernel is missing too.
        float_refusal(target, graph, node).unwrap_or_else(|| {
            let (operator, op) = (Site::of(graph, node).name(), node.origin.op());
            let samples =
                if reason == Reason::NoRange { "pass samples with --calibration, or " } else { "" };
            let (runtime, reason) = (target.profile().runtime, reason.text());
            error!(
                UnsupportedByTarget,
                "{operator} would stay float on {runtime}, because {reason}"
            )
            .within(op)
            .at(&node.origin)
            .with_help(format!("{samples}if float32 on the CPU will do, pass --keep-float {op}"))
        })
    };
    IndexSet::<_>::from_iter(unwanted.map(error)).into_iter().collect()
}

/// What each layer loses at the outputs, the worst first. If measuring all of them takes too long, what they lose
/// of their own results stands in, unless a `poor` output's loss has to be explained.
fn layer_losses(
    search: &mut Search,
    assignment: &Assignment,
    poor: Option<f64>,
) -> Result<Vec<LayerLoss>> {
    let sources = if search.found.calls == 0 { IndexMap::new() } else { noise_sources(assignment) };
    let rows = search.affordable_rows(sources.len(), SENSITIVITY_STEPS).min(SENSITIVITY_ROWS);
    let descending = |losses: Result<Vec<f64>>, sources: Vec<_>| -> Result<Vec<(_, f64)>> {
        let mut ranked = Vec::from_iter(sources.into_iter().zip(losses?));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked)
    };
    let found = match rows {
        0 => {
            sources.values().map(|one| one.local_loss(assignment, &mut search.roundings)).collect()
        }
        _ => losses(assignment, sources.values(), true, rows).collect(),
    };
    let mut worst = descending(found, sources.iter().collect())?;
    if let (0, Some(whole)) = (rows, poor) {
        let likeliest = Vec::from_iter(worst.into_iter().map(|(source, _)| source));
        let found = losses(assignment, likeliest.iter().map(|&(_, source)| source), true, 1);
        worst = descending(enough_to_explain(whole, found), likeliest)?;
    }
    let layer = |((&origin, _), loss): ((&&Origin, _), f64)| LayerLoss {
        origin: origin.clone(),
        snr_db: rounded(decibels(loss), 10.0),
        at_outputs: rows > 0 || poor.is_some(),
    };
    Ok(worst.into_iter().filter(|&(_, loss)| loss > 0.0).map(layer).collect())
}

/// The first of the `losses`, up to where they add up to nearly the `whole` one.
fn enough_to_explain(whole: f64, losses: impl Iterator<Item = Result<f64>>) -> Result<Vec<f64>> {
    let (mut taken, mut sum) = (Vec::new(), 0.0);
    for loss in losses {
        let loss = loss?;
        taken.push(loss);
        sum += loss;
        if sum >= EXPLAINED * whole {
            break;
        }
    }
    Ok(taken)
}

pub fn describe(
    search: &mut Search,
    best: &Candidate,
    estimate: &Score,
    promoted: Vec<Origin>,
) -> Result<IntegerModel, Vec<Diagnostic>> {
    let (analysis, found) = (search.analysis, search.found);
    let (mut outputs, mut parts) = (Vec::new(), Vec::new());
    for ((key, name, _), tallies) in analysis.outputs().zip(estimate.estimates()) {
        for (label, tally) in tallies.iter().enumerate().filter(|(_, tally)| tally.is_measured) {
            match label.checked_sub(1).map(|at| analysis.parts.sources[at].clone()) {
                Some(origin) => parts.push(PartQuality {
                    signature: key.into(),
                    output: name.into(),
                    origin,
                    snr_db: tally.snr_db(),
                }),
                None => outputs.push(tally.quality(key, name)),
            }
        }
    }
    let assignment = search.assignment(&best.choices)?;
    let is_noisy = estimate.least_decibels() < POOR_DECIBELS || outputs.iter().any(disagrees);
    let unexplained = is_noisy.then(|| best.score.loss());
    let layer_losses =
        layer_losses(search, &assignment, unexplained).map_err(|error| vec![error])?;
    let mut int4_layers = IndexSet::new();
    for graph in best.program.graphs().filter(|_| !assignment.int4.is_empty()) {
        graph.walk(&mut |graph, node| {
            int4_layers.extend(Site::of(graph, node).has_int4().then(|| node.origin.clone()));
        });
    }
    let choices = &best.choices;
    let refinements = [
        (choices.reach == Reach::Clipped, "clipped ranges"),
        (choices.uses_gptq, "GPTQ-style rounding and bias correction"),
        (choices.equalizes.is_some(), "equalized channels"),
    ];
    Ok(IntegerModel {
        samples: found.calls,
        outputs,
        parts,
        worst_layers: layer_losses.iter().take(WORST_LAYERS).cloned().collect(),
        layer_losses,
        int4_layers: int4_layers.into_iter().collect(),
        float_operators: float_operators(analysis),
        lifted: promoted,
        extreme_samples: found.extremes.iter().copied().collect(),
        refinements: refinements
            .into_iter()
            .filter(|&(is_kept, _)| is_kept)
            .map(|(_, name)| name.into())
            .collect(),
    })
}

fn disagrees(output: &OutputQuality) -> bool {
    output.agreement.is_some_and(|share| share < POOR_AGREEMENT)
}

/// The multiplications of the layers that have 16 bits, at the declared sizes.
fn wide_products(program: &Program) -> i64 {
    let mut count = 0i64;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let Some((slot, axis)) = weight_slots(node).next() else { return };
            let size =
                |x| graph.fact(x).dims().iter().filter_map(|dim| dim.fixed()).product::<i64>();
            let (weights, y) = (node.inputs[slot], node.outputs[0]);
            let rows = graph.fact(weights).dims()[axis].fixed().unwrap_or(1).max(1);
            if graph.fact(y).quant.is_some_and(|quant| quant.bits() == Bits::Sixteen) {
                count = count.saturating_add(size(y).saturating_mul(size(weights) / rows));
            }
        });
    }
    count
}

pub fn warnings(
    analysis: &Analysis,
    program: &Program,
    report: &IntegerModel,
    estimate: &Score,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_cheap_floats = analysis.options.target.integers().has_cheap_floats();
    let remedy = match (has_cheap_floats, analysis.bits) {
        (true, _) => "--quantize dynamic-int8, or ",
        (false, Bits::Eight) => "--quantize int16x8, or ",
        (false, Bits::Sixteen) => "",
    };
    let agreements = report.outputs.iter().filter(|output| disagrees(output)).map(|output| {
        let share = 100.0 * output.agreement.unwrap_or(0.0);
        (&*output.name, format!("agrees with the float model in only {share:.0}% of its elements"))
    });
    let noisy = estimate.worst().filter(|_| estimate.least_decibels() < POOR_DECIBELS);
    let noisy = noisy.and_then(|worst| analysis.outputs().nth(worst.output)).map(|(_, name, _)| {
        (name, format!("has a signal-to-noise ratio of only {:.1} dB", estimate.least_decibels()))
    });
    for (name, figure) in noisy.into_iter().chain(agreements) {
        warnings.push(format!(
            "Output `{name}` {figure}. Try {remedy}--keep-float for the layers that lose most."
        ));
    }
    if has_cheap_floats && wide_products(program) >= MANY_PRODUCTS {
        warnings.push("LiteRT's kernels for layers in 16 bits are not optimized, so this file may take many times as long as the float one. On a CPU, --quantize dynamic-int8 is faster.".into());
    }
    if (1..FEW_SAMPLES).contains(&report.samples) && !analysis.is_trained {
        warnings.push(format!("With fewer than {FEW_SAMPLES} samples, other inputs may leave the ranges, and the estimate is rough. Give about 100."));
    }
    let outputs = analysis.outputs().zip(estimate.estimates()).zip(estimate.rests_on_one_call());
    for (((_, name, _), tallies), is_rough) in outputs.filter(|_| report.samples >= FEW_SAMPLES) {
        if is_rough && decibels(tallies[0].ratio()) < FINE_DECIBELS {
            warnings.push(format!("One sample has most of the noise of output `{name}`, so its estimate is rough. Give more samples, and measure the file with `verify`."));
        }
    }
    if !report.extreme_samples.is_empty() && analysis.options.ranges != RangeMethod::Robust {
        let numbers = Vec::from_iter(report.extreme_samples.iter().map(u64::to_string)).join(", ");
        warnings.push(format!("These samples reach far beyond the others, and coarsen the ranges for all: {numbers}. Remove them, or pass --ranges robust."));
    }
    warnings
}
