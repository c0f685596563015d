//! A conversion: what it reads, and what comes of it.

mod attempts;
mod budgets;
mod consistency;
mod describe;
pub mod stages;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use indexmap::IndexSet;

use self::attempts::{Attempt, best_attempt};
use self::stages::translate;
use crate::frontend::import::Model;
use crate::frontend::lower::Lowered;
use crate::frontend::{cut, import, order};
use crate::fuse::decision::Finding;
use crate::ir::Program;
use crate::ir::samples::{Calibration, Hops};
use crate::ir::source::Module;
use crate::options::{Kernels, Options, Target};
use crate::quantize::integer::Kept;
use crate::quantize::prequantized;
use crate::report::{
    Float16, FloatWeights, Fusion, Inspection, IntegerModel, Report, Stream, WeightsOnly,
};
use crate::support::diagnostic::{Code, Diagnostic, Origin, Result};
use crate::tflite::metadata::{self, Metadata};
use crate::tflite::write::{Attachment, Plan};
use crate::{backends, fuse, stream};

pub struct Built {
    pub program: Program,
    pub labels: Vec<(String, Vec<String>)>,
    attachment: Attachment,
    fusions: Vec<Fusion>,
    notes: Vec<String>,
    target: Target,
    kernels: Kernels,
    finished: Finished,
    could_be_int8: bool,
}

/// A program on its way, with what the stages so far have found.
#[derive(Default)]
pub struct Translated {
    pub lowered: Lowered,
    problems: Vec<Diagnostic>,
    /// The nodes of recurrent cells that were not fused.
    steps: HashSet<Origin>,
    kept: Kept,
    /// The program before it was prepared for integers, if that changed it.
    source: Option<Program>,
    could_be_int8: bool,
    streamed: Option<stream::Streamed>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Plain `inspect`, which also takes a model with no signature or a declined fusion.
    Describe,
    /// `convert` and `inspect --check`, which must refuse the same models.
    Convert,
}

/// What `convert` and `inspect` both start from.
struct Run {
    module: Module,
    lowered: Lowered,
    outcome: Result<(Finished, Metadata), Vec<Diagnostic>>,
    could_be_int8: bool,
}

