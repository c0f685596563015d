//! Which nodes stay on the CPU.
//!
//! The runtime cuts a graph into parts that alternate between claimed nodes and others, each as early
//! as its operands allow. The GPU gets only the largest claimed part.

use indexmap::IndexMap;

use super::kernels::{Placement, placement};
use crate::backends::common::on_cpu::{OnCpu, Reason};
use crate::backends::common::site::Site;
use crate::backends::figures::CpuOperator;
use crate::ir::{DType, Graph, Node, Program};
use crate::support::diagnostic::Origin;
use crate::support::schema::BuiltinOperator as B;

const CUT_OFF: &str =
    "the GPU takes one part of a graph, and the CPU's operators cut this off from it";

pub fn cpu_operators(program: &Program) -> Vec<CpuOperator> {
    let mut found = IndexMap::new();
    let mut add = |operator: &str, reason: Reason, origin: &Origin| {
        let first = || CpuOperator {
            operator: operator.into(),
            count: 0,
            reason: reason.into(),
            origin: origin.clone(),
        };
        found.entry((operator.to_owned(), reason)).or_insert_with(first).count += 1;
    };
    let mut graphs = Vec::from_iter(program.graphs());
    for index in 0.. {
        let Some(&graph) = graphs.get(index) else { break };
        let calls_initializer = program.initializer.is_some() && index < program.entries.len();
        if calls_initializer {
            add("CALL_ONCE", "it has no kernel", &Origin::default());
        }
        graph.sparse_readers().for_each(|node| add("DENSIFY", "it has no kernel", &node.origin));
        let parts = Parts::of(graph, calls_initializer);
        for (at, node) in graph.nodes.iter().enumerate() {
            if let Some(OnCpu { body, reason }) = node.op.get() {
                body.nodes
                    .iter()
                    .for_each(|node| add(Site::of(body, node).name(), reason, &node.origin));
                add("IF", "it holds operators that the GPU must not take", &node.origin);
                continue;
            }
            if let Some(reason) = parts.why_on_cpu(at) {
                add(Site::of(graph, node).name(), reason, &node.origin);
            }
            graphs.extend(node.op.subgraphs());
        }
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by_key(|alike| alike.reason == CUT_OFF);
    found
}

pub struct Parts {
    /// For each node, its part, and why it is not claimed. Float16 weights count as constants, and
    /// their DEQUANTIZE as no node.
    placed: Vec<Option<(usize, Option<Reason>)>>,
    largest: Option<usize>,
}

impl Parts {
    pub fn of(graph: &Graph, starts_on_cpu: bool) -> Self {
        let (mut part_of, mut sizes) = (vec![0; graph.value_count()], vec![0]);
        let starts_on_cpu = starts_on_cpu || graph.sparse_readers().next().is_some();
        let (mut first_is_claimed, mut last_effect) = (starts_on_cpu.then_some(false), 0);
        let place = |node: &Node| {
            let site = Site::of(graph, node);
            if site.code == B::DEQUANTIZE && site.x[0].dtype == DType::F16 {
                return None;
            }
            let reason = match placement(&site) {
                Placement::Cpu(reason) => Some(reason),
                Placement::Gpu | Placement::Faulty(_) => None,
            };
            let has_effect = node.op.subgraphs().next().is_some()
                || site.tensors().any(|fact| fact.dtype == DType::Resource);
            let ready = node
                .operands()
                .map(|x| part_of[x.index()])
                .chain(has_effect.then_some(last_effect))
                .max()
                .unwrap_or(0);
            let parity =
                usize::from(*first_is_claimed.get_or_insert(reason.is_none()) != reason.is_none());
            let part = ready + (ready + parity) % 2;
            node.outputs.iter().for_each(|y| part_of[y.index()] = part);
            last_effect = if has_effect { part } else { last_effect };
            sizes.resize(sizes.len().max(part + 1), 0);
            sizes[part] += usize::from(reason.is_none());
            Some((part, reason))
        };
        let placed = graph.nodes.iter().map(place).collect();
        Self { placed, largest: (0..sizes.len()).rev().max_by_key(|&part| sizes[part]) }
    }

    /// The part of a node, if it is claimed.
    pub fn claimed(&self, node: usize) -> Option<usize> {
        self.placed[node].and_then(|(part, reason)| reason.is_none().then_some(part))
    }

    pub fn largest(&self) -> Option<usize> {
        self.largest
    }

    fn why_on_cpu(&self, node: usize) -> Option<Reason> {
        let (part, reason) = self.placed[node]?;
        reason.or((Some(part) != self.largest).then_some(CUT_OFF))
    }
}
