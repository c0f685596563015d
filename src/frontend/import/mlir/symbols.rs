//! One module of the file: its symbols, and the attributes that refer to them.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::constants;
use super::fault::{At, Fault, fault};
use super::syntax::tokens::unescape;
use super::syntax::{Attribute, Chunk, Dictionary, Operation};
use crate::ir::DType;
use crate::ir::source::{Attr, Attrs, Name};

/// Names that are unique across the file.
#[derive(Default)]
pub struct Names {
    taken: HashSet<Name>,
    clashes: usize,
}

impl Names {
    pub fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = Name::from(wanted);
        while !self.taken.insert(name.clone()) {
            self.clashes += 1;
            name = format!("{wanted}_{}", self.clashes).into();
        }
        name
    }
}

pub struct Symbols<'c, 'a> {
    pub chunk: &'c Chunk<'a>,
    pub ops: &'c [Operation<'a>],
    /// Each symbol's name across the file, and its definition.
    pub defined: IndexMap<Cow<'a, str>, (Name, &'c Operation<'a>)>,
    /// The module's position in the file.
    number: usize,
}

impl<'c, 'a> Symbols<'c, 'a> {
    /// Adds to `modules` the one that `ops` make up, and those nested in it.
    pub fn collect(
        chunk: &'c Chunk<'a>,
        ops: &'c [Operation<'a>],
        names: &mut Names,
        modules: &mut Vec<Self>,
    ) -> Result<(), Fault<'a>> {
        let mut defined = IndexMap::new();
        for op in ops.iter().filter(|op| op.name != "builtin.module") {
            let Some(symbol) = op.attrs.text("sym_name") else {
                if op.name == "tf_saved_model.session_initializer" {
                    continue;
                }
                return Err(fault!(op.span, InvalidModel, "this op must be inside a function"));
            };
            let name = names.fresh(&symbol);
            if defined.insert(symbol, (name, op)).is_some() {
                return Err(fault!(op.span, InvalidModel, "a symbol of this name already exists"));
            }
        }
        if !defined.is_empty() {
            modules.push(Self { chunk, ops, defined, number: modules.len() });
        }
        let nested = ops.iter().filter(|op| op.name == "builtin.module").flat_map(|op| &op.regions);
        nested.into_iter().try_for_each(|region| Self::collect(chunk, &region.ops, names, modules))
    }

    pub fn functions(&self) -> impl Iterator<Item = (&Name, &'c Operation<'a>)> {
        self.defined.values().filter(|(_, op)| op.name == "func.func").map(|(name, op)| (name, *op))
    }

    /// The definition that an attribute of `user` refers to.
    pub fn find(
        &self,
        symbol: &Attribute,
        user: &Operation<'a>,
    ) -> Result<&(Name, &'c Operation<'a>), Fault<'a>> {
        let symbol = symbol.text().unwrap_or_default();
        let missing = || fault!(user.span, InvalidModel, "`@{symbol}` is not defined");
        self.defined.get(&*symbol).ok_or_else(missing)
    }

    /// Keeps the variables, tables and assets of two modules apart.
    pub fn shared_name(&self, name: &str) -> String {
        match self.number {
            0 => name.to_owned(),
            number => format!("module {number}/{name}"),
        }
    }

    /// Leaves out the attributes that a NodeDef could not hold.
    pub fn attrs(&self, entries: &Dictionary<'a>) -> Result<Attrs, Fault<'a>> {
        let mut attrs = Vec::with_capacity(entries.0.len());
        // A NodeDef has its device in a field of its own.
        for (name, value) in entries.0.iter().filter(|(name, _)| name != "device") {
            attrs.extend(self.attr(value)?.map(|value| (&**name, value)));
        }
        Ok(attrs.into_iter().collect())
    }

    pub fn attr(&self, attribute: &Attribute<'a>) -> Result<Option<Attr>, Fault<'a>> {
        Ok(match attribute {
            Attribute::Bool(value) => Some(Attr::Bool(*value)),
            Attribute::Number(literal, dtype) => number(literal, *dtype)?,
            Attribute::String(text) => Some(Attr::Bytes(unescape(text).into())),
            Attribute::Type(ty) => Some(Attr::Type(ty.dtype())),
            Attribute::Shape(shape) => Some(Attr::Shape(shape.clone())),
            Attribute::Symbol(symbol, attrs) => {
                let name = self.defined.get(symbol).map(|(name, _)| name.clone());
                Some(Attr::Func(name.unwrap_or_else(|| (**symbol).into()), self.attrs(attrs)?))
            }
            Attribute::List(items) => {
                let items = items.iter().map(|item| self.attr(item));
                items.collect::<Result<Option<_>, _>>()?.map(Attr::List)
            }
            Attribute::Elements(encoding, body, ty) => {
                constants::decode(self.chunk, *encoding, body, ty)?.map(Attr::Tensor)
            }
            Attribute::Dictionary(_) | Attribute::Other => None,
        })
    }
}

pub fn number(literal: &str, dtype: Option<DType>) -> Result<Option<Attr>, Fault<'_>> {
    let dtype = dtype.unwrap_or(if literal.contains('.') { DType::F64 } else { DType::I64 });
    if !dtype.is_data() {
        return Ok(None);
    }
    Attr::of_scalar(&constants::scalar(literal, dtype)?).map(Some).at(literal)
}
