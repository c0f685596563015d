//! Finds bytecode in a file: the whole of it, or the module in what JAX's `Exported.serialize()` wrote.

use bytes::Buf;

use super::bytecode::{Extent, MAGIC};
use crate::diagnostic::Result;
use crate::location::Location;

/// Where the vtable of JAX's flatbuffer `Exported` has the field `mlir_module_serialized`.
const MODULE_SLOT: u64 = 30;

pub fn bytecode_in(path: &Location) -> Result<Option<Extent>> {
    let file = Extent::of_file(path)?;
    let has_magic = |&(start, _): &(u64, u64)| {
        let first = file.part(start, MAGIC.len() as u64).and_then(|first| first.read());
        first.is_ok_and(|first| first.0 == MAGIC)
    };
    let whole = Some((0, file.len())).filter(has_magic);
    let found = whole.or_else(|| exported_module(&file).filter(has_magic));
    found.map(|(start, len)| file.part(start, len)).transpose()
}

/// Its start and length, if the file is such a flatbuffer. That has no identifier to go by.
fn exported_module(file: &Extent) -> Option<(u64, u64)> {
    let number = |at: u64, size: usize| {
        Some(file.part(at, size as u64).ok()?.read().ok()?.0.get_uint_le(size))
    };
    let table = number(0, 4)?;
    let vtable = table.checked_add_signed(-i64::from(number(table, 4)? as i32))?;
    number(vtable, 2).filter(|&size| size > MODULE_SLOT)?;
    let field = table + number(vtable + MODULE_SLOT, 2)?;
    let vector = field + number(field, 4)?;
    Some((vector + 4, number(vector, 4)?))
}
