//! Validates a finished program against each target.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::common::file::{Container, File, Findings};
use super::common::integer::Floats;
use super::common::obstacle::Obstacle;
use super::common::on_cpu::OnCpu;
use super::common::site::Site;
use super::figures::{Firmware, Kernels};
use super::profile::Activations;
use super::restore::Restorer;
use super::target::Target;
use crate::ir::interpret::address;
use crate::ir::operators::{Custom, Foreign, Svdf};
use crate::ir::{Dim, Encoding, Fact, Graph, Node, Program, element_count};
use crate::support::diagnostic::{Diagnostic, Result, error};
use crate::support::schema::BuiltinOperator as B;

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
    let runtime = target.profile().runtime;
    let obstacles = survey.obstacles(target, true).map(|(obstacle, node)| match node {
        Some(node) => obstacle.on(runtime).within(node.origin.op()).at(&node.origin),
        None => obstacle.on(runtime),
    });
    let obstacles = IndexSet::<_>::from_iter(obstacles);
    if !obstacles.is_empty() {
        return Err(obstacles.into_iter().collect());
    }
    // The first two are quick to fail.
    let runs = |other: Target| {
        survey.wrong_activations(other).is_empty()
            && survey.obstacles(other, false).next().is_none()
            && survey.findings(other, &Container::default(), std::iter::empty()).is_empty()
    };
    Ok(Target::ALL.iter().copied().filter(|&other| other == target || runs(other)).collect())
}

/// Like [`check`], for a program that was read from a file: why it is not known to run on each target.
pub fn check_file(program: &Program, container: &Container) -> Vec<(Target, Findings)> {
    let program = Restorer { container, pins: false }.program(program);
    let survey = Survey::new(&program);
    let findings = |&target: &Target| match survey.wrong_activations(target) {
        found if !found.is_empty() => (target, found),
        _ => (target, survey.findings(target, container, survey.obstacles(target, false))),
    };
    Target::ALL.iter().map(findings).collect()
}

/// What a file needs on a `target` that has an arena, with the default kernels and a batch size of 1.
/// `None` if the needs of some kernel are not known, or the file is far beyond a microcontroller.
pub fn firmware_of_file(
    program: &Program,
    container: &Container,
    target: Target,
) -> Option<Firmware> {
    const MAX_NODES: usize = 1 << 13;
    const MAX_ELEMENTS: i64 = 1 << 27;
    let has_arena = target.profile().has_kernel_libraries;
    (has_arena && nodes_of(program).len() <= MAX_NODES).then_some(())?;
    let symbolic = Restorer { container, pins: false }.program(program);
    let survey = Survey::new(&symbolic);
    let is_known = |&(graph, node): &(&Graph, &Node)| {
        let is_small = |x: &Fact| element_count(x.dims()).fixed() <= Some(MAX_ELEMENTS);
        let mut tensors = graph.facts(&node.inputs).iter().chain(graph.facts(&node.outputs).iter());
        !(node.op.is::<Foreign>() || node.op.is::<Custom>() || node.op.is::<Svdf>())
            && tensors.all(|x| survey.is_static(x) && is_small(x))
    };
    survey.nodes.iter().all(is_known).then_some(())?;
    let pinned = Restorer { container, pins: true }.program(program);
    target.backend().costs(&pinned, &[], Kernels::default()).firmware
}

/// Those of subgraphs included.
fn nodes_of(program: &Program) -> Vec<(&Graph, &Node)> {
    let mut nodes = Vec::new();
    program.graphs().for_each(|graph| graph.walk(&mut |graph, node| nodes.push((graph, node))));
    nodes
}

struct Survey<'a> {
    program: &'a Program,
    nodes: Vec<(&'a Graph, &'a Node)>,
    /// One for each of `nodes`. Making one encodes the operator, so all targets share them.
    sites: Vec<Site<'a>>,
    /// The addresses of the graphs that no delegate is offered.
    on_cpu: HashSet<usize>,
    /// The first size of each input. The file declares it as 1 if it is dynamic.
    batches: Vec<Dim>,
}

