//! Writes and reads the FlexBuffers maps that custom kernels read their options from.
//!
//! The `flexbuffers` crate writes two to four numbers as a fixed-length vector, which kernels that
//! ask for a typed vector read as empty. Here every slot is four bytes wide, or eight in a vector or
//! map that holds a larger integer.

use std::collections::BTreeMap;

/// Readers search the keys by bisection, so they are sorted.
pub type Map<'a> = BTreeMap<&'a str, Flex<'a>>;

#[derive(Clone, Debug)]
pub enum Flex<'a> {
    Bool(bool),
    Int(i64),
    Float(f32),
    String(&'a [u8]),
    /// Written as a typed vector if the items have one type, as TensorFlow's converter does.
    Vector(Vec<Flex<'a>>),
}

impl Flex<'_> {
    /// The type of a vector that holds only items like this one.
    fn vector_type(&self) -> Type {
        match self {
            Self::Bool(_) => Type::Bools,
            Self::Int(_) => Type::Ints,
            Self::Float(_) => Type::Floats,
            Self::String(_) => Type::Strings,
            Self::Vector(_) => Type::Vector,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Int = 1,
    Unsigned = 2,
    Float = 3,
    Key = 4,
    String = 5,
    Map = 9,
    Vector = 10,
    Ints = 11,
    Floats = 13,
    Keys = 14,
    Strings = 15,
    Bool = 26,
    Bools = 36,
}

/// What a parent stores for one item.
#[derive(Clone, Copy)]
enum Slot {
    Bool(bool),
    Int(i64),
    Float(f32),
    /// An item written earlier, whose own slots have this width.
    Offset {
        kind: Type,
        position: usize,
        width: usize,
    },
}

impl Slot {
    /// The type, and the logarithm of the width: the parent's for a number, else the item's own.
    fn packed_type(self, parent_width: usize) -> u8 {
        let (kind, width) = match self {
            Self::Bool(_) => (Type::Bool, parent_width),
            Self::Int(_) => (Type::Int, parent_width),
            Self::Float(_) => (Type::Float, parent_width),
            Self::Offset { kind, width, .. } => (kind, width),
        };
        (kind as u8) << 2 | width.ilog2() as u8
    }
}

/// No key may hold a zero byte, which would end it.
pub fn encode(map: &Map) -> Vec<u8> {
    let mut out = Encoder::default();
    let keys: Vec<Slot> = map.keys().map(|key| out.text(Type::Key, key.as_bytes(), 1)).collect();
    let keys = out.vector(Type::Keys, &[], &keys);
    let values: Vec<Slot> = map.values().map(|value| out.item(value)).collect();
    let root = out.vector(Type::Map, &[keys, Slot::Int(NARROW as i64)], &values);
    out.slot(root, NARROW);
    out.bytes.extend([root.packed_type(NARROW), NARROW as u8]);
    out.bytes
}

/// Longer keys, and more of them, are no options that the converter knows.
const MAX_KEY: usize = 64;

/// Each entry of a map, with its value if that is a number or a bool. `None` if the map is damaged.
pub fn decode_numbers(bytes: &[u8]) -> Option<BTreeMap<&str, Option<f64>>> {
    let unsigned = |at: usize, width: usize| {
        let digits = bytes.get(at..)?.get(..width).filter(|_| [1, 2, 4, 8].contains(&width))?;
        Some(digits.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)))
    };
    let size = |at, width| usize::try_from(unsigned(at, width)?).ok();
    let follow = |at: usize, width| at.checked_sub(size(at, width)?);
    let (body, &[root, root_width]) = bytes.split_last_chunk()?;
    let (width, root_width) = (1 << (root & 3), usize::from(root_width));
    let map = follow(body.len().checked_sub(root_width)?, root_width)?;
    let head = map.checked_sub(3 * width).filter(|_| root >> 2 == Type::Map as u8)?;
    let (keys, key_width) = (follow(head, width)?, size(head + width, width)?.min(2 * WIDE));
    let count = size(head + 2 * width, width).filter(|&count| count <= MAX_KEY)?;
    let entry = |index: usize| {
        let key = &bytes[follow(keys + index * key_width, key_width)?..];
        let key = &key[..key.iter().take(MAX_KEY).position(|&byte| byte == 0)?];
        let (bits, unused) = (unsigned(map + index * width, width)?, 64 - 8 * width);
        let value = match (bytes.get(map + count * width + index)? >> 2, width) {
            (kind, _) if kind == Type::Int as u8 => {
                Some(((bits << unused) as i64 >> unused) as f64)
            }
            (kind, _) if kind == Type::Unsigned as u8 || kind == Type::Bool as u8 => {
                Some(bits as f64)
            }
            (kind, NARROW) if kind == Type::Float as u8 => Some(f32::from_bits(bits as u32).into()),
            (kind, WIDE) if kind == Type::Float as u8 => Some(f64::from_bits(bits)),
            _ => None,
        };
        Some((str::from_utf8(key).ok()?, value))
    };
    (0..count).map(entry).collect()
}

const NARROW: usize = 4;
const WIDE: usize = 8;

#[derive(Default)]
struct Encoder {
    bytes: Vec<u8>,
}

