//! TFLite metadata, which tells an app's libraries what a model's inputs and outputs mean.
//!
//! - `files` reads what the user gives, and this file validates that against the model.
//! - `tensors` is the result for one input or output, with `image` and `detector` for those kinds.
//! - `encode` writes the result as a flatbuffer.
//! - `carried` has what a `.tflite` source brings along, and `merge` lays the result over that.

mod carried;
mod detector;
mod encode;
mod files;
mod image;
mod merge;
mod tensors;

use crate::ir::source::Container;
use crate::ir::{Dim, EntryPoint, Graph, Program, Value};
use crate::options::MetadataOptions;
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::tflite::write::{Attachment, METADATA_ENTRY};
use bytes::Bytes;
use carried::Relation;
pub use carried::is_carried;
use files::Card;
pub use image::check as check_image;
use tensors::{Labels, Role, TensorInfo};

#[derive(Default)]
pub struct Metadata {
    pub attachment: Attachment,
    /// What would keep the Task Library or MediaPipe from loading the file.
    pub notes: Vec<String>,
    /// Those that the user gave, by the names of their outputs.
    pub labels: Vec<(String, Vec<String>)>,
}

/// The options with their files read, so that a bad one is found before a long conversion.
pub struct Request<'a> {
    options: &'a MetadataOptions,
    card: Card,
    /// In the order of the options.
    labels: Vec<Vec<String>>,
}

impl<'a> Request<'a> {
    pub fn read(options: &'a MetadataOptions) -> Result<Self> {
        let card = options.json.as_ref().map(files::card).transpose();
        let labels: Result<_> = options.labels.values().map(files::labels).collect();
        Ok(Self {
            options,
            card: card.map_err(|error| error.within("--metadata"))?.unwrap_or_default(),
            labels: labels.map_err(|error| error.within("--labels"))?,
        })
    }

    /// What the options ask for, and what the `source` has that is still true.
    pub fn describe(&self, program: &Program, source: Option<&Container>) -> Result<Metadata> {
        let labels = self.options.labels.keys().cloned().zip(self.labels.clone()).collect();
        let mut metadata = Metadata { labels, ..Metadata::default() };
        let mut old = None;
        if let Some(source) = source {
            let attachment = &mut metadata.attachment;
            attachment.tensor_names = carried::tensor_names(source, program);
            attachment.files = source.files.clone();
            for (name, bytes) in &source.metadata {
                match name == METADATA_ENTRY {
                    true => old = Some((source, bytes.bytes()?)),
                    false => attachment.entries.push((name.clone(), bytes.bytes()?)),
                }
            }
        }
        let is_wanted = *self.options != MetadataOptions::default();
        if let Some(entry) = program.entries.first().filter(|_| is_wanted || old.is_some()) {
            let described = self.of_signature(entry, old, is_wanted, &mut metadata)?;
            metadata.attachment.entries.extend(described.map(|it| (METADATA_ENTRY.into(), it)));
        }
        Ok(metadata)
    }

    /// Gives the flatbuffer, and adds its files and notes to `metadata`. `old` is the source's.
    fn of_signature(
        &self,
        entry: &EntryPoint,
        old: Option<(&Container, Bytes)>,
        is_wanted: bool,
        Metadata { attachment: Attachment { files, .. }, notes, .. }: &mut Metadata,
    ) -> Result<Option<Bytes>> {
        let graph = &entry.graph;
        let mut inputs = tensors_of(graph, &entry.inputs, &graph.inputs);
        let mut outputs = tensors_of(graph, &entry.outputs, &graph.outputs);
        let classes = apply(&self.card, &mut inputs, &mut outputs)
            .and_then(|()| detector::fill_roles(graph, &mut outputs))
            .map_err(|error| error.within("--metadata"))?;
        self.mark_images(graph, &mut inputs).map_err(|error| error.within("--normalize"))?;

        let mut base = None;
        if let Some((source, old)) = old {
            let relation = match Relation::of(source, entry, [&inputs, &outputs]) {
                Some(relation) if relation.is_unchanged() && !is_wanted => return Ok(Some(old)),
                Some(relation) => relation.obstacle(&old, &inputs).map_or(Ok(relation), Err),
                None => Err("it describes another signature".into()),
            };
            match relation {
                Ok(relation) => {
                    let is_relabelled =
                        |at: usize| self.options.labels.contains_key(outputs[at].name);
                    *files = relation.files_in_use(&old, files, is_relabelled);
                    base = Some((old, relation));
                }
                Err(reason) => {
                    files.clear();
                    notes.push(format!(
                        "The source's TFLite metadata and packed files are left out: {reason}."
                    ));
                }
            }
        }
        self.pack_labels(&mut outputs, classes, files).map_err(|e| e.within("--labels"))?;
        let new = encode::model(&self.card, &inputs, &outputs);
        if let Some((old, relation)) = base {
            let merged = merge::merged(&old, &new, &relation, [&inputs, &outputs]);
            let merged =
                merged.ok_or_else(|| error!(Corrupt, "the source's TFLite metadata is damaged"))?;
            return Ok(Some(merged.into()));
        }
        let advice = inputs.iter().flat_map(image::notes).chain(detector::note(&outputs));
        notes.extend(advice.filter(|_| is_wanted));
        Ok(is_wanted.then(|| new.into()))
    }

