//! One node as a runtime sees it.

use crate::backends::common::kernels::Kernel;
use crate::backends::common::on_cpu::OnCpu;
use crate::ir::Value;
use crate::ir::operators::{Multinomial, ReadVariable, ShapeOf, UnsortedSegment};
use crate::ir::{Builder, Encoding, EntryPoint, Fact, Graph, Node, Op, Operands, Pending, Role};
use crate::support::schema::BuiltinOperator as B;
use std::collections::HashSet;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub op: &'a Op,
    /// `CUSTOM` for whatever is no builtin.
    pub code: B,
    pub version: i32,
    pub x: Operands<'a, Fact>,
    /// The first result.
    pub y: Option<&'a Fact>,
}

impl<'a> Site<'a> {
    pub fn new(op: &'a Op, x: Operands<'a, Fact>, y: Option<&'a Fact>) -> Self {
        let (code, version) = match op.encode(x) {
            Ok(Encoding::Builtin(builtin)) => (builtin.code, builtin.version.0),
            _ => (B::CUSTOM, 1),
        };
        Self { op, code, version, x, y }
    }

    pub fn of(graph: &'a Graph, node: &'a Node) -> Self {
        Self::new(&node.op, graph.facts(&node.inputs), node.outputs.first().map(|&y| graph.fact(y)))
    }

    pub fn pending(b: &'a Builder, node: &'a Pending) -> Self {
        Self::new(node.op, b.facts(node.inputs), node.results.first())
    }

    /// As the report counts it.
    pub fn name(&self) -> &'a str {
        match self.op.encode(self.x) {
            Ok(Encoding::Custom { name, .. }) => name,
            Ok(Encoding::TensorOnly) => "a variable tensor",
            _ => self.code.variant_name().unwrap_or_default(),
        }
    }

    pub fn tensors(&self) -> impl Iterator<Item = &'a Fact> + use<'a> {
        self.x.iter().chain(self.y)
    }

    pub fn rank(&self) -> usize {
        self.tensors().map(|fact| fact.dims().len()).max().unwrap_or(0)
    }

    /// Whether it is a layer of an integer model whose weights have 4 bits.
    pub fn has_int4(&self) -> bool {
        self.x.iter().any(|x| x.tensor().is_some_and(|tensor| tensor.is_int4()))
    }

    pub fn is_constant(&self, slot: usize) -> bool {
        self.x.get(slot).is_some_and(|x| x.tensor().is_some())
    }

    /// Whether the operand is there, and is no constant.
    pub fn is_computed(&self, slot: usize) -> bool {
        self.x.get(slot).is_some_and(|x| x.tensor().is_none())
    }

    /// The operands that decide a result's shape and are not constants.
    pub fn computed_sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.x.len())
            .filter(|&slot| self.op.role(slot) == Role::Sizes && self.is_computed(slot))
    }

    /// Whether the runtime makes its results dynamic tensors, even if their shapes are fixed.
    pub fn makes_dynamic(&self) -> bool {
        let is_dynamic = |graph: &Graph| {
            let mut sites = graph.nodes.iter().map(|node| Site::of(graph, node));
            sites.any(|site| {
                site.makes_dynamic() || !site.has_fixed_shapes() && !self.op.is::<OnCpu>()
            })
        };
        self.computed_sizes().next().is_some()
            || self.op.is::<UnsortedSegment>() && self.is_computed(UnsortedSegment::IDS)
            || self.op.is::<Multinomial>() && self.is_computed(Multinomial::LOGITS)
            || self.op.is::<ReadVariable>() && self.y.is_some_and(|y| y.dims().is_empty())
            || self.op.subgraphs().next().is_none()
                && Kernel::of(self.op, self.x).is_dynamic
                && !self.has_fixed_shapes()
            || self.op.subgraphs().any(is_dynamic)
    }

    pub fn has_fixed_shapes(&self) -> bool {
        self.tensors().all(|fact| !fact.dtype.is_data() || fact.fixed_shape().is_some())
    }
}

/// The values that depend on nothing but constants and shapes. The runtime may compute them while
/// it prepares the graph.
pub fn computed_early(graph: &Graph) -> HashSet<Value> {
    let mut early = HashSet::new();
    for node in graph.nodes.iter().filter(|node| node.op.is_pure()) {
        let is_early = |value| early.contains(&value) || graph.fact(value).tensor().is_some();
        if node.op == ShapeOf || node.operands().all(is_early) {
            early.extend(&node.outputs);
        }
    }
    early
}

/// The names and facts of a signature's inputs, and then of its outputs.
pub fn interface(entry: &EntryPoint) -> impl Iterator<Item = (&String, &Fact)> {
    let EntryPoint { inputs, outputs, graph, .. } = entry;
    let all = inputs.iter().zip(&graph.inputs).chain(outputs.iter().zip(&graph.outputs));
    all.map(|(name, &value)| (name, graph.fact(value)))
}
