//! A StableHLO module, as its bytecode and its text both give it.
//!
//! Attributes have the flat names of VHLO, so the dimension numbers of a convolution are nine
//! attributes. A list of integers is a list or a tensor, a symbol is its name, and an enum is its case's name.

use crate::ir::source::{Attr, Attrs, Name};
use crate::ir::{DType, Fact};

/// Depth of regions, attributes, types and locations inside one another.
pub const MAX_NESTING: usize = 64;

/// The type that stands for a token, which only orders effects.
pub const TOKEN: DType = DType::Variant;

/// A value. No two in a module have the same number.
pub type Id = usize;

#[derive(Default)]
pub struct Operation {
    /// With its dialect, as in `stablehlo.add`.
    pub op: String,
    /// What its location calls it.
    pub name: Option<Name>,
    pub operands: Vec<Id>,
    pub results: Vec<(Id, Fact)>,
    pub attrs: Attrs,
    pub regions: Vec<Region>,
}

/// A region of one block.
#[derive(Default)]
pub struct Region {
    pub params: Vec<Param>,
    pub ops: Vec<Operation>,
}

pub struct Param {
    pub id: Id,
    pub fact: Fact,
    pub name: Option<Name>,
}

impl Operation {
    /// The attributes of a function's argument or result, for `arg_attrs` or `res_attrs`.
    pub fn slot_text(&self, side: &str, slot: usize, key: &str) -> Option<&str> {
        let Attr::List(slots) = self.attrs.raw(side)? else { return None };
        slots.get(slot).and_then(Attr::dictionary)?.get(key).ok()
    }

    /// Calls `visit` with each op in its regions, at any depth.
    pub fn visit_nested<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        for op in self.regions.iter().flat_map(|region| &region.ops) {
            visit(op);
            op.visit_nested(visit);
        }
    }
}

/// The functions that have a body.
pub fn functions_in(holder: &Operation) -> impl Iterator<Item = &Operation> {
    let ops = holder.regions.iter().flat_map(|region| &region.ops);
    ops.filter(|op| {
        op.op == "func.func" && op.regions.first().is_some_and(|body| !body.ops.is_empty())
    })
}
