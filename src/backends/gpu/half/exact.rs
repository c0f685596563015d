//! The nodes that stay on the CPU, and those among them that need float32 whatever the inputs are.

use std::collections::{HashMap, HashSet};

use super::shifts::only_shifts;
use crate::backends::common::on_cpu::{Reason, move_to_cpu};
use crate::backends::common::site::Site;
use crate::backends::common::xnnpack;
use crate::backends::gpu::kernels::{Placement, placement, sums_products};
use crate::ir::interpret::address;
use crate::ir::operators::{
    AssignVariable, AtVersion, Binary, Bitcast, Cast, DetectionPostProcess, NonMaxSuppression,
    Pairwise, TopK, Unary,
};
use crate::ir::{DType, Graph, Node, Value};
use crate::support::diagnostic::Result;

const RANKED: Reason = "float16 would change the order of the scores that are ranked";
const WHOLE: Reason = "float16 would change whole numbers or bits";
const STATE: Reason = "float16 would round a variable on each invocation";
const UNSCALED: Reason = "its result or its operand is beyond the range of float16";

/// Float16 holds each integer up to this.
const MAX_WHOLE: f64 = 2048.0;

/// It knows nodes by their addresses, so their graphs must not change until it is applied.
#[derive(Clone)]
pub struct Kept {
    nodes: HashMap<usize, Reason>,
    pub delegate: Delegate,
}

/// What computes in float16.
#[derive(Clone, Copy, PartialEq)]
pub enum Delegate {
    Gpu,
    /// On a processor that can, for a file that allows it.
    Xnnpack,
}

impl Delegate {
    fn claims(self, graph: &Graph, node: &Node) -> bool {
        match self {
            Self::Gpu => is_claimed(graph, node),
            Self::Xnnpack => xnnpack::takes(&Site::of(graph, node)),
        }
    }
}

/// What a value is computed from.
#[derive(Clone, Copy, Default)]
struct Source {
    /// A layer on the GPU, which has rounded it anyway.
    layer: bool,
    /// Integers of more than 8 bits.
    count: bool,
}

impl Kept {
    pub fn new(delegate: Delegate) -> Self {
        Self { nodes: HashMap::new(), delegate }
    }

    pub fn is_in_float16(&self, graph: &Graph, node: &Node) -> bool {
        !self.nodes.contains_key(&address(node)) && self.delegate.claims(graph, node)
    }

    /// Also keeps the nodes of its subgraphs.
    pub fn add(&mut self, node: &Node, reason: Reason) {
        self.nodes.entry(address(node)).or_insert(reason);
        for inner in node.op.subgraphs().flat_map(|graph| &graph.nodes) {
            self.add(inner, reason);
        }
    }

    pub fn add_makers(&mut self, graph: &Graph, values: Option<&HashSet<Value>>) {
        let is_listed = |y| values.is_some_and(|values| values.contains(y));
        let makers = graph.nodes.iter().filter(|node| node.outputs.iter().any(is_listed));
        makers.for_each(|node| self.add(node, UNSCALED));
    }

    /// Keeps each node that needs exact operands, and what computes those, back to the last layer. A
    /// model that `is_light` gains little from the GPU, so its layers are kept too for ranked scores.
    pub fn add_exact(&mut self, graph: &Graph, is_light: bool) {
        let (sources, only_shifts) = (sources(graph), only_shifts(graph));
        let (mut needs, mut feeds_layer) =
            (vec![None; graph.value_count()], vec![false; graph.value_count()]);
        for output in graph.outputs.iter().filter(|&&y| graph.fact(y).dtype.is_float()) {
            let Source { layer, count } = sources[output.index()];
            needs[output.index()] = (count && !layer).then_some(WHOLE);
        }
        for node in graph.nodes.iter().rev() {
            node.op.subgraphs().for_each(|inner| self.add_exact(inner, is_light));
            let source = joined(&sources, node);
            let own = need_of(graph, node, source).filter(|&need| need != STATE || !only_shifts);
            let is_for_layer = own.is_none()
                && (sums_products(&node.op) || node.outputs.iter().any(|y| feeds_layer[y.index()]));
            // Between two layers it would cut the GPU's part in two.
            let is_free = |reason: &Reason| {
                !is_for_layer
                    || !source.layer && !sums_products(&node.op)
                    || is_light && *reason == RANKED
            };
            let reason =
                own.or_else(|| node.outputs.iter().find_map(|y| needs[y.index()]).filter(is_free));
            self.nodes.extend(reason.map(|reason| (address(node), reason)));
            for x in node.operands() {
                feeds_layer[x.index()] |= is_for_layer;
                if graph.fact(x).dtype.is_float() {
                    needs[x.index()] = needs[x.index()].or(reason);
                }
            }
        }
    }

