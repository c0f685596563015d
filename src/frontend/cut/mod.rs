//! Cuts a signature of a SavedModel or a `.tflite` file at inner tensors, as `--inputs` and `--outputs` ask.

mod advice;
mod features;
mod flat;
mod proposal;

use std::collections::{HashMap, HashSet};

use crate::frontend::lower;
use crate::ir::source::{
    Attrs, Body, Edge, Function, Module, Name, Node, Signature, are_keras_keys,
};
use crate::ir::{DType, Fact};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use flat::{Flat, Inlined};
pub use proposal::propose;

pub fn is_asked(options: &Options) -> bool {
    !options.inputs.is_empty() || !options.outputs.is_empty()
}

/// The signature that a cut applies to without `--signature`.
fn only_signature(module: &Module) -> Option<&Signature> {
    let all = &module.signatures;
    let is_one = all.len() == 1 || are_keras_keys(all.iter().map(|signature| &signature.key));
    all.last().filter(|_| is_one)
}

pub fn apply(module: &mut Module, options: &Options) -> Result<()> {
    let keys = Vec::from_iter(module.signatures.iter().map(|signature| &*signature.key));
    // Lowering has the errors for these.
    if keys.is_empty() || options.signatures.iter().any(|key| !keys.contains(&&**key)) {
        return Ok(());
    }
    let signature = only_signature(module).ok_or_else(|| {
        error!(InvalidOption, "--inputs and --outputs cut one signature")
            .with_help(format!("pass --signature with one of `{}`", keys.join("`, `")))
    })?;
    let flat = Flat::new(module, signature)?;
    let own_inputs = Vec::from_iter((0..flat.params.len()).map(Edge::Param));
    let inputs = named(&flat, &options.inputs, &signature.inputs, &own_inputs)
        .map_err(|error| error.within("--inputs"))?;
    let wanted = if options.outputs.is_empty() { &signature.outputs } else { &options.outputs };
    let outputs = named(&flat, wanted, &signature.outputs, &flat.returns)
        .map_err(|error| error.within("--outputs"))?;
    let (signature, function) = between(module, &flat, inputs, outputs)?;
    module.functions.insert(function.name.clone(), function);
    module.signatures = vec![signature];
    Ok(())
}

type Named = (String, Edge);

/// Each of `names` is one of the signature's `own` inputs or outputs, or else a tensor.
fn named(flat: &Flat, names: &[String], own: &[String], edges: &[Edge]) -> Result<Vec<Named>> {
    let own: HashMap<&String, &Edge> = own.iter().zip(edges).collect();
    let mut seen = HashSet::new();
    let find = |name| {
        ensure!(seen.insert(name), InvalidOption, "`{name}` is named twice");
        Ok((String::clone(name), own.get(name).map_or_else(|| flat.find(name), |&&edge| Ok(edge))?))
    };
    names.iter().map(find).collect()
}

/// What computes `outputs` and updates the state. The signature's own inputs stay if it needs them.
fn between(
    module: &Module,
    flat: &Flat,
    mut inputs: Vec<Named>,
    outputs: Vec<Named>,
) -> Result<(Signature, Function)> {
    let mut renamed = HashMap::new();
    for (index, (name, edge)) in inputs.iter().enumerate() {
        let is_new = renamed.insert(*edge, Edge::Param(index)).is_none();
        ensure!(is_new, InvalidOption, "--inputs: `{name}` is named twice");
    }
    let writers = writing_functions(module);
    let mut used: HashSet<Edge> = outputs.iter().map(|&(_, edge)| edge).collect();
    let mut kept = Vec::from_iter(flat.nodes.iter().map(|node| writes(flat, node, &writers)));
    let keep = |kept: &mut [bool], edge: Edge| match edge {
        Edge::Result { node, .. } if !renamed.contains_key(&edge) => kept[node] = true,
        _ => {}
    };
    used.iter().for_each(|&edge| keep(&mut kept, edge));
    for (index, node) in flat.nodes.iter().enumerate().rev() {
        if kept[index] {
            node.inputs.iter().for_each(|&edge| keep(&mut kept, edge));
            used.extend(&node.inputs);
        }
    }
    for (name, edge) in inputs.iter().filter(|(_, edge)| matches!(edge, Edge::Result { .. })) {
        ensure!(used.contains(edge), InvalidOption, "--inputs: no output depends on `{name}`");
    }
    for edge in (0..flat.params.len()).map(Edge::Param) {
        if used.contains(&edge) && !renamed.contains_key(&edge) {
            renamed.insert(edge, Edge::Param(inputs.len()));
            inputs.push((flat.name(edge), edge));
        }
    }

    let (mut nodes, mut places) = (Vec::new(), vec![0; flat.nodes.len()]);
    let rename = |places: &[usize], edge: &Edge| match (renamed.get(edge), *edge) {
        (None, Edge::Result { node, output }) => Edge::Result { node: places[node], output },
        (param, edge) => param.copied().unwrap_or(edge),
    };
    for (index, Inlined { source, path, inputs, .. }) in flat.nodes.iter().enumerate() {
        places[index] = nodes.len();
        nodes.extend(kept[index].then(|| Node {
            name: path.clone(),
            inputs: inputs.iter().map(|edge| rename(&places, edge)).collect(),
            ..(*source).clone()
        }));
    }
    let returns = outputs.iter().map(|(_, edge)| rename(&places, edge)).collect();
    let function = Function {
        name: flat.signature.function.clone(),
        params: inputs.iter().map(|&(_, edge)| flat.fact(edge)).collect(),
        results: outputs
            .iter()
            .map(|&(_, edge)| Fact {
                quant: flat.fact(edge).quant,
                ..Fact::unranked(DType::Unknown)
            })
            .collect(),
        attrs: Attrs::default(),
        body: Some(Body { nodes, returns }),
    };
    let names = |tensors: Vec<Named>| tensors.into_iter().map(|(name, _)| name).collect();
    let (key, name) = (flat.signature.key.clone(), function.name.clone());
    Ok((
        Signature { key, function: name, inputs: names(inputs), outputs: names(outputs) },
        function,
    ))
}

fn writing_functions(module: &Module) -> HashSet<&str> {
    let is_writer = |node: &Node| lower::entry(node).is_some_and(|entry| entry.effect);
    let writers = module
        .functions
        .values()
        .filter(|function| function.body.iter().flat_map(|body| &body.nodes).any(is_writer));
    module.with_callers(writers.map(|function| &*function.name).collect())
}

/// An unknown op may write any variable that it is given.
fn writes(flat: &Flat, node: &Inlined, writers: &HashSet<&str>) -> bool {
    let is_variable = |edge: &Edge| matches!(*edge, Edge::Result { node, .. } if &*flat.nodes[node].source.op == "VarHandleOp");
    let calls_writer = |name: &Name| writers.contains(&**name);
    match lower::entry(node.source) {
        Some(entry) => entry.effect || node.source.attrs.functions().any(calls_writer),
        None => node.source.awaited && node.inputs.iter().any(is_variable),
    }
}
