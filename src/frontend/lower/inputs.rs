//! Picks the signatures to convert, and the types of their inputs.

use super::equal_signatures::compute_the_same;
use crate::ir::source::{DEFAULT_KEY, Module, Signature, are_keras_keys};
use crate::ir::{DType, Dim, Dims, Fact, Shape};
use crate::options::Options;
use crate::support::diagnostic::{Result, bail, ensure, error};

/// Looking no further back for an equal one keeps the time linear in the number of signatures.
const MAX_COMPARED: usize = 16;

/// A signature to convert.
pub struct Chosen<'a> {
    pub signature: &'a Signature,
    pub inputs: Vec<Fact>,
    /// The keys of other signatures that compute the same.
    pub aliases: Vec<String>,
}

/// Apps that use a model by position get the first signature, so that is the default one.
pub fn select<'a>(module: &'a Module, options: &Options) -> Result<Vec<Chosen<'a>>> {
    let keys = || module.signatures.iter().map(|signature| &signature.key);
    if let Some(key) = options.signatures.iter().find(|&key| !keys().any(|known| known == key)) {
        bail!(InvalidOption, "the model has no signature `{key}`; it has {}", listed(keys()));
    }
    let wanted = |key| options.signatures.is_empty() || options.signatures.contains(key);
    let mut chosen: Vec<&Signature> = module.signatures.iter().filter(|s| wanted(&s.key)).collect();
    let names = || chosen.iter().flat_map(|signature| &signature.inputs);
    if let Some(name) =
        options.input_shapes.keys().find(|&name| !names().any(|known| known == name))
    {
        bail!(InvalidOption, "the model has no input `{name}`; it has {}", listed(names()));
    }
    // Apps are written against the order and the keys that a `.tflite` source has.
    let is_ours_to_arrange = module.container.is_none();
    chosen.sort_by_key(|signature| is_ours_to_arrange && signature.key != DEFAULT_KEY);
    let mut distinct: Vec<Chosen> = Vec::new();
    for signature in chosen {
        let mut recent = distinct.iter_mut().rev().take(MAX_COMPARED);
        match recent.find(|earlier| compute_the_same(module, earlier.signature, signature)) {
            Some(equal) => equal.aliases.push(signature.key.clone()),
            None => {
                let inputs = input_facts(module, signature, options)?;
                distinct.push(Chosen { signature, inputs, aliases: Vec::new() });
            }
        }
    }
    // Apps can leave out only a lone key.
    if let [only] = &mut distinct[..]
        && is_ours_to_arrange
        && options.signatures.is_empty()
        && are_keras_keys(only.aliases.iter().chain([&only.signature.key]))
    {
        only.aliases.clear();
    }
    Ok(distinct)
}

/// The names and the facts of the inputs of each signature to convert.
pub fn declared_inputs(module: &Module, options: &Options) -> Result<Vec<Vec<(String, Fact)>>> {
    let named =
        |chosen: Chosen| chosen.signature.inputs.iter().cloned().zip(chosen.inputs).collect();
    Ok(select(module, options)?.into_iter().map(named).collect())
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: indexmap::IndexSet<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") }
}

fn input_facts(module: &Module, signature: &Signature, options: &Options) -> Result<Vec<Fact>> {
    let key = &signature.key;
    let params = module.functions.get(&signature.function).map(|function| &function.params);
    let params = params.filter(|params| params.len() == signature.inputs.len());
    let params = params.ok_or_else(|| error!(InvalidModel, "`{key}` does not fit its function"))?;
    let pin = |(declared, name): (&Fact, &String)| {
        let signature =
            if key.is_empty() { String::new() } else { format!(" of signature `{key}`") };
        let what = format!("input `{name}`{signature}");
        if declared.dtype == DType::Resource {
            let help = "freeze the function first, with convert_variables_to_constants_v2";
            return Err(error!(UnsupportedUse, "{what} is a variable").with_help(help));
        }
        let known = declared.dtype != DType::Unknown;
        ensure!(known, UnsupportedUse, "{what} has a quantized or other unsupported type");
        ensure!(declared.dtype.is_data(), UnsupportedUse, "{what} has type {}", declared.dtype);
        let Some(given) = options.input_shapes.get(name) else {
            return Ok(declared.without_value());
        };
        let given: Shape = given.iter().map(|&size| size.into()).collect();
        let dynamic = vec![Dim::Unknown; given.len()];
        let sizes = declared.shape.as_ref().unwrap_or(&dynamic);
        let merged: Option<Shape> = sizes.iter().zip(&given).map(|(a, b)| a.meet(*b)).collect();
        match merged.filter(|_| sizes.len() == given.len()) {
            Some(shape) => Ok(Fact::new(declared.dtype, shape)),
            None => bail!(InvalidOption, "{what} is {declared}, so it cannot be {}", Dims(&given)),
        }
    };
    params.iter().zip(&signature.inputs).map(pin).collect()
}
