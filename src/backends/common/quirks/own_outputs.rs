//! Gives the outputs of each graph tensors of their own, and makes them dynamic, wherever the runtime
//! needs that.
//!
//! It silently gives wrong values if
//! - a graph returns one tensor twice, or returns an input (a loop body may, in the same position);
//! - a branch returns a tensor that it also reads, or one that is computed while the graph is
//!   prepared, because IF points a branch's outputs at its own memory only after that.
//!
//! Its Python API also cannot read an empty output that is a dynamic tensor, or that is computed
//! while the graph is prepared. CompiledModel takes neither as an output.

use std::collections::HashSet;

use crate::backends::common::compiled_model::unbindable_outputs;
use crate::backends::common::editor::Editor;
use crate::backends::common::kernels::Kernel;
use crate::backends::common::on_cpu::OnCpu;
use crate::backends::common::site::computed_early;
use crate::ir::may_be_empty;
use crate::ir::operators::{Binary, Pairwise, Reshape, While};
use crate::ir::{DType, Graph, Node, Role, Value, fixed_dims};
use crate::support::diagnostic::Origin;

const MAXIMUM: Pairwise = Binary::Maximum.plain();

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Entry,
    Condition,
    Branch,
    /// Both branches at once, so their shapes agree at any size.
    OnlyBranch,
    Body,
}

/// Whose memory holds the outputs of a signature.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputBuffers {
    OfRuntime,
    /// The app binds its own before the run.
    OfApp,
}

pub fn separate_outputs(graph: &mut Graph, buffers: OutputBuffers) {
    if buffers == OutputBuffers::OfApp {
        let (unbound, early) = (unbindable_outputs(graph), computed_early(graph));
        let mut editor = Editor { graph, origin: &Origin::default() };
        for slot in unbound {
            let output = editor.graph.outputs[slot];
            editor.graph.outputs[slot] = if early.contains(&output) {
                editor.copy_late(output)
            } else {
                editor.copy(output)
            };
        }
    }
    separate(graph, Kind::Entry, &Origin::default());
}

fn separate(graph: &mut Graph, kind: Kind, origin: &Origin) {
    for node in &mut graph.nodes {
        let kinds = match &node.op {
            op if op.is::<While>() => [Kind::Condition, Kind::Body],
            op if op.is::<OnCpu>() => [Kind::OnlyBranch; 2],
            _ => [Kind::Branch; 2],
        };
        for (inner, kind) in node.op.subgraphs_mut().zip(kinds) {
            separate(inner, kind, &node.origin);
        }
    }
    let mut taken: HashSet<Value> = graph.inputs.iter().copied().collect();
    let mut early = HashSet::new();
    if matches!(kind, Kind::Branch | Kind::OnlyBranch) {
        taken.extend(graph.nodes.iter().flat_map(Node::operands));
        early = computed_early(graph);
    }
    if kind == Kind::Entry {
        let dynamic = graph.nodes.iter().filter(|node| sizes_at_run_time(graph, node));
        let results = dynamic.flat_map(|node| node.outputs.iter().copied());
        taken.extend(results.filter(|&result| fixed_dims(graph.fact(result).dims()).is_none()));
        early = computed_early(graph);
        early.retain(|&value| may_be_empty(graph.fact(value).dims()));
    }
    let must_be_dynamic = must_be_dynamic(graph, kind);
    let mut editor = Editor { graph, origin };
    if must_be_dynamic {
        editor.start_dynamically();
    }
    for slot in 0..editor.graph.outputs.len() {
        let value = editor.graph.outputs[slot];
        let fact = editor.graph.fact(value).clone();
        let before = editor.graph.inputs.get(slot).copied().filter(|_| kind == Kind::Body);
        editor.graph.outputs[slot] = match before {
            Some(before) if before == value => value,
            _ if fact.tensor().is_some() => editor.graph.add_value(fact),
            _ if early.contains(&value) && kind == Kind::Entry => {
                let late = editor.copy_late(value);
                editor.copy(late)
            }
            _ if early.contains(&value) => editor.copy_late(value),
            _ if taken.insert(value) => value,
            _ => editor.copy(value),
        };
    }
}

/// IF and WHILE choose between static and dynamic results from the shapes that they are first
/// given, and corrupt memory if a resize changes that choice. WHILE also overlooks a first dimension
/// that goes from 0 to 1 or back, and both prepare a static graph for inputs that it never runs on.
fn must_be_dynamic(graph: &Graph, kind: Kind) -> bool {
    let dims = |value: &Value| graph.fact(*value).dims();
    match kind {
        Kind::Branch => graph.inputs.iter().any(|input| fixed_dims(dims(input)).is_none()),
        Kind::Body => (graph.inputs.iter().zip(&graph.outputs))
            .any(|(before, after)| before != after && dims(before) != dims(after)),
        Kind::Entry | Kind::Condition | Kind::OnlyBranch => false,
    }
}

/// Whether the node's results may be dynamic tensors, because contents decide their sizes.
fn sizes_at_run_time(graph: &Graph, node: &Node) -> bool {
    if let Some(OnCpu { body, .. }) = node.op.get() {
        return body.nodes.iter().any(|node| sizes_at_run_time(body, node));
    }
    let x = graph.facts(&node.inputs);
    let is_computed_size =
        |slot: usize| node.op.role(slot) == Role::Sizes && x[slot].tensor().is_none();
    (0..x.len()).any(is_computed_size) || Kernel::of(&node.op, x).is_dynamic
}

impl Editor<'_> {
    /// MAXIMUM is never evaluated while the graph is prepared, so the shape is not known then.
    fn copy_dynamically(&mut self, value: Value) -> Value {
        let shape = self.shape(value);
        let shape = self.append(MAXIMUM, vec![shape, shape], shape);
        self.append(Reshape, vec![value, shape], value)
    }

    /// Puts a dynamic tensor first. The runtime prepares what follows one only when it gets there.
    fn start_dynamically(&mut self) {
        let nodes = std::mem::take(&mut self.graph.nodes);
        let any = self.int_vector(&[1]);
        self.copy_dynamically(any);
        self.graph.nodes.extend(nodes);
    }

    /// A copy that is made on each invocation. A RESHAPE of an early value would be early too.
    fn copy_late(&mut self, value: Value) -> Value {
        match self.graph.fact(value).dtype {
            DType::F32 | DType::I32 | DType::I64 => self.append(MAXIMUM, vec![value, value], value),
            // A dynamic tensor makes IF copy all results after the branch has run.
            _ => self.copy_dynamically(value),
        }
    }
}
