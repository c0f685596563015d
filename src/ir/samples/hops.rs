//! Cuts samples of a source model into the calls of its streaming form. They follow one another as one signal.

use super::binding::Call;
use crate::ir::tensor::Stride;
use crate::ir::{Builder, Dim, EntryPoint, Program};
use crate::support::diagnostic::{Result, ensure};

/// The name of each input that streams, with its axis of time.
pub struct Hops(pub Vec<(String, usize)>);

impl Hops {
    fn axis(&self, name: &str) -> Option<usize> {
        self.0.iter().find(|(own, _)| own == name).map(|&(_, axis)| axis)
    }

    /// A program that takes the inputs of this one at any length.
    pub(super) fn taker(&self, program: &Program) -> Result<Program> {
        let entry = |entry: &EntryPoint| {
            let given = entry.inputs.iter().zip(entry.graph.facts(&entry.graph.inputs).iter());
            let facts = given.map(|(name, fact)| {
                let mut fact = fact.without_value();
                fact.shape
                    .iter_mut()
                    .zip(self.axis(name))
                    .for_each(|(shape, axis)| shape[axis] = Dim::Unknown);
                fact
            });
            let graph = Builder::default().subgraph(&Vec::from_iter(facts))?.0.finish(Vec::new());
            let (key, aliases, inputs) =
                (entry.key.clone(), entry.aliases.clone(), entry.inputs.clone());
            Ok(EntryPoint { key, aliases, inputs, outputs: Vec::new(), graph })
        };
        Ok(Program {
            entries: program.entries.iter().map(entry).collect::<Result<_>>()?,
            initializer: None,
        })
    }

    /// The frames at the start that fill no hop are left out.
    pub(super) fn calls(&self, program: &Program, whole: &Call) -> Result<Vec<Call>> {
        let entry = &program.entries[whole.entry];
        let streamed =
            Vec::from_iter(entry.inputs.iter().enumerate().filter_map(|(slot, name)| {
                let axis = self.axis(name)?;
                Some((slot, axis, entry.graph.fact(entry.graph.inputs[slot]).dims()[axis].fixed()?))
            }));
        let counts =
            streamed.iter().map(|&(slot, axis, hop)| whole.inputs[slot].shape()[axis] / hop);
        let count = counts.min().unwrap_or(1);
        ensure!(count > 0, InvalidOption, "sample {} is shorter than a hop", whole.number);
        let call = |index: i64| {
            let mut call = whole.clone();
            for &(slot, axis, hop) in &streamed {
                let start = whole.inputs[slot].shape()[axis] - (count - index) * hop;
                let frames = Stride { start, count: hop, step: 1 };
                call.inputs[slot] = whole.inputs[slot].slice_axis(axis, frames)?.load()?;
            }
            Ok(call)
        };
        (0..count).map(call).collect()
    }
}
