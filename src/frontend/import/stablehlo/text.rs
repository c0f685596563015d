//! From MLIR's text, once it is parsed, to the tree.

use std::collections::HashMap;

use super::tree::{self, Id, Param, TOKEN};
use crate::frontend::import::mlir::syntax::tokens::unescape;
use crate::frontend::import::mlir::syntax::{
    Attribute, Chunk, Dictionary, Operation, Region, Type,
};
use crate::frontend::import::mlir::{At, Fault, decode_constant, number};
use crate::ir::source::{Attr, Attrs, Module};
use crate::ir::{DType, Fact};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_RESULTS;

pub fn has_stablehlo(ops: &[Operation]) -> bool {
    ops.iter().any(|op| {
        matches!(op.name.split_once('.'), Some(("stablehlo" | "chlo" | "sdy", _)))
            || op.regions.iter().any(|region| has_stablehlo(&region.ops))
    })
}

/// Whether it is a module that only passes its arguments on, and so shows no op of StableHLO.
/// One of TensorFlow's would have its attributes.
pub fn is_without_dialect(ops: &[Operation]) -> bool {
    let is_main = |op: &Operation| {
        let takes_arguments = op.regions.iter().any(|body| !body.params.is_empty());
        takes_arguments && op.attrs.text("sym_name").is_some_and(|name| name == "main")
    };
    let functions = match ops {
        [module] if module.name == "builtin.module" && !is_of_tensorflow(&module.attrs) => {
            module.regions.first().map_or(&[][..], |region| &region.ops)
        }
        _ => ops,
    };
    let public = Vec::from_iter(functions.iter().filter(|op| op.is_public()));
    matches!(public[..], [only] if is_main(only)) && functions.iter().all(is_plain)
}

fn is_plain(op: &Operation) -> bool {
    op.name.starts_with("func.")
        && !is_of_tensorflow(&op.attrs)
        && op.regions.iter().flat_map(|region| &region.ops).all(is_plain)
}

fn is_of_tensorflow(attrs: &Dictionary) -> bool {
    attrs.0.iter().any(|(key, value)| match value {
        Attribute::List(slots) if key.ends_with("_attrs") => {
            slots.iter().filter_map(Attribute::dictionary).any(is_of_tensorflow)
        }
        _ => key.starts_with("tf"),
    })
}

/// The outer error has a place in the text.
pub fn translate<'a>(chunk: &Chunk<'a>, options: &Options) -> Result<Result<Module>, Fault<'a>> {
    let mut walk = Walk { chunk, scopes: vec![HashMap::new()], next: 0 };
    let ops = chunk.ops.iter().map(|op| walk.operation(op)).collect::<Result<_, _>>()?;
    Ok(super::standalone(ops, &options.platforms, options))
}

struct Walk<'c, 'a> {
    chunk: &'c Chunk<'a>,
    /// For each region that is open, the values that each name stands for.
    scopes: Vec<HashMap<&'a str, Vec<Id>>>,
    next: Id,
}

fn fact(ty: &Type) -> Fact {
    match ty {
        Type::Token => Fact::unranked(TOKEN),
        _ if ty.quantization().is_some() => Fact::unranked(DType::Unknown),
        Type::Tensor(shape, _) => Fact { shape: shape.clone(), ..Fact::unranked(ty.dtype()) },
        _ => Fact::unranked(ty.dtype()),
    }
}

