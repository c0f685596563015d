//! The stages of a conversion.

use std::path::Path;

use indexmap::IndexSet;

use crate::decision::{self, Decision, Finding};
use crate::diagnostic::{Diagnostic, Result, error};
use crate::ir::source::Module;
use crate::ir::{Program, verify};
use crate::lower::{self, Lowered};
use crate::operators::Refused;
use crate::optimize::optimize;
use crate::options::{Options, Target};
use crate::quantize::quantize;
use crate::report::{Fusion, Inspection, Report};
use crate::target::Fit;
use crate::tflite::Plan;
use crate::{describe, fuse, import, recurrent, target};

pub struct Built {
    pub program: Program,
    fusions: Vec<Fusion>,
    notes: Vec<String>,
    target: Target,
    fit: Fit,
}

impl Built {
    pub fn report(&self, plan: &Plan) -> Report {
        let Self { program, target, fit, .. } = self;
        let advice = [describe::variable_tensors(program), describe::faster_form(program)];
        let advice = advice.into_iter().flatten().filter(|_| *target == Target::Interpreter);
        let is_micro = *target == Target::Micro;
        Report {
            target: *target,
            runs_on: fit.runs_on.clone(),
            size: plan.size(),
            min_runtime_version: plan.min_runtime_version().to_string(),
            signatures: describe::signatures(&self.program),
            operators: plan.operator_counts().clone(),
            fusions: self.fusions.clone(),
            custom_kernels: describe::custom_kernels(&self.program),
            notes: self.notes.iter().chain(&fit.silent_faults).cloned().chain(advice).collect(),
            warnings: [describe::differences(&self.fusions), fit.silent_faults.clone()].concat(),
            cpu_operators: (*target == Target::Gpu).then(|| target::cpu_operators(program)),
            arena_bytes: is_micro.then(|| target::arena_bytes(program)),
            register: is_micro.then(|| target::resolver_methods(plan.operator_counts().keys())),
        }
    }
}

pub fn build(path: &Path, options: &Options) -> Result<Built, Vec<Diagnostic>> {
    let module = import::read(path, options).map_err(|error| vec![error])?;
    let (lowered, mut problems) = translate(&module, options).map_err(|error| vec![error])?;
    let Lowered { mut program, decisions, notes } = lowered;
    if program.entries.is_empty() {
        let help = "export it with tf.saved_model.save(..., signatures=...) or model.export(...)";
        problems.push(error!(InvalidModel, "the model has no signature").with_help(help));
    }
    if options.require_fusion {
        let required = decisions.iter().filter_map(Decision::as_error);
        problems = Vec::from_iter(IndexSet::<_>::from_iter(problems.into_iter().chain(required)));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let fit = finish(&mut program, options)?;
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    Ok(Built { program, fusions, notes, target: options.target, fit })
}

/// Every stage that can refuse a node or decide on a fusion.
fn translate(module: &Module, options: &Options) -> Result<(Lowered, Vec<Diagnostic>)> {
    let (mut lowered, mut problems) = meaning(module, options)?;
    target::legalize(&mut lowered.program, options.target);
    check(&lowered.program, "legalization");
    problems.extend(Refused::reasons(lowered.program.graphs()));
    let causes = declines_behind(&problems, &lowered.decisions, module);
    Ok((lowered, [causes, problems].concat()))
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

/// The stages that know no runtime.
pub fn meaning(module: &Module, options: &Options) -> Result<(Lowered, Vec<Diagnostic>)> {
    if options.target == Target::Npu {
        let error = error!(
            UnsupportedByTarget,
            "an NPU runs only integer models, and this one would be float"
        );
        return Err(error.with_help(
            "convert with --target micro, and quantize the file as docs/quantization.md shows",
        ));
    }
    let Lowered { mut program, decisions, notes } = lower::lower(module, options)?;
    check(&program, "lowering");
    let (mut on_loops, mut problems) = (Vec::new(), Vec::new());
    if Refused::reasons(program.graphs()).is_empty() {
        for entry in &mut program.entries {
            problems.extend(
                recurrent::rewrite_loops(&mut entry.graph, options.recurrence(), &mut on_loops)
                    .err(),
            );
        }
        check(&program, "rewriting loops");
        for graph in program.graphs_mut().filter(|_| !options.skip_optimization) {
            *graph = optimize(std::mem::take(graph))?;
        }
        check(&program, "optimization");
    }
    Ok((Lowered { program, decisions: decision::merge(decisions, on_loops), notes }, problems))
}

/// The last stages, after which the target must run every node.
fn finish(program: &mut Program, options: &Options) -> Result<Fit, Vec<Diagnostic>> {
    if let Some(mode) = options.quantize {
        quantize(program, mode, options.target).map_err(|error| vec![error])?;
        check(program, "quantization");
    }
    program.graphs_mut().for_each(|graph| target::guard_memory(graph, options.target));
    check(program, "guarding memory");
    target::check(program, options.target)
}

fn check(program: &Program, stage: &str) {
    debug_assert_eq!(program.graphs().try_for_each(verify), Ok(()), "after {stage}");
}

/// Fails only if the model cannot be read.
pub fn inspect(path: &Path, options: &Options) -> Result<Inspection> {
    let module = import::read(path, options)?;
    let (Lowered { mut program, mut decisions, notes }, mut problems) = translate(&module, options)
        .unwrap_or_else(|problem| {
            (Lowered { notes: module.notes.clone(), ..Lowered::default() }, vec![problem])
        });
    let mut runs_on = Vec::new();
    if problems.is_empty() {
        match finish(&mut program, options) {
            Ok(fit) => runs_on = fit.runs_on,
            Err(obstacles) => problems = obstacles,
        }
    }
    // A function that no call reached is judged by its declared signature.
    let reached: IndexSet<String> = decisions.iter().map(|d| d.entry.function.clone()).collect();
    for function in module.functions.values().filter(|f| !reached.contains(&*f.name)) {
        let verdict = fuse::consider(function, &function.params, options);
        decisions.extend(verdict.map(|verdict| {
            verdict.decision(function, None, Finding::unchecked("no signature calls it"))
        }));
    }
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    Ok(Inspection { signatures: describe::signatures(&program), runs_on, fusions, problems, notes })
}
