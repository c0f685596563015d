//! One pass through the stages, from the source's graph to a program that the target runs.

use std::collections::HashSet;

use super::{Finished, Translated, consistency, describe};
use crate::backends::{Device, Evidence};
use crate::frontend::lower::{self, Lowered};
use crate::fuse::decision::{self, Decision};
use crate::fuse::recurrent;
use crate::ir::operators::Refused;
use crate::ir::source::Module;
use crate::ir::{Node, Program, verify_after};
use crate::options::{Options, Quantization, Remedy};
use crate::passes::canonicalize::canonicalize;
use crate::passes::optimize::{self, optimize};
use crate::quantize::integer::{self, Kept};
use crate::quantize::prequantized;
use crate::quantize::weights::{self, sparse};
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};
use crate::{backends, stream};

/// Every stage that can refuse a node or decide on a fusion.
pub(super) fn translate(module: &Module, options: &Options) -> Result<Translated> {
    let Translated { mut lowered, mut problems, steps, streamed, .. } = meaning(module, options)?;
    let (program, mut kept, mut source) = (&mut lowered.program, Kept::default(), None);
    if Refused::reasons(program.graphs()).is_empty() {
        kept = Kept::asked(program, options)?;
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
        if options.float16_arithmetic {
            backends::use_safe_forms_for_float16(program);
        }
        if matches!(options.quantize, Some(Quantization::DynamicInt8 | Quantization::DynamicInt4)) {
            kept = kept.with_filterbanks(program);
        }
        if options.sparse {
            kept = sparse::prepare(program, options, kept)?;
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
            options.faster_forms().try_for_each(|forms| optimize::finish(graph, forms))?;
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
pub(super) fn finish(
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
        wants_float16: options.float16_arithmetic,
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
    let is_sparse =
        options.sparse.then(|| sparse::mark(program)).transpose().map_err(|error| vec![error])?;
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
    let mut runs_on = backends::check(program, options.target)?;
    let mut notes = Vec::from_iter(precision.note.map(String::from).into_iter().chain(guarded));
    runs_on.retain(|target| is_sparse != Some(true) || target.profile().reads_sparse);
    notes.extend((is_sparse == Some(false)).then(|| sparse::NONE.into()));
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
