//! The ops and functions that a file defines. A function is decoded only once something calls it.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

use super::budget::Budget;
use super::op_defs;
use super::proto::{self, AttrEntry, FunctionDefLibrary, NameAttrList, OpDef, decode, find_attr};
use crate::ir::Shape;
use crate::ir::source::{Attr, Attrs};
use crate::support::diagnostic::Result;

/// The start of a FunctionDef, which is all that is read of most.
#[derive(Message)]
struct FunctionHead {
    #[prost(bytes = "bytes", tag = 1)]
    signature: Bytes,
}

/// The start of an OpDef.
#[derive(Message)]
struct OpHead {
    #[prost(string, tag = 1)]
    name: String,
}

pub struct Library {
    pub budget: Budget,
    /// Whether the nodes of known ops get their declared results too, which a cut needs.
    pub declares_all_results: bool,
    ops: HashMap<String, OpDef>,
    /// The serialized signature, and the whole serialized function.
    pub(super) functions: HashMap<String, (Bytes, Bytes)>,
}

impl Library {
    pub fn new(library: Option<FunctionDefLibrary>, ops: Vec<OpDef>) -> Result<Self> {
        let mut functions = HashMap::new();
        for function in library.unwrap_or_default().function {
            let FunctionHead { signature } = decode(&function)?;
            functions.insert(decode::<OpHead>(&signature)?.name, (signature, function));
        }
        let ops = op_defs::built_in().chain(ops).map(|op| (op.name.clone(), op)).collect();
        Ok(Self { budget: Budget::default(), declares_all_results: false, ops, functions })
    }

    pub fn op(&self, name: &str) -> Option<&OpDef> {
        self.ops.get(name)
    }

    pub fn is_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn signature(&self, name: &str) -> Result<Option<OpDef>> {
        let Some((signature, _)) = self.functions.get(name) else { return Ok(None) };
        self.budget.spend(signature.len() as u64)?;
        decode(signature).map(Some)
    }
}

/// The list of shapes in the attribute `name`, which is optional and may be of any length.
pub fn shape_hints(attrs: &[AttrEntry], name: &str) -> Result<Vec<Option<Shape>>> {
    let Some(Attr::List(items)) = find_attr(attrs, name)? else { return Ok(Vec::new()) };
    let shape = |item| if let Attr::Shape(shape) = item { shape } else { None };
    Ok(items.into_iter().map(shape).collect())
}

/// Turns an `_implements` string that is a NameAttrList in text into the attribute that it spells.
pub fn parse_annotation(attrs: &mut Attrs) {
    let Some(Attr::Bytes(text)) = attrs.raw("_implements") else { return };
    let parsed = proto::from_text::<NameAttrList>(text).and_then(|binary| decode(&binary));
    if let Ok(NameAttrList { name, attr }) = parsed
        && let (false, Ok(parameters)) = (name.is_empty(), proto::attrs(&attr))
    {
        attrs.set("_implements", Attr::Func(name.into(), parameters));
    }
}