    fn mark_images(&self, graph: &Graph, inputs: &mut [TensorInfo]) -> Result<()> {
        for (name, normalization) in &self.options.normalizations {
            let input = find(inputs, "input", name)?;
            image::check(name, input.fact, normalization)?;
            let fed = match self.options.normalizes_in_model {
                true => image::check_samples(graph, input).map(|()| image::as_it_is())?,
                false => normalization.clone(),
            };
            image::check_feeding(input, &fed)?;
            (input.image, input.is_normalized) = (Some(fed), true);
        }
        for input in inputs.iter_mut().filter(|input| input.image.is_none()) {
            input.image = image::of_bytes(input.fact);
        }
        Ok(())
    }

    /// Adds each file to the `packed` ones. No name from the model or the user is in one.
    fn pack_labels(
        &self,
        outputs: &mut [TensorInfo],
        classes: Option<i64>,
        packed: &mut Vec<(String, Bytes)>,
    ) -> Result<()> {
        let earlier = packed.len();
        for (name, labels) in self.options.labels.keys().zip(&self.labels) {
            let (output, count) = (find(outputs, "output", name)?, labels.len() as i64);
            let (are_values, wanted) = label_count(output, classes)?;
            if let Some(wanted) = wanted.filter(|&wanted| wanted != count) {
                ensure!(
                    wanted != 1,
                    InvalidOption,
                    "`{name}` has one class, so it takes one label, not {count}"
                );
                bail!(InvalidOption, "`{name}` has {wanted} classes, but there are {count} labels");
            }
            let mut file = match self.labels.len() {
                1 => "labels.txt".into(),
                _ => format!("labels_{}.txt", output.index),
            };
            while packed[..earlier].iter().any(|(taken, _)| *taken == file) {
                file = format!("new_{file}");
            }
            packed.push((file.clone(), (labels.join("\n") + "\n").into()));
            output.labels = Some(Labels { file, are_values });
        }
        packed[earlier..].sort();
        Ok(())
    }
}

fn tensors_of<'a>(graph: &'a Graph, names: &'a [String], values: &[Value]) -> Vec<TensorInfo<'a>> {
    let tensors = names.iter().zip(values).enumerate();
    tensors.map(|(index, (name, &value))| TensorInfo::new(index, name, graph.fact(value))).collect()
}

fn find<'e, 'a>(
    tensors: &'e mut [TensorInfo<'a>],
    kind: &str,
    name: &str,
) -> Result<&'e mut TensorInfo<'a>> {
    if let Some(index) = tensors.iter().position(|info| info.name == name) {
        return Ok(&mut tensors[index]);
    }
    let names = Vec::from_iter(tensors.iter().map(|info| format!("`{}`", info.name))).join(", ");
    let error = error!(InvalidOption, "the first signature has no {kind} `{name}`; it has {names}");
    Err(error.with_help("metadata describes only that signature, which --signature picks"))
}

fn apply(card: &Card, inputs: &mut [TensorInfo], outputs: &mut [TensorInfo]) -> Result<()> {
    for (name, given) in &card.inputs {
        find(inputs, "input", name)?.description = given.description.clone();
    }
    for (name, given) in &card.outputs {
        let output = find(outputs, "output", name)?;
        (output.description, output.role) = (given.description.clone(), given.role);
        output.has_given_role = given.role.is_some();
        ensure!(
            given.role == Some(Role::Boxes) || given.order.is_none() && given.units.is_none(),
            InvalidOption,
            "`{name}` has an `order` or `units`, so it needs the role `boxes`"
        );
        output.order = given.order.unwrap_or(output.order);
        output.units = given.units.unwrap_or(output.units);
        ensure!(
            output.places().is_some(),
            InvalidOption,
            "the `order` of `{name}` must have each side once"
        );
    }
    Ok(())
}

/// Whether labels name the output's values and not its last axis, and how many it has, if known.
fn label_count(output: &TensorInfo, detected_classes: Option<i64>) -> Result<(bool, Option<i64>)> {
    let TensorInfo { name, fact, .. } = output;
    match (output.role, fact.dims().last()) {
        (Some(Role::Classes), _) => Ok((true, detected_classes)),
        (Some(role), _) => {
            let error = error!(InvalidOption, "`{name}` has a detector's {role}");
            Err(error.with_help("give the labels to the output that has its classes"))
        }
        (None, _) if fact.dtype.is_index() => Ok((true, None)),
        (None, Some(&Dim::Fixed(size))) if fact.dtype.is_number() => Ok((false, Some(size))),
        _ => bail!(
            InvalidOption,
            "`{name}` is {fact}, and scores are numbers whose last axis has a fixed size"
        ),
    }
}