    /// Sorts the nodes so that few calls hold all that are kept.
    pub fn apply(&self, graph: &mut Graph) -> Result<()> {
        let own = |node: &Node| self.nodes.get(&address(node)).copied();
        let (mut stages, mut last_effect) = (vec![0; graph.value_count()], 0);
        // Kept nodes are in the even stages.
        let place = |node: &Node| {
            let site = Site::of(graph, node);
            let can_move = node.op.is_pure()
                && !site.makes_dynamic()
                && node.op.subgraphs().next().is_none()
                && site.tensors().all(|fact| fact.dtype.size().is_some());
            let ready = node.operands().map(|x| stages[x.index()]).max().unwrap_or(0);
            let ready = if node.op.is_pure() { ready } else { ready.max(last_effect) };
            let reason = own(node).filter(|_| can_move);
            let stage = ready + (ready + usize::from(reason.is_none())) % 2;
            node.outputs.iter().for_each(|y| stages[y.index()] = stage);
            last_effect = if node.op.is_pure() { last_effect } else { stage };
            (stage, reason, self.delegate.claims(graph, node))
        };
        let mut places = Vec::from_iter(graph.nodes.iter().map(place));
        let needed =
            HashSet::<_>::from_iter(places.iter().filter(|place| place.2).map(|place| place.0));
        places
            .iter_mut()
            .for_each(|(stage, reason, _)| *reason = reason.filter(|_| needed.contains(stage)));
        for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
            self.apply(inner)?;
        }
        if places.iter().all(|(_, reason, _)| reason.is_none()) {
            return Ok(());
        }
        let mut placed = Vec::from_iter(places.into_iter().zip(std::mem::take(&mut graph.nodes)));
        placed.sort_by_key(|((stage, ..), _)| *stage);
        let reasons: Vec<_>;
        (reasons, graph.nodes) =
            placed.into_iter().map(|((_, reason, _), node)| (reason, node)).unzip();
        move_to_cpu(graph, &reasons)
    }
}

pub fn is_claimed(graph: &Graph, node: &Node) -> bool {
    placement(&Site::of(graph, node)) == Placement::Gpu
}

pub fn ranks_scores(node: &Node) -> bool {
    let op = &node.op;
    *op == NonMaxSuppression
        || op.is::<DetectionPostProcess>()
        || *op == TopK
        || op.is::<AtVersion<TopK>>()
}

fn joined(sources: &[Source], node: &Node) -> Source {
    let any = |has: fn(Source) -> bool| node.operands().any(|x| has(sources[x.index()]));
    Source { layer: any(|x| x.layer), count: any(|x| x.count) }
}

fn sources(graph: &Graph) -> Vec<Source> {
    let mut sources = vec![Source::default(); graph.value_count()];
    for node in &graph.nodes {
        let mut source = joined(&sources, node);
        if node.op.is::<Cast>() {
            let from = graph.fact(node.inputs[Cast::INPUT]).dtype;
            // An index that a layer chose is a whole number again.
            if from.is_integer() && from.bits() > 8 {
                source = Source { layer: false, count: true };
            }
        }
        source.layer |= sums_products(&node.op);
        for y in &node.outputs {
            sources[y.index()] =
                Source { count: source.count && graph.fact(*y).dtype.is_float(), ..source };
        }
    }
    sources
}

/// Why a node needs its real operands as float32 computes them.
fn need_of(graph: &Graph, node: &Node, source: Source) -> Option<Reason> {
    let site = Site::of(graph, node);
    if node.op.is::<Bitcast>() {
        return site.tensors().any(|fact| fact.dtype == DType::F32).then_some(WHOLE);
    }
    site.x.iter().find(|x| x.dtype == DType::F32)?;
    let kind = node.op.get().map(|&Pairwise(kind, _)| kind);
    let cuts = matches!(node.op.get(), Some(Unary::Floor | Unary::Ceil | Unary::Round))
        || matches!(kind, Some(Binary::FloorDiv | Binary::FloorMod))
        || node.op.get().is_some_and(|cast: &Cast| cast.to.is_integer());
    let has_small = site.x.iter().any(|x| x.uniform().is_some_and(|x| x.abs() < MAX_WHOLE));
    let tells_apart = matches!(node.op.get(), Some(Unary::Sin | Unary::Cos))
        || kind.is_some_and(Binary::is_comparison) && !has_small;
    match () {
        () if ranks_scores(node) => Some(RANKED),
        () if node.op.is::<AssignVariable>() => Some(STATE),
        () => (!source.layer && (cuts || tells_apart && source.count)).then_some(WHOLE),
    }
}
