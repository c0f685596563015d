//! MLIR bytecode with the VHLO dialect, which StableHLO calls a portable artifact.
//!
//! A file is a header and sections. Tables of strings, op names, attributes and types come first, and
//! the ops refer to them by number. Attributes are decoded only when an op needs them, and the
//! elements of a large constant stay in the file.

mod attributes;
mod cursor;
mod operations;
mod types;
mod vhlo;

use std::collections::HashMap;

use bytes::Bytes;

use super::tree::Operation;
use crate::ir::Fact;
use crate::ir::source::{Attr, Name};
use crate::support::diagnostic::{Result, ensure, error};
pub use cursor::Extent;
use cursor::{Cursor, damaged, entry};

pub const MAGIC: &[u8] = b"ML\xefR";

/// StableHLO has written this version of the format since 0.15.
const VERSION: u64 = 6;

/// The version and the name of the producer lie within this many bytes.
const MAX_HEADER: u64 = 1024;

/// Shared attributes and strings may stand for this many times the size of the ops and their tables.
const MAX_EXPANSION: u64 = 256;

const STRINGS: u8 = 0;
const DIALECTS: u8 = 1;
const ENTRIES: u8 = 2;
const ENTRY_SIZES: u8 = 3;
const OPERATIONS: u8 = 4;
const PROPERTIES: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Builtin,
    Vhlo,
    /// Any other dialect, or an entry that is stored as text.
    Other,
}

/// An attribute or a type that has not been decoded.
#[derive(Clone, Copy)]
struct Entry {
    dialect: Dialect,
    offset: u64,
    len: u64,
}

struct Reader {
    strings: Vec<Bytes>,
    /// Each with its dialect, as in `vhlo.add_v1`.
    op_names: Vec<String>,
    properties: Vec<Bytes>,
    entries: Extent,
    attributes: Vec<Entry>,
    types: Vec<Entry>,
    /// Those attributes that hold no others.
    known_attributes: HashMap<u64, Option<Attr>>,
    known_types: HashMap<u64, Fact>,
    known_locations: HashMap<u64, Option<Name>>,
    /// How much more may be decoded, in items and in bytes of text.
    fuel: u64,
    next_value: usize,
}

/// The ops at the top level.
pub fn parse(file: &Extent) -> Result<Vec<Operation>> {
    let mut position = 0;
    file.parse_at(&mut position, MAX_HEADER, header)?;
    let mut sections = HashMap::new();
    while position < file.len() {
        let (id, len, alignment) = file.parse_at(&mut position, 32, Cursor::section_header)?;
        let start = position.next_multiple_of(alignment);
        if sections.insert(id, file.part(start, len)?).is_some() {
            return Err(damaged(format_args!("section {id} comes twice")));
        }
        position = start + len;
    }
    let section =
        |id| sections.get(&id).ok_or_else(|| damaged(format_args!("section {id} is missing")));
    let tables =
        sections.iter().filter(|&(&id, _)| id != ENTRIES).map(|(_, section)| section.len());
    let mut reader = Reader {
        strings: strings(section(STRINGS)?.read()?)?,
        op_names: Vec::new(),
        properties: Vec::new(),
        entries: section(ENTRIES)?.clone(),
        attributes: Vec::new(),
        types: Vec::new(),
        known_attributes: HashMap::new(),
        known_types: HashMap::new(),
        known_locations: HashMap::new(),
        fuel: tables.sum::<u64>().saturating_mul(MAX_EXPANSION),
        next_value: 0,
    };
    let dialects = reader.read_dialects(section(DIALECTS)?.read()?)?;
    reader.read_entry_sizes(section(ENTRY_SIZES)?.read()?, &dialects)?;
    if let Some(properties) = sections.get(&PROPERTIES) {
        reader.properties = properties.read()?.list(|c| c.number().and_then(|len| c.take(len)))?;
    }
    reader.top_level(section(OPERATIONS)?.read()?)
}

fn header(c: &mut Cursor) -> Result<()> {
    ensure!(c.take(MAGIC.len() as u64)? == MAGIC, Corrupt, "the module is not MLIR bytecode");
    let version = c.number()?;
    let end =
        c.0.iter().position(|&byte| byte == 0).ok_or_else(|| damaged("the header has no end"))?;
    let producer = c.take(end as u64 + 1)?;
    if version != VERSION {
        let producer = String::from_utf8_lossy(&producer[..end]);
        let error = error!(
            UnsupportedFormat,
            "`{producer:.80}` wrote version {version} of MLIR's bytecode, and only {VERSION} is read"
        );
        return Err(
            error.with_help("export it for StableHLO 1.0 or later, as JAX has done since 0.4.30")
        );
    }
    Ok(())
}

/// The lengths come in reverse order, and count a closing zero byte.
fn strings(mut c: Cursor) -> Result<Vec<Bytes>> {
    let lengths = c.list(Cursor::number)?;
    lengths
        .into_iter()
        .rev()
        .map(|len| c.take(len).map(|text| text.slice(..text.len().saturating_sub(1))))
        .collect()
}

impl Reader {
    fn spend(&mut self, amount: usize) -> Result<()> {
        let left = self.fuel.checked_sub(amount as u64);
        self.fuel = left.ok_or_else(|| {
            error!(Limit, "the bytecode's attributes expand to over {MAX_EXPANSION} times its size")
        })?;
        Ok(())
    }

    fn text(&mut self, index: u64) -> Result<String> {
        let text = entry(&self.strings, index, "string")?.clone();
        self.spend(text.len())?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Reads the names of the ops, and gives the dialects.
    fn read_dialects(&mut self, mut c: Cursor) -> Result<Vec<Dialect>> {
        let names = c.list(|c| {
            let (name, has_version) = c.flagged()?;
            if has_version {
                c.section()?;
            }
            self.text(name)
        })?;
        let _op_count = c.number()?;
        while !c.0.is_empty() {
            let dialect = entry(&names, c.number()?, "dialect")?;
            let ops = c.list(|c| {
                self.spend(dialect.len())?;
                Ok(format!("{dialect}.{}", self.text(c.flagged()?.0)?))
            })?;
            self.op_names.extend(ops);
        }
        let dialect = |name: &String| match &**name {
            "builtin" => Dialect::Builtin,
            "vhlo" => Dialect::Vhlo,
            _ => Dialect::Other,
        };
        Ok(names.iter().map(dialect).collect())
    }

    fn read_entry_sizes(&mut self, mut c: Cursor, dialects: &[Dialect]) -> Result<()> {
        let (attributes, types, mut offset) = (c.number()?, c.number()?, 0u64);
        while !c.0.is_empty() {
            let dialect = *entry(dialects, c.number()?, "dialect")?;
            for (len, is_binary) in c.list(Cursor::flagged)? {
                let dialect = if is_binary { dialect } else { Dialect::Other };
                self.attributes.push(Entry { dialect, offset, len });
                offset = offset.saturating_add(len);
            }
        }
        if attributes.checked_add(types) != Some(self.attributes.len() as u64) {
            return Err(damaged("the attributes and types are miscounted"));
        }
        self.types = self.attributes.split_off(attributes as usize);
        Ok(())
    }

    fn extent(&self, entry: Entry) -> Result<Extent> {
        self.entries.part(entry.offset, entry.len)
    }
}

/// The depth of what is nested in something at `depth`. An entry that holds itself ends here too.
fn deeper(depth: usize) -> Result<usize> {
    use super::tree::MAX_NESTING;
    ensure!(
        depth < MAX_NESTING,
        Limit,
        "the bytecode is nested more than {MAX_NESTING} levels deep"
    );
    Ok(depth + 1)
}
