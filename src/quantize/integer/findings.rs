//! What the report says of an integer model.

use indexmap::{IndexMap, IndexSet};

use super::blame::{losses, suspects};
use super::kept::Reason;
use super::layers::weight_slots;
use super::model::Model;
use super::plan::Plan;
use super::ranges::Reach;
use super::relations::Part;
use super::remedies::POOR_DECIBELS;
use super::score::{Score, decibels};
use super::search::{Candidate, Search};
use crate::backends::{Site, float_refusal};
use crate::ir::operators::Quantize;
use crate::ir::{Bits, Graph, Node, Program};
use crate::options::RangeMethod;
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
const BLAME_STEPS: i64 = 1 << 31;
const BLAME_ROWS: usize = 8;

/// Past that work, the search ends once the layers so far account for this share of the noise.
const EXPLAINED: f64 = 0.9;

/// The nodes that stay float, and why.
fn islands<'a>(model: &'a Model) -> impl Iterator<Item = (&'a Graph, &'a Node, Reason)> {
    let nodes = model.values.nodes.iter().zip(&model.relations.parts);
    nodes.filter(|&(&(_, node), &part)| part == Part::Island && !node.op.is::<Quantize>()).map(
        |(&(graph, node), _)| (graph, node, model.kept.reason(node).unwrap_or(Reason::NoKernel)),
    )
}

