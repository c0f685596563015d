//! Fixes the shapes of the inputs, for a target that has no free sizes.

use indexmap::IndexMap;

use super::inputs::Chosen;
use crate::backends::Profile;
use crate::ir::{Dim, fixed_dims};
use crate::support::diagnostic::{Result, error};

/// Sets each free first size to 1, and gives a note if there is one. Any other free size is an error.
pub fn pin_batch(signatures: &mut [Chosen], profile: &Profile) -> Result<Option<String>> {
    let (mut pinned, mut free) = (IndexMap::new(), IndexMap::new());
    for Chosen { signature, inputs, .. } in signatures {
        for (name, fact) in signature.inputs.iter().zip(inputs) {
            if let Some([batch @ (Dim::Unknown | Dim::Symbol(_)), ..]) = fact.shape.as_deref_mut() {
                *batch = Dim::Fixed(1);
                pinned.insert(name, format!("`{name}`"));
            }
            let size = |dim: &Dim| dim.fixed().map_or("N".into(), |size| size.to_string());
            match &fact.shape {
                Some(shape) if fixed_dims(shape).is_some() => None,
                Some(shape) => free.insert(name, Vec::from_iter(shape.iter().map(size)).join(",")),
                None => free.insert(name, "N,...".into()),
            };
        }
    }
    let runtime = profile.runtime;
    if !free.is_empty() {
        let names = Vec::from_iter(free.keys().map(|name| format!("`{name}`"))).join(", ");
        let flags = Vec::from_iter(
            free.iter().map(|(name, sizes)| format!("--input-shape {name}={sizes}")),
        );
        let error =
            error!(UnsupportedUse, "{runtime} needs fixed shapes, and a size is free in {names}");
        return Err(error.with_help(format!("pass {}, with a size for each N", flags.join(" "))));
    }
    let names = Vec::from_iter(pinned.into_values()).join(", ");
    Ok((!names.is_empty()).then(|| {
        format!("{runtime} needs fixed shapes, so the batch size of {names} is pinned to 1. Choose another with --input-shape.")
    }))
}
