//! Frozen GraphDefs, which have no signature: inputs and outputs are named by the user or inferred.

use std::collections::HashSet;

use bytes::Bytes;

use super::endpoints;
use super::library::Library;
use super::nodes::{Nodes, Port};
use super::proto::{GraphDef, decode};
use super::session::{Endpoint, Session};
use crate::ir::source::{DEFAULT_KEY, Module};
use crate::ir::{DType, Fact};
use crate::options::Options;
use crate::support::diagnostic::{Code, Diagnostic, Result, ensure, error};

/// Names in a note or a help text, beyond which the rest are counted.
const MAX_LISTED: usize = 12;

pub fn parse(bytes: &Bytes, options: &Options) -> Result<Module> {
    let graph: GraphDef = decode(bytes)?;
    ensure!(!graph.node.is_empty(), Corrupt, "it holds no nodes, so it is not a GraphDef");
    let library = Library::new(graph.library, Vec::new())?;
    let nodes = Nodes::new(&DEFAULT_KEY.into(), &graph.node, &library)?;
    let mut notes = Vec::new();

    let mut inputs = named(&nodes, &options.inputs, "--inputs")?;
    let mut outputs = named(&nodes, &options.outputs, "--outputs")?;
    if outputs.is_empty() {
        outputs = endpoints::outputs(&nodes, &inputs)?;
        if outputs.is_empty() {
            let error = error!(InvalidOption, "no node looks like an output");
            return Err(error.with_help("name the outputs with --outputs"));
        }
        notes.push(format!("inferred outputs: {} (choose with --outputs)", list(&nodes, &outputs)));
    }
    if inputs.is_empty() {
        inputs = endpoints::inputs(&nodes, &outputs)?;
        notes.insert(
            0,
            format!("inferred inputs: {} (choose with --inputs)", list(&nodes, &inputs)),
        );
    }

    let version = graph.versions.unwrap_or_default().producer;
    let endpoint = |port, fact| Endpoint { name: name(&nodes, port), port, fact };
    let fed = |&port: &Port| Ok(endpoint(port, endpoints::declared(&nodes, port, version)?));
    let fed = inputs.iter().map(fed).collect::<Result<_>>()?;
    let fetched = outputs.iter().map(|&port| endpoint(port, Fact::unranked(DType::Unknown)));
    let mut session = Session::new(&nodes);
    session.add_signature(DEFAULT_KEY, fed, fetched.collect(), &[])?;
    let needed = nodes.needed_by(&outputs, &inputs);
    session.add_initializer(&table_initializers(&nodes, &needed))?;
    let module = Module { notes, ..session.finish()? };
    check_frozen(&module)?;
    Ok(module)
}

fn named(nodes: &Nodes, tensors: &[String], flag: &str) -> Result<Vec<Port>> {
    let mut seen = HashSet::new();
    let port = |tensor: &String| {
        let port = nodes.port(tensor).map_err(|error| {
            let (inputs, outputs) = guesses(nodes).unwrap_or_default();
            Diagnostic::new(Code::InvalidOption, error.message())
                .with_help(format!("likely inputs: {inputs}; likely outputs: {outputs}"))
        })?;
        ensure!(seen.insert(port), InvalidOption, "`{tensor}` is named twice");
        Ok(port)
    };
    tensors.iter().map(port).collect::<Result<_>>().map_err(|error| error.within(flag))
}

fn guesses(nodes: &Nodes) -> Result<(String, String)> {
    let outputs = endpoints::outputs(nodes, &[])?;
    Ok((list(nodes, &endpoints::inputs(nodes, &outputs)?), list(nodes, &outputs)))
}

fn name(nodes: &Nodes, (node, output): Port) -> String {
    let node = &nodes.defs[node].name;
    if output == 0 { node.clone() } else { format!("{node}:{output}") }
}

fn list(nodes: &Nodes, ports: &[Port]) -> String {
    let names: Vec<String> = ports.iter().take(MAX_LISTED).map(|&port| name(nodes, port)).collect();
    match ports.len() {
        0 => "none".into(),
        1..=MAX_LISTED => names.join(", "),
        count => format!("{} and {} more", names.join(", "), count - MAX_LISTED),
    }
}

/// The nodes that fill the needed tables. No output depends on them: a user runs them once.
fn table_initializers(nodes: &Nodes, needed: &[bool]) -> Vec<usize> {
    let fills_needed_table = |&index: &usize| {
        let def = &nodes.defs[index];
        let table = def.input.first().and_then(|table| nodes.port(table).ok());
        endpoints::fills_table(&def.op) && !needed[index] && table.is_some_and(|(t, _)| needed[t])
    };
    (0..nodes.defs.len()).filter(fills_needed_table).collect()
}

fn check_frozen(module: &Module) -> Result<()> {
    let bodies = module.functions.values().flat_map(|function| &function.body);
    let Some(variable) = bodies.flat_map(|body| &body.nodes).find(|n| &*n.op == "VarHandleOp")
    else {
        return Ok(());
    };
    let error = error!(
        UnsupportedUse,
        "the graph is not frozen: variable `{}` has no value", variable.name
    );
    Err(error.with_help("export a SavedModel, or freeze it with convert_variables_to_constants"))
}
