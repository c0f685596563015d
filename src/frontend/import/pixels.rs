//! `--normalize-in-model`: an image input takes pixels, and the signature's function normalizes them.

use std::collections::HashSet;

use super::graph::{constant, first_result, new_node};
use crate::ir::source::{Attr, Attrs, Edge, Function, Module, Node};
use crate::ir::{DType, Tensor};
use crate::options::{IoType, Normalization, Options};
use crate::support::diagnostic::{Result, ensure};
use crate::tflite::metadata::check_image;

/// An input that the model lacks is left for the metadata to report.
pub fn normalize_in_model(module: &mut Module, options: &Options) -> Result<()> {
    let given = &options.metadata.normalizations;
    ensure!(!given.is_empty(), InvalidOption, "it needs --normalize INPUT=MEAN,STD");
    // Bytes stand for themselves, whichever pixels the samples of an integer model have.
    let pixel = if options.input_type == Some(IoType::Uint8) { DType::U8 } else { DType::F32 };
    let mut done = HashSet::new();
    let is_wanted = |key| options.signatures.is_empty() || options.signatures.contains(key);
    for signature in module.signatures.iter().filter(|signature| is_wanted(&signature.key)) {
        let Some(function) = module.functions.get_mut(&signature.function) else { continue };
        for (param, name) in signature.inputs.iter().enumerate().take(function.params.len()) {
            let Some(numbers) = given.get(name) else { continue };
            if done.insert((&signature.function, param)) {
                let mut fact = function.params[param].clone();
                let is_real = fact.dtype == DType::F32;
                ensure!(is_real, InvalidOption, "`{name}` is {fact}, and it must be float32");
                if let Some(pinned) = options.input_shapes.get(name) {
                    let own = |axis: usize| fact.dims().get(axis).and_then(|size| size.fixed());
                    let sizes = pinned.iter().enumerate().map(|(at, size)| size.or(own(at)).into());
                    fact.shape = Some(sizes.collect());
                }
                check_image(name, &fact, numbers)?;
                prepend(function, param, pixel, name, numbers)?;
            }
        }
    }
    Ok(())
}

fn prepend(
    function: &mut Function,
    param: usize,
    pixel: DType,
    name: &str,
    Normalization { mean, std }: &Normalization,
) -> Result<()> {
    let shape = if mean.len() == 1 { Vec::new() } else { vec![mean.len() as i64] };
    let named = |step: &str| format!("{name}/normalize/{step}").into();
    let numbers = |values| Tensor::from_f32s(DType::F32, &shape, values);
    let to_real = [("DstT", Attr::Type(DType::F32))].into_iter().collect();
    let front = [
        new_node(named("Cast"), "Cast", vec![Edge::Param(param)], to_real),
        constant(named("mean"), numbers(mean.clone())?),
        new_node(named("Sub"), "Sub", [0, 1].map(first_result).into(), Attrs::default()),
        constant(named("factor"), numbers(std.iter().map(|x| x.recip()).collect())?),
        new_node(named("Mul"), "Mul", [2, 3].map(first_result).into(), Attrs::default()),
    ];
    prepend_nodes(function, param, front.into());
    function.params[param].dtype = pixel;
    Ok(())
}

/// Puts nodes in front of a function's own, which then read the last of them in place of the parameter.
pub fn prepend_nodes(function: &mut Function, param: usize, front: Vec<Node>) {
    let Some(body) = &mut function.body else { return };
    let edges = body.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut body.returns);
    for edge in edges {
        match edge {
            Edge::Result { node, .. } => *node += front.len(),
            Edge::Param(at) if *at == param => *edge = first_result(front.len() - 1),
            Edge::Param(_) => {}
        }
    }
    body.nodes.splice(..0, front);
}
