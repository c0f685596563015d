//! Variable tensors, which recurrent kernels update in place.
//!
//! A source function has only values. So a kernel's node gives its last state as further results, and
//! whatever reads the tensor after the kernel reads those. That undoes our own state writers and readers.

use std::collections::HashSet;

use crate::ir::operators::{KeptState, Lstm, Rnn, Steps};
use crate::ir::{Graph, Node, Program, Role, Value};
use crate::options::{Options, RnnForm};
use crate::support::diagnostic::{Result, ensure};

const SHARED: &str =
    "a variable tensor that carries over between calls must belong to one operator";

/// The variable tensors of one graph that carry over between calls.
#[derive(Default)]
pub struct States {
    /// Those that no kernel has updated yet.
    fresh: HashSet<Value>,
    updated: HashSet<Value>,
    /// Those whose kernel does not give its last state.
    hidden: HashSet<Value>,
}

impl States {
    /// The operands whose new contents `node` gives after its results.
    pub fn updated_by(&mut self, node: &Node) -> Result<Vec<Value>> {
        if node.op.is::<KeptState>() {
            self.fresh.extend(&node.outputs);
        }
        let is_layer = steps_of(node).is_some();
        // The reader knows no roles for the operands of a kernel that has no operator of its own.
        let is_opaque = node.op.role(0) == Role::Other && node.op.subgraphs().next().is_none();
        for (slot, &operand) in node.inputs.iter().enumerate() {
            let updates =
                node.op.role(slot) == Role::State || is_opaque && self.fresh.contains(&operand);
            let is_sound = match updates {
                true => !self.updated.contains(&operand),
                false => !self.fresh.contains(&operand) && !self.hidden.contains(&operand),
            };
            ensure!(is_sound, UnsupportedUse, "{SHARED}");
            if updates && self.fresh.remove(&operand) {
                self.updated.insert(operand);
                self.hidden.extend((!is_layer).then_some(operand));
            }
        }
        Ok(node.states().filter(|_| is_layer).collect())
    }

    pub fn check_outputs(&self, graph: &Graph) -> Result<()> {
        let is_lost = |output| self.fresh.contains(output) || self.hidden.contains(output);
        ensure!(!graph.outputs.iter().any(is_lost), UnsupportedUse, "{SHARED}");
        Ok(())
    }
}

fn steps_of(node: &Node) -> Option<Steps> {
    let of_rnn = || node.op.get().map(|rnn: &Rnn| rnn.steps);
    node.op.get().map(|lstm: &Lstm| lstm.steps).or_else(of_rnn)
}

/// Says what becomes of the state of a bare fused layer, if the file has one.
pub fn note(program: &Program, options: &Options) -> Option<String> {
    let (mut kept, mut found) = (HashSet::new(), false);
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let place = |value: Value| (std::ptr::from_ref(graph), value);
            if node.op.is::<KeptState>() {
                kept.extend(node.outputs.iter().copied().map(place));
            }
            found |= steps_of(node).is_some_and(|steps| steps != Steps::One)
                && node.states().any(|state| kept.contains(&place(state)));
        });
    }
    let note = match options.rnn {
        None | Some(RnnForm::FusedKeepState) => {
            "A recurrent layer keeps its state from one call to the next, as it does in the source file. \
             With --rnn fused, --rnn loop or --rnn unrolled, each call starts from zeros."
        }
        Some(_) => {
            "The source file keeps a recurrent layer's state from one call to the next. With this --rnn, \
             each call starts from zeros."
        }
    };
    found.then(|| note.into())
}