impl<'a> Walk<'_, 'a> {
    fn fresh(&mut self, count: usize) -> Vec<Id> {
        self.next += count;
        (self.next - count..self.next).collect()
    }

    fn define(&mut self, name: &'a str, ids: Vec<Id>) -> Result<(), Fault<'a>> {
        match self.scopes.last_mut().and_then(|scope| scope.insert(name, ids)) {
            Some(_) => Err(error!(InvalidModel, "this value is defined twice")).at(name),
            None => Ok(()),
        }
    }

    fn operation(&mut self, op: &Operation<'a>) -> Result<tree::Operation, Fault<'a>> {
        if op.name.starts_with("tf.") || op.name.starts_with("tf_") {
            let error = error!(
                UnsupportedFormat,
                "this op of TensorFlow's stands among those of StableHLO"
            );
            return Err(error.with_help("convert the SavedModel")).at(op.span);
        }
        let operands = op.operands.iter().map(|operand| {
            let values = self.scopes.iter().rev().find_map(|scope| scope.get(operand.name));
            let id = values.and_then(|values| values.get(operand.index).copied());
            id.ok_or_else(|| error!(InvalidModel, "this value is not defined above"))
                .at(operand.name)
        });
        let operands = operands.collect::<Result<_, _>>()?;
        let regions =
            op.regions.iter().map(|region| self.region(region)).collect::<Result<_, _>>()?;
        let count = op.result_types.len();
        let named = op.results.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
        if count > MAX_RESULTS || !op.results.is_empty() && named != count {
            return Err(error!(InvalidModel, "this op has {count} results, not {named}"))
                .at(op.span);
        }
        let ids = self.fresh(count);
        let mut unnamed = ids.iter().copied();
        for &(name, count) in &op.results {
            self.define(name, unnamed.by_ref().take(count).collect())?;
        }
        let mut attrs = self.attrs(&op.attrs)?;
        flatten_dimension_numbers(&mut attrs).at(op.span)?;
        Ok(tree::Operation {
            op: op.name.to_string(),
            name: self.chunk.name_at(&op.location).cloned(),
            operands,
            results: ids.into_iter().zip(op.result_types.iter().map(fact)).collect(),
            attrs,
            regions,
        })
    }

    fn region(&mut self, region: &Region<'a>) -> Result<tree::Region, Fault<'a>> {
        self.scopes.push(HashMap::new());
        let mut params = Vec::new();
        for (at, (name, ty)) in region.params.iter().enumerate() {
            let (ids, location) = (self.fresh(1), region.param_locations.get(at));
            let recorded = location.and_then(|location| self.chunk.name_at(location));
            params.push(Param { id: ids[0], fact: fact(ty), name: recorded.cloned() });
            self.define(name, ids)?;
        }
        let ops = region.ops.iter().map(|op| self.operation(op)).collect::<Result<_, _>>()?;
        self.scopes.pop();
        Ok(tree::Region { params, ops })
    }

    fn attrs(&self, entries: &Dictionary<'a>) -> Result<Attrs, Fault<'a>> {
        let entry = |(name, value): &(std::borrow::Cow<str>, _)| {
            Ok(self.attr(value)?.map(|value| (name.to_string(), value)))
        };
        entries.0.iter().map(entry).filter_map(Result::transpose).collect()
    }

    fn attr(&self, attribute: &Attribute<'a>) -> Result<Option<Attr>, Fault<'a>> {
        Ok(match attribute {
            Attribute::Bool(value) => Some(Attr::Bool(*value)),
            Attribute::Number(literal, dtype) => number(literal, *dtype)?,
            Attribute::String(text) => Some(Attr::Bytes(unescape(text).into())),
            Attribute::Symbol(name, _) => Some(Attr::Bytes(name.to_string().into())),
            Attribute::Dictionary(entries) => Some(Attr::Dictionary(self.attrs(entries)?)),
            Attribute::List(items) => {
                let items = items.iter().map(|item| self.attr(item));
                items.collect::<Result<Option<_>, _>>()?.map(Attr::List)
            }
            Attribute::Elements(encoding, body, ty) => {
                decode_constant(self.chunk, *encoding, body, ty)?.map(Attr::Tensor)
            }
            Attribute::Type(_) | Attribute::Shape(_) | Attribute::Other => None,
        })
    }
}

/// Text groups the attributes that say what each axis is for.
fn flatten_dimension_numbers(attrs: &mut Attrs) -> Result<()> {
    for key in ["dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers"] {
        match attrs.raw(key).cloned() {
            Some(Attr::Dictionary(inner)) => {
                inner.iter().for_each(|(name, value)| attrs.set(name.clone(), value.clone()))
            }
            Some(Attr::Bytes(layouts)) => set_layouts(&String::from_utf8_lossy(&layouts), attrs)?,
            _ => {}
        }
    }
    Ok(())
}

/// Reads a convolution's `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
fn set_layouts(text: &str, attrs: &mut Attrs) -> Result<()> {
    let layouts = Vec::from_iter(text.split(['[', ']']).skip(1).step_by(2));
    ensure!(layouts.len() == 3, InvalidModel, "a convolution needs three layouts");
    let image = [("b", "batch"), ("f", "feature")];
    let sides = [
        ("input", image),
        ("kernel", [("i", "input_feature"), ("o", "output_feature")]),
        ("output", image),
    ];
    for (layout, (side, roles)) in layouts.into_iter().zip(sides) {
        let letters =
            Vec::from_iter(layout.split(',').map(str::trim).take(crate::support::limits::MAX_RANK));
        let axis = |letter: &str| {
            let found =
                letters.iter().position(|&own| own == letter).map(|axis| Attr::Int(axis as i64));
            found.ok_or_else(|| error!(InvalidModel, "the {side} layout lacks `{letter}`"))
        };
        for (letter, role) in roles {
            attrs.set(format!("{side}_{role}_dimension"), axis(letter)?);
        }
        let spatial = (0..letters.len() - 2).map(|number| axis(&number.to_string()));
        attrs
            .set(format!("{side}_spatial_dimensions"), Attr::List(spatial.collect::<Result<_>>()?));
    }
    Ok(())
}
