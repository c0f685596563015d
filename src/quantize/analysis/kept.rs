//! The source nodes that stay float although they may have an integer kernel.

use std::collections::{HashMap, HashSet};

use super::values::activations;
use crate::ir::operators::*;
use crate::ir::{Effect, Graph, Node, Program, Scaling, Value};
use crate::options::Options;
use crate::options::pattern::named;
use crate::support::diagnostic::{Origin, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    Asked,
    Counts,
    Complex,
    Enclosed,
    Filterbank,
    FrontEnd,
    InSource,
    NoKernel,
    NoRange,
    Sparse,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Asked => "--keep-float names it",
            Self::Counts => "its result becomes an index, a size or a count of steps",
            Self::Complex => "it computes with complex numbers",
            Self::Enclosed => "it lies between operators on complex numbers",
            Self::Filterbank => {
                "a logarithm follows, which would magnify the error of small results"
            }
            Self::FrontEnd => "it prepares the input, and in integers the model was too noisy",
            Self::InSource => "the source computes it in float32",
            Self::NoRange => "its form here has tensors that the source has no range for",
            Self::Sparse => "it is smaller as sparse float32",
            Self::NoKernel => "it has no integer kernel",
        }
    }
}

#[derive(Clone, Default)]
pub struct Kept(HashMap<Origin, Reason>);

impl Kept {
    /// Those that `--keep-float` names. Each pattern, also of `--weight-type`, must name a node.
    pub fn asked(program: &Program, options: &Options) -> Result<Self> {
        let mut kept = Self::default();
        for pattern in &options.keep_float {
            kept = kept
                .with(named(program, "--keep-float", pattern)?.into_iter().cloned(), Reason::Asked);
        }
        for pattern in options.weight_types.keys() {
            named(program, "--weight-type", pattern)?;
        }
        Ok(kept)
    }

    /// Adds the arithmetic that becomes integers or ends a loop, where any rounding is a wrong answer.
    pub fn with_counting(mut self, program: &Program) -> Self {
        program.graphs().for_each(|graph| self.follow(graph, HashSet::new()));
        self
    }

    /// Adds the operators on complex numbers, and the cheap ones that lead from one to another. Rounding
    /// a spectrum's phase or magnitude there would cost much and save nothing.
    pub fn with_complex(mut self, program: &Program) -> Self {
        program.graphs().for_each(|graph| self.enclose(graph));
        self
    }

    /// Adds the layers whose results go into a logarithm, as a mel filterbank's do. A hybrid kernel
    /// would round the quiet part of a spectrum to zero.
    pub fn with_filterbanks(mut self, program: &Program) -> Self {
        program.graphs().for_each(|graph| self.lead_to_logarithms(graph));
        self
    }

    /// Adds what prepares the inputs for the layers: all before the first, and all up to a logarithm
    /// that no activation precedes, as in a log-mel spectrogram.
    pub fn with_front_end(mut self, program: &Program) -> Self {
        for node in program.entries.iter().flat_map(|entry| front_end(&entry.graph)) {
            self.0.entry(node.origin.clone()).or_insert(Reason::FrontEnd);
        }
        self
    }

    /// Adds what a source with quantized activations computes in float32: the nodes that have no mark, unless
    /// they only move or compare marked values.
    pub fn with_unmarked(mut self, program: &Program) -> Self {
        let (mut marking, mut marked) = (HashSet::new(), HashSet::new());
        for graph in program.graphs() {
            graph.walk(&mut |_, node| {
                marking.extend(node.op.is::<Quantize>().then_some(&node.origin))
            });
            graph.walk(&mut |graph, node| {
                let place = |x: Value| (std::ptr::from_ref(graph), x);
                let scaling = node.op.integers().scaling;
                let is_exact = matches!(scaling, Scaling::Moves | Scaling::Orders)
                    && activations(graph, &node.inputs).all(|x| marked.contains(&place(x)));
                let mut tensors = node.operands().chain(node.outputs.iter().copied());
                let has_reals = tensors.any(|x| graph.fact(x).dtype.is_float());
                if is_exact || marking.contains(&node.origin) || node.op.is::<KeptState>() {
                    marked.extend(node.outputs.iter().copied().map(place));
                } else if scaling != Scaling::Carries && has_reals {
                    self.0.entry(node.origin.clone()).or_insert(Reason::InSource);
                }
            });
        }
        self
    }

    pub fn with(mut self, origins: impl IntoIterator<Item = Origin>, reason: Reason) -> Self {
        origins.into_iter().for_each(|origin| _ = self.0.entry(origin).or_insert(reason));
        self
    }

    pub fn has_front_end(program: &Program) -> bool {
        let mut nodes = program.entries.iter().flat_map(|entry| front_end(&entry.graph));
        nodes.any(|node| node.op.integers().scaling != Scaling::Moves)
    }

    fn lead_to_logarithms(&mut self, graph: &Graph) {
        let mut magnified = HashSet::new();
        for node in graph.nodes.iter().rev() {
            node.op.subgraphs().for_each(|inner| self.lead_to_logarithms(inner));
            let leads_there = node.outputs.iter().any(|y| magnified.contains(y));
            if is_logarithm(node) || leads_there && keeps_small_values(node) {
                magnified.extend(node.operands());
            } else if leads_there && is_layer(node) {
                self.0.entry(node.origin.clone()).or_insert(Reason::Filterbank);
            }
        }
    }

