//! Lays new metadata over a source's, and keeps the parts of that which our schema does not know.
//!
//! Both flatbuffers go into the new one whole. Only the tables from the root down to each tensor are
//! written again, and their fields, which are all offsets, point into one or the other.

use std::collections::BTreeMap;

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};

use super::carried::Relation;
use super::tensors::TensorInfo;
use crate::support::schema::metadata::{
    MODEL_METADATA_IDENTIFIER, ModelMetadata as M, SubGraphMetadata as S, TensorMetadata as T,
};

type Offset = WIPOffset<TableFinishedWIPOffset>;

/// By their places in the vtable.
type Fields = BTreeMap<u16, Offset>;

/// The field before the groups of outputs.
const VT_INPUT_TENSOR_GROUPS: u16 = S::VT_OUTPUT_TENSOR_GROUPS - 2;

/// A custom entry's data is aligned to this.
const ALIGNMENT: usize = 16;

/// `None` if `old` is damaged.
pub fn merged(
    old: &[u8],
    new: &[u8],
    relation: &Relation,
    infos: [&[TensorInfo]; 2],
) -> Option<Vec<u8>> {
    let mut out = Merger(FlatBufferBuilder::new());
    let (old, new) = (out.embed(old)?, out.embed(new)?);
    let first =
        |root: &Fields| out.fields(*out.items(root.get(&M::VT_SUBGRAPH_METADATA))?.first()?);
    let (mut subgraph, fresh) = (first(&old)?, first(&new)?);
    for (side, slot) in
        [S::VT_INPUT_TENSOR_METADATA, S::VT_OUTPUT_TENSOR_METADATA].into_iter().enumerate()
    {
        let (before, mut tensors) = (out.items(subgraph.get(&slot))?, out.items(fresh.get(&slot))?);
        for ((tensor, info), place) in
            tensors.iter_mut().zip(infos[side]).zip(&relation.places[side])
        {
            let Some((place, &earlier)) = place.and_then(|it| Some((it, before.get(it.index)?)))
            else {
                continue;
            };
            let (mut fields, given) = (out.fields(earlier)?, out.fields(*tensor)?);
            let is_new_image = info.is_normalized || place.is_retyped && info.image.is_some();
            for (slot, is_replaced) in [
                (T::VT_NAME, info.has_given_role),
                (T::VT_DESCRIPTION, info.description.is_some()),
                (
                    T::VT_CONTENT,
                    info.has_given_role || is_new_image && !fields.contains_key(&T::VT_CONTENT),
                ),
                (T::VT_PROCESS_UNITS, is_new_image),
                (T::VT_STATS, is_new_image || place.is_retyped),
                (T::VT_ASSOCIATED_FILES, info.labels.is_some()),
            ] {
                if is_replaced {
                    fields.remove(&slot);
                    fields.extend(given.get_key_value(&slot));
                }
            }
            *tensor = out.table(&fields);
        }
        subgraph.insert(slot, out.vector(&tensors));
    }
    if relation.has_losses {
        subgraph
            .retain(|slot, _| ![VT_INPUT_TENSOR_GROUPS, S::VT_OUTPUT_TENSOR_GROUPS].contains(slot));
    }
    let (subgraph, mut root) = (out.table(&subgraph), old);
    root.extend(new.iter().filter(|&(&slot, _)| slot != M::VT_MIN_PARSER_VERSION));
    root.insert(M::VT_SUBGRAPH_METADATA, out.vector(&[subgraph]));
    let root = out.table(&root);
    out.0.finish(root, Some(MODEL_METADATA_IDENTIFIER));
    Some(out.0.finished_data().to_vec())
}

/// An offset counts the bytes from an item to the end of what has been written.
struct Merger(FlatBufferBuilder<'static>);

impl Merger {
    /// Gives the fields of its root.
    fn embed(&mut self, flatbuffer: &[u8]) -> Option<Fields> {
        let written = self.0.unfinished_data().len() + flatbuffer.len();
        let padded = [flatbuffer, &vec![0; written.next_multiple_of(ALIGNMENT) - written]].concat();
        let length = self.0.create_vector(&padded);
        self.fields(self.follow(length.value() - 4)?)
    }

    fn bytes<const N: usize>(&self, offset: u32) -> Option<[u8; N]> {
        let data = self.0.unfinished_data();
        data.get(data.len().checked_sub(offset as usize)?..)?.first_chunk().copied()
    }

    fn follow(&self, offset: u32) -> Option<Offset> {
        let target = offset.checked_sub(u32::from_le_bytes(self.bytes(offset)?))?;
        self.bytes::<4>(target).map(|_| Offset::new(target))
    }

    fn fields(&self, table: Offset) -> Option<Fields> {
        let table = table.value();
        let vtable = table.checked_add_signed(i32::from_le_bytes(self.bytes(table)?))?;
        let entry =
            |slot: u16| self.bytes(vtable.checked_sub(slot.into())?).map(u16::from_le_bytes);
        let mut fields = Fields::new();
        for slot in (4..entry(0)?).step_by(2) {
            if let distance @ 1.. = entry(slot)? {
                fields.insert(slot, self.follow(table.checked_sub(distance.into())?)?);
            }
        }
        Some(fields)
    }

    /// The tables in a vector, which may be absent.
    fn items(&self, vector: Option<&Offset>) -> Option<Vec<Offset>> {
        let Some(start) = vector.map(|vector| vector.value()) else { return Some(Vec::new()) };
        let count = u32::from_le_bytes(self.bytes(start)?);
        (1..=count).map(|number| self.follow(start.checked_sub(number.checked_mul(4)?)?)).collect()
    }

    fn table(&mut self, fields: &Fields) -> Offset {
        let start = self.0.start_table();
        fields.iter().for_each(|(&slot, &offset)| self.0.push_slot_always(slot, offset));
        self.0.end_table(start)
    }

    fn vector(&mut self, tables: &[Offset]) -> Offset {
        Offset::new(self.0.create_vector(tables).value())
    }
}
