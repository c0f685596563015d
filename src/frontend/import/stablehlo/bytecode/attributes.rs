//! Attributes and locations. Each entry starts with a code that its dialect defines.

use super::cursor::{Cursor, Extent, damaged, entry};
use super::{Dialect, Reader, deeper};
use crate::frontend::import::mlir::from_raw;
use crate::ir::source::{Attr, Attrs, Name};
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::Result;

/// A code and the first fields lie within this many bytes.
const MAX_HEAD: u64 = 32;

/// A constant of more bytes stays in its file.
const MAX_LOADED: u64 = 1 << 14;

/// What a code stands for.
#[derive(Clone, Copy)]
enum Kind {
    List,
    Dictionary,
    String,
    Bool,
    Number,
    Tensor,
    Case(&'static [&'static str]),
    /// Nothing that converts needs it.
    Unread,
}

fn kind(dialect: Dialect, code: u64) -> Kind {
    match (dialect, code) {
        (Dialect::Builtin, 0) | (Dialect::Vhlo, 1) => Kind::List,
        (Dialect::Builtin, 1) | (Dialect::Vhlo, 6) => Kind::Dictionary,
        (Dialect::Builtin, 2) | (Dialect::Vhlo, 14) => Kind::String,
        (Dialect::Builtin, 8 | 9) | (Dialect::Vhlo, 8 | 9) => Kind::Number,
        (Dialect::Vhlo, 2) => Kind::Bool,
        (Dialect::Vhlo, 3) => Kind::Case(&["EQ", "NE", "GE", "GT", "LE", "LT"]),
        (Dialect::Vhlo, 4) => Kind::Case(&["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
        (Dialect::Vhlo, 7) => Kind::Case(&["FFT", "IFFT", "RFFT", "IRFFT"]),
        (Dialect::Vhlo, 15) => Kind::Tensor,
        (Dialect::Vhlo, 16) => {
            Kind::Case(&["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
        }
        _ => Kind::Unread,
    }
}

impl Reader {
    /// `None` for one that nothing needs, or that holds a type which never converts.
    pub(super) fn attribute(&mut self, index: u64, depth: usize) -> Result<Option<Attr>> {
        self.spend(1)?;
        if let Some(known) = self.known_attributes.get(&index) {
            return Ok(known.clone());
        }
        let (found, depth) = (*entry(&self.attributes, index, "attribute")?, deeper(depth)?);
        if found.dialect == Dialect::Other {
            return Ok(None);
        }
        let (whole, mut start) = (self.extent(found)?, 0);
        let kind = kind(found.dialect, whole.parse_at(&mut start, MAX_HEAD, Cursor::number)?);
        let rest = whole.part(start, whole.len() - start)?;
        let mut head = |parse: &mut dyn FnMut(&mut Self, &mut Cursor) -> Result<Option<Attr>>| {
            rest.parse_at(&mut 0, MAX_HEAD, |c| parse(self, c))
        };
        let attr = match kind {
            Kind::List => return self.list(&rest, depth),
            Kind::Dictionary => {
                return self.dictionary(&rest, depth).map(|all| Some(Attr::Dictionary(all)));
            }
            Kind::String => head(&mut |this, c| {
                Ok(Some(Attr::Bytes(entry(&this.strings, c.number()?, "string")?.clone())))
            })?,
            Kind::Bool => head(&mut |_, c| Ok(Some(Attr::Bool(c.number()? != 0))))?,
            Kind::Number => head(&mut |this, c| this.number(c, depth))?,
            Kind::Case(names) => head(&mut |_, c| {
                Ok(Some(Attr::Bytes((*entry(names, c.number()?, "case")?).into())))
            })?,
            Kind::Tensor => self.tensor(&rest, depth)?.map(Attr::Tensor),
            Kind::Unread => None,
        };
        Ok(self.known_attributes.entry(index).or_insert(attr).clone())
    }

    fn list(&mut self, body: &Extent, depth: usize) -> Result<Option<Attr>> {
        self.spend(body.len() as usize)?;
        let items = body.read()?.list(|c| self.attribute(c.number()?, depth))?;
        Ok(items.into_iter().collect::<Option<_>>().map(Attr::List))
    }

    fn dictionary(&mut self, body: &Extent, depth: usize) -> Result<Attrs> {
        self.spend(body.len() as usize)?;
        let entries = body.read()?.list(|c| {
            let key = self.name(c.number()?, depth)?;
            Ok(self.attribute(c.number()?, depth)?.map(|value| (key, value)))
        })?;
        Ok(entries.into_iter().flatten().collect())
    }

    fn name(&mut self, index: u64, depth: usize) -> Result<Name> {
        let Some(Attr::Bytes(text)) = self.attribute(index, depth)? else {
            return Err(damaged("a name is not a string"));
        };
        self.spend(text.len())?;
        Ok(String::from_utf8_lossy(&text).into())
    }

    /// The bits of a number are one byte if they fit, and else a signed varint.
    fn number(&mut self, c: &mut Cursor, depth: usize) -> Result<Option<Attr>> {
        let dtype = self.ty(c.number()?, depth)?.dtype;
        let Some(size) = dtype.size().filter(|_| !dtype.is_complex()) else { return Ok(None) };
        let bits = if size == 1 { c.byte()?.into() } else { c.signed()? };
        let value = Tensor::from_bytes(dtype, &[], bits.to_le_bytes()[..size].to_vec().into())?;
        Attr::of_scalar(&value).map(Some)
    }

    fn tensor(&mut self, body: &Extent, depth: usize) -> Result<Option<Tensor>> {
        let mut start = 0;
        let (ty, len) = body.parse_at(&mut start, MAX_HEAD, |c| Ok((c.number()?, c.number()?)))?;
        let (fact, data) = (self.ty(ty, depth)?, body.part(start, len)?);
        if !fact.dtype.is_data() {
            return Ok(None);
        }
        let shape = fact.fixed_shape();
        let shape = shape.ok_or_else(|| damaged("a constant has no fixed shape"))?;
        // Bools are packed into bits, so the file does not hold them as they are written.
        match data.stored().filter(|_| len > MAX_LOADED && fact.dtype != DType::Bool) {
            Some(stored) => Tensor::from_file(fact.dtype, &shape, stored),
            None => from_raw(data.read()?.0, &Tensor::zeros(fact.dtype, &shape)?),
        }
        .map(Some)
    }

    /// The name that a location gives. JAX wraps it in one that ends in a colon and names the primitive.
    pub(super) fn location(&mut self, index: u64, depth: usize) -> Result<Option<Name>> {
        const CALL_SITE: u64 = 10;
        const NAMED: u64 = 14;
        if let Some(known) = self.known_locations.get(&index) {
            return Ok(known.clone());
        }
        let found = *entry(&self.attributes, index, "attribute")?;
        // A deep stack of calls is no fault, and its names are those of Python's functions.
        let (Dialect::Builtin, Ok(depth)) = (found.dialect, deeper(depth + 1)) else {
            return Ok(None);
        };
        let name = self.extent(found)?.parse_at(&mut 0, MAX_HEAD, |c| match c.number()? {
            CALL_SITE => self.location(c.number()?, depth),
            NAMED => match self.name(c.number()?, depth)? {
                name if name.ends_with(':') => self.location(c.number()?, depth),
                name => Ok(Some(name)),
            },
            _ => Ok(None),
        })?;
        Ok(self.known_locations.entry(index).or_insert(name).clone())
    }
}
