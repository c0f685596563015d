//! Flex operators, which stand for TensorFlow's ops. Their options are a FlexBuffers vector of two
//! strings: the op's name, and its NodeDef.

use bytes::Bytes;

use crate::frontend::import::nodes::name_resource;
use crate::frontend::import::proto::{self, NodeDef};
use crate::frontend::lower::tflite::FLEX;
use crate::ir::operators::Custom;
use crate::ir::source::{Attrs, Dialect};
use crate::support::diagnostic::{Result, error};

/// The attributes of the op that a Flex operator stands for, or none for another custom operator.
pub fn attributes(Custom { name, options, .. }: &Custom) -> Result<Attrs> {
    let Some(op) = name.strip_prefix(FLEX) else { return Ok(Attrs::default()) };
    let serialized = second_string(options);
    let serialized = serialized.ok_or_else(|| error!(Corrupt, "its options hold no NodeDef"))?;
    let def: NodeDef = proto::decode(&Bytes::copy_from_slice(serialized))?;
    let attrs = proto::attrs(&def.attr)?;
    let mut node = Dialect::TensorFlow.node(def.name.into(), op, Vec::new(), attrs);
    name_resource(&mut node, "", true)?;
    Ok(node.attrs)
}

/// The `flexbuffers` crate gives a string only if it is UTF-8, which a protobuf is not.
fn second_string(bytes: &[u8]) -> Option<&[u8]> {
    const VECTOR: u8 = 10;
    const STRING: u8 = 5;
    let number = |at: usize, width: usize| {
        let digits = bytes.get(at..at.checked_add(width)?).filter(|_| width <= 8)?;
        usize::try_from(digits.iter().rev().fold(0u64, |all, &byte| all << 8 | u64::from(byte)))
            .ok()
    };
    // The slot at `at` points back to an item, whose length comes before it.
    let follow = |at: usize, width: usize, packed: u8, kind: u8| {
        let (start, own) = (at.checked_sub(number(at, width)?)?, 1 << (packed & 3));
        (packed >> 2 == kind).then_some((start, own, number(start.checked_sub(own)?, own)?))
    };
    let (rest, &[packed, width]) = bytes.split_last_chunk()?;
    let (vector, width, count) =
        follow(rest.len().checked_sub(width.into())?, width.into(), packed, VECTOR)?;
    let packed = *bytes.get(vector + 2 * width + 1).filter(|_| count == 2)?;
    let (start, _, length) = follow(vector + width, width, packed, STRING)?;
    bytes.get(start..start.checked_add(length)?)
}