impl Encoder {
    fn item(&mut self, item: &Flex) -> Slot {
        match item {
            Flex::Bool(value) => Slot::Bool(*value),
            Flex::Int(value) => Slot::Int(*value),
            Flex::Float(value) => Slot::Float(*value),
            Flex::String(text) => {
                self.slot(Slot::Int(text.len() as i64), NARROW);
                self.text(Type::String, text, NARROW)
            }
            Flex::Vector(items) => {
                let slots: Vec<Slot> = items.iter().map(|item| self.item(item)).collect();
                let kind = items.first().map_or(Type::Ints, Flex::vector_type);
                let is_typed = items.iter().all(|item| item.vector_type() == kind);
                self.vector(if is_typed { kind } else { Type::Vector }, &[], &slots)
            }
        }
    }

    fn text(&mut self, kind: Type, text: &[u8], width: usize) -> Slot {
        let position = self.bytes.len();
        self.bytes.extend(text);
        self.bytes.push(0);
        Slot::Offset { kind, position, width }
    }

    /// Writes `prefix`, the length, the items, and their types unless `kind` implies them.
    fn vector(&mut self, kind: Type, prefix: &[Slot], items: &[Slot]) -> Slot {
        let is_wide = |slot: &Slot| matches!(slot, Slot::Int(x) if i32::try_from(*x).is_err());
        let width = if items.iter().any(is_wide) { WIDE } else { NARROW };
        for &slot in prefix.iter().chain([&Slot::Int(items.len() as i64)]) {
            self.slot(slot, width);
        }
        let position = self.bytes.len();
        items.iter().for_each(|&slot| self.slot(slot, width));
        if matches!(kind, Type::Map | Type::Vector) {
            self.bytes.extend(items.iter().map(|slot| slot.packed_type(width)));
        }
        Slot::Offset { kind, position, width }
    }

    fn slot(&mut self, slot: Slot, width: usize) {
        let here = self.bytes.len().next_multiple_of(width);
        self.bytes.resize(here, 0);
        let bits = match slot {
            Slot::Bool(value) => value.into(),
            Slot::Int(value) => value as u64,
            Slot::Float(value) if width == WIDE => f64::from(value).to_bits(),
            Slot::Float(value) => value.to_bits().into(),
            Slot::Offset { position, .. } => (here - position) as u64,
        };
        self.bytes.extend(&bits.to_le_bytes()[..width]);
    }
}

#[cfg(test)]
mod tests {
    use flexbuffers::{FlexBufferType, Reader};

    use super::*;

    fn ints(values: &[i64]) -> Flex<'static> {
        Flex::Vector(values.iter().copied().map(Flex::Int).collect())
    }

    #[test]
    fn scalars_read_back_from_narrow_and_wide_maps() {
        let long = "x".repeat(70_000);
        for number in [-3, i64::from(i32::MAX) + 1, i64::MIN] {
            let bytes = encode(&Map::from([
                ("number", Flex::Int(number)),
                ("gain", Flex::Float(0.1)),
                ("Flag", Flex::Bool(true)),
                ("text", Flex::String(long.as_bytes())),
                ("empty", Flex::String(b"")),
            ]));
            let map = Reader::get_root(&bytes[..]).unwrap().as_map();
            assert_eq!(map.idx("number").get_i64(), Ok(number));
            assert_eq!(map.idx("gain").get_f64(), Ok(0.1f32.into()));
            assert_eq!(map.idx("Flag").get_bool(), Ok(true));
            assert_eq!(map.idx("text").as_str(), long);
            assert_eq!(map.idx("empty").get_str(), Ok(""));
        }
    }

    #[test]
    fn vectors_are_typed_at_every_length() {
        for values in [&[][..], &[1], &[1, -2], &[1, 2, 3], &[1, 2, 3, 1 << 40]] {
            let bytes = encode(&Map::from([("list", ints(values))]));
            let list = Reader::get_root(&bytes[..]).unwrap().as_map().idx("list");
            assert_eq!(list.flexbuffer_type(), FlexBufferType::VectorInt);
            let read: Vec<i64> = list.as_vector().iter().map(|item| item.as_i64()).collect();
            assert_eq!(read, values);
        }
    }

    #[test]
    fn mixed_items_keep_their_own_types() {
        let mixed = Flex::Vector(vec![Flex::Float(0.5), Flex::String(b"a"), ints(&[7])]);
        let bytes = encode(&Map::from([("list", mixed)]));
        let list = Reader::get_root(&bytes[..]).unwrap().as_map().idx("list").as_vector();
        assert_eq!(list.idx(0).get_f64(), Ok(0.5));
        assert_eq!(list.idx(1).get_str(), Ok("a"));
        assert_eq!(list.idx(2).as_vector().idx(0).get_i64(), Ok(7));
    }

    #[test]
    fn numbers_are_read_at_any_width_and_damage_is_noticed() {
        for number in [-3i64, 300, -70_000, 1 << 40] {
            let mut builder = flexbuffers::Builder::default();
            let mut map = builder.start_map();
            map.push("number", number);
            map.push("flag", true);
            map.push("text", "a");
            map.end_map();
            let wanted = [("flag", Some(1.0)), ("number", Some(number as f64)), ("text", None)];
            assert_eq!(decode_numbers(builder.view()), Some(wanted.into()));
        }
        let bytes = encode(&Map::from([("gain", Flex::Float(0.5))]));
        assert_eq!(decode_numbers(&bytes), Some([("gain", Some(0.5))].into()));
        assert!((1..bytes.len()).all(|cut| decode_numbers(&bytes[cut..]).is_none()));
    }

    #[test]
    fn an_empty_map_is_a_map() {
        let bytes = encode(&Map::new());
        assert!(Reader::get_root(&bytes[..]).unwrap().get_map().unwrap().is_empty());
    }
}
