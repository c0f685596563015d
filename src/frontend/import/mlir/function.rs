//! `func.func`.

use super::derived::fact;
use super::fault::{Fault, fault};
use super::symbols::Symbols;
use super::syntax::{Attribute, Dictionary, Operation, Region, Type};
use super::{Translation, body};
use crate::frontend::import::graph::Graph;
use crate::frontend::import::library::parse_annotation;
use crate::ir::source::{Attrs, Function, Name};

/// A function as the text has it.
pub struct Func<'c, 'a> {
    pub name: &'c Name,
    pub op: &'c Operation<'a>,
    pub params: &'c [Type],
    pub results: &'c [Type],
}

impl<'c, 'a> Func<'c, 'a> {
    pub fn new(name: &'c Name, op: &'c Operation<'a>) -> Result<Self, Fault<'a>> {
        match op.attrs.get("function_type") {
            Some(Attribute::Type(Type::Function(params, results))) if op.name == "func.func" => {
                Ok(Self { name, op, params, results })
            }
            _ => Err(fault!(op.span, InvalidModel, "this is not a function with a type")),
        }
    }

    pub fn region(&self) -> Option<&'c Region<'a>> {
        self.op.regions.first().filter(|region| !region.ops.is_empty())
    }

    pub fn is_public(&self) -> bool {
        self.op.is_public()
    }

    pub fn param_attrs(&self) -> Vec<&'c Dictionary<'a>> {
        self.slot_attrs("arg_attrs", self.params.len())
    }

    pub fn result_attrs(&self) -> Vec<&'c Dictionary<'a>> {
        self.slot_attrs("res_attrs", self.results.len())
    }

    fn slot_attrs(&self, name: &str, count: usize) -> Vec<&'c Dictionary<'a>> {
        static NONE: Dictionary = Dictionary(Vec::new());
        let given = self.op.attrs.list(name);
        (0..count)
            .map(|at| given.get(at).and_then(Attribute::dictionary).unwrap_or(&NONE))
            .collect()
    }

    /// The function without its body, and the graph that is to become its body.
    pub fn translate(
        &self,
        symbols: &Symbols<'_, 'a>,
        translation: &mut Translation,
    ) -> Result<(Function, Option<Graph>), Fault<'a>> {
        let attrs = symbols.attrs(&self.op.attrs)?;
        let mut attrs: Attrs = attrs
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix("tf.")?, value.clone())))
            .collect();
        parse_annotation(&mut attrs);
        let [params, results] = [self.params, self.results].map(|t| t.iter().map(fact).collect());
        let function = Function { name: self.name.clone(), params, results, attrs, body: None };
        let Some(region) = self.region() else { return Ok((function, None)) };

        let graph = body::graph(self.name, region, symbols, translation)?;
        let counts = [
            ("takes", region.params.len(), self.params.len()),
            ("returns", graph.returns.len(), self.results.len()),
        ];
        if let Some((verb, found, wanted)) = counts.iter().find(|(_, a, b)| a != b) {
            let found = format!("{verb} {found} values, but its type has {wanted}");
            return Err(fault!(self.op.span, InvalidModel, "this function {found}"));
        }
        Ok((function, Some(graph)))
    }
}
