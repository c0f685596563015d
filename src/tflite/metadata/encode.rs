//! Writes metadata as a flatbuffer.

use flatbuffers::{FlatBufferBuilder, WIPOffset};

use super::files::Card;
use super::tensors::{Role, TensorInfo, Units};
use crate::ir::{DType, Dim};
use crate::options::Normalization;
use crate::support::schema::metadata::*;

type Builder = FlatBufferBuilder<'static>;

macro_rules! table {
    ($fbb:expr, $table:ident $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let args = $args { $($field $(: $value)?,)* ..Default::default() };
        $table::create($fbb, &args)
    }};
}

pub fn model(card: &Card, inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Vec<u8> {
    let fbb = &mut Builder::new();
    let [input_tensor_metadata, output_tensor_metadata] = [inputs, outputs].map(|tensors| {
        let tensors = Vec::from_iter(tensors.iter().map(|info| tensor(fbb, info)));
        Some(fbb.create_vector(&tensors))
    });
    let output_tensor_groups = detections(fbb, outputs).map(|group| fbb.create_vector(&[group]));
    let subgraph = table!(fbb, SubGraphMetadata SubGraphMetadataArgs {
        input_tensor_metadata,
        output_tensor_metadata,
        output_tensor_groups,
    });
    // Groups came with version 1.2.0 of the format.
    let parser = if output_tensor_groups.is_some() { "1.2.0" } else { "1.0.0" };
    let root = table!(fbb, ModelMetadata ModelMetadataArgs {
        name: string(fbb, &card.name),
        description: string(fbb, &card.description),
        version: string(fbb, &card.version),
        author: string(fbb, &card.author),
        license: string(fbb, &card.license),
        subgraph_metadata: Some(fbb.create_vector(&[subgraph])),
        min_parser_version: Some(fbb.create_string(parser)),
    });
    finish_model_metadata_buffer(fbb, root);
    fbb.finished_data().to_vec()
}

fn string(fbb: &mut Builder, text: &Option<String>) -> Option<WIPOffset<&'static str>> {
    text.as_ref().map(|text| fbb.create_string(text))
}

/// Code generators make one object of the box, the class and the score at each place.
fn detections(
    fbb: &mut Builder,
    outputs: &[TensorInfo],
) -> Option<WIPOffset<TensorGroup<'static>>> {
    let roles = [Role::Boxes, Role::Classes, Role::Scores];
    roles.iter().all(|&role| outputs.iter().any(|info| info.role == Some(role))).then(|| {
        let names = roles.map(|role| fbb.create_string(role.tensor_name()));
        table!(fbb, TensorGroup TensorGroupArgs {
            name: Some(fbb.create_string("detection_result")),
            tensor_names: Some(fbb.create_vector(&names)),
        })
    })
}

fn tensor(fbb: &mut Builder, info: &TensorInfo) -> WIPOffset<TensorMetadata<'static>> {
    let associated_files = info.labels.as_ref().map(|labels| {
        let file = table!(fbb, AssociatedFile AssociatedFileArgs {
            name: Some(fbb.create_string(&labels.file)),
            type_: match labels.are_values {
                true => AssociatedFileType::TENSOR_VALUE_LABELS,
                false => AssociatedFileType::TENSOR_AXIS_LABELS,
            },
        });
        fbb.create_vector(&[file])
    });
    let process_units = info.image.as_ref().map(|Normalization { mean, std }| {
        let options = table!(fbb, NormalizationOptions NormalizationOptionsArgs {
            mean: Some(fbb.create_vector(mean)),
            std_: Some(fbb.create_vector(std)),
        });
        let unit = table!(fbb, ProcessUnit ProcessUnitArgs {
            options_type: ProcessUnitOptions::NormalizationOptions,
            options: Some(options.as_union_value()),
        });
        fbb.create_vector(&[unit])
    });
    table!(fbb, TensorMetadata TensorMetadataArgs {
        name: Some(fbb.create_string(info.role.map_or(info.name, |role| role.tensor_name()))),
        description: string(fbb, &info.description),
        content: Some(content(fbb, info)),
        stats: info.image.as_ref().map(|image| pixel_range(fbb, image, info.fact.stored_type())),
        process_units,
        associated_files,
    })
}

fn content(fbb: &mut Builder, info: &TensorInfo) -> WIPOffset<Content<'static>> {
    let (content_properties_type, properties) = if info.image.is_some() {
        let is_gray = info.fact.dims().last() == Some(&Dim::Fixed(1));
        let color_space = if is_gray { ColorSpaceType::GRAYSCALE } else { ColorSpaceType::RGB };
        let image = table!(fbb, ImageProperties ImagePropertiesArgs { color_space });
        (ContentProperties::ImageProperties, image.as_union_value())
    } else if info.role == Some(Role::Boxes) {
        let boxes = table!(fbb, BoundingBoxProperties BoundingBoxPropertiesArgs {
            index: info.places().map(|places| fbb.create_vector(&places)),
            type_: BoundingBoxType::BOUNDARIES,
            coordinate_type: match info.units {
                Units::Ratio => CoordinateType::RATIO,
                Units::Pixels => CoordinateType::PIXEL,
            },
        });
        (ContentProperties::BoundingBoxProperties, boxes.as_union_value())
    } else {
        let plain = table!(fbb, FeatureProperties FeaturePropertiesArgs {});
        (ContentProperties::FeatureProperties, plain.as_union_value())
    };
    // The first two axes count images and detections, so one item starts after them.
    let is_list = info.role.is_some_and(|role| role != Role::Count);
    table!(fbb, Content ContentArgs {
        content_properties_type,
        content_properties: Some(properties),
        range: is_list.then(|| table!(fbb, ValueRange ValueRangeArgs { min: 2, max: 2 })),
    })
}

/// What black and white become in the tensor.
fn pixel_range(
    fbb: &mut Builder,
    image: &Normalization,
    stored: DType,
) -> WIPOffset<Stats<'static>> {
    let [min, max] = [0.0, 255.0].map(|pixel: f32| {
        let channels = image.mean.iter().zip(&image.std);
        let values = match stored {
            DType::U8 => vec![pixel],
            DType::I8 => vec![pixel - 128.0],
            _ => channels.map(|(mean, std)| (pixel - mean) / std).collect(),
        };
        Some(fbb.create_vector(&values))
    });
    table!(fbb, Stats StatsArgs { min, max })
}
