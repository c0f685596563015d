//! Describes a `.tflite` file from any converter, without reading its weights.
//!
//! - `targets` says where it runs, and `app` reads its TFLite metadata.
//! - `warnings` finds what runs, but not as an app would expect.
//! - `report` is the result, and `text` displays it.

mod app;
mod report;
mod targets;
mod text;
mod warnings;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;

use crate::ir::operators::Custom;
use crate::report::{Error, Signature, TensorSpec};
use crate::support::diagnostic::{Diagnostic, Result};
use crate::support::location::Location;
use crate::support::schema::BuiltinOperator as B;
use crate::tflite::read::flat::Pages;
use crate::tflite::read::model::{self, Model, SignatureDef, Tensor};
use crate::tflite::read::program;
use crate::tflite::write::METADATA_ENTRY;

pub use report::{AppMetadata, EndMetadata, TargetVerdict, TfliteFile, Verdict, Weight};

const LARGEST_WEIGHTS: usize = 10;

/// Describes a `.tflite` file from any converter. Its weights are not read.
pub fn inspect_tflite(path: impl AsRef<Path>) -> Result<TfliteFile, Error> {
    inspect(&path.as_ref().into())
}

/// Like [`inspect_tflite`], for a file in memory.
pub fn inspect_tflite_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<TfliteFile, Error> {
    let name = "the model";
    let location = Location::of_buffers([(name.into(), Bytes::from_owner(bytes))].into_iter());
    inspect(&location.at(name))
}

fn inspect(location: &Location) -> Result<TfliteFile, Error> {
    let pages = Pages::open(location)?;
    Ok(describe(&pages, location).map_err(|error| error.within(location.display()))?)
}

fn describe(pages: &Pages, location: &Location) -> Result<TfliteFile> {
    let model = model::read(pages)?;
    let entry = |name| model.metadata.iter().find(|(key, _)| key == name).map(|&(_, at)| at);
    let release =
        entry("min_runtime_version").map(|at| pages.text(at.start, at.size)).transpose()?;

    let mut uses = vec![0; model.codes.len()];
    model.operators().for_each(|(_, operator)| uses[operator.code] += 1);
    let (mut operators, mut custom) = (BTreeMap::new(), BTreeSet::new());
    for (code, count) in
        model.codes.iter().zip(uses.iter().copied()).filter(|&(_, count)| count > 0)
    {
        *operators.entry(code.name.clone()).or_default() += count;
        custom.extend((code.builtin == B::CUSTOM).then(|| code.name.clone()));
    }
    let (flex_operators, custom_operators) = custom.into_iter().partition(|n| Custom::is_flex(n));

    let mut warnings = warnings::of(&model);
    // The runtime never reads it, so the rest of the file is still of use.
    let metadata = entry(METADATA_ENTRY).and_then(|buffer| {
        let damaged =
            |error: Diagnostic| format!("Its TFLite metadata is damaged: {}.", error.message());
        app::read(pages, buffer).map_err(|error| warnings.push(damaged(error))).ok()
    });
    let (weight_bytes, largest_weights) = weights(&model)?;
    let (targets, firmware) =
        targets::judge(&model, &program::read(&model, location)?.program, &uses);
    let running = targets.iter().filter(|on| on.verdict == Verdict::Runs);
    Ok(TfliteFile {
        size: pages.length,
        description: model.description.clone(),
        min_runtime_version: release
            .map(|text| text.trim_end_matches('\0').to_owned())
            .filter(|text| !text.is_empty()),
        signatures: signatures(&model)?,
        operators,
        custom_operators,
        flex_operators,
        weight_bytes,
        largest_weights,
        metadata_entries: model.metadata.iter().map(|(name, at)| (name.clone(), at.size)).collect(),
        metadata,
        runs_on: running.map(|on| on.target).collect(),
        targets,
        arena_bytes: firmware.as_ref().map(|firmware| firmware.arena_bytes),
        layers: firmware.map(|firmware| firmware.layers).unwrap_or_default(),
        warnings,
    })
}

fn spec(name: String, tensor: &Tensor) -> TensorSpec {
    let only = tensor.first_scale.filter(|(scale, _)| tensor.scales == 1 && scale.is_finite());
    let (scale, zero_point) = only.map(|(scale, zero)| (scale, zero as i32)).unzip();
    let shape = tensor.has_rank.then(|| tensor.shape.clone());
    TensorSpec { name, dtype: tensor.kind.name(), shape, scale, zero_point }
}

/// Inputs and outputs are in the order of their subgraph, which is the one that counts for an app that goes by position.
fn signatures(model: &Model) -> Result<Vec<Signature>> {
    let places = |indices: &[usize]| HashMap::from_iter(indices.iter().copied().zip(0..));
    let graphs = model.subgraphs.iter();
    let places: Vec<[HashMap<usize, usize>; 2]> =
        graphs.map(|graph| [places(&graph.inputs), places(&graph.outputs)]).collect();
    let signature = |def: &SignatureDef| {
        let [inputs, outputs] = [(&def.inputs, 0), (&def.outputs, 1)].map(|(named, side)| {
            let (tensors, mut named) = (&model.subgraphs[def.subgraph].tensors, named.clone());
            named.sort_by_key(|(_, index)| {
                places[def.subgraph][side].get(index).unwrap_or(&usize::MAX)
            });
            named.into_iter().map(|(name, index)| spec(name, &tensors[index])).collect()
        });
        Signature { key: def.key.clone(), inputs, outputs }
    };
    if !model.signatures.is_empty() {
        return Ok(model.signatures.iter().map(signature).collect());
    }
    let graph = &model.subgraphs[0];
    let named = |indices: &[usize]| -> Result<Vec<_>> {
        indices.iter().map(|&index| Ok((graph.tensors[index].name()?, index))).collect()
    };
    let (inputs, outputs) = (named(&graph.inputs)?, named(&graph.outputs)?);
    Ok(vec![signature(&SignatureDef { key: String::new(), subgraph: 0, inputs, outputs })])
}

fn weights(model: &Model) -> Result<(u64, Vec<Weight>)> {
    let (size, mut seen) = (|tensor: &Tensor| model.buffers[tensor.buffer].size, HashSet::new());
    let stored = model.tensors().filter(|tensor| tensor.is_constant && size(tensor) > 0);
    let mut stored = Vec::from_iter(stored.filter(|tensor| seen.insert(tensor.buffer)));
    stored.sort_by_key(|tensor| Reverse(size(tensor)));
    let largest = stored.iter().take(LARGEST_WEIGHTS).map(|&tensor| {
        let described = spec(tensor.name()?, tensor);
        Ok(Weight { tensor: described, bytes: size(tensor), scales: tensor.scales })
    });
    let total = stored.iter().fold(0, |total: u64, tensor| total.saturating_add(size(tensor)));
    Ok((total, largest.collect::<Result<_>>()?))
}
