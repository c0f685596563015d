//! `--channels-last`: an input or an output of a model that has its channels first gets them as its last axis.

use super::graph::first_result;
use super::pixels::prepend_nodes;
use crate::frontend::lower::onnx::glue::{CHANNELS_FIRST, CHANNELS_LAST};
use crate::ir::source::{Attrs, Dialect, Edge, Module};
use crate::support::diagnostic::{Result, ensure};

pub fn move_last(module: &mut Module, names: &[String]) -> Result<()> {
    for name in names {
        let is_known = module
            .signatures
            .iter()
            .any(|it| it.inputs.contains(name) || it.outputs.contains(name));
        ensure!(
            is_known,
            InvalidOption,
            "--channels-last: the model has no input or output `{name}`"
        );
    }
    let mut done = std::collections::HashSet::new();
    for signature in module.signatures.iter().filter(|it| done.insert(&it.function)) {
        let Some(function) = module.functions.get_mut(&signature.function) else { continue };
        let node = |name: &str, op, edge| {
            Dialect::Onnx.node(format!("{name}/{op}").into(), op, vec![edge], Attrs::default())
        };
        for (param, name) in signature
            .inputs
            .iter()
            .enumerate()
            .take(function.params.len())
            .filter(|(_, name)| names.contains(name))
        {
            function.params[param]
                .shape
                .iter_mut()
                .filter(|shape| shape.len() > 2)
                .for_each(|shape| shape[1..].rotate_left(1));
            prepend_nodes(function, param, vec![node(name, CHANNELS_FIRST, Edge::Param(param))]);
        }
        let Some(body) = &mut function.body else { continue };
        for (edge, name) in
            body.returns.iter_mut().zip(&signature.outputs).filter(|(_, name)| names.contains(name))
        {
            body.nodes.push(node(name, CHANNELS_LAST, *edge));
            *edge = first_result(body.nodes.len() - 1);
        }
    }
    Ok(())
}
