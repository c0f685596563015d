//! TFLite metadata, which tells an app's libraries what a model's inputs and outputs mean.
//!
//! - `files` reads what the user gives, and this file holds that against the model.
//! - `ends` is the result for one input or output, with `image` and `detector` for those kinds.
//! - `encode` writes the result as a flatbuffer.

mod detector;
mod encode;
mod ends;
mod files;
mod image;

use crate::ir::{Dim, Graph, Program, Value};
use crate::options::MetadataOptions;
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::tflite::write::Attachment;
use ends::{End, Labels, Role};
use files::Card;
pub use image::check as check_image;

#[derive(Default)]
pub struct Metadata {
    pub attachment: Option<Attachment>,
    /// What would keep the Task Library or MediaPipe from loading the file.
    pub notes: Vec<String>,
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

    /// Describes the first signature, if the options ask for any metadata.
    pub fn describe(&self, program: &Program) -> Result<Metadata> {
        let is_wanted = *self.options != MetadataOptions::default();
        let Some(entry) = program.entries.first().filter(|_| is_wanted) else {
            return Ok(Metadata::default());
        };
        let graph = &entry.graph;
        let mut inputs = ends_of(graph, &entry.inputs, &graph.inputs);
        let mut outputs = ends_of(graph, &entry.outputs, &graph.outputs);
        let classes = apply(&self.card, &mut inputs, &mut outputs)
            .and_then(|()| detector::fill_roles(graph, &mut outputs))
            .map_err(|error| error.within("--metadata"))?;
        self.mark_images(graph, &mut inputs).map_err(|error| error.within("--normalize"))?;
        let files = self.pack_labels(&mut outputs, classes).map_err(|e| e.within("--labels"))?;
        let metadata = encode::model(&self.card, &inputs, &outputs);
        Ok(Metadata {
            attachment: Some(Attachment { metadata, files }),
            notes: inputs.iter().flat_map(image::notes).chain(detector::note(&outputs)).collect(),
        })
    }

    fn mark_images(&self, graph: &Graph, inputs: &mut [End]) -> Result<()> {
        for (name, normalization) in &self.options.normalizations {
            let input = find(inputs, "input", name)?;
            image::check(name, input.fact, normalization)?;
            let fed = match self.options.normalizes_in_model {
                true => image::check_samples(graph, input).map(|()| image::as_it_is())?,
                false => normalization.clone(),
            };
            image::check_feeding(input, &fed)?;
            input.image = Some(fed);
        }
        for input in inputs.iter_mut().filter(|input| input.image.is_none()) {
            input.image = image::of_bytes(input.fact);
        }
        Ok(())
    }

    /// Gives the name and the text of each file. No name from the model or the user is in one.
    fn pack_labels(
        &self,
        outputs: &mut [End],
        classes: Option<i64>,
    ) -> Result<Vec<(String, String)>> {
        let mut packed = Vec::new();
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
            let file = match self.labels.len() {
                1 => "labels.txt".into(),
                _ => format!("labels_{}.txt", output.index),
            };
            packed.push((file.clone(), labels.join("\n") + "\n"));
            output.labels = Some(Labels { file, are_values });
        }
        packed.sort();
        Ok(packed)
    }
}

fn ends_of<'a>(graph: &'a Graph, names: &'a [String], values: &[Value]) -> Vec<End<'a>> {
    let ends = names.iter().zip(values).enumerate();
    ends.map(|(index, (name, &value))| End::new(index, name, graph.fact(value))).collect()
}

fn find<'e, 'a>(ends: &'e mut [End<'a>], kind: &str, name: &str) -> Result<&'e mut End<'a>> {
    if let Some(index) = ends.iter().position(|end| end.name == name) {
        return Ok(&mut ends[index]);
    }
    let names = Vec::from_iter(ends.iter().map(|end| format!("`{}`", end.name))).join(", ");
    let error = error!(InvalidOption, "the first signature has no {kind} `{name}`; it has {names}");
    Err(error.with_help("metadata describes only that signature, which --signature picks"))
}

fn apply(card: &Card, inputs: &mut [End], outputs: &mut [End]) -> Result<()> {
    for (name, given) in &card.inputs {
        find(inputs, "input", name)?.description = given.description.clone();
    }
    for (name, given) in &card.outputs {
        let output = find(outputs, "output", name)?;
        (output.description, output.role) = (given.description.clone(), given.role);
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
fn label_count(output: &End, detected_classes: Option<i64>) -> Result<(bool, Option<i64>)> {
    let End { name, fact, .. } = output;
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
