//! The root of the flatbuffer.

use flatbuffers::{FlatBufferBuilder, WIPOffset};

use super::buffers::LENGTH_PREFIX;
use super::model::{Model, OperatorCode};
use super::table::table;
use super::{Attachment, METADATA_ENTRY, Plan, subgraph};
use crate::ir::{DType, EntryPoint, FIRST_RELEASE, Program, Sink, Tensor};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema;

/// The first release that finds buffers by their offsets.
const EXTERNAL_BUFFERS: &str = "2.14.0";

/// Buffers are found by their offsets if the file would otherwise reach `max_flatbuffer` bytes.
pub fn plan(
    program: &Program,
    attachment: Option<&Attachment>,
    max_flatbuffer: u64,
) -> Result<Plan> {
    let mut model = Model::default();
    let tensor_names = |index: usize| {
        let (entry, given) =
            (&program.entries[index], attachment.and_then(|it| it.tensor_names.get(index)));
        given.map_or([&entry.inputs[..], &entry.outputs], |[inputs, outputs]| [inputs, outputs])
    };
    for (index, entry) in program.entries.iter().enumerate() {
        model.add_subgraph(&entry.graph, "entry");
        model.names.reserve(tensor_names(index).into_iter().flatten());
    }
    let initializer = program.initializer.as_ref().map(|graph| model.add_subgraph(graph, "init"));

    let (mut subgraphs, mut signatures) = (Vec::new(), Vec::new());
    while let Some(&(graph, role)) = model.graphs.get(subgraphs.len()) {
        let index = subgraphs.len();
        let written = match program.entries.get(index) {
            Some(entry) => {
                // An entry without a key is one that the source exports under no name.
                let exported = !entry.key.is_empty();
                let name = if exported { &entry.key } else { "main" };
                let written = subgraph::write(
                    &mut model,
                    graph,
                    name,
                    Some(tensor_names(index)),
                    initializer,
                )?;
                for key in entry.keys().filter(|_| exported) {
                    signatures.push(signature(&mut model.fbb, key, entry, index, &written));
                }
                written
            }
            None => subgraph::write(&mut model, graph, &format!("{role}_{index}"), None, None)?,
        };
        subgraphs.push(written.table);
    }

    let given = || attachment.iter().flat_map(|it| &it.entries);
    let described = given().map(|(name, bytes)| metadata(&mut model, name, bytes));
    let mut described = described.collect::<Result<Vec<_>>>()?;
    if program.has_memory_plan() {
        // The version, the count of the subgraphs and that of the tensors come first.
        let header = [0, subgraphs.len() as i32, model.arena_offsets.len() as i32];
        let words = header.iter().chain(&model.arena_offsets);
        let bytes = Vec::from_iter(words.flat_map(|word| word.to_le_bytes()));
        described.push(metadata(&mut model, schema::MEMORY_PLAN_ENTRY, &bytes)?);
    }

    // The buffer tables and the root are yet to come, and this is more than they take.
    let unplaced = model.buffers.layout(0);
    let tables_size = 32 * unplaced.buffers.len() + 64 * model.codes.len() + 1024;
    let head_size = model.fbb.unfinished_data().len() + tables_size;
    let external = head_size as u64 + unplaced.end >= max_flatbuffer;

    let releases =
        model.codes.iter().map(|code| code.version.1).chain(external.then_some(EXTERNAL_BUFFERS));
    let min_runtime_version =
        releases.max_by_key(|release| release_order(release)).unwrap_or(FIRST_RELEASE.1);
    let mut entries = vec![metadata(
        &mut model,
        "min_runtime_version",
        format!("{min_runtime_version:\0<16}").as_bytes(),
    )?];
    entries.extend(described);
    if external {
        entries.push(metadata(&mut model, "buffer_location", b"outside flatbuffers")?);
    }

    let Model { mut fbb, buffers, codes, counts, .. } = model;
    let codes: Vec<_> = codes.iter().map(|code| operator_code(&mut fbb, code)).collect();
    let mut root = schema::ModelArgs {
        version: 3,
        operator_codes: Some(fbb.create_vector(&codes)),
        subgraphs: Some(fbb.create_vector(&subgraphs)),
        description: Some(fbb.create_string(concat!("tflite-fuse ", env!("CARGO_PKG_VERSION")))),
        metadata: Some(fbb.create_vector(&entries)),
        signature_defs: Some(fbb.create_vector(&signatures)),
        buffers: None,
    };

    let unplaced = buffers.layout(0);
    let placeholder = fbb.create_vector::<u8>(&[]);
    let mut tables = vec![table!(&mut fbb, Buffer BufferArgs {})];
    tables.extend(unplaced.buffers.iter().map(|(_, tensor)| match external {
        true => table!(&mut fbb, Buffer BufferArgs { offset: u64::MAX, size: tensor.byte_len() }),
        false => table!(&mut fbb, Buffer BufferArgs { data: Some(placeholder) }),
    }));
    root.buffers = Some(fbb.create_vector(&tables));
    let root = schema::Model::create(&mut fbb, &root);
    schema::finish_model_buffer(&mut fbb, root);

    let mut head = fbb.finished_data().to_vec();
    let layout = buffers.layout(head.len() as u64);
    for (table, (offset, _)) in tables[1..].iter().zip(&layout.buffers) {
        point_at(&mut head, *table, *offset, external);
    }
    let operator_counts = counts.into_iter().map(|(name, count)| (name.into(), count)).collect();
    let archive = attachment.map(|it| it.archive(layout.end)).transpose()?.unwrap_or_default();
    ensure!(
        given().all(|(name, _)| name != METADATA_ENTRY)
            || !external && layout.end + (archive.len() as u64) < max_flatbuffer,
        Limit,
        "the readers of TFLite metadata take no file of 2 GiB or more"
    );
    Ok(Plan { head, layout, archive, min_runtime_version, operator_counts })
}

