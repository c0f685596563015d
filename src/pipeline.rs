//! The stages of a conversion.

use std::path::Path;

use indexmap::IndexSet;

use crate::decision::{self, Decision};
use crate::diagnostic::{Diagnostic, Result, error};
use crate::ir::source::Module;
use crate::ir::{self, Entry, Fact, Graph, Program, Value};
use crate::lower::{self, Lowered};
use crate::options::Options;
use crate::report::Fusion;
use crate::{fuse, import, passes, recurrent};

pub struct Built {
    pub program: Program,
    pub fusions: Vec<Fusion>,
    pub notes: Vec<String>,
}

pub struct Inspected {
    pub signatures: Vec<Interface>,
    pub fusions: Vec<Fusion>,
    pub problems: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

pub struct Interface {
    pub key: String,
    pub inputs: Vec<(String, Fact)>,
    pub outputs: Vec<(String, Fact)>,
}

pub fn build(path: &Path, options: &Options) -> Result<Built, Vec<Diagnostic>> {
    let module = import::read(path, options).map_err(|error| vec![error])?;
    let (lowered, mut problems) = translate(&module, options).map_err(|error| vec![error])?;
    let Lowered { mut program, decisions } = lowered;
    if program.entries.is_empty() {
        let help = "export it with tf.saved_model.save(..., signatures=...) or model.export(...)";
        problems.push(error!(InvalidModel, "the model has no signature").with_help(help));
    }
    if options.require_fusion {
        problems.extend(decisions.iter().filter_map(Decision::as_error));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    finish(&mut program, options).map_err(|error| vec![error])?;
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    Ok(Built { program, fusions, notes: module.notes })
}

/// Every stage that can refuse a node or decide on a fusion.
fn translate(module: &Module, options: &Options) -> Result<(Lowered, Vec<Diagnostic>)> {
    let mut lowered = lower::lower(module, options)?;
    let mut problems = lower::refusals(&lowered.program);
    let mut on_loops = Vec::new();
    if problems.is_empty() {
        for Entry { graph, .. } in &mut lowered.program.entries {
            problems.extend(recurrent::rewrite_loops(graph, options.rnn, &mut on_loops).err());
        }
    }
    lowered.decisions = decision::merge(lowered.decisions, on_loops);
    Ok((lowered, problems))
}

fn finish(program: &mut Program, options: &Options) -> Result<()> {
    for graph in program.graphs_mut() {
        debug_assert_eq!(ir::verify(graph), Ok(()), "after lowering");
        *graph = passes::simplify(std::mem::take(graph))?;
        passes::separate_outputs(graph);
        debug_assert_eq!(ir::verify(graph), Ok(()), "after the passes");
    }
    if let Some(mode) = options.quantize {
        passes::quantize(program, mode)?;
    }
    program.graphs_mut().for_each(passes::guard_shared_memory);
    Ok(())
}

/// Fails only if the model cannot be read.
pub fn inspect(path: &Path, options: &Options) -> Result<Inspected> {
    let module = import::read(path, options)?;
    let (program, mut decisions, problems) = match translate(&module, options) {
        Ok((Lowered { program, decisions }, problems)) => (program, decisions, problems),
        Err(problem) => (Program::default(), Vec::new(), vec![problem]),
    };
    // A function that no call reached is judged by its declared signature.
    let reached: IndexSet<String> = decisions.iter().map(|d| d.entry.function.clone()).collect();
    for function in module.functions.values().filter(|f| !reached.contains(&*f.name)) {
        let verdict = fuse::consider(function, &function.params, options);
        decisions.extend(verdict.map(|verdict| verdict.decision(function, None)));
    }
    let signatures =
        program.entries.iter().flat_map(|entry| entry.keys().map(move |key| (key, entry)));
    let signatures = signatures.map(|(key, entry)| Interface {
        key: key.clone(),
        inputs: named(&entry.inputs, &entry.graph, &entry.graph.inputs),
        outputs: named(&entry.outputs, &entry.graph, &entry.graph.outputs),
    });
    let fusions = decisions.into_iter().map(|decision| decision.entry).collect();
    Ok(Inspected { signatures: signatures.collect(), fusions, problems, notes: module.notes })
}

fn named(names: &[String], graph: &Graph, values: &[Value]) -> Vec<(String, Fact)> {
    names
        .iter()
        .cloned()
        .zip(values.iter().map(|&value| graph.fact(value).without_value()))
        .collect()
}
