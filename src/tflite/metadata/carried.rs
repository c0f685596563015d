//! What a `.tflite` source has beside its graphs, and how much of it is still true of the new file.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::image;
use super::tensors::TensorInfo;
use crate::ir::source::{Container, Port};
use crate::ir::{EntryPoint, Program};
use crate::options::Normalization;
use crate::support::diagnostic::{Result, bail};
use crate::support::schema::metadata::{TensorMetadata, root_as_model_metadata};

/// Whether the metadata entry of this name goes into the new file.
pub fn is_carried(name: &str) -> Result<bool> {
    Ok(match name {
        "COMPRESSION_METADATA" => {
            bail!(UnsupportedFormat, "its weights are compressed for TFLite Micro")
        }
        // The writer makes these anew.
        "min_runtime_version" | "buffer_location" => false,
        // These go by the numbers of tensors or operators, which change.
        crate::support::schema::MEMORY_PLAN_ENTRY
        | "model_control_dependencies"
        | "debug_metadata" => false,
        _ => true,
    })
}

fn ports_of<'a>(source: &'a Container, entry: &EntryPoint) -> Option<(usize, &'a [Vec<Port>; 2])> {
    let at = source.ports.iter().position(|(keys, _)| keys.contains(&entry.key))?;
    Some((at, &source.ports[at].1))
}

/// For each entry, the names of its input tensors and of its output tensors.
pub fn tensor_names(source: &Container, program: &Program) -> Vec<[Vec<String>; 2]> {
    let of_entry = |entry: &EntryPoint| {
        [(0, &entry.inputs), (1, &entry.outputs)].map(|(side, names)| {
            let ports = ports_of(source, entry).into_iter().flat_map(|(_, ports)| &ports[side]);
            let tensors: HashMap<_, _> = ports.map(|port| (&port.name, &port.tensor)).collect();
            names.iter().map(|name| String::clone(tensors.get(name).unwrap_or(&name))).collect()
        })
    };
    program.entries.iter().map(of_entry).collect()
}

/// Where the source's TFLite metadata describes a tensor.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    /// Whether it is stored in another type now, or with other quantization parameters.
    pub is_retyped: bool,
}

/// How the first signature's inputs and outputs relate to those that the source's metadata describes.
pub struct Relation {
    pub places: [Vec<Option<Place>>; 2],
    /// Whether an input or an output is gone.
    pub has_losses: bool,
}

impl Relation {
    /// `None` if the metadata is about another signature.
    pub fn of(source: &Container, entry: &EntryPoint, infos: [&[TensorInfo]; 2]) -> Option<Self> {
        let (_, ports) = ports_of(source, entry).filter(|&(at, _)| at == 0)?;
        let places = [0, 1].map(|side| {
            let indices: HashMap<_, _> =
                ports[side].iter().map(|port| &*port.name).zip(0..).collect();
            let place = |info: &TensorInfo| {
                let index: usize = *indices.get(info.name)?;
                let before = &ports[side][index].fact;
                let is_retyped = (before.dtype, before.quant) != (info.fact.dtype, info.fact.quant);
                Some(Place { index, is_retyped })
            };
            Vec::from_iter(infos[side].iter().map(place))
        });
        let has_losses =
            (0..2).any(|side| places[side].iter().flatten().count() < ports[side].len());
        Some(Self { places, has_losses })
    }

    pub fn is_unchanged(&self) -> bool {
        let stays = |(at, place): (usize, &Option<Place>)| {
            place.is_some_and(|it| it.index == at && !it.is_retyped)
        };
        !self.has_losses && self.places.iter().all(|side| side.iter().enumerate().all(stays))
    }

    /// Why apps would feed an input wrongly by the `old` metadata, or why that cannot be told.
    pub fn obstacle(&self, old: &[u8], inputs: &[TensorInfo]) -> Option<String> {
        let Some([described, _]) = tensors_in(old) else { return Some("it is damaged".into()) };
        inputs.iter().zip(&self.places[0]).find_map(|(input, place)| {
            let place = place.filter(|place| place.is_retyped && !input.is_normalized)?;
            image::of_bytes(input.fact)?;
            let mut units = described.get(place.index)?.process_units()?.iter();
            let numbers = units.find_map(|unit| unit.options_as_normalization_options())?;
            let (mean, std) = (numbers.mean()?.iter().collect(), numbers.std_()?.iter().collect());
            Some(image::check_feeding(input, &Normalization { mean, std }).err()?.message().into())
        })
    }

    /// The source's `files`, without those that only a lost output has, or one that `is_relabelled`.
    pub fn files_in_use(
        &self,
        old: &[u8],
        files: &[(String, Bytes)],
        is_relabelled: impl Fn(usize) -> bool,
    ) -> Vec<(String, Bytes)> {
        let places = self.places[1].iter().enumerate().filter(|&(at, _)| !is_relabelled(at));
        let kept =
            HashSet::<usize>::from_iter(places.filter_map(|(_, place)| Some((*place)?.index)));
        let (mut used, mut unused) = (HashSet::new(), HashSet::new());
        let [_, outputs] = tensors_in(old).unwrap_or_default();
        for (index, output) in outputs.iter().enumerate() {
            let names =
                output.associated_files().into_iter().flatten().filter_map(|file| file.name());
            if kept.contains(&index) { &mut used } else { &mut unused }.extend(names);
        }
        let is_in_use = |name: &str| used.contains(name) || !unused.contains(name);
        files.iter().filter(|(name, _)| is_in_use(name)).cloned().collect()
    }
}

fn tensors_in(metadata: &[u8]) -> Option<[Vec<TensorMetadata<'_>>; 2]> {
    let subgraph = root_as_model_metadata(metadata).ok()?.subgraph_metadata()?.iter().next()?;
    let sides = [subgraph.input_tensor_metadata(), subgraph.output_tensor_metadata()];
    Some(sides.map(|tensors| tensors.into_iter().flatten().collect()))
}
