//! The stages of a conversion.

mod budgets;
mod consistency;
mod describe;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::backends::{Device, Evidence};
use crate::frontend::lower;
use crate::frontend::lower::Lowered;
use crate::frontend::{cut, import, order};
use crate::fuse::decision;
use crate::fuse::decision::{Decision, Finding};
use crate::fuse::recurrent;
use crate::ir::operators::Refused;
use crate::ir::samples::{Calibration, Hops};
use crate::ir::source::Module;
use crate::ir::{Node, Program, verify_after};
use crate::options::{Kernels, Options, Quantization, Remedy, Target};
use crate::passes::canonicalize::canonicalize;
use crate::passes::optimize::optimize;
use crate::quantize::integer;
use crate::quantize::integer::Kept;
use crate::quantize::{prequantized, weights};
use crate::report::{
    Float16, FloatWeights, Fusion, Inspection, IntegerModel, Report, Stream, WeightsOnly,
};
use crate::support::diagnostic::{Code, Diagnostic, Origin, Result, error};
use crate::support::location::Location;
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

/// A program as far as the stages got with it.
struct Attempt {
    lowered: Lowered,
    outcome: Result<Finished, Vec<Diagnostic>>,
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
fn run(path: &Location, options: &Options, purpose: Purpose) -> Result<Run> {
    let request = metadata::Request::read(&options.metadata)?;
    let module = import::read(path, options)?;
    let (mut implied, mut flash) =
        (prequantized::implied(&module, options), budgets::Flash::default());
    if !options.stream.is_empty() {
        let hops = || Hops(options.stream.iter().map(|(name, it)| (name.clone(), it.0)).collect());
        implied.calibration =
            implied.calibration.map(|it| Calibration::InHops(Arc::new((it, hops()))));
    }
    loop {
        let Attempt { mut lowered, outcome, could_be_int8 } =
            best_attempt(&module, &implied, purpose);
        let ordered = order::reorder(&mut lowered.program, options);
        let outcome = outcome.map_err(|all| with_cut(all, path, options)).and_then(|finished| {
            let metadata = ordered
                .and_then(|()| request.describe(&lowered.program, module.container.as_ref()));
            let fitting = metadata.and_then(|mut metadata| {
                finished
                    .stream
                    .iter()
                    .for_each(|stream| describe::attach(stream, &mut metadata.attachment));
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

pub fn build(path: &Location, options: &Options) -> Result<Built, Vec<Diagnostic>> {
    let Run { lowered, outcome, could_be_int8, .. } =
        run(path, options, Purpose::Convert).map_err(|error| vec![error])?;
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
    path: &Location,
    options: &Options,
    write: impl FnOnce(&Plan, &Built, &Report) -> Result<()>,
) -> Result<Report, Vec<Diagnostic>> {
    let built = build(path, options)?;
    let plan = Plan::new(&built.program, Some(&built.attachment)).map_err(|error| vec![error])?;
    let report = built.report(&plan);
    write(&plan, &built, &report).map_err(|error| vec![error])?;
    Ok(report)
}

/// Goes through the remedies for an integer model that is too noisy.
fn best_attempt(module: &Module, options: &Options, purpose: Purpose) -> Attempt {
    let fails_with =
        |attempt: &Attempt, code| attempt.outcome.as_ref().is_err_and(|all| all[0].code() == code);
    let is_too_noisy = |attempt: &Attempt| fails_with(attempt, Code::TooNoisy);
    let (mut last, mut options) = (attempt(module, options, purpose), options.clone());
    while is_too_noisy(&last)
        && let Some(next) = integer::next_attempt(&options, &last.lowered.program)
    {
        match attempt(module, &next, purpose) {
            other
                if other.outcome.is_ok()
                    || is_too_noisy(&other)
                    || fails_with(&other, Code::OverBudget) =>
            {
                (last, options) = (other, next)
            }
            _ => break,
        }
    }
    last
}

fn attempt(module: &Module, options: &Options, purpose: Purpose) -> Attempt {
    let Translated { mut lowered, problems, steps, kept, source, could_be_int8, streamed } =
        match translate(module, options) {
            Ok(translated) if purpose == Purpose::Convert => with_demands(translated, options),
            Ok(translated) => translated,
            Err(problem) => {
                let lowered = Lowered { notes: module.notes.clone(), ..Lowered::default() };
                Translated { lowered, problems: vec![problem], ..Translated::default() }
            }
        };
    let outcome = match problems.is_empty() {
        true => {
            finish(&mut lowered.program, source.as_ref(), options, &kept, &steps, streamed.as_ref())
        }
        false => Err(problems),
    };
    Attempt { lowered, outcome, could_be_int8 }
}

/// Adds the problems that stop a conversion, but not a look at the model's functions.
fn with_demands(translated: Translated, options: &Options) -> Translated {
    let Translated { lowered, mut problems, .. } = translated;
    if lowered.program.entries.is_empty() {
        let help = "export it with tf.saved_model.save(..., signatures=...) or model.export(...)";
        problems.push(error!(InvalidModel, "the model has no signature").with_help(help));
    }
    if options.require_fusion {
        let required = lowered.decisions.iter().filter_map(Decision::as_error);
        problems = Vec::from_iter(IndexSet::<_>::from_iter(problems.into_iter().chain(required)));
    }
    Translated { lowered, problems, ..translated }
}

/// Adds the flags that leave out the refused nodes, if those lie at the front or the tail, and the rest converts.
fn with_cut(mut problems: Vec<Diagnostic>, path: &Location, options: &Options) -> Vec<Diagnostic> {
    let is_refusal =
        |d: &&Diagnostic| matches!(d.code(), Code::UnsupportedOp | Code::UnsupportedUse);
    let refused =
        HashSet::from_iter(problems.iter().filter(is_refusal).filter_map(Diagnostic::origin));
    let advice = || {
        let declaring = Options { declares_all_results: true, ..options.clone() };
        let proposal = cut::propose(&import::read(path, &declaring).ok()?, &refused)?;
        let options = proposal.applied_to(options);
        let module = import::read(path, &options).ok()?;
        let trial = translate(&module, &prequantized::implied(&module, &options)).ok()?;
        let signature = describe::signatures(&trial.lowered.program).into_iter().next()?;
        proposal.advice(&signature, &trial.problems)
    };
    let advice = if refused.is_empty() || cut::is_asked(options) { None } else { advice() };
    problems.extend(advice);
    problems
}

/// Every stage that can refuse a node or decide on a fusion.
fn translate(module: &Module, options: &Options) -> Result<Translated> {
    let Translated { mut lowered, mut problems, steps, streamed, .. } = meaning(module, options)?;
    let (program, mut kept, mut source) = (&mut lowered.program, Kept::default(), None);
    if Refused::reasons(program.graphs()).is_empty() {
        kept = Kept::asked(program, &options.keep_float)?;
    }
    let backend = options.target.backend();
    lowered.notes.extend(backend.adapt_signatures(program)?);
    backends::replace_float64(program, options.float64_as_float32);
    let could_be_int8 = options.bits().is_none() && describe::has_trained_ranges(program);
    if let Some(bits) = options.bits() {
        kept = match options.prequantized {
            Some(_) => kept.with_unmarked(program),
            None => kept.with_complex(program).with_counting(program),
        };
        if options.remedy == Remedy::FloatFrontEnd {
            kept = kept.with_front_end(program);
        }
        let widest = options.widest_bits().unwrap_or(bits);
        let is_quantized = |node: &Node| kept.reason(node).is_none();
        source =
            backends::integer::prepare(program, backend.integers(), [bits, widest], &is_quantized);
        backend.legalize(program, true);
        backends::integer::finish_preparing(program, &is_quantized);
    } else {
        lowered.notes.extend(could_be_int8.then(|| describe::TRAINED_RANGES.into()));
        if matches!(options.quantize, Some(Quantization::DynamicInt8 | Quantization::DynamicInt4)) {
            kept = kept.with_filterbanks(program);
        }
        weights::prepare(program, options, &kept);
        backend.legalize(program, false);
    }
    check(program, "legalization");
    problems.extend(Refused::reasons(program.graphs()));
    let problems = [declines_behind(&problems, &lowered.decisions, module), problems].concat();
    Ok(Translated { lowered, problems, steps, kept, source, could_be_int8, streamed })
}

/// Why each function was not fused whose body, or a function that it calls, has one of the `problems`.
fn declines_behind(
    problems: &[Diagnostic],
    decisions: &[Decision],
    module: &Module,
) -> Vec<Diagnostic> {
    let at_fault = problems.iter().filter_map(|problem| Some(problem.origin()?.function()));
    let at_fault = module.with_callers(at_fault.collect());
    decisions
        .iter()
        .filter(|decision| at_fault.contains(&*decision.entry.function))
        .filter_map(Decision::as_cause)
        .collect()
}

/// Lowering and canonicalization. Says whether every node could be lowered.
fn canonical(module: &Module, options: &Options) -> Result<(Lowered, bool)> {
    let mut lowered = lower::lower(module, options)?;
    let Lowered { program, decisions, notes } = &mut lowered;
    notes.extend(prequantized::drop_scales(program, module, options)?);
    check(program, "lowering");
    let is_unused = |&name: &&String| decisions.iter().all(|d| d.entry.annotation != *name);
    if let Some(name) = options.custom_ops.iter().find(is_unused) {
        let error = error!(
            InvalidOption,
            "--custom-op: the model calls nothing that is annotated `{name}`"
        );
        return Err(error.with_help("`tflite-fuse inspect` lists its annotations"));
    }
    let is_whole = Refused::reasons(program.graphs()).is_empty();
    if is_whole {
        program.graphs_mut().try_for_each(|graph| canonicalize(graph, options.optimizes()))?;
        check(program, "canonicalization");
    }
    Ok((lowered, is_whole))
}

/// The stages that know no runtime.
pub fn meaning(module: &Module, options: &Options) -> Result<Translated> {
    consistency::check_options(options)?;
    let request = stream::Request::of(module, options)?;
    let at_length = |which: usize| match &request {
        Some(request) => canonical(module, &request.pinned(options, request.lengths()[which])),
        None => canonical(module, options),
    };
    let (Lowered { mut program, decisions, mut notes }, is_whole) = at_length(0)?;
    let (mut on_loops, mut problems, mut streamed) =
        (recurrent::Findings::default(), Vec::new(), None);
    problems.extend(request.as_ref().filter(|_| !is_whole).and_then(|it| it.misfit(&program)));
    if is_whole {
        // A sequence's loops get their forms at the length of a hop. A window's layers are merged before they are copied.
        if let Some(request) = request.as_ref().filter(|it| it.is_sequence()) {
            let mut other = at_length(1)?.0.program;
            streamed = Some(stream::stream(&mut program, &request.inputs, options.stream_state)?);
            stream::stream(&mut other, &request.inputs, options.stream_state)?;
            stream::check_same(&program, &other)?;
            check(&program, "streaming");
        }
        for entry in &mut program.entries {
            problems.extend(
                recurrent::rewrite_loops(&mut entry.graph, options.recurrence(), &mut on_loops)
                    .err(),
            );
        }
        check(&program, "rewriting loops");
        for graph in program.graphs_mut().filter(|_| options.optimizes()) {
            *graph = optimize(std::mem::take(graph))?;
        }
        check(&program, "optimization");
        if let Some(request) = request.as_ref().filter(|it| !it.is_sequence()) {
            streamed = Some(stream::stream(&mut program, &request.inputs, options.stream_state)?);
            check(&program, "streaming");
        }
    }
    notes.extend(streamed.as_mut().and_then(|it| it.note.take()));
    let lowered =
        Lowered { program, decisions: decision::merge(decisions, on_loops.decisions), notes };
    Ok(Translated { lowered, problems, steps: on_loops.steps, streamed, ..Translated::default() })
}

/// The last stages, after which the target must run every node.
fn finish(
    program: &mut Program,
    source: Option<&Program>,
    options: &Options,
    kept: &Kept,
    steps: &HashSet<Origin>,
    streamed: Option<&stream::Streamed>,
) -> Result<Finished, Vec<Diagnostic>> {
    let (mut quantization, mut warnings) = (None, Vec::new());
    let weights_only = weights::measure(program, options, kept).map_err(|error| vec![error])?;
    let backend = options.target.backend();
    let evidence = Evidence {
        samples: options.calibration.as_ref(),
        input_order: &options.input_order,
        on_sample: options.on_sample.as_ref(),
        steps,
    };
    let precision = backend.fit_precision(program, &evidence).map_err(|error| vec![error])?;
    if let Some(bits) = options.bits() {
        let quantized = integer::quantize(program, source, options, bits, kept, steps)?;
        (*program, quantization, warnings) =
            (quantized.program, Some(quantized.report), quantized.warnings);
    }
    let stream =
        streamed.map(|it| it.finish(program, options)).transpose().map_err(|error| vec![error])?;
    if quantization.is_none() {
        if stream.as_ref().is_some_and(|stream| !stream.states.is_empty()) {
            backend.legalize(program, false);
        }
        weights::narrow_weights(program, options, kept).map_err(|error| vec![error])?;
    }
    backend.avoid_faults(program);
    check(program, "quantization");
    let float_weights = weights::float_weights(program, options, kept);
    let kernels = options.kernels.unwrap_or_default();
    let device = Device {
        kernels,
        max_ram: options.max_ram,
        optimizes: !options.skip_optimization,
        may_round_otherwise: options.optimizes(),
    };
    backend.fit_device(program, &device).map_err(|error| vec![error])?;
    let guarded = backend.guard(program, quantization.is_some()).map_err(|error| vec![error])?;
    check(program, "guarding");
    backend.plan_memory(program, &device);
    let runs_on = backends::check(program, options.target)?;
    let notes = Vec::from_iter(precision.note.map(String::from).into_iter().chain(guarded));
    Ok(Finished {
        runs_on,
        quantization,
        float16: precision.report,
        float_weights,
        weights_only,
        stream,
        notes,
        warnings,
    })
}

fn check(program: &Program, stage: &str) {
    program.graphs().for_each(|graph| verify_after(stage, graph));
}

/// Fails only if the model cannot be read. For [`Purpose::Convert`] it also makes the file's bytes,
/// since only that meets damaged weights and the limits of the format.
pub fn inspect(path: &Location, options: &Options, purpose: Purpose) -> Result<Inspection> {
    let Run { module, lowered, outcome, .. } = run(path, options, purpose)?;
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
