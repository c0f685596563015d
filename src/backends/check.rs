//! Validates a finished program against each target.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::common::integer::Floats;
use super::common::obstacle::Obstacle;
use super::common::on_cpu::OnCpu;
use super::common::site::Site;
use super::profile::Activations;
use super::target::Target;
use crate::ir::interpret::address;
use crate::ir::{Dim, Encoding, Fact, Graph, Node, Program};
use crate::support::diagnostic::{Diagnostic, Result, error};

impl Obstacle {
    fn on(self, runtime: &str) -> Diagnostic {
        error!(UnsupportedByTarget, "{runtime} {}", self.reason).with_help(self.help)
    }
}

/// Why a node of an integer model could not run even in float32.
pub fn float_refusal(target: Target, graph: &Graph, node: &Node) -> Option<Diagnostic> {
    let Floats::Costly { runtime, obstacle } = target.integers().floats else { return None };
    let error = obstacle(&Site::of(graph, node))?.on(runtime);
    Some(error.within(node.origin.op()).at(&node.origin))
}

/// Gives the targets that the program runs on, or fails with each source node that `target` cannot run.
pub fn check(program: &Program, target: Target) -> Result<Vec<Target>, Vec<Diagnostic>> {
    let survey = Survey::new(program);
    let obstacles = IndexSet::<_>::from_iter(survey.obstacles(target, true));
    if !obstacles.is_empty() {
        return Err(obstacles.into_iter().collect());
    }
    let is_integer = survey.is_integer();
    let runs = |other: Target| {
        let takes_activations = match other.profile().activations {
            Activations::Any => true,
            Activations::Float(_) => !is_integer,
            Activations::Integer(_) => is_integer,
        };
        takes_activations
            && survey.obstacles(other, false).next().is_none()
            && other.backend().gains_from(program)
    };
    Ok(Target::ALL.iter().copied().filter(|&other| other == target || runs(other)).collect())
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
        let inputs = self.program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
        let runtime = target.profile().runtime;
        let of_program = target.backend().obstacles(self.program);
        let free = inputs
            .filter(move |input| target.profile().needs_fixed_shapes && !self.is_static(input));
        let free = free.filter_map(|_| Obstacle::new("needs fixed shapes", "pass --input-shape"));
        let of_nodes = self.nodes.iter().filter_map(move |&(graph, node)| {
            let obstacle = self.obstacle(graph, node, target, was_asked)?;
            Some(obstacle.on(runtime).within(node.origin.op()).at(&node.origin))
        });
        of_program.into_iter().chain(free).map(move |obstacle| obstacle.on(runtime)).chain(of_nodes)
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
                .filter(|_| !was_asked && !target.profile().links_custom_kernels);
        }
        target.backend().obstacle(graph, node, !self.on_cpu.contains(&address(graph)))
    }

    /// Whether the shape in the file is its true one, until the app resizes an input.
    fn is_static(&self, fact: &Fact) -> bool {
        let is_known = |dim: &Dim| dim.fixed().is_some() || self.batches.contains(dim);
        !fact.dtype.is_data() || fact.shape.as_ref().is_some_and(|shape| shape.iter().all(is_known))
    }
}
