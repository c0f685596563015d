//! What is tried if an integer model is too noisy, and what the user is told if nothing helps.

use super::groups::Groups;
use crate::ir::operators::FullyConnected;
use crate::ir::{Bits, Program, Tensor};
use crate::options::{IoType, Options, Quantization, RangeMethod, Remedy, RnnForm};
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::Kept;
use crate::quantize::calibration::score::{Score, decibels};
use crate::report::WeightsOnly;
use crate::support::diagnostic::{Diagnostic, error};

/// Below this, an output is more noise than any use bears.
pub const POOR_DECIBELS: f64 = 15.0;

/// A remedy goes on to this figure, since other inputs may fare worse than the samples.
const FAIR_DECIBELS: f64 = 25.0;

/// Dense layers with fewer weights in all are quick in 16 bits too.
const MANY_WEIGHTS: i64 = 1 << 22;

pub const FLOAT_ACTIVATIONS: &str = "With int8 activations the model is too noisy, and 16 bits would be far slower on a \
    CPU than floats, so this file is as with --quantize dynamic-int8. For integers only, pass --min-snr 25.";

/// In decibels, for each output and each part of one.
#[derive(Clone, Copy)]
pub struct Goal {
    /// Below this, conversion stops.
    pub least: f64,
    /// Layers are promoted to int16 to reach this, if they can.
    pub aim: f64,
}

impl Goal {
    pub fn of(options: &Options) -> Option<Self> {
        let aim = if options.remedy == Remedy::None { POOR_DECIBELS } else { FAIR_DECIBELS };
        match options.min_snr {
            Some(asked) => (asked > 0.0).then_some(Self { least: asked, aim: asked }),
            None => Some(Self { least: POOR_DECIBELS, aim }),
        }
    }
}

/// The options for the next attempt, after `program` came out too noisy with these.
pub fn next_attempt(options: &Options, program: &Program) -> Option<Options> {
    let (mut next, may_unfuse) =
        (options.clone(), options.rnn.is_none() && !options.require_fusion);
    if options.widest_bits() == Some(Bits::Eight) {
        next.remedy = Remedy::Wide;
    } else if may_unfuse && program.has_variable_tensors() {
        // A fused LSTM cannot be promoted to int16, but its loop can.
        next.rnn = Some(RnnForm::Loop);
    } else if options.remedy < Remedy::FloatFrontEnd
        && has_cheap_floats(options)
        && Kept::has_front_end(program)
    {
        next.remedy = Remedy::FloatFrontEnd;
    } else {
        return None;
    }
    Some(next)
}

/// The options for `dynamic-int8`, if that is a better way out than 16 bits. In a transformer those take 20 times
/// as long as floats on a CPU, while its dense layers are as fast with float activations as with int8 ones.
pub fn with_float_activations(options: &Options, program: &Program) -> Option<Options> {
    let (mut weights, mut dense, mut all) = (0, 0f64, 0f64);
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let work = graph.work(node).multiply_adds as f64;
            all += work;
            if node.op.is::<FullyConnected>() {
                weights += graph
                    .fact(node.inputs[FullyConnected::WEIGHTS])
                    .tensor()
                    .map_or(0, Tensor::len);
                dense += work;
            }
        });
    }
    let has_float_io = [options.input_type, options.output_type]
        .iter()
        .all(|kind| kind.unwrap_or_default() == IoType::Float32);
    let is_open = options.widest_bits() == Some(Bits::Eight)
        && options.prequantized.is_none()
        && has_float_io;
    (is_open
        && options.target.profile().runs_on_xnnpack
        && weights >= MANY_WEIGHTS
        && 2.0 * dense >= all)
        .then(|| Options {
            quantize: Some(Quantization::DynamicInt8),
            ranges: RangeMethod::Auto,
            ..options.clone()
        })
}

/// Whether a model that has those is good enough.
pub fn is_fair(measured: &WeightsOnly) -> bool {
    measured
        .outputs
        .iter()
        .filter_map(|output| output.quality.snr_db)
        .all(|decibels| decibels >= POOR_DECIBELS)
}

fn has_cheap_floats(options: &Options) -> bool {
    options.target.integers().has_cheap_floats()
}

/// The error, if the worst of a `score` is a part that its output's one scale cannot serve.
pub fn needs_split(analysis: &Analysis, groups: &Groups, score: &Score) -> Option<Diagnostic> {
    let (kind, worst) = (analysis.options.output_type.unwrap_or_default(), score.worst()?);
    let source = analysis.parts.sources.get_index(worst.label.checked_sub(1)?)?;
    let (_, name, class) = analysis.outputs().nth(worst.output)?;
    let is_drowned = groups
        .drowned
        .iter()
        .any(|&[part, output]| output == class && analysis.values.origin(part) == source);
    if kind == IoType::Float32 || !is_drowned {
        return None;
    }
    let labels = score.estimates().nth(worst.output)?.into_iter().enumerate().skip(1);
    let sources = labels.filter(|(_, tally)| tally.is_measured).take(8);
    let names = sources.map(|(label, _)| format!("`{}`", analysis.parts.sources[label - 1].node()));
    let (names, figure) = (Vec::from_iter(names).join(", "), decibels(worst.tally.ratio()));
    let error = error!(
        TooNoisy,
        "one integer scale cannot serve all parts of output `{name}`: that from `{}` has {figure:.1} dB",
        source.node()
    );
    let input = format!("{:?}", analysis.options.input_type.unwrap_or_default()).to_lowercase();
    Some(error.with_help(format!(
        "return the results of {names} as outputs of their own, in place of joining them. \
         Or pass --io-type {input},float32, which joins them in float32"
    )))
}

pub fn too_noisy(analysis: &Analysis, score: &Score, goal: Goal) -> Diagnostic {
    let (options, worst) = (analysis.options, score.worst().unwrap_or_default());
    let name = analysis.outputs().nth(worst.output).map_or("", |(_, name, _)| name);
    let source = worst.label.checked_sub(1).map(|label| analysis.parts.sources[label].node());
    let part = source.map(|node| format!("the part from `{node}` of ")).unwrap_or_default();
    let wanted = match options.min_snr {
        Some(asked) => format!("--min-snr asks for {asked}"),
        None => format!("below {} dB it is mostly noise", goal.least),
    };
    let has_8_bit_io = [options.input_type, options.output_type]
        .map(Option::unwrap_or_default)
        .iter()
        .any(|kind| matches!(kind, IoType::Int8 | IoType::Uint8));
    let advice = [
        (
            options.widest_bits() == Some(Bits::Eight),
            "pass --min-snr 25, which gives layers 16 bits",
        ),
        (has_8_bit_io, "use an --io-type of float32 or int16"),
        (has_cheap_floats(options), "use --quantize dynamic-int8, whose activations stay float"),
        (true, "name the layers that lose most with --keep-float"),
    ];
    let advice = Vec::from_iter(advice.into_iter().filter(|one| one.0).map(|one| one.1));
    let figure = decibels(worst.tally.ratio());
    error!(TooNoisy, "{part}output `{name}` reaches {figure:.1} dB at best, and {wanted}")
        .with_help(format!(
            "{}. --min-snr 0 writes the file anyway, and names those layers",
            advice.join("; or ")
        ))
}
