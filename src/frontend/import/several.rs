//! Several models, such as a decoder's prefill and its step, as the signatures of one. The writer stores
//! the weights that they have in common once.

use std::collections::HashSet;

use crate::frontend::cut;
use crate::ir::source::{Function, Module, Name, Signature};
use crate::options::Options;
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::location::Location;

pub fn read(
    parts: &[(String, Location)],
    options: &Options,
    read: impl Fn(&Location) -> Result<Module>,
) -> Result<Module> {
    ensure!(!parts.is_empty(), InvalidOption, "there is no model to convert");
    ensure!(
        !cut::is_asked(options),
        InvalidOption,
        "--inputs and --outputs are for one model, not for several"
    );
    let (mut all, mut keys) = (Module::default(), HashSet::new());
    for (key, path) in parts {
        ensure!(!key.is_empty(), InvalidOption, "{} needs a signature key", path.display());
        ensure!(
            keys.insert(key),
            InvalidOption,
            "two models have the signature key `{key}`; name them as KEY=MODEL"
        );
        let Module {
            functions, signatures, initializers, variables, assets, notes, container, ..
        } = read(path)?;
        let is_plain = initializers.is_empty()
            && variables.is_empty()
            && assets.is_empty()
            && container.is_none();
        let (Ok([signature]), true) = (
            <[Signature; 1]>::try_from(signatures),
            is_plain && !has_resources(functions.values()),
        ) else {
            bail!(
                InvalidOption,
                "{} cannot be one of several models: each must be ONNX, StableHLO or a frozen graph, with one function to call and no state",
                path.display()
            );
        };
        let own = HashSet::<Name>::from_iter(functions.keys().cloned());
        let renamed = |name: &Name| Name::from(format!("{key}/{name}"));
        for (name, mut function) in functions {
            function.name = renamed(&name);
            for node in function.body.iter_mut().flat_map(|body| &mut body.nodes) {
                node.attrs
                    .functions_mut()
                    .filter(|name| own.contains(*name))
                    .for_each(|name| *name = renamed(name));
            }
            let is_new = all.functions.insert(function.name.clone(), function).is_none();
            ensure!(
                is_new,
                InvalidOption,
                "the signature key `{key}` starts like another, so name it otherwise"
            );
        }
        all.signatures.push(Signature {
            key: key.clone(),
            function: renamed(&signature.function),
            ..signature
        });
        all.notes.extend(notes.into_iter().map(|note| format!("{key}: {note}")));
    }
    Ok(all)
}

/// Those of two models could have one name.
fn has_resources<'a>(functions: impl Iterator<Item = &'a Function>) -> bool {
    let mut nodes = functions.flat_map(|function| &function.body).flat_map(|body| &body.nodes);
    nodes.any(|node| node.attrs.raw("shared_name").is_some())
}
