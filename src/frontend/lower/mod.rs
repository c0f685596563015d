//! From source functions to graphs, in one walk for each signature.
//!
//! The walk carries facts into every call, so a function is specialised for each call site, and
//! fused or inlined there. A node that cannot be lowered becomes a `Refused` one and the walk goes
//! on. Those that survive pruning are the errors, all reported together.

mod branch;
mod budget;
pub mod builtins;
mod check;
mod dialects;
mod equal_signatures;
mod float64;
mod form;
mod inputs;
mod layer_hint;
mod list;
mod lowering;
pub mod onnx;
mod pinning;
mod recurrence;
mod refusal;
mod resources;
mod shrink;
pub mod source_op;
pub mod stablehlo;
pub mod tensorflow;
#[cfg(test)]
mod tests;
pub mod tflite;
mod unread_state;
mod values;
mod walk;
mod while_loop;

use crate::fuse::decision::Decision;
use crate::ir::operators::Custom;
use crate::ir::source::{Module, Name, Signature};
use crate::ir::{Builder, EntryPoint, Graph, Node, Program};
use crate::options::Options;
use crate::passes::prune::prune;
use crate::support::diagnostic::{Result, ensure, error};
pub use budget::check as check_calls;
pub use dialects::entry;
pub use inputs::declared_inputs;
use lowering::Lowering;
use resources::Resources;
use unread_state::drop_unread_state;

#[derive(Default)]
pub struct Lowered {
    pub program: Program,
    pub decisions: Vec<Decision>,
    pub notes: Vec<String>,
}

pub fn lower(module: &Module, options: &Options) -> Result<Lowered> {
    let mut signatures = inputs::select(module, options)?;
    let (profile, mut notes) = (options.target.profile(), module.notes.clone());
    if profile.needs_fixed_shapes {
        notes.extend(pinning::pin_batch(&mut signatures, profile)?);
    }
    let roots = signatures.iter().map(|chosen| &chosen.signature.function);
    budget::check(module, roots.chain(&module.initializers))?;

    let mut lowering = Lowering::new(module, options, Resources::new(module));
    module.initializers.iter().try_for_each(|name| lowering.initialize(name))?;
    loop {
        lowering.decisions.clear();
        let written = lowering.resources.written_count();
        let entries = signatures.iter().map(|chosen| lowering.entry(chosen));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        if lowering.resources.written_count() == written {
            drop_unread_state(&mut entries);
            let initializer = lowering.resources.initializer(entries.iter().map(|e| &e.graph))?;
            return Ok(Lowered {
                program: Program { entries, initializer },
                decisions: lowering.decisions,
                notes,
            });
        }
    }
}

impl<'a> Lowering<'a> {
    fn initialize(&mut self, name: &Name) -> Result<()> {
        let mut b = Builder::default();
        self.resources.initializing = true;
        self.run(&mut b, self.function(name)?, Vec::new())?;
        self.resources.initializing = false;
        let graph = b.finish(Vec::new());
        if let Some(node) =
            graph.nodes.iter().find(|node| node.op.is::<Custom>() && node.has_effect())
        {
            let error = error!(UnsupportedUse, "an initializer cannot run a custom operator");
            return Err(error.within(node.origin.op()).at(&node.origin));
        }
        let at_run_time = |node: &&Node| node.op.subgraphs().next().is_some() && node.has_effect();
        match graph.nodes.iter().find(at_run_time) {
            Some(node) => {
                Err(error!(UnsupportedUse, "an initializer cannot write in a loop or branch")
                    .at(&node.origin))
            }
            None => Ok(()),
        }
    }

    fn entry(&mut self, chosen: &inputs::Chosen) -> Result<EntryPoint> {
        let inputs::Chosen { signature, inputs, aliases } = chosen;
        let Signature { key, function, .. } = signature;
        let (mut b, args) = Builder::default().subgraph(inputs)?;
        let mut outputs = self.run(&mut b, self.function(function)?, args)?;
        ensure!(outputs.len() == signature.outputs.len(), InvalidModel, "`{key}` lacks an output");
        for (value, name) in outputs.iter_mut().zip(&signature.outputs) {
            let dtype = b.dtype(*value);
            if !dtype.is_data() && !b.fact(*value).is_refused() {
                let reason =
                    error!(UnsupportedUse, "output `{name}` of `{key}` is a {dtype}, not data");
                *value = refusal::refuse(&mut b, Some(reason), &[], false)?;
            }
        }
        let mut graph: Graph = b.finish(outputs);
        prune(&mut graph);
        let (inputs, outputs) = (signature.inputs.clone(), signature.outputs.clone());
        Ok(EntryPoint { key: key.clone(), aliases: aliases.clone(), inputs, outputs, graph })
    }
}