impl<'a> Survey<'a> {
    fn new(program: &'a Program) -> Self {
        let nodes = nodes_of(program);
        let inputs = program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
        let calls = nodes.iter().filter_map(|(_, node)| node.op.get::<OnCpu>());
        Self {
            program,
            on_cpu: calls.map(|call| address(&*call.body)).collect(),
            sites: nodes.iter().map(|(graph, node)| Site::of(graph, node)).collect(),
            nodes,
            batches: inputs
                .filter_map(|input| input.dims().first().copied())
                .filter(|dim| dim.fixed().is_none())
                .collect(),
        }
    }

    fn wrong_activations(&self, target: Target) -> Findings {
        let has_quant = |&(graph, node): &(&Graph, &Node)| {
            let mut tensors =
                graph.facts(&node.inputs).iter().chain(graph.facts(&node.outputs).iter());
            tensors.any(|fact| fact.quant.is_some())
        };
        let mut found = Findings::default();
        match target.profile().activations {
            Activations::Float(_) if self.nodes.iter().any(has_quant) => {
                found.doubt("it computes in floats, and this is an integer model");
            }
            Activations::Integer(_) if !self.nodes.iter().any(has_quant) => {
                found.fail("it is not an integer model");
            }
            _ => {}
        }
        found
    }

    /// For a target that the program was not made for.
    fn findings(
        &self,
        target: Target,
        container: &Container,
        obstacles: impl Iterator<Item = (Obstacle, Option<&'a Node>)>,
    ) -> Findings {
        let (backend, program) = (target.backend(), self.program);
        let mut found = backend.examine(&File { program, container, nodes: &self.sites });
        obstacles.for_each(|(obstacle, _)| found.doubt(format!("it {}", obstacle.reason)));
        if found.is_empty() && !backend.gains_from(program) {
            found.doubt("it would leave some operators to the CPU");
        }
        found
    }

    /// If the target `was_asked` for, the app has agreed to register custom kernels there.
    fn obstacles(
        &self,
        target: Target,
        was_asked: bool,
    ) -> impl Iterator<Item = (Obstacle, Option<&'a Node>)> {
        let inputs = self.program.graphs().flat_map(|graph| graph.facts(&graph.inputs).iter());
        let of_program = target.backend().obstacles(self.program);
        let dynamic = inputs
            .filter(move |input| target.profile().needs_fixed_shapes && !self.is_static(input));
        let dynamic =
            dynamic.filter_map(|_| Obstacle::new("needs fixed shapes", "pass --input-shape"));
        let of_nodes =
            self.nodes.iter().zip(&self.sites).filter_map(move |(&(graph, node), site)| {
                Some((self.obstacle(graph, node, site, target, was_asked)?, Some(node)))
            });
        of_program.into_iter().chain(dynamic).map(|obstacle| (obstacle, None)).chain(of_nodes)
    }

    fn obstacle(
        &self,
        graph: &Graph,
        node: &Node,
        site: &Site,
        target: Target,
        was_asked: bool,
    ) -> Option<Obstacle> {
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
        if site.code == B::CUSTOM
            && let Ok(Encoding::Custom { name, source: Some(_), .. }) = node.op.encode(site.x)
        {
            return Obstacle::new(format!("lacks the kernel `{name}`"), "register it")
                .filter(|_| !was_asked && !target.profile().links_custom_kernels);
        }
        // `Backend::examine` deals with those.
        let is_foreign = node.op.is::<Foreign>();
        let is_delegated = !self.on_cpu.contains(&address(graph));
        (!is_foreign).then(|| target.backend().obstacle(graph, node, is_delegated))?
    }

    /// Whether the shape in the file is its true one, until the app resizes an input.
    fn is_static(&self, fact: &Fact) -> bool {
        let is_known = |dim: &Dim| dim.fixed().is_some() || self.batches.contains(dim);
        !fact.dtype.is_data() || fact.shape.as_ref().is_some_and(|shape| shape.iter().all(is_known))
    }
}
