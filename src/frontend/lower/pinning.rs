//! Fixes the shapes of the inputs, for a target that has no dynamic dimensions.

use indexmap::IndexMap;

use super::inputs::Chosen;
use crate::backends::Profile;
use crate::ir::{Dim, fixed_dims};
use crate::support::diagnostic::{Result, error};

/// Sets each dynamic first dimension to 1, and gives a note if there is one. Any other dynamic dimension is an error.
pub fn pin_batch(signatures: &mut [Chosen], profile: &Profile) -> Result<Option<String>> {
    let (mut pinned, mut dynamic) = (IndexMap::new(), IndexMap::new());
    for Chosen { signature, inputs, .. } in signatures {
        for (name, fact) in signature.inputs.iter().zip(inputs) {
            if let Some([batch @ (Dim::Unknown | Dim::Symbol(_)), ..]) = fact.shape.as_deref_mut() {
                *batch = Dim::Fixed(1);
                pinned.insert(name, format!("`{name}`"));
            }
            let size = |dim: &Dim| dim.fixed().map_or("N".into(), |size| size.to_string());
            match &fact.shape {
                Some(shape) if fixed_dims(shape).is_some() => None,
                Some(shape) => {
                    dynamic.insert(name, Vec::from_iter(shape.iter().map(size)).join(","))
                }
                None => dynamic.insert(name, "N,...".into()),
            };
        }
    }
    let runtime = profile.runtime;
    if !dynamic.is_empty() {
        let names = Vec::from_iter(dynamic.keys().map(|name| format!("`{name}`"))).join(", ");
        let flags = Vec::from_iter(
            dynamic.iter().map(|(name, sizes)| format!("--input-shape {name}={sizes}")),
        );
        let error = error!(
            UnsupportedUse,
            "{runtime} needs fixed shapes, and a dimension is dynamic in {names}"
        );
        return Err(error.with_help(format!("pass {}, with a size for each N", flags.join(" "))));
    }
    let names = Vec::from_iter(pinned.into_values()).join(", ");
    Ok((!names.is_empty()).then(|| {
        format!("{runtime} needs fixed shapes, so the batch size of {names} is pinned to 1. Choose another with --input-shape.")
    }))
}