/// Replaces the placeholder in a finished buffer table by the position of its data.
fn point_at(head: &mut [u8], table: WIPOffset<schema::Buffer>, offset: u64, external: bool) {
    let table = head.len() - table.value() as usize;
    let to_vtable = i32::from_le_bytes(std::array::from_fn(|at| head[table + at]));
    let slot = if external { schema::Buffer::VT_OFFSET } else { schema::Buffer::VT_DATA };
    let entry = (table as i64 - i64::from(to_vtable)) as usize + usize::from(slot);
    let field = table + usize::from(u16::from_le_bytes([head[entry], head[entry + 1]]));
    if external {
        head[field..][..8].copy_from_slice(&offset.to_le_bytes());
    } else {
        let distance = (offset - LENGTH_PREFIX - field as u64) as u32;
        head[field..][..4].copy_from_slice(&distance.to_le_bytes());
    }
}

fn signature(
    fbb: &mut FlatBufferBuilder<'static>,
    key: &str,
    entry: &EntryPoint,
    index: usize,
    written: &subgraph::Written,
) -> WIPOffset<schema::SignatureDef<'static>> {
    let mut map = |names: &[String], tensors: &[i32]| {
        let pair = |(name, &tensor): (&String, &i32)| {
            table!(fbb, TensorMap TensorMapArgs {
                name: Some(fbb.create_string(name)),
                tensor_index: tensor as u32,
            })
        };
        let pairs: Vec<_> = names.iter().zip(tensors).map(pair).collect();
        Some(fbb.create_vector(&pairs))
    };
    let inputs = map(&entry.inputs, &written.inputs);
    let outputs = map(&entry.outputs, &written.outputs);
    table!(fbb, SignatureDef SignatureDefArgs {
        inputs,
        outputs,
        signature_key: Some(fbb.create_string(key)),
        subgraph_index: index as u32,
    })
}

fn operator_code(
    fbb: &mut FlatBufferBuilder<'static>,
    code: &OperatorCode,
) -> WIPOffset<schema::OperatorCode<'static>> {
    table!(fbb, OperatorCode OperatorCodeArgs {
        // Older runtimes read only this field, and newer ones the larger of the two.
        deprecated_builtin_code: code.builtin.0.min(i8::MAX.into()) as i8,
        builtin_code: code.builtin,
        custom_code: code.custom.map(|name| fbb.create_string(name)),
        version: code.version.0,
    })
}

fn metadata(
    model: &mut Model,
    name: &str,
    data: &[u8],
) -> Result<WIPOffset<schema::Metadata<'static>>> {
    let bytes = Tensor::from_bytes(DType::U8, &[data.len() as i64], data.to_vec().into())?;
    let (buffer, name) = (model.buffers.add(&bytes)?, Some(model.fbb.create_string(name)));
    Ok(table!(&mut model.fbb, Metadata MetadataArgs { name, buffer }))
}

fn release_order(release: &str) -> Vec<u32> {
    release.split('.').flat_map(str::parse).collect()
}