    fn enclose(&mut self, graph: &Graph) {
        let is_complex = |node: &Node| {
            let mut tensors = node.operands().chain(node.outputs.iter().copied());
            node.op.subgraphs().next().is_none()
                && tensors.any(|x| graph.fact(x).dtype.is_complex())
        };
        let mut after = HashSet::new();
        for node in &graph.nodes {
            node.op.subgraphs().for_each(|inner| self.enclose(inner));
            if is_complex(node)
                || is_arithmetic(node) && node.operands().any(|x| after.contains(&x))
            {
                after.extend(node.outputs.iter().copied());
            }
        }
        let mut read_elsewhere = HashSet::<Value>::from_iter(graph.outputs.iter().copied());
        for node in graph.nodes.iter().rev() {
            let is_enclosed =
                node.outputs.iter().all(|y| after.contains(y) && !read_elsewhere.contains(y));
            if is_complex(node) || is_arithmetic(node) && is_enclosed {
                let reason = if is_complex(node) { Reason::Complex } else { Reason::Enclosed };
                self.0.entry(node.origin.clone()).or_insert(reason);
            } else {
                read_elsewhere.extend(node.operands());
            }
        }
    }

    /// Goes back from the `exact` values of a graph to the nearest layers and inputs.
    fn follow(&mut self, graph: &Graph, mut exact: HashSet<Value>) {
        for node in graph.nodes.iter().rev() {
            let is_counted = node.op.get().is_some_and(|Cast { to }| to.is_integer());
            let is_exact = node.outputs.iter().any(|output| exact.contains(output));

            if is_counted || is_exact && is_arithmetic(node) {
                self.keep(graph, node);
                exact.extend(activations(graph, &node.inputs));
            }
            match node.op.get() {
                Some(While { cond, body }) => {
                    cond.nodes.iter().for_each(|inner| self.keep(cond, inner));
                    let uses = cond.use_counts();
                    let slots = Vec::from_iter(
                        (0..cond.inputs.len()).filter(|&slot| uses[cond.inputs[slot].index()] > 0),
                    );
                    self.follow(
                        body,
                        activations(
                            body,
                            &Vec::from_iter(slots.iter().map(|&slot| body.outputs[slot])),
                        )
                        .collect(),
                    );
                }
                None => node.op.subgraphs().for_each(|inner| self.follow(inner, HashSet::new())),
            }
        }
    }

    fn keep(&mut self, graph: &Graph, node: &Node) {
        if activations(graph, &node.inputs)
            .chain(activations(graph, &node.outputs))
            .next()
            .is_some()
        {
            self.0.entry(node.origin.clone()).or_insert(Reason::Counts);
        }
    }

    pub fn reason(&self, node: &Node) -> Option<Reason> {
        self.0.get(&node.origin).copied()
    }
}

fn front_end(graph: &Graph) -> Vec<&Node> {
    let (mut after_layers, mut learned) = (HashSet::new(), HashSet::new());
    for node in &graph.nodes {
        let is_activation = node.op.is::<Gelu>()
            || node.op.is::<Normalize>()
            || matches!(
                node.op.get(),
                Some(Unary::Logistic | Unary::Tanh | Unary::Relu | Unary::Relu6)
            )
            || activation_mut(&mut node.op.clone()).is_some_and(|fused| *fused != Activation::None);
        let is_layer = is_layer(node) || node.op.subgraphs().next().is_some();
        if is_layer || node.operands().any(|x| after_layers.contains(&x)) {
            after_layers.extend(node.outputs.iter().copied());
            if is_activation || node.operands().any(|x| learned.contains(&x)) {
                learned.extend(node.outputs.iter().copied());
            }
        }
    }
    let (mut before_layers, mut before_logarithms) = (HashSet::new(), HashSet::new());
    let mut front = Vec::new();
    for node in graph.nodes.iter().rev() {
        let is_in = |values: &HashSet<Value>| node.outputs.iter().any(|y| values.contains(y));
        let is_early = is_in(&before_layers) && !is_in(&learned);
        if is_early && is_logarithm(node) || is_in(&before_logarithms) {
            before_logarithms.extend(node.operands());
            front.push(node);
        } else if is_early && !is_in(&after_layers) {
            front.push(node);
        }
        if is_layer(node) || node.op.subgraphs().next().is_some() || is_in(&before_layers) {
            before_layers.extend(node.operands());
        }
    }
    front
}

fn is_layer(node: &Node) -> bool {
    node.op.weights().is_some() || node.op.is::<BatchMatMul>()
}

fn is_logarithm(node: &Node) -> bool {
    node.op == Unary::Log || node.op == RealFunction::Log1p
}

/// Whether it is elementwise, or only moves elements.
fn is_arithmetic(node: &Node) -> bool {
    node.op.effect() == Effect::ELEMENTWISE && !node.op.is::<Quantize>()
        || node.op.integers().scaling == Scaling::Moves
}

/// Whether a result's relative error is about that of the operands.
fn keeps_small_values(node: &Node) -> bool {
    use Binary::{Add, Div, Maximum, Minimum, Mul, Pow};
    use Unary::{Abs, Relu, Sqrt, Square};
    matches!(node.op.get(), Some(Pairwise(Add | Div | Maximum | Minimum | Mul | Pow, _)))
        || matches!(node.op.get(), Some(Abs | Relu | Sqrt | Square))
        || node.op.integers().scaling == Scaling::Moves
}
