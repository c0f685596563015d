//! Holds the finished program against each target.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::on_cpu::OnCpu;
use super::site::Site;
use super::{compiled, gpu, micro, npu};
use crate::ir::interpret::address;
use crate::ir::operators::Attention;
use crate::ir::{Dim, Encoding, Fact, Graph, Node, Program};
use crate::options::Target;
use crate::support::diagnostic::{Diagnostic, Result, error};

/// Why a runtime cannot run a node, as the rest of a sentence that starts with the runtime's name.
pub struct Obstacle {
    pub reason: String,
    pub help: &'static str,
}

impl Obstacle {
    pub fn new(reason: impl Into<String>, help: &'static str) -> Option<Self> {
        Some(Self { reason: reason.into(), help })
    }

    fn on(self, target: Target) -> Diagnostic {
        let runtime = target.profile().runtime;
        error!(UnsupportedByTarget, "{runtime} {}", self.reason).with_help(self.help)
    }
}

/// Why TFLite Micro cannot run a node as it is. It also runs what an NPU leaves.
pub fn micro_refusal(graph: &Graph, node: &Node) -> Option<Diagnostic> {
    let obstacle = micro::obstacle(&Site::of(graph, node))?;
    Some(obstacle.on(Target::Micro).within(node.origin.op()).at(&node.origin))
}

/// Where a program runs.
pub struct Fit {
    pub runs_on: Vec<Target>,
    pub note: Option<&'static str>,
}

const CRASHES_GPU: &str =
    "LiteRT's GPU accelerator crashes as it loads fused attention. For it, use --target gpu.";

/// Fails with each source node that `target` cannot run.
pub fn check(program: &Program, target: Target) -> Result<Fit, Vec<Diagnostic>> {
    let survey = Survey::new(program);
    let obstacles = IndexSet::<_>::from_iter(survey.obstacles(target, true));
    if !obstacles.is_empty() {
        return Err(obstacles.into_iter().collect());
    }
    let mut runs_on = vec![Target::Interpreter, Target::Compiled, Target::Gpu, Target::Micro];
    runs_on.retain(|&other| other == target || survey.obstacles(other, false).next().is_none());
    if survey.is_integer() {
        runs_on.retain(|&other| other != Target::Gpu);
        let is_whole = survey
            .nodes
            .iter()
            .all(|&(graph, node)| npu::why_on_cpu(&Site::of(graph, node)).is_none());
        let fits = target == Target::Npu
            || is_whole && survey.obstacles(Target::Npu, false).next().is_none();
        runs_on.extend(fits.then_some(Target::Npu));
        return Ok(Fit { runs_on, note: None });
    }
    let has_attention = survey.nodes.iter().any(|(_, node)| node.op.is::<Attention>());
    Ok(Fit { runs_on, note: has_attention.then_some(CRASHES_GPU) })
}

struct Survey<'a> {
    program: &'a Program,
    nodes: Vec<(&'a Graph, &'a Node)>,
    /// The addresses of the graphs that no delegate is offered.
    on_cpu: HashSet<usize>,
    /// The first size of each input. The file declares it as 1 if it is free.
    batches: Vec<Dim>,
}

impl<'a> Survey<'a> {
    fn new(program: &'a Program) -> Self {
        let mut nodes = Vec::new();
        program.graphs().for_each(|graph| graph.walk(&mut |graph, node| nodes.push((graph, node))));
        let inputs = program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
        let calls = nodes.iter().filter_map(|(_, node)| node.op.get::<OnCpu>());
        Self {
            program,
            on_cpu: calls.map(|call| address(&*call.body)).collect(),
            nodes,
            batches: inputs
                .filter_map(|input| input.dims().first().copied())
                .filter(|dim| dim.fixed().is_none())
                .collect(),
        }
    }

    fn is_integer(&self) -> bool {
        let has_quant = |&(graph, node): &(&Graph, &Node)| {
            Site::of(graph, node).tensors().any(|fact| fact.quant.is_some())
        };
        self.nodes.iter().any(has_quant)
    }

    /// If the target `was_asked` for, the app has agreed to register custom kernels there.
    fn obstacles(&self, target: Target, was_asked: bool) -> impl Iterator<Item = Diagnostic> {
        let of_program = match target {
            Target::Interpreter => Vec::new(),
            Target::Compiled | Target::Gpu => compiled::obstacles_at_ends(self.program),
            Target::Micro => micro::obstacles_of(self.program),
            Target::Npu => micro::obstacles_of(self.program)
                .into_iter()
                .chain(npu::obstacles_at_ends(self.program))
                .collect(),
        };
        let inputs = self.program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
        let free = inputs
            .filter(move |input| target.profile().needs_fixed_shapes && !self.is_static(input));
        let free = free.filter_map(|_| Obstacle::new("needs fixed shapes", "pass --input-shape"));
        let nodes = self.nodes.iter().take_while(move |_| target != Target::Interpreter);
        let of_nodes = nodes.filter_map(move |&(graph, node)| {
            let obstacle = self.obstacle(graph, node, target, was_asked)?;
            Some(obstacle.on(target).within(node.origin.op()).at(&node.origin))
        });
        of_program.into_iter().chain(free).map(move |obstacle| obstacle.on(target)).chain(of_nodes)
    }

    fn obstacle(
        &self,
        graph: &Graph,
        node: &Node,
        target: Target,
        was_asked: bool,
    ) -> Option<Obstacle> {
        let site = Site::of(graph, node);
        if target.profile().needs_fixed_shapes
            && !graph.facts(&node.outputs).iter().all(|y| self.is_static(y))
        {
            // What follows from such a size is not worth listing.
            let help = "make the size a constant: pad or mask in place of selecting, as the padded NMS does";
            let is_first = site.x.iter().all(|x| self.is_static(x)) || !was_asked;
            return Obstacle::new(
                "needs fixed shapes, and this result's size is known only at run time",
                help,
            )
            .filter(|_| is_first);
        }
        if let Ok(Encoding::Custom { name, source: Some(_), .. }) = node.op.encode(site.x) {
            return Obstacle::new(format!("lacks the kernel `{name}`"), "register it")
                .filter(|_| !was_asked);
        }
        match target {
            Target::Interpreter => None,
            Target::Compiled => compiled::obstacle(&site),
            Target::Gpu => {
                let is_offered = !self.on_cpu.contains(&address(graph));
                compiled::obstacle(&site)
                    .or_else(|| gpu::obstacle(&site, is_offered))
                    .or_else(|| gpu::fault(graph, node).filter(|_| is_offered))
            }
            Target::Micro => micro::obstacle(&site),
            Target::Npu => npu::why_on_cpu(&site).and_then(|_| micro::obstacle(&site)),
        }
    }

    /// Whether the shape in the file is its true one, until the app resizes an input.
    fn is_static(&self, fact: &Fact) -> bool {
        let is_known = |dim: &Dim| dim.fixed().is_some() || self.batches.contains(dim);
        !fact.dtype.is_data() || fact.shape.as_ref().is_some_and(|shape| shape.iter().all(is_known))
    }
}
