//! The inputs and outputs of a whole GraphDef, which MLIR prints as a function that has neither.

use std::collections::HashMap;

use super::entries::{distinct, tensor_name};
use crate::frontend::import::endpoints::most_outputs;
use crate::frontend::import::graph::{Graph, producer};
use crate::ir::Fact;
use crate::ir::source::{Edge, Function, Module, Node};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};

/// Gives `function` its parameters, results and body. Returns the names of its inputs and outputs.
pub fn cut(
    mut graph: Graph,
    function: &mut Function,
    options: &Options,
    module: &mut Module,
) -> Result<[Vec<String>; 2]> {
    let chosen = |tensors: &[String]| -> Result<Vec<_>> {
        tensors.iter().map(|tensor| find(&graph, tensor)).collect()
    };
    let (inputs, mut outputs) = (chosen(&options.inputs)?, chosen(&options.outputs)?);
    if outputs.is_empty() {
        outputs = sinks(&graph);
    }
    let edge = |&(node, output): &Port| Edge::Result { node, output };
    graph.returns = outputs.iter().map(edge).collect();
    let fed: HashMap<Edge, Edge> = inputs.iter().map(edge).zip((0..).map(Edge::Param)).collect();
    for used in graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut graph.returns) {
        *used = *fed.get(used).unwrap_or(used);
    }
    let is_fed = |node: usize| fed.contains_key(&edge(&(node, 0)));
    graph.controls.iter_mut().for_each(|controls| controls.retain(|&node| !is_fed(node)));
    let slots = |ports: &[Port]| -> (Vec<_>, Vec<_>) {
        ports.iter().map(|&(node, output)| slot(&graph.nodes[node], output)).unzip()
    };
    let ((mut inputs, mut params), (outputs, results)) = (slots(&inputs), slots(&outputs));

    let mut body = graph.into_body(&function.name, module)?;
    for node in body.nodes.iter_mut().filter(|node| is_placeholder(node)) {
        let (name, fact) = slot(node, 0);
        ensure!(
            options.inputs.is_empty(),
            InvalidOption,
            "`{name}` is needed, but is not an input"
        );
        (node.op, node.inputs) = ("Identity".into(), vec![Edge::Param(params.len())]);
        inputs.push(name);
        params.push(fact);
    }
    (function.params, function.results, function.body) = (params, results, Some(body));

    let names = [inputs, outputs].map(|names| distinct(names.into_iter()));
    for (side, given, names) in
        [("inputs", &options.inputs, &names[0]), ("outputs", &options.outputs, &names[1])]
    {
        if given.is_empty() && !names.is_empty() {
            module
                .notes
                .push(format!("inferred {side}: {} (choose with --{side})", names.join(", ")));
        }
    }
    Ok(names)
}

/// A node and one of its results.
type Port = (usize, usize);

fn find(graph: &Graph, tensor: &str) -> Result<Port> {
    let split = tensor.rsplit_once(':').and_then(|(node, k)| Some((node, k.parse().ok()?)));
    let (name, output) = split.unwrap_or((tensor, 0));
    let name = name.trim_start_matches('%');
    let node = graph.nodes.iter().position(|node| node.name.trim_start_matches('%') == name);
    let node = node.ok_or_else(|| {
        error!(InvalidOption, "there is no node named `{name}`")
            .with_help("nodes keep their names only in MLIR printed with `show_debug_info=True`")
    })?;
    let count = graph.nodes[node].results.len();
    ensure!(output < count, InvalidOption, "node `{name}` has {count} outputs");
    Ok((node, output))
}

fn slot(node: &Node, output: usize) -> (String, Fact) {
    let tensor = format!("{}:{output}", node.name.trim_start_matches('%'));
    (tensor_name(&tensor).to_owned(), node.results[output].clone())
}

fn is_placeholder(node: &Node) -> bool {
    &*node.op == "Placeholder" && !node.results.is_empty()
}

/// The results of nodes that nothing uses and that depend on a placeholder, less TF1's loose ends.
fn sinks(graph: &Graph) -> Vec<Port> {
    let nodes = &graph.nodes;
    let (mut used, mut computed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let sources = |node: usize| nodes[node].inputs.iter().copied().filter_map(producer);
    for node in 0..nodes.len() {
        sources(node).chain(graph.controls[node].clone()).for_each(|source| used[source] = true);
        computed[node] = sources(node).any(|from| computed[from] || is_placeholder(&nodes[from]));
    }
    let outputs = |node: usize| {
        let operand = sources(node).next().map_or("", |source| &nodes[source].op);
        let count = nodes[node].results.len().min(most_outputs(&nodes[node].op, operand));
        (0..count).map(move |output| (node, output))
    };
    (0..nodes.len()).filter(|&node| computed[node] && !used[node]).flat_map(outputs).collect()
}
