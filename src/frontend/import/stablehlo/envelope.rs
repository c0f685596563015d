//! Finds bytecode in a file: the whole of it, or the module in what JAX's `Exported.serialize()` wrote.

use bytes::Buf;

use super::bytecode::{Extent, MAGIC};
use crate::ir::rule::need;
use crate::support::diagnostic::Result;
use crate::support::location::Location;

/// Where the vtable of JAX's flatbuffer `Exported` has the fields `platforms` and `mlir_module_serialized`.
const PLATFORMS_SLOT: u64 = 22;
const MODULE_SLOT: u64 = 30;

/// For the count of platforms, and for the length of each one's name.
const MAX_LISTED: u64 = 256;

pub struct Bytecode {
    pub module: Extent,
    /// Those that it was exported for, in their order, if the file says.
    pub platforms: Vec<String>,
}

pub fn bytecode_in(path: &Location) -> Result<Option<Bytecode>> {
    let file = Extent::of_file(path)?;
    let has_magic = |&(start, _): &(u64, u64)| {
        let first = file.part(start, MAGIC.len() as u64).and_then(|first| first.read());
        first.is_ok_and(|first| first.0 == MAGIC)
    };
    if has_magic(&(0, file.len())) {
        return Ok(Some(Bytecode { module: file, platforms: Vec::new() }));
    }
    // The flatbuffer has no identifier to go by.
    let (start, len) = need!(field(&file, MODULE_SLOT).filter(has_magic));
    let platforms = platforms(&file).unwrap_or_default();
    Ok(Some(Bytecode { module: file.part(start, len)?, platforms }))
}

fn platforms(file: &Extent) -> Option<Vec<String>> {
    let is_short = |&(_, len): &(u64, u64)| len <= MAX_LISTED;
    let (first, count) = field(file, PLATFORMS_SLOT).filter(is_short)?;
    let name = |at: u64| {
        let (start, len) = vector(file, first + 4 * at).filter(is_short)?;
        String::from_utf8(file.part(start, len).ok()?.read().ok()?.0.to_vec()).ok()
    };
    (0..count).map(name).collect()
}

/// The start and length of a vector in the root table.
fn field(file: &Extent, slot: u64) -> Option<(u64, u64)> {
    let table = number(file, 0, 4)?;
    let vtable = table.checked_add_signed(-i64::from(number(file, table, 4)? as i32))?;
    number(file, vtable, 2).filter(|&size| size > slot)?;
    vector(file, table + number(file, vtable + slot, 2).filter(|&offset| offset != 0)?)
}

/// The start and length of the vector or string that the offset `at` points to.
fn vector(file: &Extent, at: u64) -> Option<(u64, u64)> {
    let head = at + number(file, at, 4)?;
    Some((head + 4, number(file, head, 4)?))
}

fn number(file: &Extent, at: u64, size: usize) -> Option<u64> {
    Some(file.part(at, size as u64).ok()?.read().ok()?.0.get_uint_le(size))
}