/// The islands, by their source node and operator.
fn float_operators(model: &Model) -> Vec<FloatOperator> {
    let mut operators = IndexMap::new();
    for (graph, node, reason) in islands(model) {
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
pub fn unwanted_islands(model: &Model) -> Vec<Diagnostic> {
    let target = model.options.target;
    let unwanted = islands(model).filter(|(.., reason)| {
        !matches!(reason, Reason::Asked | Reason::Enclosed) && !target.integers().has_cheap_floats()
    });
    let error = |(graph, node, reason): (&Graph, &Node, Reason)| {
        // `--keep-float` is no help where the float kernel is missing too.
        float_refusal(target, graph, node).unwrap_or_else(|| {
            let (operator, op) = (Site::of(graph, node).name(), node.origin.op());
            let (runtime, reason) = (target.profile().runtime, reason.text());
            error!(
                UnsupportedByTarget,
                "{operator} would stay float on {runtime}, because {reason}"
            )
            .within(op)
            .at(&node.origin)
            .with_help(format!("if float32 on the CPU will do, pass --keep-float {op}"))
        })
    };
    IndexSet::<_>::from_iter(unwanted.map(error)).into_iter().collect()
}

/// The layers that lose most at the outputs. If measuring all of them takes too long, those that lose
/// most of their own results stand in, unless a `poor` output's loss has to be explained.
fn worst_layers(search: &mut Search, plan: &Plan, poor: Option<f64>) -> Result<Vec<LayerLoss>> {
    let suspects = if search.found.calls == 0 { IndexMap::new() } else { suspects(plan) };
    let rows = search.affordable_rows(suspects.len(), BLAME_STEPS).min(BLAME_ROWS);
    let descending = |losses: Result<Vec<f64>>, suspects: Vec<_>| -> Result<Vec<(_, f64)>> {
        let mut ranked = Vec::from_iter(suspects.into_iter().zip(losses?));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked)
    };
    let found = match rows {
        0 => suspects.values().map(|one| one.local_loss(plan, &mut search.roundings)).collect(),
        _ => losses(plan, suspects.values(), true, rows).collect(),
    };
    let mut worst = descending(found, suspects.iter().collect())?;
    if let (0, Some(whole)) = (rows, poor) {
        let likeliest = Vec::from_iter(worst.into_iter().map(|(suspect, _)| suspect));
        let found = losses(plan, likeliest.iter().map(|&(_, suspect)| suspect), true, 1);
        worst = descending(enough_to_explain(whole, found), likeliest)?;
    }
    let layer = |((&origin, _), loss): ((&&Origin, _), f64)| LayerLoss {
        origin: origin.clone(),
        snr_db: rounded(decibels(loss), 10.0),
        at_outputs: rows > 0 || poor.is_some(),
    };
    Ok(worst.into_iter().filter(|&(_, loss)| loss > 0.0).take(WORST_LAYERS).map(layer).collect())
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
    lifted: Vec<Origin>,
) -> Result<IntegerModel, Vec<Diagnostic>> {
    let (model, found) = (search.model, search.found);
    let (mut outputs, mut parts) = (Vec::new(), Vec::new());
    for ((key, name, _), tallies) in model.outputs().zip(estimate.estimates()) {
        for (label, tally) in tallies.iter().enumerate().filter(|(_, tally)| tally.is_measured) {
            let (signature, snr_db) = (key.into(), rounded(decibels(tally.ratio()), 10.0));
            match label.checked_sub(1).map(|at| model.parts.sources[at].clone()) {
                Some(origin) => {
                    parts.push(PartQuality { signature, output: name.into(), origin, snr_db })
                }
                None => outputs.push(OutputQuality {
                    signature,
                    name: name.into(),
                    snr_db: tally.is_real.then_some(snr_db),
                    agreement: (!tally.is_real).then(|| rounded(1.0 - tally.ratio(), 1000.0)),
                }),
            }
        }
    }
    let plan = search.plan(&best.choices)?;
    let is_noisy = estimate.least_decibels() < POOR_DECIBELS || outputs.iter().any(disagrees);
    let unexplained = is_noisy.then(|| best.score.loss());
    let worst_layers = worst_layers(search, &plan, unexplained).map_err(|error| vec![error])?;
    let choices = &best.choices;
    let refinements = [
        (choices.reach == Reach::Clipped, "clipped ranges"),
        (choices.refines, "fitted weights and biases"),
        (choices.equalizes.is_some(), "equalized channels"),
    ];
    Ok(IntegerModel {
        samples: found.calls,
        outputs,
        parts,
        worst_layers,
        float_operators: float_operators(model),
        lifted,
        extreme_samples: found.extremes.iter().copied().collect(),
        refinements: refinements
            .into_iter()
            .filter(|&(is_kept, _)| is_kept)
            .map(|(_, name)| name.into())
            .collect(),
    })
}

pub fn rounded(x: f64, steps: f64) -> f64 {
    (x * steps).round() / steps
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
    model: &Model,
    program: &Program,
    report: &IntegerModel,
    estimate: &Score,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_cheap_floats = model.options.target.integers().has_cheap_floats();
    let remedy = match (has_cheap_floats, model.bits) {
        (true, _) => "--quantize dynamic-int8, or ",
        (false, Bits::Eight) => "--quantize int16x8, or ",
        (false, Bits::Sixteen) => "",
    };
    let agreements = report.outputs.iter().filter(|output| disagrees(output)).map(|output| {
        let share = 100.0 * output.agreement.unwrap_or(0.0);
        (&*output.name, format!("agrees with the float model in only {share:.0}% of its elements"))
    });
    let noisy = estimate.worst().filter(|_| estimate.least_decibels() < POOR_DECIBELS);
    let noisy = noisy.and_then(|worst| model.outputs().nth(worst.output)).map(|(_, name, _)| {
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
    if (1..FEW_SAMPLES).contains(&report.samples) && !model.is_trained {
        warnings.push(format!("With fewer than {FEW_SAMPLES} samples, other inputs may leave the ranges, and the estimate is rough. Give about 100."));
    }
    let outputs = model.outputs().zip(estimate.estimates()).zip(estimate.rests_on_one_call());
    for (((_, name, _), tallies), is_rough) in outputs.filter(|_| report.samples >= FEW_SAMPLES) {
        if is_rough && decibels(tallies[0].ratio()) < FINE_DECIBELS {
            warnings.push(format!("One sample has most of the noise of output `{name}`, so its estimate is rough. Give more samples, and measure the file with `verify`."));
        }
    }
    if !report.extreme_samples.is_empty() && model.options.ranges != RangeMethod::Robust {
        let numbers = Vec::from_iter(report.extreme_samples.iter().map(u64::to_string)).join(", ");
        warnings.push(format!("These samples reach far beyond the others, and coarsen the ranges for all: {numbers}. Remove them, or pass --ranges robust."));
    }
    warnings
}
