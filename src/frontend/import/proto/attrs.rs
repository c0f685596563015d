//! Attribute values.

use bytes::Bytes;

use super::{AttrEntry, AttrValue, ListValue, NameAttrList, decode, dtype, shape, tensor};
use crate::ir::source::{Attr, Attrs};
use crate::support::diagnostic::{Result, ensure};

/// Depth of function attributes inside one another.
const MAX_DEPTH: usize = 16;

/// Leaves out the attributes that [`attr`] has no value for.
pub fn attrs<'a>(entries: impl IntoIterator<Item = &'a AttrEntry>) -> Result<Attrs> {
    entries_at(entries, 0)
}

/// A serialized AttrValue. `None` if it is empty, a placeholder, or a tensor that holds no data.
pub fn attr(serialized: &Bytes) -> Result<Option<Attr>> {
    value_at(serialized, 0)
}

/// Decodes only the attribute with this name.
pub fn find_attr(entries: &[AttrEntry], name: &str) -> Result<Option<Attr>> {
    entries.iter().rfind(|entry| entry.key == name).map_or(Ok(None), |entry| attr(&entry.value))
}

fn entries_at<'a>(entries: impl IntoIterator<Item = &'a AttrEntry>, depth: usize) -> Result<Attrs> {
    let convert = |entry: &'a AttrEntry| {
        let value = value_at(&entry.value, depth)
            .map_err(|error| error.within(format_args!("attribute `{}`", entry.key)));
        Some(value.transpose()?.map(|value| (entry.key.as_str(), value)))
    };
    entries.into_iter().filter_map(convert).collect()
}

fn value_at(serialized: &Bytes, depth: usize) -> Result<Option<Attr>> {
    Ok(match decode(serialized)? {
        AttrValue { list: Some(values), .. } => Some(list(values, depth)?),
        AttrValue { s: Some(value), .. } => Some(Attr::Bytes(value)),
        AttrValue { i: Some(value), .. } => Some(Attr::Int(value)),
        AttrValue { f: Some(value), .. } => Some(Attr::Float(value)),
        AttrValue { b: Some(value), .. } => Some(Attr::Bool(value)),
        AttrValue { r#type: Some(value), .. } => Some(Attr::Type(dtype(value))),
        AttrValue { shape: Some(value), .. } => Some(Attr::Shape(shape(&value)?)),
        AttrValue { tensor: Some(value), .. } => tensor(&value)?.map(Attr::Tensor),
        AttrValue { func: Some(value), .. } => Some(function(&value, depth)?),
        _ => None,
    })
}

fn list(values: ListValue, depth: usize) -> Result<Attr> {
    let mut items: Vec<Attr> = values.s.into_iter().map(Attr::Bytes).collect();
    items.extend(values.i.into_iter().map(Attr::Int));
    items.extend(values.f.into_iter().map(Attr::Float));
    items.extend(values.b.into_iter().map(Attr::Bool));
    items.extend(values.r#type.into_iter().map(dtype).map(Attr::Type));
    for value in &values.shape {
        items.push(Attr::Shape(shape(value)?));
    }
    for value in &values.tensor {
        items.extend(tensor(value)?.map(Attr::Tensor));
    }
    for value in &values.func {
        items.push(function(value, depth)?);
    }
    Ok(Attr::List(items))
}

fn function(value: &NameAttrList, depth: usize) -> Result<Attr> {
    ensure!(depth < MAX_DEPTH, Limit, "attributes are nested more than {MAX_DEPTH} deep");
    Ok(Attr::Func(value.name.as_str().into(), entries_at(&value.attr, depth + 1)?))
}