struct Finished {
    runs_on: Vec<Target>,
    quantization: Option<IntegerModel>,
    float16: Option<Float16>,
    float_weights: Vec<FloatWeights>,
    weights_only: Option<WeightsOnly>,
    stream: Option<Stream>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

impl Built {
    pub fn report(&self, plan: &Plan) -> Report {
        let Self {
            program,
            target,
            kernels,
            finished:
                Finished { runs_on, quantization, float16, float_weights, notes, warnings, .. },
            ..
        } = self;
        let operators = Vec::from_iter(plan.operator_counts().keys());
        let costs = target.backend().costs(program, &operators, *kernels);
        let firmware = costs.firmware.as_ref();
        Report {
            target: *target,
            runs_on: runs_on.clone(),
            size: plan.size(),
            min_runtime_version: plan.min_runtime_version().to_string(),
            signatures: describe::signatures(&self.program),
            operators: plan.operator_counts().clone(),
            fusions: self.fusions.clone(),
            custom_kernels: describe::custom_kernels(&self.program),
            notes: [&self.notes[..], notes].concat(),
            warnings: [describe::differences(&self.fusions), warnings.clone()].concat(),
            quantization: quantization.clone(),
            float_weights: float_weights.clone(),
            weights_only: self.finished.weights_only.clone(),
            stream: self.finished.stream.clone(),
            could_be_int8: self.could_be_int8,
            cpu_operators: costs.cpu_operators,
            float16: float16.clone(),
            kernels: firmware.map(|firmware| firmware.kernels),
            arena_bytes: firmware.map(|firmware| firmware.arena_bytes),
            min_micro_release: firmware.map(|firmware| firmware.oldest_release.clone()),
            register: firmware.map(|firmware| firmware.register.clone()),
            layers: firmware.map_or_else(|| backends::layer_costs(program), |it| it.layers.clone()),
        }
    }
}

/// Runs every stage but the last. It fails only if a file cannot be read.
fn run(model: &Model, options: &Options, purpose: Purpose) -> Result<Run> {
    let request = metadata::Request::read(&options.metadata)?;
    let module = import::read(model, options)?;
    let (mut implied, mut flash) =
        (prequantized::implied(&module, options), budgets::Flash::default());
    let was_sparse = module.container.as_ref().is_some_and(|source| source.has_sparse_weights);
    implied.sparse |= was_sparse && options.target.profile().reads_sparse;
    if !options.stream.is_empty() {
        let hops = || Hops(options.stream.iter().map(|(name, it)| (name.clone(), it.0)).collect());
        implied.calibration =
            implied.calibration.map(|it| Calibration::InHops(Arc::new((it, hops()))));
    }
    loop {
        let Attempt { mut lowered, outcome, could_be_int8 } =
            best_attempt(&module, &implied, purpose);
        let ordered = order::reorder(&mut lowered.program, options);
        let outcome = outcome.map_err(|all| with_cut(all, model, options)).and_then(|finished| {
            let metadata = ordered
                .and_then(|()| request.describe(&lowered.program, module.container.as_ref()));
            let fitting = metadata.and_then(|mut metadata| {
                finished
                    .stream
                    .iter()
                    .for_each(|stream| describe::attach(stream, &mut metadata.attachment));
                if options.float16_arithmetic {
                    metadata.attachment.allow_float16_arithmetic();
                }
                let fits = flash.fits(&lowered.program, &metadata.attachment, &mut implied)?;
                Ok(fits.then_some((finished, metadata)))
            });
            fitting.map_err(|error| vec![error])
        });
        if let Some(outcome) = outcome.transpose() {
            return Ok(Run { module, lowered, outcome, could_be_int8 });
        }
    }
}

pub fn build(model: &Model, options: &Options) -> Result<Built, Vec<Diagnostic>> {
    let Run { lowered, outcome, could_be_int8, .. } =
        run(model, options, Purpose::Convert).map_err(|error| vec![error])?;
    let (mut finished, Metadata { attachment, notes, labels }) = outcome?;
    finished.notes.extend(notes);
    let Lowered { program, decisions, notes } = lowered;
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    let kernels = options.kernels.unwrap_or_default();
    let target = options.target;
    Ok(Built {
        program,
        labels,
        attachment,
        fusions,
        notes,
        target,
        kernels,
        finished,
        could_be_int8,
    })
}

/// Converts the model, and has `write` put the file wherever it goes.
pub fn convert(
    model: &Model,
    options: &Options,
    write: impl FnOnce(&Plan, &Built, &Report) -> Result<()>,
) -> Result<Report, Vec<Diagnostic>> {
    let built = build(model, options)?;
    let plan = Plan::new(&built.program, Some(&built.attachment)).map_err(|error| vec![error])?;
    let report = built.report(&plan);
    write(&plan, &built, &report).map_err(|error| vec![error])?;
    Ok(report)
}

/// Adds the flags that leave out the refused nodes, if those lie at the front or the tail, and the rest converts.
fn with_cut(mut problems: Vec<Diagnostic>, model: &Model, options: &Options) -> Vec<Diagnostic> {
    let is_refusal =
        |d: &&Diagnostic| matches!(d.code(), Code::UnsupportedOp | Code::UnsupportedUse);
    let refused =
        HashSet::from_iter(problems.iter().filter(is_refusal).filter_map(Diagnostic::origin));
    let advice = || {
        let declaring = Options { declares_all_results: true, ..options.clone() };
        let proposal = cut::propose(&import::read(model, &declaring).ok()?, &refused)?;
        let options = proposal.applied_to(options);
        let module = import::read(model, &options).ok()?;
        let trial = translate(&module, &prequantized::implied(&module, &options)).ok()?;
        let signature = describe::signatures(&trial.lowered.program).into_iter().next()?;
        proposal.advice(&signature, &trial.problems)
    };
    let advice = if refused.is_empty() || cut::is_asked(options) { None } else { advice() };
    problems.extend(advice);
    problems
}

/// Fails only if the model cannot be read. For [`Purpose::Convert`] it also makes the file's bytes,
/// since only that meets damaged weights and the limits of the format.
pub fn inspect(model: &Model, options: &Options, purpose: Purpose) -> Result<Inspection> {
    let Run { module, lowered, outcome, .. } = run(model, options, purpose)?;
    let Lowered { program, mut decisions, notes } = lowered;
    let outcome = outcome.and_then(|(finished, metadata)| {
        if purpose == Purpose::Convert {
            Plan::new(&program, Some(&metadata.attachment))
                .and_then(|plan| plan.write_to(&mut io::sink(), &|_| {}))
                .map_err(|error| vec![error])?;
        }
        Ok(finished.runs_on)
    });
    let (runs_on, problems) = match outcome {
        Ok(runs_on) => (runs_on, Vec::new()),
        Err(problems) => (Vec::new(), problems),
    };
    // A function that no call reached is judged by its declared signature.
    let reached: IndexSet<String> = decisions.iter().map(|d| d.entry.function.clone()).collect();
    for function in module.functions.values().filter(|f| !reached.contains(&*f.name)) {
        let verdict = fuse::consider(function, &function.params, options);
        decisions.extend(verdict.map(|verdict| {
            verdict.decision(function, None, Finding::unchecked("no signature calls it"))
        }));
    }
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    let has_arena = problems.is_empty()
        && options.target.profile().has_kernel_libraries
        && !program.entries.is_empty();
    let costs =
        || options.target.backend().costs(&program, &[], options.kernels.unwrap_or_default());
    let firmware = has_arena.then(costs).and_then(|costs| costs.firmware);
    let (arena_bytes, layers) = firmware.map(|it| (it.arena_bytes, it.layers)).unzip();
    let (signatures, layers) = (describe::signatures(&program), layers.unwrap_or_default());
    Ok(Inspection { signatures, runs_on, fusions, problems, arena_bytes, layers, notes })
}
